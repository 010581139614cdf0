"""Carries requests out from the notebook's side: sends their bulk data, shows their output and passes interrupts on."""

import contextlib
import contextvars
import functools
import queue
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from acc_jupyter import state
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages, Transfer
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.display.widgets import WidgetRelay
from acc_jupyter.errors import AccError, LinkError, RemoteError
from acc_jupyter.link.connection import REACH_S, Call, Link
from acc_jupyter.link.workdir import Changes, Workdir
from acc_jupyter.protocol import archives, streams
from acc_jupyter.protocol import messages as m
from acc_jupyter.units import format_hosts

_OUTAGE_S = 15 * 60
_ATTEMPTS = 3


@dataclass(frozen=True)
class Cargo:
    """An operation whose parcel is made afresh for each attempt."""

    operation: m.Push | m.Sync | m.Upload
    write: streams.Writer
    size: int


def _remote_error(failures: dict[int, m.Failure], total: int, problem: m.Problem | None) -> RemoteError:
    groups: dict[tuple[str, str], list[int]] = {}
    for host, failure in sorted(failures.items()):
        groups.setdefault((failure.ename, failure.evalue), []).append(host)
    causes, lines = [], []
    for index, ((ename, evalue), hosts) in enumerate(groups.items()):
        where = f" (on host{'s' * (len(hosts) > 1)} {format_hosts(hosts)})" if total > 1 else ""
        causes.append(f"{ename}: {evalue}{where}")
        traceback = failures[hosts[0]].traceback if index < 3 else []
        lines += [*traceback, where.strip()] if traceback else [causes[-1]]
    summary = {host: (failure.ename, failure.evalue) for host, failure in sorted(failures.items())}
    if problem:
        lines += ["", *problem.error()._render_traceback_()]
        return RemoteError("\n".join([*causes[:10], problem.cause]), problem.next_step, summary, lines)
    return RemoteError(
        "\n".join(causes[:10]), "correct the cell, or look around with %acc_debug.", summary, list(filter(None, lines))
    )


class Interrupted(KeyboardInterrupt):
    """The hosts have been told, and have answered."""

    def _render_traceback_(self) -> list[str]:
        return f"KeyboardInterrupt: {self}".splitlines()


class Session:
    def __init__(self, link: Link, total: int) -> None:
        self.link, self.total = link, total
        self.workdir: Workdir | None = None
        self.widgets = WidgetRelay(self._to_widget)
        self._waiting = 0

    def keep_in_step(self, root: Path | None) -> None:
        if root != (self.workdir.root if self.workdir else None):
            self.workdir = Workdir(root, state.home(), screen.notice) if root else None

    def transcript(self, *, quiet: bool = False, stages: Stages | None = None, as_result: bool = False) -> Transcript:
        where = screen.Blind() if quiet else screen.Screen()
        return Transcript(
            where, self.total, stages=stages, widgets=self.widgets, reply=self._reply, as_result=as_result
        )

    def _reply(self, hosts: list[int], reply: m.Reply) -> None:
        self.link.ask(reply, hosts)

    def _to_widget(self, host: int, message: m.Comm) -> None:
        if self._waiting:  # behind a background cell, and the notebook must stay free
            self.link.submit(self.link.prepare([message], [host]))
            return
        transcript = Transcript(screen.Screen(), 1, widgets=self.widgets)
        with contextlib.suppress(AccError):
            self.perform([message], transcript, [host])

    def _send(self, wanted: m.Wanted, cargoes: Sequence[Cargo]) -> bool:
        """Whether it went whole, as far as can be told from here."""
        cargo = next(each for each in cargoes if each.operation.parcel.stream == wanted.stream)
        join = m.Join(wanted.stream, wanted.peers, activity=True)
        try:
            with Transfer("Sending", cargo.size) as progress:
                streams.send(self.link.dial, join, cargo.write, progress.moved)
        except OSError as error:
            if error.filename:
                raise AccError(f"{error.filename} cannot be read: {error.strerror}.", "try again.") from None
            return False
        return True

    def follow(
        self, call: Call, transcript: Transcript, cargoes: Sequence[Cargo] = (), link: Link | None = None
    ) -> m.Finished:
        """Show a call's events until it ends. An interrupt is left to the caller."""
        link, warned = link or self.link, False
        while not (call.outcome and call.events.empty()):
            try:
                event = call.events.get(timeout=transcript.patience)
            except queue.Empty:
                event, away = None, link.down_for
                if away > (_OUTAGE_S if transcript.first_event else REACH_S) and not link.wait_until_up(15):
                    link.withdraw(call)
                    raise link.unreachable() from None
                if away > 5 and not warned:
                    transcript.screen.notice(
                        "The link is down. The hosts carry on, and output resumes when it is back."
                    )
                warned = away > 5
            if event and isinstance(event.body, m.Wanted):
                if not (call.outcome or call.interrupts or self._send(event.body, cargoes)):
                    call.broken = True
                    link.interrupt(call)
            elif event:
                transcript.feed(event)
            transcript.tick()
        transcript.flush(final=True)
        return call.outcome

    def _see_through(
        self, call: Call, transcript: Transcript, cargoes: Sequence[Cargo], submitted: Callable[[Call], None]
    ) -> m.Finished:
        presses = 0
        while True:
            try:
                if not call.id:
                    self.link.submit(call)
                    submitted(call)
                return self.follow(call, transcript, cargoes)
            except KeyboardInterrupt:
                presses += 1
                if not call.id:
                    raise
                call.broken = False
                self.link.interrupt(call)
                if presses > 2 or self.link.down_for:
                    raise Interrupted(
                        "The hosts have not answered yet. They are told as soon as they can be."
                    ) from None
            except Exception:
                if cargoes:
                    self.link.interrupt(call)
                raise

    def _changes(self) -> tuple[Changes | None, list[m.Operation | Cargo]]:
        if not self.workdir:
            return None, []
        changes = self.workdir.changes(lambda: next(iter(self.link.ask(m.Manifest(), []).values())))
        if not (changes.entries or changes.removed):
            self.workdir.arrived(changes)
            return None, []
        write = functools.partial(archives.write, changes.entries)
        return changes, [Cargo(m.Sync(m.Parcel(), changes.removed), write, archives.size_of(changes.entries))]

    def _prepare(self, steps: Sequence[m.Operation | Cargo], hosts: list[int] | None) -> tuple[Call, list[Cargo]]:
        cargoes = [step for step in steps if isinstance(step, Cargo)]
        for cargo in cargoes:
            cargo.operation.parcel = streams.wrap(cargo.write, cargo.size)
        operations = [step.operation if isinstance(step, Cargo) else step for step in steps]
        return self.link.prepare(operations, hosts), cargoes

    def perform(
        self,
        steps: Sequence[m.Operation | Cargo],
        transcript: Transcript | None = None,
        hosts: list[int] | None = None,
        *,
        sync: bool = False,
        submitted: Callable[[Call], None] = lambda call: None,
    ) -> m.Finished:
        """Run operations as one request, in one round trip unless there is bulk data. Raises unless all succeed."""
        transcript = transcript or self.transcript()
        workdir = self.workdir
        changes, first = self._changes() if sync else (None, [])
        self._waiting += 1
        try:
            for _ in range(_ATTEMPTS):
                call, cargoes = self._prepare([*first, *steps], hosts)
                outcome = self._see_through(call, transcript, cargoes, submitted)
                # Bulk data goes before the cell, so where it broke nothing has run yet.
                cut_off = outcome.problem and outcome.problem.cause.endswith(streams.CUT_SHORT) and not call.interrupts
                if not ((call.broken or cut_off) and not transcript.first_event and outcome.completed < len(cargoes)):
                    break
            else:
                raise LinkError(f"The transfer broke {_ATTEMPTS} times.", "check your network, and try again.")
        finally:
            self._waiting -= 1
        if workdir and changes and outcome.completed:
            workdir.arrived(changes)
        context = contextvars.copy_context()  # by which a kernel tells whose output it is
        call.late = lambda event: context.run(transcript.after_the_end, event)
        if call.interrupts:
            raise Interrupted(outcome.problem.error() if outcome.problem else "Stopped on the hosts too.")
        self.raise_for(outcome)
        if outcome.interrupted:
            raise AccError("It was interrupted from another notebook.", "run it again.")
        return outcome

    def raise_for(self, outcome: m.Finished) -> None:
        if outcome.failures:
            raise _remote_error(outcome.failures, self.total, outcome.problem)
        if outcome.problem:
            raise outcome.problem.error()

    @contextlib.contextmanager
    def opened(self, parcel: m.Parcel) -> Iterator[IO[bytes]]:
        try:
            with (
                Transfer("Receiving") as progress,
                streams.opened(self.link.dial, parcel, origin=True, moved=progress.moved) as file,
            ):
                yield file
        except (ConnectionError, TimeoutError):
            raise LinkError("The transfer was cut short.", "try again.") from None
