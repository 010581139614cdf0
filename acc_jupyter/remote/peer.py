"""One end of a channel on an event loop."""

import asyncio
import itertools
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from acc_jupyter.errors import AccError, LinkError
from acc_jupyter.protocol.messages import Answer, Ask, Problem, Query, Wire
from acc_jupyter.protocol.wire import Frames, frame

_tasks: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """The loop alone would let a task be collected."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def problem_of(error: Exception) -> Problem:
    if not isinstance(error, AccError):
        logging.error("unexpected failure", exc_info=error)
    return Problem.of(error)


class Peer(asyncio.Protocol):
    def __init__(
        self,
        on_message: Callable[[Wire], None],
        on_open: Callable[["Peer"], None] = lambda peer: None,
        on_close: Callable[["Peer"], None] = lambda peer: None,
    ) -> None:
        self._on_message, self._on_open, self._on_close = on_message, on_open, on_close
        self._frames = Frames()
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Answer]] = {}
        self.writable = asyncio.Event()
        self.closed = asyncio.Event()

    async def adopt(self, sock: socket.socket) -> "Peer":
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, sock)
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(high=1 << 20)
        self.writable.set()
        self._on_open(self)

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            if not isinstance(message, Answer):
                self._on_message(message)
            elif (waiting := self._asked.get(message.number)) and not waiting.done():
                waiting.set_result(message)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self.writable.set()
        for number, waiting in self._asked.items():
            if not waiting.done():
                waiting.set_result(Answer(number, problem=Problem.of(LinkError("The connection broke.", "try again."))))
        self._on_close(self)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def send(self, message: Wire) -> None:
        self.write(frame(message))

    def close(self) -> None:
        self._transport.abort()

    def tell(self, query: Query) -> None:
        self.send(Ask(next(self._numbers), query))

    async def ask(self, query: Query, timeout: float) -> Any:
        number = next(self._numbers)
        self._asked[number] = asyncio.get_running_loop().create_future()
        self.send(Ask(number, query))
        try:
            answer = await asyncio.wait_for(self._asked[number], timeout)
        except TimeoutError:
            raise LinkError(f"No answer came within {timeout:g} s.", "try again.") from None
        finally:
            del self._asked[number]
        if answer.problem:
            raise answer.problem.error()
        return answer.value

    def answer(self, ask: Ask, value: Awaitable[Any]) -> None:
        async def reply() -> None:
            try:
                self.send(Answer(ask.number, await value))
            except Exception as error:
                self.send(Answer(ask.number, problem=problem_of(error)))

        spawn(reply())
