"""Stand-in VMs: each has its own network, processes, host name and disk, and a real sshd."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil

GATEWAY = "10.213.0.1"
"""The tests' end of the bridge. The VMs have no route beyond it."""
_BRIDGE = "acc-machines"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = ("ip", "unshare", "nsenter", "setpriv", "ssh", "sshd", "sudo", "curl", "openssl")
_POWER_OFF = "#!/bin/sh\n[ -e /etc/vm/vm.sh ] && kill -s TERM 1\n"

IDLE = '#!/bin/sh\ncase $1 in *fits.py) exit 0 ;; esac\nenv >"$4/variables"\nexec sleep 3600\n'
"""In place of Python, for tests that need a booted host but no Ray."""
BROKEN = '#!/bin/sh\ncase $1 in *fits.py) exit 0 ;; esac\necho "the driver is missing" >&2\nexit 1\n'


def lacking() -> str:
    """Why no VM can be made here, if so."""
    if sys.platform != "linux" or os.geteuid():
        return "stand-in VMs need root on Linux"
    if missing := [program for program in _PROGRAMS if not shutil.which(program, path=_PATH)]:
        return f"stand-in VMs need {', '.join(missing)}: run .ci/install.d/machines.sh"
    if _ip("route", "show", "default"):
        return "stand-in VMs need a network namespace with no way out: use scripts/test"
    return ""


def _ip(*words: str) -> str:
    return subprocess.check_output([shutil.which("ip", path=_PATH) or "ip", *words], text=True)


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runtime: str | None = IDLE
        """The script that new VMs have for a Python, or None for the real one."""
        self.vms: list[Vm] = []
        self._numbers = itertools.count()
        _ip("link", "add", _BRIDGE, "address", "02:00:00:00:01:01", "type", "bridge")
        _ip("address", "add", f"{GATEWAY}/24", "dev", _BRIDGE)
        _ip("link", "set", _BRIDGE, "up")

    def vm(self) -> "Vm":
        self.vms.append(vm := Vm(self, next(self._numbers)))
        return vm

    def destroy_vms(self) -> None:
        while self.vms:
            self.vms.pop().destroy()

    def close(self) -> None:
        self.destroy_vms()
        _ip("link", "delete", _BRIDGE)


class Vm:
    _links = itertools.count()

    def __init__(self, network: Network, number: int) -> None:
        self.name = f"vm{number}"
        self._octet = 2 + number % 250
        self.address = f"{GATEWAY.rpartition('.')[0]}.{self._octet}"
        self.disk = network.folder / self.name
        self._process: subprocess.Popen[str] | None = None
        self._init: psutil.Process | None = None
        self._switch = threading.RLock()
        self._shared = sorted({sys.prefix, sys.base_prefix})
        for folder in ("pci", "dev", "files/etc/vm"):
            (self.disk / folder).mkdir(parents=True)
        for folder in self._shared:  # Lets any user reach this Python, even under /root.
            self.path(folder).mkdir(parents=True, exist_ok=True)
        # Its users get numbers that others may have had here, so it must not see what those left behind.
        for folder, mode in (("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/home", 0o755)):
            self.path(folder).mkdir(parents=True, exist_ok=True)
            self.path(folder).chmod(mode)
            os.setxattr(self.path(folder), "trusted.overlay.opaque", b"y")

        key = self.path("/etc/vm/host_key")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key], check=True)
        self.host_key = key.with_suffix(".pub").read_text().strip()
        python = "/etc/vm/python" if network.runtime else sys.executable
        self.write("/etc/vm/python", network.runtime or "")
        self.write(
            "/etc/vm/sshd_config",
            "HostKey /etc/vm/host_key\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            "KexAlgorithms curve25519-sha256\nAuthorizedKeysFile .ssh/authorized_keys /etc/vm/keys/%u\n"
            f"SetEnv ACC_PYTHON={python} CURL_HOME=/etc/vm PIP_NO_INDEX=1\n",
        )
        self.write("/etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        self.write("/var/log/console", "")
        self.write("/usr/sbin/shutdown", _POWER_OFF)
        self.write("/usr/sbin/poweroff", _POWER_OFF)
        self.write("/usr/bin/systemctl", "#!/bin/sh\n[ -e /run/stopping ] && echo stopping || echo running\n")

    def path(self, inside: str) -> Path:
        """Where a file that the VM has written is, from outside."""
        return self.disk / "files" / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        """Only while it is off."""
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def add_pci(self, model: str, count: int) -> None:
        for index in range(count):
            device = self.disk / "pci" / f"0000:00:{index:02}.0"
            device.mkdir()
            for name, value in zip(("vendor", "device", "subsystem_device"), [*model.split(":"), "0x0"], strict=True):
                (device / name).write_text(f"{value}\n")

    @property
    def on(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def power_on(self) -> None:
        with self._switch:
            namespaces = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]
            script = [str(Path(__file__).with_name("vm.sh")), str(self.disk), self.name, self.address, *self._shared]
            process = subprocess.Popen(
                [*namespaces, "sh", *script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={"PATH": _PATH, "CURL_HOME": "/etc/vm"},
                start_new_session=True,
            )
            assert process.stdin and process.stdout
            assert process.stdout.readline() == "wire me\n"
            (self._init,) = psutil.Process(process.pid).children()
            link, hardware = f"acc-vm{next(self._links)}", f"02:00:00:00:00:{self._octet:02x}"
            peer = ["peer", "name", "eth0", "address", hardware, "netns", str(process.pid)]
            _ip("link", "add", link, "up", "master", _BRIDGE, "type", "veth", *peer)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "up\n"
            self._process = process

    def power_off(self, *, orderly: bool = False) -> None:
        with self._switch:
            if self._process and self._init:
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._init.send_signal(signal.SIGTERM if orderly else signal.SIGKILL)
                self._process.wait()
                self._process.communicate()
                self._process = None

    def destroy(self) -> None:
        self.power_off()
        shutil.rmtree(self.disk, ignore_errors=True)

    def run(self, script: str) -> str:
        """As root."""
        assert self._init
        command = ["nsenter", "--all", "--root", "--wd", "--target", str(self._init.pid), "sh", "-ec", script]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env={"PATH": _PATH}).stdout

    def processes_of(self, user: str) -> list[str]:
        """Their command lines, but for sshd's, which linger a moment after a connection."""
        listing = self.run(f"""
            for process in $(find /proc -maxdepth 1 -name '[0-9]*' -user {user} 2>/dev/null); do
              tr '\\0\\n' '  ' 2>/dev/null <$process/cmdline || true; echo
            done""")
        return [line for line in listing.splitlines() if line and not line.startswith("sshd")]


def add_user(user: str, keys: list[str], *, sudo: bool) -> str:
    """A script for root."""
    return f"""
        id {user} >/dev/null 2>&1 || useradd --create-home --shell /bin/sh --password '*' {user}
        mkdir -p /etc/vm/keys
        printf '%s\\n' '{"' '".join(keys)}' >/etc/vm/keys/{user}
        {f"echo '{user} ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/{user}" if sudo else ""}
    """
