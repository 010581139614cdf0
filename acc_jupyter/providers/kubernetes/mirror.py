"""A long list that a watch keeps current, so that asking again costs next to nothing."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from acc_jupyter import threads
from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes.api import Api, Ref
from acc_jupyter.providers.kubernetes.objects import Named, PageMeta, Part

T = TypeVar("T", bound=Named)
D = TypeVar("D")

WORTH_WATCHING = 200
"""A shorter list is simply read again."""
_WATCH_SECONDS = 10
"""Each watch is short, because only its end proves that the connection is alive."""
_KEEP_SECONDS = 600


class _Change(Part):
    type: str
    object: msgspec.Raw


class _Versioned(Part):
    metadata: PageMeta


class Mirror(Generic[T, D]):
    """Holds `digest` of each object, which is worked out once for each change."""

    def __init__(self, api: Api, ref: Ref, kind: type[T], digest: Callable[[T], D], **selectors: str) -> None:
        self._api, self._ref, self._kind, self._digest, self._selectors = api, ref, kind, digest, selectors
        self._lock = threading.Lock()
        self._watched: dict[str, D] | None = None
        # Wall-clock times, since a monotonic clock stands still while a laptop sleeps.
        self._confirmed = self._used = 0.0

    def items(self, fresh: bool = False) -> list[D]:
        with self._lock:
            self._used = time.time()
            if self._watched is not None and not fresh and self._used - self._confirmed < _WATCH_SECONDS + 2:
                return list(self._watched.values())
        listed, version = self._api.items_with_version(self._ref, self._kind, **self._selectors)
        items = {item.full_name: self._digest(item) for item in listed}
        with self._lock:
            self._watched = None
            if len(items) >= WORTH_WATCHING:
                self._watched, self._confirmed = dict(items), time.time()
                threads.start(self._follow, self._watched, version)
        return list(items.values())

    def _follow(self, items: dict[str, D], version: str) -> None:
        """Whatever ends the watch, a 410 included, the next reader lists again."""
        try:
            while self._watched is items and time.time() - self._used < _KEEP_SECONDS:
                began = time.time()
                with contextlib.closing(
                    self._api.watch(self._ref, version, _WATCH_SECONDS, **self._selectors)
                ) as lines:
                    for line in lines:
                        version = self._apply(items, msgspec.json.decode(line, type=_Change))
                if not 1 < time.time() - began < 2 * _WATCH_SECONDS:
                    return  # Cut short by a proxy, or slept through.
                self._confirmed = time.time()
        finally:
            with self._lock:
                if self._watched is items:
                    self._watched = None

    def _apply(self, items: dict[str, D], change: _Change) -> str:
        if change.type == "ERROR":
            raise InfraError("The watch has expired.", "list again.")
        if change.type != "BOOKMARK":
            item = msgspec.json.decode(change.object, type=self._kind)
            with self._lock:
                if change.type == "DELETED":
                    items.pop(item.full_name, None)
                else:
                    items[item.full_name] = self._digest(item)
        return msgspec.json.decode(change.object, type=_Versioned).metadata.resource_version
