"""A port on this machine's loopback that leads to a port on a host, through the hub."""

import contextlib
import socket
import threading

from acc_jupyter.errors import AccError
from acc_jupyter.link.connection import Link
from acc_jupyter.protocol.messages import Dial, Join
from acc_jupyter.protocol.streams import hang_up, new_stream, splice


class Forward:
    def __init__(self, link: Link, hosts: list[int], port: int) -> None:
        """`hosts` is one host's number, or empty for the head."""
        self._link, self._hosts, self._remote_port = link, hosts, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._open: set[socket.socket] = set()
        threading.Thread(target=self._accept, name="acc-forward", daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def open_stream(self) -> socket.socket:
        stream = new_stream()
        self._link.ask(Dial(stream, self._remote_port), self._hosts)
        return self._link.dial(Join(stream, peers=1))

    def _carry(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError, AccError):
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far = self.open_stream()
            self._open |= {near, far}
            splice(near, [far])
            self._open -= {near, far}

    def drop_connections(self) -> None:
        """After a silent loss of the link, their users would wait for ever."""
        for sock in self._open.copy():
            hang_up(sock)

    def close(self) -> None:
        hang_up(self._listener)
        self._listener.close()
        self.drop_connections()
