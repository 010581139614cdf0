"""Lets in only those who hold the key. A stranger can make the hub read 48 bytes, and cannot keep others out."""

import asyncio
import contextlib
import hmac
import secrets
import socket
from collections.abc import Awaitable, Callable

from acc_jupyter.protocol import wire
from acc_jupyter.protocol.messages import Wire
from acc_jupyter.remote.peer import spawn

_HANDSHAKE_S = 15
_MOST_STRANGERS = 512


class Door:
    def __init__(self, key: bytes, welcome: Callable[[socket.socket, Wire], Awaitable[None]]) -> None:
        self._key, self._welcome = key, welcome
        self._strangers: dict[socket.socket, asyncio.Task[None]] = {}

    async def _read(self, sock: socket.socket, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := await asyncio.get_running_loop().sock_recv(sock, size - len(data))):
                raise ConnectionResetError
            data += part
        return data

    async def _handshake(self, sock: socket.socket) -> Wire:
        send = asyncio.get_running_loop().sock_sendall
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        mine = secrets.token_bytes(wire.NONCE_BYTES)
        await send(sock, wire.GREETING + mine)
        answer = await self._read(sock, wire.NONCE_BYTES + wire.PROOF_BYTES)
        nonces = mine + answer[: wire.NONCE_BYTES]
        if not hmac.compare_digest(answer[wire.NONCE_BYTES :], wire.proof(self._key, b"peer", nonces)):
            raise PermissionError
        await send(sock, wire.proof(self._key, b"hub", nonces))
        (size,) = wire.LENGTH.unpack(await self._read(sock, wire.LENGTH.size))
        hello: Wire = wire.decode(await self._read(sock, size))
        return hello

    async def _admit(self, sock: socket.socket) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                hello = await self._handshake(sock)
        except (OSError, ValueError, asyncio.CancelledError):
            sock.close()
            return
        finally:
            self._strangers.pop(sock, None)
        await self._welcome(sock, hello)

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            with contextlib.suppress(OSError):
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
                if len(self._strangers) >= _MOST_STRANGERS:
                    self._strangers.pop(next(iter(self._strangers))).cancel()
                self._strangers[sock] = spawn(self._admit(sock))
            await asyncio.sleep(0)
