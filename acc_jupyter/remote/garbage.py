"""Keeps the garbage collector away from what a process loads at its start, none of which is garbage."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def not_collected() -> Iterator[None]:
    """Later collections pass over all that exists by the end, so they are quicker too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
