"""Carries a local socket over a port-forward WebSocket.

The client's own forwarder buffers without bound and copies its buffer for every frame. Here each direction holds one
chunk, and reads no more until that is delivered, so the slower end sets the pace.
"""

import contextlib
import selectors
import socket
import ssl
import struct

_CHUNK = 256 * 1024
_BINARY, _CLOSE, _PING, _PONG = 0x2, 0x8, 0x9, 0xA
_DATA_CHANNEL = b"\0"
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def _frame(opcode: int, *parts: bytes) -> bytes:
    # A mask keeps a browser's scripts from choosing the bytes on the wire. We are no browser, so ours is zero.
    size = sum(map(len, parts))
    length = (
        struct.pack("!B", 0x80 | size)
        if size < 126
        else struct.pack("!BH", 0xFE, size)
        if size < 2**16
        else struct.pack("!BQ", 0xFF, size)
    )
    return b"".join((bytes([0x80 | opcode]), length, bytes(4), *parts))


class Relay:
    """One thread serves both directions, because a TLS socket cannot be shared between two."""

    def __init__(self, remote: socket.socket, local: socket.socket) -> None:
        self._remote, self._local = remote, local
        self._received: list[bytes] = []
        self._to_remote = self._to_local = memoryview(b"")
        self._pong = b""
        self._channel = 0
        self._greeted: set[int] = set()
        self._open = True

    def run(self) -> None:
        with self._remote, self._local, contextlib.suppress(OSError, EOFError):
            self._remote.setblocking(False)
            self._local.setblocking(False)
            while self._open or self._to_local:
                if not (self._move_up() | self._move_down()):
                    self._wait()

    def _wait(self) -> None:
        read, write = selectors.EVENT_READ, selectors.EVENT_WRITE
        down = (self._local, write) if self._to_local else (self._remote, read)
        up = (self._remote, write) if self._to_remote else (self._local, read)
        events = dict([down])
        if self._open:
            events[up[0]] = events.get(up[0], 0) | up[1]
        with selectors.PollSelector() if hasattr(selectors, "PollSelector") else selectors.SelectSelector() as selector:
            for end, wanted in events.items():
                selector.register(end, wanted)
            selector.select()

    def _move_up(self) -> bool:
        if not self._open:
            return False
        try:
            if not self._to_remote and self._pong:
                self._to_remote, self._pong = memoryview(self._pong), b""
            elif not self._to_remote:
                if not (data := self._local.recv(_CHUNK)):
                    raise EOFError
                self._to_remote = memoryview(_frame(_BINARY, _DATA_CHANNEL, data))
            self._to_remote = self._to_remote[self._remote.send(self._to_remote) :]
        except _NOT_NOW:
            return False
        return True

    def _move_down(self) -> bool:
        if not self._to_local:
            moved = self._receive()
            self._to_local = memoryview(self._unframe())
            if not self._to_local:
                return moved
        try:
            self._to_local = self._to_local[self._local.send(self._to_local) :]
        except BlockingIOError:
            return False
        return True

    def _receive(self) -> bool:
        size = 0
        with contextlib.suppress(*_NOT_NOW):
            while self._open and size < _CHUNK:
                data = self._remote.recv(_CHUNK)
                self._open = bool(data)
                self._received.append(data)
                size += len(data)
        return size > 0 or not self._open

    def _unframe(self) -> bytes:
        """The data of every whole frame received."""
        data, start = [], 0
        received = memoryview(b"".join(self._received))
        while len(received) >= start + 2:
            opcode, size = received[start] & 0x0F, received[start + 1]
            body = start + 2 + {126: 2, 127: 8}.get(size, 0)
            if size >= 126:
                size = int.from_bytes(received[start + 2 : body])
            if len(received) < body + size:
                break
            payload, start = received[body : body + size], body + size
            if opcode == _PING:
                self._pong = _frame(_PONG, bytes(payload))
            elif opcode == _CLOSE:
                self._open = False
            elif opcode != _PONG and payload:
                if opcode == _BINARY:
                    self._channel, payload = payload[0], payload[1:]
                if self._channel not in self._greeted:
                    self._greeted.add(self._channel)  # Each channel starts with the port's number.
                elif self._channel == 0:
                    data.append(payload)
                elif payload:
                    self._open = False  # The error channel: nothing listens there, or the pod has gone.
        self._received = [bytes(received[start:])]
        return b"".join(data)
