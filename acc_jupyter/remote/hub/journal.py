"""The hub's memory on disk: numbered events for clients to resume from, and the state to restart from."""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from acc_jupyter.errors import LaunchError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.wire import LENGTH, MAX_FRAME, frame

VERSION = 1
"""Raise it for any change but a new trailing field with a default."""
SEGMENT_BYTES = 16 << 20
SEGMENTS = 16
_CLIENTS_REMEMBERED = 1000


class State(m.Message):
    """As an entry, it stands for all before it. Every segment begins with one."""

    event: int = 0
    queue: dict[str, m.Request] = {}
    taken: dict[str, int] = {}
    lives: dict[int, str] = {}
    received: dict[int, int] = {}
    workload: m.Workload | None = None
    limits: m.Limits = msgspec.field(default_factory=m.Limits)
    extension_s: float = 0
    used_s: float = 0
    extended_until_s: float = 0
    """The `used_s` up to which an extension counts as activity."""
    ray_port: int = 0
    launched: bool = False
    missed_sync: set[int] = set()
    syncs: int = 0
    syncer: str = ""
    """The client that last changed the work folder, and how often that has been another than before."""
    suspect: str = ""
    """The cell after which the hosts were not known to be in step."""
    out_of_step: str = ""
    last_cell: tuple[str, int] | None = None
    jobs: list[m.JobView] = []
    unfinished_jobs: dict[int, m.Job] = {}
    interrupts: dict[str, int] = {}
    brakes: dict[str, tuple[m.StopAt, float]] = {}
    """Where an interrupted cell's hosts have been told to stop, and the seconds between passes there."""


class Logged(m.Message):
    event: m.Event
    live: bool = True
    """Otherwise it is part of a flood, and is sent only when the log is asked for."""
    said: tuple[int, int] | None = None
    """The rank that it came from, and its number there."""


class Clock(m.Message):
    used_s: float


Entry = State | m.Request | Logged | Clock
_decode = msgspec.msgpack.Decoder(Entry).decode


def _entries(file: io.BufferedReader) -> Iterator[Entry]:
    """Up to any damage: a crash cuts the last entry short, and a loss of power can leave zeros in its place."""
    while len(header := file.read(LENGTH.size)) == LENGTH.size and (size := LENGTH.unpack(header)[0]) <= MAX_FRAME:
        try:
            yield _decode(file.read(size))
        except msgspec.DecodeError:
            return


def _check_version(folder: Path) -> None:
    """It is kept beside the folder, since every file in that is read as a segment. With none, it is version 1."""
    file, found = folder.with_name(f"{folder.name}-version"), 0
    with contextlib.suppress(FileNotFoundError, ValueError):
        found = int(file.read_bytes())
    if found > VERSION:
        raise LaunchError(
            f"The cluster's journal is version {found}, from a newer acc_jupyter. This one reads version {VERSION}.",
            "%acc_stop it, upgrade acc_jupyter and start it again.",
        )
    if found < VERSION:
        with contextlib.suppress(OSError):
            file.write_text(f"{VERSION}\n")


class Journal:
    """With a full disk it forgets events and goes on, since cells must still run, if only to free some space."""

    def __init__(self, folder: Path, fresh: State) -> None:
        _check_version(folder)
        self._folder = folder
        folder.mkdir(exist_ok=True)
        self.state = fresh
        self._fd = -1
        self._size = 0
        for segment in self._segments()[-2:]:
            with segment.open("rb") as file:
                for entry in _entries(file):
                    self._apply(entry)
        self._rotate()

    def _segments(self) -> list[Path]:
        """Each is named by its place in the sequence, and the last event before it."""
        return sorted(self._folder.iterdir())

    def _rotate(self) -> None:
        """A segment that could not be given its state is not kept, or it would push out those that have one."""
        segments = self._segments()
        place = int(segments[-1].name.partition("-")[0]) + 1 if segments else 0
        segment, state = self._folder / f"{place:08}-{self.state.event}", frame(self.state)
        try:
            segment.touch(0o600)
            segment.write_bytes(state)
            fd = os.open(segment, os.O_WRONLY | os.O_APPEND)
        except OSError:
            segment.unlink(missing_ok=True)
            return
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._size = fd, len(state)
        for old in segments[: 1 - SEGMENTS]:
            old.unlink()

    def _write(self, data: bytes) -> None:
        if self._fd < 0:
            self._rotate()
        try:
            if os.write(self._fd, data) < len(data):
                os.ftruncate(self._fd, self._size)
            else:
                self._size += len(data)
        except OSError:
            logging.warning("the journal could not be written")

    def _apply(self, entry: Entry) -> None:
        state = self.state
        if isinstance(entry, Logged):
            event = entry.event
            state.event = event.number
            if entry.said:
                state.received[entry.said[0]] = entry.said[1]
            elif isinstance(event.body, m.Finished):
                for by_request in (state.queue, state.interrupts, state.brakes):
                    by_request.pop(event.request, None)
            elif isinstance(event.body, m.Started):
                resumed = state.last_cell is not None and state.last_cell[0] == event.request
                if event.request in state.queue and not resumed:
                    state.last_cell = event.request, event.number
        elif isinstance(entry, m.Request):
            state.queue[entry.id] = entry
            state.taken.pop(entry.client, None)
            state.taken[entry.client] = entry.number
            if len(state.taken) > _CLIENTS_REMEMBERED:
                del state.taken[next(iter(state.taken))]
        elif isinstance(entry, Clock):
            state.used_s = entry.used_s
        else:
            self.state = entry

    def append(self, *entries: Entry) -> None:
        self._write(b"".join(map(frame, entries)))
        for entry in entries:
            self._apply(entry)
        if self._size > SEGMENT_BYTES:
            self._rotate()

    def save(self) -> None:
        """Call after changing the state by hand."""
        self.append(self.state)

    def oldest(self) -> int:
        """Every event after this one is still here."""
        return int(segments[0].name.partition("-")[2]) if (segments := self._segments()) else self.state.event

    def since(self, number: int) -> Iterator[Logged]:
        """Follows what is appended meanwhile, and ends only at the very end."""
        if number >= self.state.event:
            return
        earlier = [segment for segment in self._segments() if int(segment.name.partition("-")[2]) <= number]
        segment: Path | None = earlier[-1] if earlier else min(self._segments(), default=None)
        while segment:
            with segment.open("rb") as file:
                yield from (e for e in _entries(file) if isinstance(e, Logged) and e.event.number > number)
            segment = next((later for later in self._segments() if later > segment), None)
