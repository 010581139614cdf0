# Process 1 of a stand-in VM, in namespaces of its own. Its root is this machine's, with every write kept in DISK.
#
#   sh vm.sh DISK NAME ADDRESS SHARED_FOLDER...
set -eu
[ $$ = 1 ] || { echo "vm.sh must be process 1 of a namespace of its own" >&2; exit 1; }

if [ "$1" = --inside ]; then
  trap 'touch /run/stopping; kill -s TERM -- -1; sleep 0.2; exit' TERM
  mkdir -p /run/sshd
  [ ! -e /etc/vm/first-boot ] || { sh -e /etc/vm/first-boot; rm /etc/vm/first-boot; }
  /usr/sbin/sshd -f /etc/vm/sshd_config -E /var/log/sshd.log
  [ ! -e /etc/vm/every-boot ] || /etc/vm/every-boot >>/var/log/every-boot.log 2>&1 </dev/null || true
  echo up
  # It goes down with the tests, which hold the other end of its input.
  exec 3<&0
  cat <&3 &
  wait $!
  exit
fi

disk=$1 name=$2 address=$3 root=$1/root
shift 3
echo "wire me"
read -r _
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
hostname "$name"

# Volatile, or its end would wait for all of this machine's unwritten files.
rm -rf "$disk/work"
mkdir -p "$disk/work" "$root"
mount -t overlay overlay -o "volatile,lowerdir=/,upperdir=$disk/files,workdir=$disk/work" "$root"
for folder; do mount --bind -o ro "$folder" "$root$folder"; done
mount -t proc proc "$root/proc"
cat /proc/sys/kernel/random/uuid >"$disk/boot-id"
mount --bind "$disk/boot-id" "$root/proc/sys/kernel/random/boot_id"
mount -t sysfs -o ro sysfs "$root/sys"
[ ! -d /sys/bus/pci/devices ] || mount --bind "$disk/pci" "$root/sys/bus/pci/devices"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/tty "$root/dev"
mknod -m 666 "$root/dev/fuse" c 10 229
cp -a "$disk/dev/." "$root/dev"
mkdir "$root/dev/pts" "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
mount -t tmpfs tmpfs "$root/dev/shm"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
ln -s /var/log/console "$root/dev/console"

cp "$0" "$root/etc/vm/vm.sh"
cd "$root"
pivot_root . .
umount -l .
cd /
exec setpriv --bounding-set -sys_boot,-sys_module,-sys_time sh /etc/vm/vm.sh --inside
