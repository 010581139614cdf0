# What scripts/isolated needs.
set -eu
command -v ip >/dev/null || { apt-get -qq update && apt-get -qq install -y iproute2; }
