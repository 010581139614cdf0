"""Bulk bytes: small ones ride in a message, and large ones on a raw stream through the hub."""

import contextlib
import io
import secrets
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from acc_jupyter.protocol.messages import Join, Parcel

INLINE_BYTES = 256 << 10
CHUNK_BYTES = 1 << 20
STALL_S = 60
"""A transfer that moves nothing for this long is broken."""
CUT_SHORT = "the transfer was cut short"

Writer = Callable[[IO[bytes]], object]
Dialer = Callable[[Join], socket.socket]


def new_stream() -> str:
    return secrets.token_hex(8)


def wrap(write: Writer, size: float, hidden: Iterable[str] = ()) -> Parcel:
    """A parcel for about `size` bytes. If it names a stream, the caller must `send` that.

    Messages are kept in the hub's journal and streams are not, so what holds a `hidden` text takes a stream.
    """
    if size > INLINE_BYTES:
        return Parcel(stream=new_stream())
    data = io.BytesIO()
    write(data)
    content = data.getvalue()
    return Parcel(stream=new_stream()) if any(text.encode() in content for text in hidden) else Parcel(data=content)


class _Metered(io.RawIOBase):
    def __init__(self, sock: socket.socket, moved: Callable[[int], None] | None) -> None:
        sock.settimeout(STALL_S)
        self._socket, self._moved = sock, moved or (lambda _: None)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = 0
        with contextlib.suppress(OSError):
            count = self._socket.recv_into(buffer)
        # A reader knows where its data ends, so the end of the stream always means that it broke.
        if not count:
            raise ConnectionResetError(CUT_SHORT)
        self._moved(count)
        return count

    def write(self, data: Any) -> int:
        count = self._socket.send(data[: 4 * CHUNK_BYTES])
        self._moved(count)
        return count


def send(dial: Dialer, join: Join, write: Writer, moved: Callable[[int], None] | None = None) -> None:
    with dial(join) as sock:
        file = io.BufferedWriter(_Metered(sock, moved), 1 << 16)
        try:
            write(file)
            file.flush()
        finally:
            file.raw.close()  # so that nothing is flushed into a broken stream later
        # A tunnel may drop what it still holds when its local end closes, so let the far end finish first.
        with contextlib.suppress(OSError):
            sock.recv(1)


@contextlib.contextmanager
def opened(
    dial: Dialer, parcel: Parcel, *, origin: bool = False, moved: Callable[[int], None] | None = None
) -> Iterator[IO[bytes]]:
    if not parcel.stream:
        yield io.BytesIO(parcel.data)
        return
    try:
        sock = dial(Join(parcel.stream, peers=int(origin), activity=True))
    except OSError:
        raise ConnectionResetError(CUT_SHORT) from None
    with sock:
        yield io.BufferedReader(_Metered(sock, moved), 1 << 16)
        if not origin:  # Kubernetes holds a close back for a second, so the sender is told with a byte
            with contextlib.suppress(OSError):
                sock.send(b"\0")


def offer(dial: Dialer, write: Writer, size: float) -> tuple[Parcel, threading.Thread | None]:
    """A host's parcel for a client, and the thread that sends it once the client comes for it."""
    parcel = wrap(write, size)
    if not parcel.stream:
        return parcel, None

    def serve() -> None:
        with contextlib.suppress(OSError):  # the client sees a short stream, and says so
            send(dial, Join(parcel.stream), write)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return parcel, thread


def _pump(source: socket.socket, sinks: Sequence[socket.socket], moved: Callable[[], None]) -> None:
    buffer = memoryview(bytearray(CHUNK_BYTES))
    with contextlib.suppress(OSError):
        while count := source.recv_into(buffer):
            for sink in sinks:
                sink.sendall(buffer[:count])
            moved()


def hang_up(sock: socket.socket) -> None:
    """Wakes whichever thread is blocked on the socket, as closing it would not."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def splice(origin: socket.socket, peers: Sequence[socket.socket], moved: Callable[[], None] = lambda: None) -> None:
    """Copy from the origin to every peer and back, in constant memory, until one side is gone. Closes them all."""

    def back() -> None:
        for peer in peers:
            _pump(peer, [origin], moved)
        with contextlib.suppress(OSError):
            origin.shutdown(socket.SHUT_WR)

    returning = threading.Thread(target=back, daemon=True)
    returning.start()
    _pump(origin, peers, moved)
    for peer in peers:
        hang_up(peer)
    returning.join()
    for sock in (origin, *peers):
        sock.close()
