"""Lets in only those who hold the key. A stranger can make the hub read 48 bytes, and cannot keep others out."""

import asyncio
import collections
import hmac
import secrets
import socket
from collections.abc import Awaitable, Callable

from acc_jupyter.protocol import wire
from acc_jupyter.protocol.messages import Wire
from acc_jupyter.protocol.streams import hang_up
from acc_jupyter.remote.peer import spawn

_MOST_STRANGERS = 512
_LONGEST_HELLO = 1 << 20


class Door:
    def __init__(self, key: bytes, welcome: Callable[[socket.socket, Wire], Awaitable[None]]) -> None:
        self._key, self._welcome = key, welcome
        self._strangers: dict[socket.socket, str] = {}
        """Oldest first, each with the address that it comes from."""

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
        if size > _LONGEST_HELLO:
            raise ValueError
        return wire.decode(await self._read(sock, size))

    async def _admit(self, sock: socket.socket) -> None:
        try:
            async with asyncio.timeout(wire.HANDSHAKE_S):
                hello = await self._handshake(sock)
        except (OSError, ValueError):
            sock.close()
            return
        finally:
            self._strangers.pop(sock, None)
        await self._welcome(sock, hello)

    def _make_room(self) -> None:
        """At the cost of the address with the most, so that a flood cannot push out a slow handshake from elsewhere."""
        ((busiest, _),) = collections.Counter(self._strangers.values()).most_common(1)
        oldest = next(sock for sock, address in self._strangers.items() if address == busiest)
        del self._strangers[oldest]
        hang_up(oldest)

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                sock, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # as when descriptors have run out, which spinning would not mend
                await asyncio.sleep(0.01)
                continue
            if len(self._strangers) >= _MOST_STRANGERS:
                self._make_room()
            self._strangers[sock] = address
            spawn(self._admit(sock))
            await asyncio.sleep(0)
