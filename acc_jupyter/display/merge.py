"""Turns the output of several hosts into one: what is the same shows once, and everything says whose it is."""

import collections
import re
import time
from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from acc_jupyter.display.screen import Screen
from acc_jupyter.protocol import messages as m
from acc_jupyter.units import format_bytes, name_hosts

PATIENCE_S = 2.0
"""How long a line waits for the other hosts to print it too."""
_SOLO_PATIENCE_S = 0.2
_PROGRESS = re.compile(r"\d%|\d/\d|it/s|s/it")
_WIDGET = "application/vnd.jupyter.widget-view+json"


class _Rich:
    """An item other than a line. It equals another host's if it looks the same."""

    def __init__(self, body: m.Display | m.Clear | m.Prompt | m.Notice | m.Cut) -> None:
        self.body = body
        self._key: Hashable
        if isinstance(body, m.Display):
            self._key = body.kind, _WIDGET if _WIDGET in body.data else msgspec.msgpack.encode(body.data)
        else:
            self._key = msgspec.msgpack.encode(body)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Rich) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class _Stderr(str):
    """A line of standard error. One of standard output is a plain string, so that floods compare at C's speed."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Stderr) and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def label(hosts: list[int]) -> str:
    return f"[{name_hosts(hosts)}]"


def show(screen: Screen, body: Any, *, as_result: bool) -> None:
    """Anything of one host's but a prompt."""
    match body:
        case m.Text(name, text):
            screen.text(name, text)
        case m.Display():
            screen.display(body, as_result=as_result and body.kind == "result")
        case m.Clear(wait):
            screen.clear(wait)
        case m.Notice(text):
            screen.notice(text)
        case m.Cut(0):
            screen.notice("Output is coming too fast to show, and is cut here. %acc_logs has all of it.")
        case m.Cut(size, _):
            screen.notice(f"{format_bytes(size)} of output was left out. It ended with:")


class Merger:
    def __init__(
        self, screen: Screen, hosts: list[int], answer: Callable[[list[int], m.Prompt], None], as_result: bool
    ) -> None:
        self._screen, self._answer, self.as_result = screen, answer, as_result
        self._queues: dict[int, list[Any]] = {host: [] for host in hosts}
        self._partial: dict[tuple[int, str], str] = {}
        self._waiting_since: float | None = None
        self._solo = False
        self._bars_ended: collections.Counter[tuple[int, str]] = collections.Counter()
        self._bars_shown: collections.Counter[str] = collections.Counter()
        self._bar: tuple[int, str] | None = None
        """Whose progress bar is being drawn. The others' are in the log."""
        self._open_bar = ""
        self._shown_ids: set[str | None] = set()

    def feed(self, host: int, body: Any) -> None:
        queue = self._queues.setdefault(host, [])
        if isinstance(body, m.Text):
            self._feed_text(host, body)
        else:
            self._end_lines(host)
            if isinstance(body, m.Cut):
                body.size = round(body.size, -3) or body.size
            queue.append(_Rich(body))
        self._show_common()

    def _feed_text(self, host: int, body: m.Text) -> None:
        source = host, body.name
        text = self._partial.pop(source, "") + body.text
        if "\r" in text:
            text = self._without_bars(source, text.replace("\r\n", "\n"))
        *lines, rest = text.split("\n")
        self._queues[host] += lines if body.name == "stdout" else map(_Stderr, lines)
        if rest:
            self._partial[source] = rest

    def _without_bars(self, source: tuple[int, str], text: str) -> str:
        """Draws the bars in `text`. Returns the other lines, and the bar's last state if it is not finished."""
        *lines, rest = text.split("\n")
        kept = []
        for line, end in [*((line, "\n") for line in lines), (rest, "")]:
            if "\r" not in (line if end else line[:-1]):  # a last one may be half of a CRLF
                kept.append(line + end)
                continue
            before, _, state = line.rstrip("\r").rpartition("\r")
            # A line written over a bar that was wiped for it, or one that only begins with a return, is no bar.
            if end and (before.rpartition("\r")[2].isspace() or not _PROGRESS.search(state)):
                kept.append(state + end)
                continue
            self._draw_bar(source, state, end)
            if not end:
                kept.append(f"\r{state}" + "\r" * line.endswith("\r"))
        return "".join(kept)

    def _draw_bar(self, source: tuple[int, str], state: str, end: str) -> None:
        """A stream's nth bar is drawn by one host, and ended by whichever gets there first."""
        host, name = source
        is_next = self._bars_ended[source] >= self._bars_shown[name]
        self._bars_ended[source] += bool(end)
        if is_next and (end or self._bar is None or self._bar == source or self._bar[1] != name):
            drawn = f"{label([host])} {state}"
            self._screen.text(name, f"\r{drawn.ljust(len(self._open_bar))}{end}")
            self._bar, self._open_bar = (None, "") if end else (source, drawn)
            self._bars_shown[name] += bool(end)

    def _end_lines(self, host: int) -> None:
        for name in ("stdout", "stderr"):
            if (host, name) in self._partial:
                self._feed_text(host, m.Text(name, "\n"))

    def _show(self, items: list[Any], hosts: list[int]) -> None:
        if self._open_bar and self._bar:  # it is drawn again below, at its next step
            self._screen.text(self._bar[1], f"\r{' ' * len(self._open_bar)}\r")
            self._open_bar = ""
        prefix = f"{label(hosts)} "
        if all(type(item) is str for item in items):
            self._screen.text("stdout", prefix + f"\n{prefix}".join(items) + "\n")
            return
        for item in items:
            if isinstance(item, str):
                self._screen.text("stderr" if isinstance(item, _Stderr) else "stdout", f"{prefix}{item}\n")
            elif isinstance(body := item.body, m.Prompt):
                self._answer(hosts, body)
            elif isinstance(body, m.Display) and body.kind == "update":
                if body.display_id in self._shown_ids:
                    self._screen.display(body)
            else:
                if isinstance(body, m.Display):
                    self._shown_ids.add(body.display_id)
                    self._screen.text("stdout", f"{prefix[:-1]}\n")
                show(self._screen, body, as_result=self.as_result and len(hosts) == len(self._queues))

    def _show_common(self) -> None:
        queues = list(self._queues.values())
        if count := min(map(len, queues)):
            first = queues[0][:count]
            for queue in queues[1:]:
                if queue[:count] != first[:count]:
                    count = next(index for index, (a, b) in enumerate(zip(first, queue, strict=False)) if a != b)
        if count:
            for queue in queues:  # first, so that an interrupt at a prompt does not bring it back
                del queue[:count]
            self._waiting_since, self._solo = None, False
            self._show(first[:count], list(self._queues))
        if self._waiting_since is None and (any(queues) or self._partial):
            self._waiting_since = time.monotonic()

    @property
    def patience(self) -> float | None:
        """How long until `flush` is due."""
        if self._waiting_since is None:
            return None
        return max(0.0, self._waiting_since + (_SOLO_PATIENCE_S if self._solo else PATIENCE_S) - time.monotonic())

    def flush(self, *, final: bool) -> None:
        """Show all that waits, keeping each host's order, and with as much in common as a greedy match finds."""
        if final:
            self._answer = lambda hosts, prompt: None  # nobody waits for it any more
            for host in list(self._queues):
                self._end_lines(host)
        self._waiting_since = None
        queues = {host: collections.deque(queue) for host, queue in self._queues.items() if queue}
        self._queues = {host: [] for host in self._queues}
        self._solo = len(queues) == 1
        ahead = collections.Counter(item for queue in queues.values() for item in set(queue))
        counts = {host: collections.Counter(queue) for host, queue in queues.items()}
        run: list[Any] = []
        run_hosts: list[int] = []
        while queues:
            groups: dict[Any, list[int]] = {}
            for host, queue in queues.items():
                groups.setdefault(queue[0], []).append(host)
            # First whatever no other host has further on, and so can never be joined by more.
            item, hosts = next(((i, h) for i, h in groups.items() if ahead[i] == len(h)), next(iter(groups.items())))
            if hosts != run_hosts and run:
                self._show(run, run_hosts)
                run = []
            run.append(item)
            run_hosts = hosts
            for host in hosts:
                queues[host].popleft()
                counts[host][item] -= 1
                ahead[item] -= not counts[host][item]
                if not queues[host]:
                    del queues[host]
        if run:
            self._show(run, run_hosts)
