"""Joins a client's stream to a port or a shell on this host."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import socket
import subprocess
import termios
import threading
from pathlib import Path

from acc_jupyter.errors import AccError
from acc_jupyter.protocol.messages import Dial, Join, Shell
from acc_jupyter.protocol.streams import splice
from acc_jupyter.remote import processes
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.supervisor.scripts import exit_status, shell_program


def forward(host: Host, dial: Dial) -> None:
    try:
        server = socket.create_connection(("localhost", dial.port), timeout=5)
    except OSError:
        raise AccError(f"Nothing listens on port {dial.port} there.", "start the server first.") from None
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=splice, args=(host.dial(Join(dial.stream)), [server]), daemon=True).start()


def _converse(process: subprocess.Popen[bytes], near: int, stream: socket.socket) -> None:
    """Until the shell or its client is gone, whatever the shell has left in the background."""
    with contextlib.suppress(OSError):
        while True:
            ended = process.poll() is not None
            readable = select.select([near, stream.fileno()], [], [], 0.2)[0]
            if near in readable:
                if not (data := os.read(near, 1 << 16)):
                    return
                stream.sendall(data)
            elif ended:
                return
            if stream.fileno() in readable:
                if not (data := stream.recv(1024)):
                    return
                os.write(near, data)


def shell(host: Host, request: Shell, variables: dict[str, str], folder: Path) -> int:
    """Returns the exit status. The shell is hung up on when its client goes."""
    if request.terminal:
        near, far = pty.openpty()
        termios.tcsetwinsize(near, request.terminal)
    else:
        near, far = (end.detach() for end in socket.socketpair())
    with host.dial(Join(request.stream)) as stream:
        process = subprocess.Popen(
            [shell_program(), *(["-c", request.command] if request.command else [])],
            env=variables | {processes.ROLE: "shell"},
            cwd=folder,
            stdin=far if request.terminal else subprocess.DEVNULL,
            stdout=far,
            stderr=far,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if request.terminal else None,
        )
        os.close(far)
        _converse(process, near, stream)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)
    os.close(near)
    process.send_signal(signal.SIGHUP)
    try:
        status = process.wait(5)
    except subprocess.TimeoutExpired:  # it runs on as any background process would
        status = -signal.SIGHUP
    return exit_status(status)
