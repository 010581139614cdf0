"""Live progress of a launch or a transfer."""

import time
from types import TracebackType
from typing import Any, Self

from acc_jupyter.display.screen import aside, notebook_shell
from acc_jupyter.display.table import Badge, Table, Tone, View
from acc_jupyter.units import format_bytes

_QUIET_S = 0.5
_TONES: dict[str, Tone] = {"done": "good", "interrupted": "quiet", "failed": "bad"}


class Stages(View):
    """Shows nothing for work that is over at once."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._started = time.monotonic()
        self._stages: list[tuple[str, float]] = []
        self._detail = self._printed = self._verdict = ""
        self._drawn = 0.0
        self._ended: float | None = None
        self._handle: Any = None
        self._cancelled = False

    def cancel(self) -> None:
        """From another thread, as an interrupt would."""
        self._cancelled = True

    def begin(self, stage: str, detail: str = "") -> None:
        fresh = stage not in dict(self._stages[-1:])
        if fresh:
            self._stages.append((stage, time.monotonic()))
        self._detail = detail
        self.draw(now=fresh)

    def table(self) -> Table:
        ends = [start for _, start in self._stages[1:]] + [self._ended or time.monotonic()]
        rows = [
            [stage, f"{end - start:.1f} s", Badge("done", "good")]
            for (stage, start), end in zip(self._stages, ends, strict=False)
        ]
        if rows:
            rows[-1][2] = (
                Badge(self._verdict, _TONES[self._verdict]) if self._verdict else Badge("working", "wait", self._detail)
            )
        return Table(self.title, (), rows)

    def draw(self, *, now: bool = False) -> None:
        """Call often: it keeps the clock running, and is where a cancelled launch stops."""
        if self._cancelled:
            self._cancelled = False
            raise KeyboardInterrupt
        moment = time.monotonic()
        if not self._stages or moment - self._started < _QUIET_S or (moment - self._drawn < _QUIET_S and not now):
            return
        self._drawn = moment
        self.show()

    def show(self) -> None:
        if notebook_shell():
            from IPython.display import display

            if self._handle:
                self._handle.update(self)
            else:
                self._handle = display(self, display_id=True)
        elif (line := self._line()) != self._printed:
            self._printed = line
            aside(line)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _QUIET_S))
            self.draw()

    def _line(self) -> str:
        return f"{self.title}: {self._stages[-1][0]}{f' ({self._detail})' if self._detail else ''}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._verdict = "done" if error is None else "interrupted" if kind is KeyboardInterrupt else "failed"
        self._ended = time.monotonic()
        if self._handle:
            self._handle.update(self)


class Transfer(Stages):
    def __init__(self, verb: str, total: int = 0) -> None:
        super().__init__("")
        self._verb, self._total, self._moved = verb, total, 0

    def moved(self, count: int) -> None:
        self._moved += count
        if time.monotonic() - self._drawn >= _QUIET_S:
            of_total = f" of {format_bytes(self._total)}" if self._total else ""
            self.begin(self._verb, format_bytes(min(self._moved, self._total or self._moved)) + of_total)

    def _line(self) -> str:
        return f"{self._verb}: {self._detail}"
