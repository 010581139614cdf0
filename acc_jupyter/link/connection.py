"""A connection to the hub that mends itself. No request runs twice, and no event is lost or repeated."""

import contextlib
import itertools
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from acc_jupyter.errors import AccError, LinkError, SpecError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import wire
from acc_jupyter.protocol.streams import hang_up
from acc_jupyter.protocol.wire import Channel, authenticate

SILENCE_S = 10
REACH_S = 60
_CHECK_EVERY_S = 2


class Call:
    """One request's events."""

    def __init__(self, id: str, request: m.Request | None = None) -> None:
        self.id, self.request = id, request
        self.events: queue.SimpleQueue[m.Event | None] = queue.SimpleQueue()
        self.outcome: m.Finished | None = None
        self.interrupts = 0
        self.sent = self.in_doubt = False
        """In doubt if it was sent, and the link failed for good before its end."""
        self.late: Callable[[m.Event], None] | None = None
        """Takes what the cell's threads and subprocesses print after its end."""

    def finish(self, outcome: m.Finished) -> None:
        self.outcome, self.request = self.outcome or outcome, None
        self.events.put(None)


class Link:
    def __init__(
        self,
        connect: Callable[[], socket.socket],
        key: bytes,
        ended: Callable[["Link"], AccError | None],
        follow: tuple[str, int] | None = None,
    ) -> None:
        """`ended` is asked when the hub cannot be reached. `follow` is another's request, and its first event."""
        self._connect, self._key, self._ended = connect, key, ended
        self._client = secrets.token_hex(6)
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        self._channel: Channel | None = None
        self._calls: dict[str, Call] = {}
        self._last_cell: Call | None = None
        self._asked: dict[int, queue.SimpleQueue[m.Answer | None]] = {}
        self._since = follow[1] - 1 if follow else None
        self._follow = follow[0] if follow else ""
        self.followed = Call(self._follow)
        if follow:
            self._calls[self._follow] = self.followed
        self._up, self._retry = threading.Event(), threading.Event()
        self._down_since = time.monotonic()
        self._heard = time.time()  # the wall clock, which runs on while a laptop sleeps
        self._last_failure = ""
        self.was_up = False
        self.closed: AccError | None = None
        self.on_news: Callable[[m.Notice], None] = lambda notice: None
        self.on_reconnect: Callable[[float], None] = lambda seconds_away: None
        threading.Thread(target=self._stay_connected, name="acc-link", daemon=True).start()

    @property
    def down_for(self) -> float:
        return 0 if self._up.is_set() else time.monotonic() - self._down_since

    def dial(self, hello: m.Wire) -> socket.socket:
        return authenticate(self._connect(), self._key, hello)

    def _stay_connected(self) -> None:
        checked = time.monotonic() - _CHECK_EVERY_S + 0.5
        while not self.closed:
            try:
                with self.dial(m.ClientHello(self._client, self._since, self._follow)) as sock:
                    sock.settimeout(SILENCE_S)
                    self._listen(Channel(sock))
            except (OSError, AccError) as error:
                self._last_failure = getattr(error, "cause", None) or str(error)
                if isinstance(error, LinkError):
                    self.close(error)
            except Exception as error:  # so that waiting calls end, and the next one makes a new link
                self.close(LinkError(f"The link failed: {error!r}", "try again."))
                raise
            if time.monotonic() - checked > _CHECK_EVERY_S and not self.closed:
                with contextlib.suppress(AccError):  # an infra that does not answer does not mean "gone"
                    if reason := self._ended(self):
                        self.close(reason)
                checked = time.monotonic()
            self._retry.wait(min(0.02 + self.down_for / 20, 10))
            self._retry.clear()

    def _listen(self, channel: Channel) -> None:
        last_contact = self._heard
        try:
            for message in channel:
                if isinstance(message, m.Event):
                    self._since = message.number
                    self._dispatch(message)
                elif isinstance(message, m.Answer):
                    if waiting := self._asked.get(message.number):
                        waiting.put(message)
                elif isinstance(message, m.Welcome):
                    self._resume(channel, message, time.time() - last_contact)
                if self._channel:
                    self._heard = time.time()
                if self.closed:
                    return
        finally:
            hang_up(channel.socket)
            with self._lock:
                if self._channel:
                    self._channel, self._down_since = None, time.monotonic()
                    self._up.clear()
                for waiting in self._asked.copy().values():
                    waiting.put(None)

    def _dispatch(self, event: m.Event) -> None:
        if call := self._calls.get(event.request):
            if isinstance(event.body, m.Finished):
                del self._calls[call.id]
                call.finish(event.body)
                return
            if event.host >= 0 or isinstance(event.body, m.Started):
                self._last_cell = call
            call.events.put(event)
        elif (last := self._last_cell) and last.id == event.request:
            (last.late or last.events.put)(event)
        elif isinstance(event.body, m.Notice):
            self.on_news(event.body)

    def _resume(self, channel: Channel, welcome: m.Welcome, seconds_away: float) -> None:
        with self._lock:
            returning, self.was_up = self.was_up, True
            self._since, self._channel = welcome.event, channel
            for call in list(self._calls.values()):
                if call.request and call.request.number > welcome.request:
                    if call.interrupts:
                        self._calls.pop(call.id).finish(m.Finished(interrupted=True))
                    else:
                        call.sent = True
                        channel.send(call.request)
                elif call.id not in welcome.pending:
                    gone = LinkError(
                        "It has ended, but the log no longer holds how.", "look at its variables or files."
                    )
                    call.in_doubt = True
                    self._calls.pop(call.id).finish(m.Finished(m.Problem.of(gone)))
                elif call.interrupts:
                    channel.send(m.Interrupt(call.id, call.interrupts))
            self._up.set()
        if returning:
            threading.Thread(target=self.on_reconnect, args=(seconds_away,), daemon=True).start()

    def _send(self, message: m.Wire) -> None:
        """What cannot be sent now is sent on reconnecting, by `_resume` or by the asker."""
        if (channel := self._channel) is None:
            self._retry.set()
            return
        try:
            channel.send(message)
        except BaseException as error:
            hang_up(channel.socket)  # half a message may have gone
            if not isinstance(error, OSError):
                raise

    def prepare(self, operations: list[m.Operation], hosts: list[int] | None, synced: int | None = None) -> Call:
        request = m.Request(self._client, 0, operations, hosts, synced)
        try:  # the hub would hang up on it, and it would be sent again for ever
            wire.decode(wire.frame(request)[wire.LENGTH.size :])
        except ValueError as error:
            raise SpecError(f"That cannot be sent: {error}", "give plain text.") from None
        return Call("", request)

    def submit(self, call: Call) -> None:
        assert call.request
        with self._lock:
            if self.closed:
                raise self.closed.with_traceback(None)
            call.request.number = next(self._numbers)
            call.id = call.request.id
            self._calls[call.id], call.sent = call, self._channel is not None
            self._send(call.request)

    def interrupt(self, call: Call) -> None:
        with self._lock:
            call.interrupts += 1
            self._send(m.Interrupt(call.id))

    def withdraw(self, call: Call) -> None:
        """It may be running, but if it has not reached the hub then it never will."""
        self._calls.pop(call.id, None)

    def unreachable(self) -> AccError:
        return self.closed or LinkError(
            f"The cluster cannot be reached ({self._last_failure or 'no answer'}).",
            "check your network and %acc_status. Its cells and jobs run on, and %acc_logs finds them.",
        )

    def wait_until_up(self, timeout: float) -> bool:
        if not self._up.is_set():
            self._retry.set()
        reached = self._up.wait(timeout)
        if self.closed:
            raise self.closed.with_traceback(None)
        return reached

    def ask(self, query: m.Query, hosts: list[int] | None = None, timeout: float = REACH_S) -> Any:
        deadline, number = time.monotonic() + timeout, next(self._numbers)
        answers = self._asked[number] = queue.SimpleQueue()
        try:
            while self.wait_until_up(min(deadline - time.monotonic(), REACH_S)):
                with self._lock:
                    if not self._channel:
                        continue
                    self._send(m.Ask(number, query, hosts))
                if answer := answers.get(timeout=max(0, deadline - time.monotonic())):
                    if answer.problem:
                        raise answer.problem.error()
                    return answer.value
                if isinstance(query, m.Extend | m.Shell):  # these may have been done, and are not safe to repeat
                    break
        except queue.Empty:
            pass
        finally:
            del self._asked[number]
        raise self.unreachable()

    def close(self, reason: AccError, *, hub_refuses: bool = False) -> None:
        """With `hub_refuses`, the hub has just said that a host is away, and so begins nothing that needs them all."""
        self.closed = self.closed or reason
        if channel := self._channel:
            hang_up(channel.socket)
        with self._lock:
            for call in list(self._calls.values()):
                call.in_doubt = call.sent and not (hub_refuses and call.request and call.request.hosts is None)
                call.finish(m.Finished(m.Problem.of(reason)))
            self._calls.clear()
            self._channel = None
            self._up.set()
            self._retry.set()
