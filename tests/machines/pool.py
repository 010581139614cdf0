"""Stand-in machines that a user without root can log in to."""

import subprocess
from pathlib import Path

from tests.machines.vms import Network, Vm, add_user
from tests.machines.wiretap import Wiretap

USER = "acctest"  # a name that the real machine does not have
# The real one needs the hardware. This prints what it would, from files that a test can change.
_NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=uuid,memory.used,memory.total,name) cat /etc/vm/gpus ;;
--query-compute-apps=gpu_uuid,pid,process_name) cat /etc/vm/apps ;;
*) exit 2 ;;
esac
"""


class Pool:
    def __init__(self, folder: Path, network: Network, wiretap: Wiretap) -> None:
        self._network, self._wiretap = network, wiretap
        self._key = folder / "id_ed25519"
        self.known_hosts = wiretap.folder / "known_hosts"
        self.hosts: dict[str, Vm] = {}
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._key], check=True)

    def add(self, name: str, *, gpus: int = 0, pci: tuple[str, int] | None = None, via: str | None = None) -> Vm:
        vm = self.hosts[name] = self._network.vm()
        public = self._key.with_suffix(".pub").read_text().strip()
        vm.write("/etc/vm/first-boot", add_user(USER, [public], sudo=False) + add_user("bob", [public], sudo=False))
        if gpus:
            vm.write("/usr/bin/nvidia-smi", _NVIDIA_SMI)
            cards = (f"GPU-{name}-{index}, 0, 81559, NVIDIA H100 80GB HBM3\n" for index in range(gpus))
            vm.write("/etc/vm/gpus", "".join(cards))
            vm.write("/etc/vm/apps", "")
        if pci:
            vm.add_pci(*pci)
        vm.power_on()
        with self.known_hosts.open("a") as known:
            print(vm.address, vm.host_key, file=known)
        with self._wiretap.ssh_config.open("a") as config:
            print(f"Host {name}\nHostName {vm.address}\nUser {USER}\nIdentityFile {self._key}", file=config)
            print(f"ProxyJump {via or 'none'}", file=config)
        return vm

    def in_use(self) -> list[str]:
        """The hosts on which the user has a process or has left a file."""
        return [name for name, vm in self.hosts.items() if self._traces(vm)]

    def leftovers(self) -> list[str]:
        return [trace for vm in self.hosts.values() for trace in self._traces(vm)]

    @staticmethod
    def _traces(vm: Vm) -> list[str]:
        """The user's processes, and files that the account did not come with."""
        files = f"find /home/{USER} -mindepth 1 ! -name '.bash*' ! -name .profile; find /tmp -maxdepth 1 -user {USER}"
        return vm.processes_of(USER) + vm.run(f"{{ {files}; }} 2>/dev/null || true").split()
