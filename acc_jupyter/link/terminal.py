"""A shell on a host, over the cluster's own channel, so that it works on every infra."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator

from acc_jupyter import threads
from acc_jupyter.link.connection import Link
from acc_jupyter.protocol.messages import Join, Shell
from acc_jupyter.protocol.streams import new_stream

_FOR_EVER_S = 1e6


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def shell(link: Link, hosts: list[int], command: str) -> int:
    """Returns its exit status."""
    size = shutil.get_terminal_size()
    request = Shell(new_stream(), command, (size.lines, size.columns) if os.isatty(0) else None)
    link.wait_until_up(60)
    status = threads.start(link.ask, request, hosts, timeout=_FOR_EVER_S)
    with (
        link.dial(Join(request.stream, peers=1)) as stream,
        _raw_terminal() if request.terminal else contextlib.nullcontext(),
    ):

        def type_in() -> None:
            with contextlib.suppress(OSError):
                while data := os.read(0, 1 << 16):
                    stream.sendall(data)

        if request.terminal:
            threading.Thread(target=type_in, daemon=True).start()
        while data := stream.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return int(next(iter(status.result().values())))
