"""The kernel's way out. Text goes to file descriptors that the supervisor reads, and the rest on a socket."""

import contextlib
import ctypes
import io
import os
import socket
import sys
import threading
import time

from acc_jupyter.protocol.messages import Output, Said
from acc_jupyter.protocol.wire import frame
from acc_jupyter.remote.kernel.interrupts import protected

_FLUSH_EVERY_S = 0.1


class Outlet:
    def __init__(self, sock: socket.socket, stdout: int) -> None:
        self._socket = sock
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._flush_c = ctypes.CDLL(None).fflush
        self._hurried = threading.Event()
        # Each line is written at once, so that a crash or a call that keeps the GIL holds none back.
        self._streams = sys.stdout, sys.stderr = [
            io.TextIOWrapper(
                open(fd, "wb", 1 << 16, closefd=False),  # noqa: SIM115
                encoding="utf-8",
                errors="backslashreplace",
                line_buffering=True,
                write_through=True,
            )
            for fd in (stdout, 2)
        ]
        os.register_at_fork(after_in_child=lambda: self._buffer_by_line(True))
        threading.Thread(target=self._flush_often, daemon=True).start()

    def _buffer_by_line(self, by_line: bool) -> None:
        for stream in self._streams:
            with contextlib.suppress(ValueError):  # the user closed it
                stream.reconfigure(line_buffering=by_line)

    def _flush_often(self) -> None:
        while True:
            if self._hurried.wait(_FLUSH_EVERY_S):
                self._buffer_by_line(False)
                time.sleep(_FLUSH_EVERY_S)
                self._hurried.clear()
            self._buffer_by_line(True)  # which flushes

    def throttle(self) -> None:
        """Spare a flood its system call for each line, for a moment."""
        self._hurried.set()

    def flush(self) -> None:
        for stream in self._streams:
            if not stream.closed:
                stream.flush()
        self._flush_c(None)

    @protected
    def send(self, body: Output) -> None:
        if os.getpid() != self._pid:
            return  # a forked child would take the parent's receipts
        data = frame(Said(0, "", body))
        with self._lock:
            self.flush()
            self._socket.sendall(data)
            # The receipt says that the text before this has been read, so text after it cannot overtake.
            self._socket.recv(1)
