"""Many calls at once, and one call many times."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from acc_jupyter.errors import InfraError

T = TypeVar("T")
R = TypeVar("R")


class NotYet(InfraError):
    """Worth asking again. Its words are for the user who has waited in vain."""


def at_once(action: Callable[[T], R], items: Iterable[T], most: int = 32) -> list[R]:
    """Each item's result, in order. No call is still running when a failure is raised."""
    with ThreadPoolExecutor(most, thread_name_prefix="acc-machines") as pool:
        return list(pool.map(action, items))


def patiently(action: Callable[[], R], seconds: float) -> R:
    """Repeats `action` for as long as it raises `NotYet`, up to `seconds`."""
    return Retrying(
        retry=retry_if_exception_type(NotYet),
        stop=stop_after_delay(seconds),
        wait=wait_exponential(multiplier=0.2, max=4),
        reraise=True,
    )(action)
