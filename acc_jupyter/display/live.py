"""Keeps a view current from a thread, so that the kernel stays free."""

import contextvars
import dataclasses
import threading
import time
from collections.abc import Callable, Hashable

from acc_jupyter.display.screen import notebook_shell
from acc_jupyter.display.table import Table, View
from acc_jupyter.display.views import Summary
from acc_jupyter.errors import AccError, NoCluster, SpecError

_EVERY_S = 3.0

_watches: dict[Hashable, "_Watch"] = {}


def in_background(work: Callable[[], object]) -> None:
    """With the caller's context, by which a kernel tells whose output it is."""
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="acc-view", daemon=True).start()


def rest_after(began: float) -> float:
    """An infra that is slow to answer is asked less often."""
    return max(_EVERY_S, min(5 * (time.monotonic() - began), 60))


class _Watch(View):
    def __init__(self, look: Callable[[], View]) -> None:
        from IPython.display import display

        self._look = look
        self._seen, self._changed, self._remark = look().table(), time.localtime(), ""
        self.stopped = threading.Event()
        self._handle = display(self, display_id=True)
        in_background(self._follow)

    def table(self) -> Table:
        # The time is for whoever opens the saved notebook, in which nothing is live.
        footer = (
            f"As of {time.strftime('%Y-%m-%d %H:%M:%S %Z', self._changed)}. {self._remark or 'Watching for changes.'}"
        )
        return dataclasses.replace(self._seen, notes=[*self._seen.notes, footer])

    def _show(self, seen: Table, remark: str) -> None:
        """Only a change is sent, since each update closes what the reader has unfolded."""
        if (seen, remark) != (self._seen, self._remark):
            self._changed = self._changed if remark else time.localtime()
            self._seen, self._remark = seen, remark
            self._handle.update(self)

    def _follow(self) -> None:
        began = time.monotonic()
        while not self.stopped.wait(rest_after(began)):
            began = time.monotonic()
            try:
                view = self._look()
                self._show(view.table(), "")
                if isinstance(view, Summary) and view.state == "ended":
                    break
            except NoCluster as error:
                return self._show(self._seen, f"No longer watching. {error.cause}")
            except Exception as error:
                cause = error.cause if isinstance(error, AccError) else repr(error)
                self._show(self._seen, f"Out of date, and still trying. {cause}")
        return self._show(self._seen, "No longer watching.")


def show(subject: Hashable, look: Callable[[], View], *, watch: bool) -> View | None:
    """The view, or with `watch` a display of it that stays current. Either ends an earlier watch of the subject."""
    if earlier := _watches.pop(subject, None):
        earlier.stopped.set()
    if not watch:
        return look()
    if not notebook_shell():
        raise SpecError("--watch needs a notebook, whose output can be updated.", "leave it out.")
    _watches[subject] = _Watch(look)
    return None
