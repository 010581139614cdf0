"""Framing and authentication. Nothing is decoded before the peer has proved that it holds the cluster's key."""

import hmac
import secrets
import socket
import struct
import threading
from collections.abc import Iterator

import msgspec

from acc_jupyter.errors import LinkError
from acc_jupyter.protocol.messages import Comm, Display, Said, Wire

GREETING = b"acc\x01"
"""The last byte is the protocol's version."""
HANDSHAKE_S = 15
NONCE_BYTES = 16
PROOF_BYTES = 32
MAX_FRAME = 256 << 20
LENGTH = struct.Struct("<I")


def _plain(value: object) -> object:
    """Display data may hold NumPy values, or anything else that Jupyter's JSON would take."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode
_decode = msgspec.msgpack.Decoder(Wire).decode


def decode(body: bytes | bytearray) -> Wire:
    """Raises only `DecodeError`, whatever the bytes are."""
    try:
        message: Wire = _decode(body)
    except (RecursionError, MemoryError):
        raise msgspec.DecodeError("nested too deeply") from None
    return message


def frame(message: msgspec.Struct) -> bytes:
    body = _encode(message)
    if len(body) > MAX_FRAME:
        raise ValueError(f"a message of {len(body) >> 20} MiB is past the limit of {MAX_FRAME >> 20} MiB")
    if isinstance(message, Said) and isinstance(message.body, Display | Comm):
        decode(body)  # user code made it, and should get the error, since the receiver could only hang up
    return LENGTH.pack(len(body)) + body


class Frames:
    """Cuts a byte stream into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Wire]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(buffer)[0]
            if end > LENGTH.size + MAX_FRAME:
                raise msgspec.DecodeError("frame too long")
            if len(buffer) < end:
                return
            body = buffer[LENGTH.size : end]
            del buffer[:end]
            yield decode(body)


def proof(key: bytes, side: bytes, nonces: bytes) -> bytes:
    return hmac.digest(key, side + nonces, "sha256")


def read_exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := sock.recv(size - len(data))):
            raise ConnectionResetError("the connection was closed")
        data += part
    return data


def authenticate(sock: socket.socket, key: bytes, hello: Wire) -> socket.socket:
    """Prove the key to the hub, have it prove the same, and say what the connection is for. Closes it on failure."""
    try:
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(HANDSHAKE_S)
        greeting = read_exactly(sock, len(GREETING) + NONCE_BYTES)
        if not greeting.startswith(GREETING[:-1]):
            raise ConnectionRefusedError("something else listens on the hub's port")
        if not greeting.startswith(GREETING):
            raise LinkError(
                "The cluster was launched by a release of acc_jupyter that speaks another protocol.",
                "use that release to save your work; %acc_down works from any.",
            )
        mine = secrets.token_bytes(NONCE_BYTES)
        nonces = greeting[len(GREETING) :] + mine
        sock.sendall(mine + proof(key, b"peer", nonces))
        if not hmac.compare_digest(read_exactly(sock, PROOF_BYTES), proof(key, b"hub", nonces)):
            raise ConnectionRefusedError("the listener is not this cluster's hub")
        sock.sendall(frame(hello))
        sock.settimeout(None)
    except BaseException:
        sock.close()
        raise
    return sock


class Channel:
    """Messages over a blocking socket. Any thread may send, and one receives."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._frames = Frames()
        self._sending = threading.Lock()

    def send(self, message: Wire) -> None:
        data = frame(message)
        with self._sending:
            self.socket.sendall(data)

    def receive(self) -> Iterator[Wire]:
        """The messages that one read completes, which may be none."""
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionResetError("the connection was closed")
        return self._frames.feed(data)

    def __iter__(self) -> Iterator[Wire]:
        while True:
            yield from self.receive()
