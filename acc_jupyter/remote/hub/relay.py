"""Joins the ends of raw streams. A push crosses the user's link once, and the hub holds one chunk of it at a time."""

import asyncio
import collections
import math
import socket
import threading
import time
from dataclasses import dataclass, field

from acc_jupyter.protocol.messages import Join
from acc_jupyter.protocol.streams import splice

_MEETING_S = 30


@dataclass
class _Meeting:
    origin: socket.socket | None = None
    terms: Join | None = None
    peers: list[socket.socket] = field(default_factory=list)


class Relay:
    def __init__(self) -> None:
        self._meetings: dict[str, _Meeting] = {}
        self._called_off: collections.deque[str] = collections.deque(maxlen=100)
        self._moved = -math.inf

    @property
    def busy(self) -> bool:
        """A transfer that has stalled is not."""
        return time.monotonic() - self._moved < 2

    def join(self, sock: socket.socket, join: Join) -> None:
        sock.setblocking(True)
        if join.stream in self._called_off:
            sock.close()
            return
        if join.stream not in self._meetings:
            self._meetings[join.stream] = _Meeting()
            asyncio.get_running_loop().call_later(_MEETING_S, self._expire, join.stream)
        meeting = self._meetings[join.stream]
        if join.peers:
            meeting.origin, meeting.terms = sock, join
        else:
            meeting.peers.append(sock)
        if meeting.terms and len(meeting.peers) >= meeting.terms.peers:
            del self._meetings[join.stream]
            threading.Thread(target=self._carry, args=(meeting,), daemon=True).start()

    def _note_movement(self) -> None:
        self._moved = time.monotonic()

    def _carry(self, meeting: _Meeting) -> None:
        assert meeting.origin and meeting.terms
        splice(meeting.origin, meeting.peers, self._note_movement if meeting.terms.activity else lambda: None)

    def _expire(self, stream: str) -> None:
        if meeting := self._meetings.pop(stream, None):
            for sock in filter(None, (meeting.origin, *meeting.peers)):
                sock.close()

    def call_off(self, stream: str) -> None:
        self._called_off.append(stream)
        self._expire(stream)
