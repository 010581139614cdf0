"""The runtime's other processes on a host: the hub, Ray and the arbiter."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Sequence

import psutil

from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from acc_jupyter.remote.host import LOOPBACK, Host, free_port
from acc_jupyter.remote.peer import spawn


async def _ended(process: subprocess.Popen[bytes]) -> int:
    return await asyncio.to_thread(process.wait)


async def _keep_running(host: Host, log: str, command: Sequence[str], **options: object) -> None:
    while True:
        with (host.folder / log).open("ab") as file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)  # type: ignore[call-overload]
        await _ended(process)
        await asyncio.sleep(0.1)


def start_hub(host: Host, address: str) -> None:
    """The sockets stay here, so the port is never lost and callers queue while a hub restarts."""
    listeners = [socket.create_server((each, host.site.port), backlog=1024).detach() for each in {LOOPBACK, address}]
    spawn(_keep_running(host, "hub.log", host.command("hub.main", *listeners), pass_fds=listeners))


def _named(marker: str) -> dict[str, psutil.Process]:
    found = {}
    for process in processes.find(marker):
        with contextlib.suppress(psutil.Error):
            found[process.name()] = process
    return found


class Ray:
    """This host's node, and on the head the arbiter."""

    def __init__(self, host: Host) -> None:
        self._host, self._marker = host, f"{os.environ[MARKER]}/ray"
        self._node: subprocess.Popen[bytes] | None = None
        self._arbiter: asyncio.Task[None] | None = None
        self._vital: dict[str, psutil.Process | None] = {}

    async def start(self, python: str, variables: dict[str, str], port: int) -> None:
        """In place of whatever is left of an earlier one."""
        host, ports = self._host, (port, free_port(avoid=port))
        earlier, self._node, self._vital = self._node, None, {}
        if self._arbiter:
            self._arbiter.cancel()
        if earlier:
            await asyncio.to_thread(processes.end, self._marker)
            earlier.poll()
            for left in host.site.ray_folder.glob(f"*-{host.rank}-{port}"):  # a killed raylet's sockets
                left.unlink()
        variables = variables | {MARKER: self._marker}
        with (host.folder / "ray.log").open("ab") as file:
            self._node = subprocess.Popen(
                host.command("ray_node", *ports, python=python),
                env=variables,
                cwd=host.work,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        if host.is_head:
            self._arbiter = spawn(_keep_running(host, "arbiter.log", host.command("arbiter", *ports), env=variables))

    async def failure(self) -> tuple[str, bool]:
        """Why the node could not start or has died, if so, and whether its tasks and actors run on all the same."""
        if not (node := self._node):
            return "", False
        status = node.poll()
        if not self._vital:
            found = await asyncio.to_thread(_named, self._marker)
            if node is self._node and ("raylet" in found or status == 0):  # the raylet is started last
                self._vital = {name: found.get(name) for name in ("gcs_server", "raylet")[not self._host.heads_ray :]}
        ended = [name for name, process in self._vital.items() if not (process and processes.alive(process))]
        lives = bool(self._vital) and not ended
        if status and (self._host.is_head or not lives):  # a worker's only carries logs
            return f"Ray failed:\n{(self._host.folder / 'ray.log').read_text(errors='replace')[-1500:].strip()}", lives
        return f"Ray's {ended[0]} has ended." if ended else "", False
