# What a client asks of a machine. The caller sets $folder, which is one cluster's on this host.
# Two processes outlive the call: the keeper runs the lease and then the last step, and the runtime runs boot.sh.

# After a restart the number may be any process's, even that of a `grep` that looks for this name.
alive() {
  { read -r pid <"$folder/$1.pid" && words=$(tr '\0' ' ' <"/proc/$pid/cmdline"); } 2>/dev/null || return
  case $words in *" $folder/$1 "*) ;; *) return 1 ;; esac
}

# One lock for all of a machine's users, on something that is there already.
take_turn() {
  exec 9</tmp
  flock -w 30 9
}

# Not with `&`, which would leave every descendant deaf to interrupts.
detach() {
  name=$1
  shift
  rm -f "$folder/$name.pid"
  setsid -f sh -c 'echo $$ >"$0.pid"; . "$0.sh"' "$folder/$name" "$@" >"$folder/$name.log" 2>&1 </dev/null 9<&-
  for _ in $(seq 300); do
    [ ! -s "$folder/$name.pid" ] || return 0
    sleep 0.1
  done
  echo "The $name did not start. $(tail -n 3 "$folder/$name.log")" >&2
  exit 1
}

this_boot=/proc/sys/kernel/random/boot_id

report() {
  if [ -e "$folder/boot-id" ] && [ "$(cat "$folder/boot-id")" != "$(cat $this_boot)" ]; then
    echo unarmed # Whatever ended, it was before the machine last started.
  elif [ -s "$folder/ended" ]; then
    if [ -e "$folder/keep-disk" ]; then echo stopping; else echo ended; fi
    cat "$folder/ended"
  elif alive keeper; then
    if alive runtime; then echo booted; else echo armed; fi
  elif [ -d "$folder" ]; then
    echo unarmed
  else
    echo absent
  fi
}

# A keeper's arguments name the devices that it holds, so a claim is seen by every user and dies with its keeper.
claimed() {
  grep -qszx "acc-hold[s]=$1" /proc/[0-9]*/cmdline
}

# Ends the cluster's processes, and empties its folder but for the reason.
sweep() {
  group=
  if alive runtime; then group=$pid; fi
  [ ! -e "$folder/sweep.sh" ] || sh "$folder/sweep.sh"
  [ -z "$group" ] || kill -s KILL -- "-$group" 2>/dev/null
  # Whatever is still mounted there is not ours to empty.
  if grep -F "/${folder##*/}/" /proc/mounts >&2; then
    echo "That is still mounted, so $folder has been left. Unmount it first." >&2
    return 1
  fi
  chmod -R u+rwX "$folder"
  find "$folder" -mindepth 1 -maxdepth 1 ! -name ended -exec rm -rf {} + || true
}
