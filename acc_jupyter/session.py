"""Carries requests out from the notebook's side: sends their bulk data, shows their output and passes interrupts on."""

import concurrent.futures
import contextlib
import contextvars
import functools
import queue
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from acc_jupyter import state
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages, Transfer
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.display.widgets import WidgetRelay
from acc_jupyter.errors import AccError, CutShort, KernelDied, LinkError, RemoteError, naming_unreadable_files
from acc_jupyter.link.connection import REACH_S, Call, Link
from acc_jupyter.link.workdir import Workdir
from acc_jupyter.protocol import archives, streams
from acc_jupyter.protocol import messages as m
from acc_jupyter.units import name_hosts

_OUTAGE_S = 15 * 60
_ATTEMPTS = 5
_SHUTDOWN_NOTICE_S = 0.5
_Content = TypeVar("_Content")


@dataclass(frozen=True)
class Cargo:
    """An operation whose parcel is made afresh for each attempt."""

    operation: m.Push | m.Sync | m.Upload
    write: streams.Writer
    size: int

    @classmethod
    def of_bytes(cls, operation: m.Push, content: bytes) -> "Cargo":
        def write(file: IO[bytes]) -> None:
            file.write(content)

        return cls(operation, write, len(content))


def _remote_error(failures: dict[int, m.Failure], total: int, problem: m.Problem | None) -> RemoteError:
    groups: dict[tuple[str, str], list[int]] = {}
    for host, failure in sorted(failures.items()):
        groups.setdefault((failure.ename, failure.evalue), []).append(host)
    causes, lines = [], []
    for index, ((ename, evalue), hosts) in enumerate(groups.items()):
        where = f" (on {name_hosts(hosts)})" if total > 1 else ""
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


def kernel_is_shutting_down() -> bool:
    """Jupyter interrupts a kernel just before it restarts it, and that must not stop a remote cell."""
    if not (shell := screen.notebook_shell()):
        return False
    with contextlib.suppress(KeyboardInterrupt):
        time.sleep(_SHUTDOWN_NOTICE_S)
    return bool(shell.exit_now)


class Interrupted(KeyboardInterrupt):
    """The hosts have been told, and have answered."""

    def _render_traceback_(self) -> list[str]:
        return f"KeyboardInterrupt: {self}".splitlines()


class Session:
    def __init__(self, link: Link, total: int) -> None:
        self.link, self.total = link, total
        self.workdir: Workdir | None = None
        self.widgets = WidgetRelay(self._to_widget)
        self.hardware_trouble: Callable[[], str] = str
        """What the provider knows to be wrong with the hosts. The hub sees only that one fell silent."""
        self.secrets: Callable[[], Iterable[str]] = tuple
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

    def _send(self, wanted: m.Wanted, cargoes: Sequence[Cargo]) -> None:
        cargo = next(each for each in cargoes if each.operation.parcel.stream == wanted.stream)
        join = m.Join(wanted.stream, wanted.peers, activity=True)
        try:
            with naming_unreadable_files(), Transfer("Sending", cargo.size) as progress:
                streams.send(self.link.dial, join, cargo.write, progress.moved)
        except OSError:
            # Not an interrupt: a restarted hub may ask for a stream that has arrived, and the cell then runs.
            self.link.ask(m.CallOff(wanted.stream))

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
                if cargoes and not (call.outcome or call.interrupts):
                    self._send(event.body, cargoes)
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
                if not call.id or (presses == 1 and kernel_is_shutting_down()):
                    raise
                self.link.interrupt(call)
                if presses > 2 or self.link.down_for:
                    raise Interrupted(
                        "The hosts have not answered yet. They are told as soon as they can be."
                    ) from None
            except Exception:
                if cargoes and not transcript.first_event:
                    self.link.interrupt(call)
                raise

    def _attempt(
        self,
        steps: Sequence[m.Operation | Cargo],
        transcript: Transcript,
        hosts: list[int] | None,
        workdir: Workdir | None,
        submitted: Callable[[Call], None],
    ) -> tuple[Call, m.Finished]:
        changes = workdir.changes(lambda: self.link.ask(m.Manifest())) if workdir else None
        if changes and (changes.entries or changes.removed):
            write = functools.partial(archives.write, changes.entries)
            steps = [Cargo(m.Sync(m.Parcel(), changes.removed), write, archives.size_of(changes.entries)), *steps]
        cargoes = [step for step in steps if isinstance(step, Cargo)]
        for cargo in cargoes:
            with naming_unreadable_files():
                cargo.operation.parcel = streams.wrap(cargo.write, cargo.size, self.secrets())
        operations = [step.operation if isinstance(step, Cargo) else step for step in steps]
        call = self.link.prepare(operations, hosts, workdir.synced if workdir else None)
        outcome = self._see_through(call, transcript, cargoes, submitted)
        if workdir and outcome.stale:
            workdir.forget()
        elif workdir and changes and (outcome.completed or not isinstance(operations[0], m.Sync)):
            workdir.arrived(changes)
        return call, outcome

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
        self._waiting += 1
        try:
            for _ in range(_ATTEMPTS):
                call, outcome = self._attempt(steps, transcript, hosts, self.workdir if sync else None, submitted)
                # Bulk data goes before the cell, so where it broke nothing has run yet.
                cut_short = outcome.problem and isinstance(outcome.problem.error(), CutShort)
                if call.interrupts or transcript.first_event or not (outcome.stale or cut_short):
                    break
            else:
                raise LinkError(f"Sending its data failed {_ATTEMPTS} times.", "check your network, and try again.")
        finally:
            self._waiting -= 1
        context = contextvars.copy_context()  # by which a kernel tells whose output it is
        call.late = lambda event: context.run(transcript.after_the_end, event)
        if call.interrupts:
            raise Interrupted(outcome.problem.error() if outcome.problem else "Stopped on the hosts too.")
        try:
            self.raise_for(outcome)
        except AccError as error:
            error.began = bool(transcript.first_event) or call.in_doubt
            raise
        if outcome.interrupted:
            raise AccError("It was interrupted from another notebook.", "run it again.")
        return outcome

    def raise_for(self, outcome: m.Finished) -> None:
        if outcome.failures:
            raise _remote_error(outcome.failures, self.total, outcome.problem)
        if outcome.problem:
            error = outcome.problem.error()
            if isinstance(error, KernelDied) and (trouble := self.hardware_trouble()):
                raise KernelDied(f"{error.cause}\n{trouble}", error.next_step)
            raise error

    def receive(self, parcels: Mapping[int, m.Parcel], read: Callable[[IO[bytes]], _Content]) -> dict[int, _Content]:
        """Read what hosts have offered. All at once, since each waits only so long for its stream to be taken."""
        sockets: list[socket.socket] = []

        def dial(join: m.Join) -> socket.socket:
            sockets.append(sock := self.link.dial(join))
            return sock

        def take(parcel: m.Parcel) -> _Content:
            with streams.opened(dial, parcel, origin=True, moved=progress.moved) as file:
                return read(file)

        with Transfer("Receiving") as progress, concurrent.futures.ThreadPoolExecutor(len(parcels)) as pool:
            try:
                large = [host for host, parcel in parcels.items() if parcel.stream]
                beside = {host: pool.submit(contextvars.copy_context().run, take, parcels[host]) for host in large[1:]}
                here = {host: take(parcel) for host, parcel in parcels.items() if host not in beside}
                return here | {host: reading.result() for host, reading in beside.items()}
            except ConnectionError:
                raise CutShort("The transfer was cut short.", "try again.") from None
            finally:
                for sock in sockets:
                    streams.hang_up(sock)
