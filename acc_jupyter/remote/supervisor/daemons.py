"""The runtime's other processes on a host: the hub, Ray and the arbiter."""

import asyncio
import socket
import subprocess
from collections.abc import Sequence

from acc_jupyter.errors import LaunchError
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


async def start_ray(host: Host, python: str, variables: dict[str, str], port: int) -> None:
    """Raises if the node cannot start, or if the process that stays beside it fails."""
    ports = (port, free_port(avoid=port))
    log = host.folder / "ray.log"
    with log.open("ab") as file:
        node = subprocess.Popen(
            host.command("ray_node", *ports, python=python),
            env=variables,
            cwd=host.work,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    if host.is_head:
        spawn(_keep_running(host, "arbiter.log", host.command("arbiter", *ports), env=variables))
    if await _ended(node):
        raise LaunchError(
            f"Ray failed:\n{log.read_text(errors='replace')[-1500:].strip()}",
            "check that `pip` and `setup` leave Ray's packages as they are.",
        )
