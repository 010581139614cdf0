# Prints what a host has and who is using it, one fact a line, with tabs between the fields. It changes nothing.
fact() { (IFS=$(printf '\t'); printf '%s\n' "$*"); }
user_of() { stat -c %U "/proc/$1" 2>/dev/null || echo someone; }

fact system "$(uname -s)"
[ "$(uname -s)" = Linux ] || exit 0
fact machine "$(uname -n) $(cat /proc/sys/kernel/random/boot_id)"
fact cpus "$(nproc)"
fact memory "$(awk '/^MemTotal:/ { print $2 }' /proc/meminfo)"
for tool in base64 flock setsid tar; do command -v $tool >/dev/null || fact lacks $tool; done
# The address that we came in by is the best guess at one that its neighbours can reach.
for address in $(echo "${SSH_CONNECTION:-}" | cut -d ' ' -f 3) $(hostname -I 2>/dev/null); do fact address "$address"; done

if command -v nvidia-smi >/dev/null; then
  ask() { timeout 20 nvidia-smi "$1" --format=csv,noheader,nounits; }
  if cards=$(ask --query-gpu=uuid,memory.used,memory.total,name 2>&1); then
    echo "$cards" | while IFS=', ' read -r uuid used total name; do fact gpu "$uuid" "$used" "$total" "$name"; done
    ask --query-compute-apps=gpu_uuid,pid,process_name | while IFS=', ' read -r uuid pid name; do
      fact holder "$uuid" "$(user_of "$pid") (${name##*/}, pid $pid)"
    done
  else
    fact fault "nvidia-smi failed: $(echo "$cards" | head -n 1)"
  fi
fi

for vendor in $(grep -lsx -e 0x1ae0 -e 0x1d0f /sys/bus/pci/devices/*/vendor); do
  fact pci "$(cat "$vendor"):$(cat "${vendor%/*}/device")" "$(cat "${vendor%/*}/subsystem_device")"
done
# Without root, only this user's open files can be seen.
find /proc/[0-9]*/fd \( -lname '/dev/neuron[0-9]*' -o -lname '/dev/accel[0-9]*' -o -lname '/dev/vfio/[0-9]*' \) \
  -printf '%l %h\n' 2>/dev/null | sort -u | while read -r device files; do
  pid=$(echo "$files" | cut -d / -f 3)
  case $device in /dev/neuron*) device=${device#/dev/} ;; *) device=tpu ;; esac
  fact holder "$device" "$(user_of "$pid") ($(cat "/proc/$pid/comm"), pid $pid)"
done

grep -aszH '^acc-hold[s]=' /proc/[0-9]*/cmdline | tr '\0' '\n' | while IFS='=' read -r file device; do
  fact holder "$device" "$(user_of "$(echo "$file" | cut -d / -f 3)") (an acc cluster)"
done
