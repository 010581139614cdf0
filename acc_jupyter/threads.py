"""Work that runs beside its caller."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def start(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Run it in a thread. Unlike an executor's, the thread cannot keep a command from exiting when a server is dead."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    # By its context, a kernel tells whose output it is.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="acc", daemon=True).start()
    return future
