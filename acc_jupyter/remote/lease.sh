# The lease: returns when this host must end, whatever else has broken. It needs only a POSIX shell.
#
#   sh lease.sh FOLDER SECONDS [COMMAND...]; <the provider's last step>
#
# It returns when COMMAND ends, when FOLDER/ended appears, or when the time runs out. Writing
# "SECONDS ANYTHING-NEW" to FOLDER/lease sets the time left. FOLDER/ended says why it returned.
# It counts down rather than read a clock, so that a laptop's sleep does not use the time up.
folder=$1 left=$2 seen= child=
shift 2
mkdir -p "$folder"
rm -f "$folder/ended" "$folder/lease"
end() { [ -s "$folder/ended" ] || echo "$1" >"$folder/ended"; }
trap 'end "The host was told to shut down."; exit 0' TERM
if [ $# -gt 0 ]; then
  "$@" &
  child=$!
fi
while [ ! -e "$folder/ended" ]; do
  if [ -e "$folder/lease" ] && read -r seconds stamp <"$folder/lease" && [ "$stamp" != "$seen" ]; then
    left=$seconds seen=$stamp
  fi
  if [ -n "$child" ] && ! kill -0 "$child" 2>/dev/null; then
    end "The host's runtime ended unexpectedly."
    break
  elif ! [ "$left" -gt 0 ]; then
    end "The lease ran out: nothing on the host renewed it."
    break
  fi
  sleep 1
  left=$((left - 1))
done
