"""SIGINT reaches the user's code, and never the middle of our own book-keeping."""

import signal
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])
_SWALLOW_EXCEPTIONS = ("__del__", "_xla_gc_callback")
_protected: set[CodeType] = set()
_interruptible: set[CodeType] = set()


def protected(function: _Function) -> _Function:
    """An interrupt waits until this returns. A flag would miss one that lands on the function's first line."""
    _protected.add(function.__code__)
    return function


def interruptible(function: _Function) -> _Function:
    """An interrupt that lands outside this is late for its cell, and is dropped."""
    _interruptible.add(function.__code__)
    return function


def _handle(number: int, frame: FrameType | None) -> None:
    while frame is not None:
        if frame.f_code in _protected or frame.f_code.co_name in _SWALLOW_EXCEPTIONS:
            threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            return
        if frame.f_code in _interruptible:
            raise KeyboardInterrupt
        frame = frame.f_back


def install() -> None:
    signal.signal(signal.SIGINT, _handle)
