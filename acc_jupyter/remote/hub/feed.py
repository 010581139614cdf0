"""Numbers every event, and gives each client its own, once and in order, however slow or absent it is."""

import asyncio
from collections.abc import Callable
from typing import Any

from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.wire import frame
from acc_jupyter.remote.hub.journal import Journal, Logged
from acc_jupyter.remote.peer import Peer, spawn

BURST_BYTES = 256 << 10
BYTES_A_SECOND = 16 << 10
_DISPLAY_BYTES = 128
"""What a display counts as, whatever its size: a figure is no flood, but thousands are."""
_TAIL_LINES = 10
_TAIL_BYTES = 2000


class _Meter:
    """One host's allowance of output for one request."""

    def __init__(self) -> None:
        self.allowance = BURST_BYTES
        self.held_back = 0
        self.this_second = 0
        self.tail = ""

    def split(self, body: m.Text | m.Display) -> tuple[Any, Any]:
        """The part to send, and the part for the log alone."""
        size = len(body.text) if isinstance(body, m.Text) else _DISPLAY_BYTES
        self.this_second += size
        if not self.held_back and size <= self.allowance:
            self.allowance -= size
            return body, None
        if not isinstance(body, m.Text):
            self.held_back += size
            return None, body
        end = 0 if self.held_back else body.text.rfind("\n", 0, self.allowance) + 1 or self.allowance
        self.allowance = 0
        self.held_back += size - end
        self.tail = (self.tail + body.text[end:][-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return (m.Text(body.name, body.text[:end]) if end else None), m.Text(body.name, body.text[end:])

    def end_flood(self) -> m.Cut:
        cut = m.Cut(self.held_back, "".join(self.tail.splitlines(keepends=True)[-_TAIL_LINES:]))
        self.held_back, self.tail = 0, ""
        return cut


class _Reader:
    def __init__(self, peer: Peer, hello: m.ClientHello) -> None:
        self.peer, self.hello = peer, hello
        self._own = f"{hello.client}."
        self.current = False

    def wants(self, entry: Logged) -> bool:
        request = entry.event.request
        if self.hello.follow:
            return request == self.hello.follow and not isinstance(entry.event.body, m.Cut)
        return entry.live and (not request or request.startswith(self._own))


class Feed:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._readers: dict[str, _Reader] = {}
        self._meters: dict[tuple[str, int], _Meter] = {}

    def publish(self, request: str, body: Any, host: int = -1) -> None:
        self._log(Logged(m.Event(self._journal.state.event + 1, request, host, body)))

    def notice(self, request: str, text: str) -> None:
        self.publish(request, m.Notice(text))

    def output(self, request: str, host: int, body: m.Output, said: tuple[int, int]) -> None:
        parts: list[tuple[Any, bool]] = [(body, True)]
        if isinstance(body, m.Text) or (isinstance(body, m.Display) and body.kind == "display"):
            meter = self._meters.get((request, host)) or self._meters.setdefault((request, host), _Meter())
            flooding = meter.held_back
            shown, hidden = meter.split(body)
            parts = [(shown, True), (m.Cut(0, "") if hidden and not flooding else None, True), (hidden, False)]
        elif isinstance(body, m.Display) and body.kind == "result":
            self.end_floods(request, host)
        entries = enumerate([part for part in parts if part[0]], self._journal.state.event + 1)
        self._log(*(Logged(m.Event(number, request, host, part), live, said) for number, (part, live) in entries))

    def _log(self, *entries: Logged) -> None:
        self._journal.append(*entries)
        for reader in self._readers.values():
            if reader.current:
                reader.peer.write(b"".join([frame(entry.event) for entry in entries if reader.wants(entry)]))
                if not reader.peer.writable.is_set():  # the rest waits on disk, not in memory
                    reader.current = False
                    spawn(self._catch_up(reader, entries[-1].event.number))

    def end_floods(self, request: str, host: int | None = None) -> None:
        for key, meter in self._meters.items():
            if meter.held_back and key[0] == request and host in (None, key[1]):
                self.publish(request, meter.end_flood(), key[1])

    def tick(self) -> None:
        """Once a second."""
        for reader in self._readers.values():
            if reader.current:
                reader.peer.send(m.Ping())
        for key, meter in list(self._meters.items()):
            if meter.this_second < BYTES_A_SECOND:
                self.end_floods(*key)
                meter.allowance += BYTES_A_SECOND
            meter.this_second = 0
            if meter.allowance > BURST_BYTES:
                del self._meters[key]

    async def _catch_up(self, reader: _Reader, since: int) -> None:
        if since < self._journal.oldest():
            lost = m.Notice("The oldest output has been dropped from the log, which keeps the last 240 MiB.")
            reader.peer.send(m.Event(since, reader.hello.follow, -1, lost))
        for count, entry in enumerate(self._journal.since(since)):
            if reader.wants(entry):
                reader.peer.send(entry.event)
                await reader.peer.writable.wait()
            if count % 100 == 99:
                await asyncio.sleep(0)
            if reader.peer.closed.is_set():
                return
        reader.current = True
        state = self._journal.state
        pending = [*state.queue, *(job.request for job in state.jobs if job.id in state.unfinished_jobs)]
        reader.peer.send(m.Welcome(state.event, state.taken.get(reader.hello.client, 0), pending))

    def connection(self, hello: m.ClientHello, on_message: Callable[[Peer, m.Wire], None]) -> Peer:
        def opened(peer: Peer) -> None:
            if earlier := self._readers.get(hello.client):
                earlier.peer.close()
            reader = self._readers[hello.client] = _Reader(peer, hello)
            spawn(self._catch_up(reader, self._journal.state.event if hello.since is None else hello.since))

        def closed(peer: Peer) -> None:
            if (reader := self._readers.get(hello.client)) and reader.peer is peer:
                del self._readers[hello.client]

        peer = Peer(lambda message: on_message(peer, message), opened, closed)
        return peer
