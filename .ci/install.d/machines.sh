#!/bin/sh
# What tests/machines needs: stand-in VMs are namespaces that run a real sshd.
set -eu
packages="curl e2fsprogs iproute2 openssh-client openssh-server openssl sudo util-linux"
# shellcheck disable=SC2086
if [ "$(dpkg-query -W -f '${Status}\n' $packages 2>/dev/null | grep -c 'ok installed')" = "$(echo $packages | wc -w)" ]; then
  exit 0
fi

# Debian starts a service as it installs it, unless this file forbids it.
if [ ! -e /usr/sbin/policy-rc.d ]; then
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
  chmod +x /usr/sbin/policy-rc.d
  trap 'rm /usr/sbin/policy-rc.d' EXIT
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
