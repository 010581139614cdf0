"""The supervisor's connection to the hub. What the hub has not yet journalled is kept and sent again."""

import asyncio
import collections
import secrets
from collections.abc import Callable

from acc_jupyter.protocol.messages import HostHello, Output, Said, Status, Wire
from acc_jupyter.protocol.wire import frame
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.peer import Peer

_MOST_KEPT_BYTES = 32 << 20


class Uplink:
    def __init__(self, host: Host, status: Callable[[], Status], on_message: Callable[[Wire], None]) -> None:
        self._host, self._status, self._on_message = host, status, on_message
        self._life = secrets.token_hex(8)
        self._kept: collections.deque[tuple[int, bytes]] = collections.deque()
        self._kept_bytes = 0
        self._said = 0
        self.peer: Peer | None = None
        self.has_room = asyncio.Event()
        self.has_room.set()

    def send(self, message: Wire) -> None:
        if self.peer:
            self.peer.send(message)

    def say(self, request: str, body: Output) -> None:
        data = frame(Said(self._said + 1, request, body))
        self._said += 1
        self._kept.append((self._said, data))
        self._kept_bytes += len(data)
        if self._kept_bytes > _MOST_KEPT_BYTES:
            self.has_room.clear()
        if self.peer:
            self.peer.write(data)

    def forget(self, received: int) -> None:
        while self._kept and self._kept[0][0] <= received:
            self._kept_bytes -= len(self._kept.popleft()[1])
        if self._kept_bytes <= _MOST_KEPT_BYTES:
            self.has_room.set()

    async def run(self) -> None:
        while True:
            try:
                sock = await asyncio.to_thread(self._host.dial, HostHello(self._host.rank, self._life, self._status()))
            except OSError:
                await asyncio.sleep(0.1)
                continue
            peer = Peer(self._on_message, on_open=self._opened)
            await peer.adopt(sock)
            await peer.closed.wait()
            self.peer = None

    def _opened(self, peer: Peer) -> None:
        self.peer = peer
        for _, data in self._kept:
            peer.write(data)
        peer.send(self._status())
