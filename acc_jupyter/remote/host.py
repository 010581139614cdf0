"""A host's own folder and identity, as every part of the runtime sees them."""

import contextlib
import os
import random
import socket
import sys
from pathlib import Path

import msgspec

from acc_jupyter.protocol.messages import Wire
from acc_jupyter.protocol.site import Site
from acc_jupyter.protocol.wire import authenticate

LOOPBACK = "127.0.0.1"


def free_port(avoid: int = 0) -> int:
    """From below the range that the system hands out by itself, so that it stays free until it is used."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port != avoid:
                return port


class Host:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.site = msgspec.json.decode((self.folder / "site.json").read_bytes(), type=Site)
        self.key = (self.folder / "key").read_bytes().strip()
        self.rank = int(os.environ["ACC_RANK"])
        self.is_head = self.rank == 0
        self._ray_head = os.environ.get("ACC_RAY_HEAD")  # a Ray head that is none of our hosts, as KubeRay's
        self.heads_ray = self.is_head and not self._ray_head
        self.loopback_only = self.site.one_machine or (self.site.hosts == 1 and not self._ray_head)
        self.head = LOOPBACK if self.loopback_only else os.environ["ACC_HEAD"]
        self.work = self.folder / "work"

    def address(self) -> str:
        """Where the other hosts reach this one."""
        if self.loopback_only:
            return LOOPBACK
        if known := os.environ.get("ACC_ADDRESS"):
            return known
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((self.head, self.site.port))  # sends nothing: it only picks the route
            return str(probe.getsockname()[0])

    def claim_ray_folder(self) -> Path:
        """It is in /tmp, where anyone may have made it first."""
        (folder := self.site.ray_folder).mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise PermissionError(f"{folder} belongs to another user")
        return folder

    def ray_address(self, port: int | str) -> str:
        return self._ray_head or f"{self.address() if self.is_head else self.head}:{port}"

    def dial(self, hello: Wire) -> socket.socket:
        hub = (LOOPBACK if self.is_head else self.head, self.site.port)
        return authenticate(socket.create_connection(hub, timeout=10), self.key, hello)

    def command(self, module: str, *arguments: object, python: str | Path = sys.executable) -> list[str]:
        """Runs `main(folder, *arguments)` of a module of the runtime."""
        return [str(part) for part in (python, "-P", self.folder / "code" / "run.py", module, self.folder, *arguments)]
