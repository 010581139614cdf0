# Process 1 of a host's container: sh -c "$(cat host.sh)" acc LEASE SECONDS COMMAND...
#
# The container exits when the lease returns, which frees the node, and leaves the reason as its last message.
folder=/acc/host lease=$1 seconds=$2
shift 2
# The image need not know our user.
[ -w "${HOME:-/}" ] || export HOME=/home/acc
export USER="${USER:-acc}"
mkdir -m 700 "$folder"
unpack='tar -xzmf /acc-boot/bundle -C "$0" 2>"$0/unpack.log" && cp /acc-boot/key "$0/key" && exec "$@"
echo "The image could not unpack the runtime: $(cat "$0/unpack.log")" >"$0/ended"'
sh -c "$lease" lease "$folder" "$seconds" sh -c "$unpack" "$folder" "$@" &
trap 'kill $!' TERM
wait $! || wait $!
tail -c 4000 "$folder/ended" | tee /dev/termination-log
