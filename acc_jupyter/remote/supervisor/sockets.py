"""Joins a client's stream to a port or a shell on this host."""

import contextlib
import fcntl
import os
import pty
import shutil
import socket
import struct
import subprocess
import termios
import threading
from pathlib import Path

from acc_jupyter.errors import AccError
from acc_jupyter.protocol.messages import Dial, Join, Shell
from acc_jupyter.protocol.streams import splice
from acc_jupyter.remote import processes
from acc_jupyter.remote.host import Host


def forward(host: Host, dial: Dial) -> None:
    try:
        server = socket.create_connection(("localhost", dial.port), timeout=5)
    except OSError:
        raise AccError(f"Nothing listens on port {dial.port} there.", "start the server first.") from None
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=splice, args=(host.dial(Join(dial.stream)), [server]), daemon=True).start()


def _copy(source: int, sink: int) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(sink, data) :]


def shell(host: Host, request: Shell, variables: dict[str, str], folder: Path) -> int:
    """Returns the exit status. The shell is hung up on when its client goes."""
    if request.terminal:
        near, far = pty.openpty()
        fcntl.ioctl(near, termios.TIOCSWINSZ, struct.pack("HHHH", *request.terminal, 0, 0))
    else:
        near, far = (end.detach() for end in socket.socketpair())
    with host.dial(Join(request.stream)) as stream:
        process = subprocess.Popen(
            [shutil.which("bash") or "sh", *(["-c", request.command] if request.command else [])],
            env=variables | {processes.ROLE: "shell"},
            cwd=folder,
            stdin=far if request.terminal else subprocess.DEVNULL,
            stdout=far,
            stderr=far,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if request.terminal else None,
        )
        os.close(far)

        def feed() -> None:
            _copy(stream.fileno(), near)
            if process.poll() is None:
                process.send_signal(1)

        feeding = threading.Thread(target=feed, daemon=True)
        feeding.start()
        _copy(near, stream.fileno())
        status = process.wait()
        stream.shutdown(socket.SHUT_WR)
        feeding.join(5)
    os.close(near)
    return status if status >= 0 else 128 - status
