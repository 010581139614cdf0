"""This machine's copy of what a recovery needs. Removing it calls the recovery off, in every process here."""

import contextlib
import functools
import secrets
import shutil
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from acc_jupyter import state
from acc_jupyter.errors import AccError
from acc_jupyter.protocol import archives
from acc_jupyter.protocol.recipes import Recipe, Standing
from acc_jupyter.records import Record

if TYPE_CHECKING:
    import filelock

VERSION = 1
_KEPT_S = 7 * 24 * 3600


class Sighting(msgspec.Struct, kw_only=True):
    """The cluster, when its hub last answered."""

    version: int = VERSION
    at: float
    record: Record
    standing: Standing


_Content = TypeVar("_Content", Recipe, Sighting)


@dataclass(frozen=True)
class Kit:
    name: str

    @property
    def _folder(self) -> Path:
        return state.home() / "recovery" / self.name

    def exists(self) -> bool:
        return self._folder.exists()

    def begin(self) -> None:
        state.folder("recovery")
        self._folder.mkdir(exist_ok=True)

    def drop(self) -> None:
        # Renamed first, so that a watcher cannot write into it halfway through.
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._folder.rename(self._folder.with_name(f".{self.name}.{time.time_ns()}")))

    def lock(self) -> "filelock.FileLock":
        """Held for each attempt at a recovery."""
        return state.lock(f"{self.name}.recovery")

    def blob(self, name: str) -> Path:
        return self._folder / f"{Path(name).name}.blob"

    def _file(self, kind: type) -> Path:
        return self._folder / f"{kind.__name__.lower()}.json"

    def save(self, content: Recipe | Sighting) -> None:
        """Raises `FileNotFoundError` if the kit has been dropped."""
        archives.save(msgspec.json.encode(content), self._file(type(content)))
        if isinstance(content, Recipe):
            for blob in set(self._folder.glob("*.blob")) - set(map(self.blob, content.blobs())):
                if time.time() - blob.stat().st_mtime > 60:  # another process may be about to name it
                    blob.unlink(missing_ok=True)

    def note_loss(self, record: Record, reason: str) -> None:
        """Before the remains are cleared away, and the evidence with them."""
        with contextlib.suppress(OSError):
            (self._folder / f"{record.id}.lost").write_text(reason)

    def loss(self, record: Record) -> str | None:
        with contextlib.suppress(OSError):
            return (self._folder / f"{record.id}.lost").read_text()
        return None

    def _read(self, kind: type[_Content]) -> _Content | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            content = self._file(kind).read_bytes()
            if msgspec.json.decode(content)["version"] > VERSION:
                raise AccError(f"What would recover {self.name} was saved by a newer acc_jupyter.", "upgrade it.")
            return msgspec.json.decode(content, type=kind)
        return None

    def recipe(self) -> Recipe | None:
        return self._read(Recipe)

    def sighting(self) -> Sighting | None:
        return self._read(Sighting)


def this_machine() -> str:
    """Processes that share a state folder share its locks too. A laptop's or a pod's own name may change."""
    return _machine_named_in(state.folder("recovery") / ".machine")


@functools.cache
def _machine_named_in(path: Path) -> str:
    with state.lock("machine"):
        if not (path.exists() and path.read_text()):
            path.write_text(f"{socket.gethostname()}:{secrets.token_hex(4)}")
        return path.read_text()


def awaiting_recovery(name: str) -> Record | None:
    """The lost cluster of that name, while there is none in its place or one is still being made."""
    if (sighting := Kit(name).sighting()) is None:
        return None
    if (stored := state.load(name)) and not stored.succeeds(sighting.record):
        return None
    if time.time() - sighting.at > _KEPT_S:
        Kit(name).drop()
        return None
    return sighting.record


def orphans() -> dict[str, Record]:
    """The lost clusters that may yet be recovered, and have no record."""
    found: dict[str, Record] = {}
    for name in {path.name for path in (state.home() / "recovery").glob("[!.]*")} - set(state.names()):
        with contextlib.suppress(AccError):
            found |= {name: record} if (record := awaiting_recovery(name)) else {}
    return found
