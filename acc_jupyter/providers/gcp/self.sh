# A TPU's calls about itself, as its service account. $api and $resource are set by the caller.

# Prints the HTTP status. The token goes on standard input, where `ps` cannot see it.
call() {
  curl -s --noproxy '*' --max-time 20 -H 'Metadata-Flavor: Google' \
    http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token |
    tr -d '\n' | sed -n 's/.*"access_token" *: *"\([^"]*\)".*/Authorization: Bearer \1/p' |
    curl -s --max-time 30 -o /dev/null -w '%{http_code}' -H @- -H 'Content-Length: 0' -X "$1" "$api/$2"
}

# Asks about a name that does not exist: only those who may act on it are told so.
may() {
  for _ in 1 2 3; do
    status=$(call "$1" "$resource-probe$2")
    case $status in 404) return ;; 401 | 403) return 1 ;; esac
    sleep 2
  done
  return 1
}

# Powering off would not end the bill. This never returns: the machine goes first.
give_back() {
  if [ -n "$stoppable" ] && [ -e "$folder/keep-disk" ]; then
    for _ in $(seq 180); do
      call POST "$resource:stop"
      sleep 20
    done
  fi
  while :; do
    call DELETE "$resource$delete_options"
    sleep 20
  done
}
