"""This machine's copy of what a recovery needs. Removing it calls the recovery off, in every process here."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import filelock
import msgspec

from acc_jupyter import state
from acc_jupyter.errors import AccError
from acc_jupyter.protocol.recipes import Recipe, Standing
from acc_jupyter.records import Record

VERSION = 1
_KEPT_S = 7 * 24 * 3600


class Sighting(msgspec.Struct, kw_only=True):
    """The cluster, when its hub last answered."""

    version: int = VERSION
    at: float
    record: Record
    standing: Standing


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

    def lock(self) -> filelock.FileLock:
        """Held for each attempt at a recovery."""
        return filelock.FileLock(state.folder("locks") / f"{self.name}.recovery")

    def blob(self, name: str) -> Path:
        return self._folder / f"{Path(name).name}.blob"

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[IO[bytes]]:
        """Raises `FileNotFoundError` if the kit has been dropped."""
        draft = path.with_suffix(f".{time.time_ns()}.draft")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def save(self, content: Recipe | Sighting) -> None:
        with self.writing(self._folder / f"{type(content).__name__.lower()}.json") as file:
            file.write(msgspec.json.encode(content))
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

    def _read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            content = (self._folder / name).read_bytes()
            if msgspec.json.decode(content)["version"] > VERSION:
                raise AccError(f"What would recover {self.name} was saved by a newer acc_jupyter.", "upgrade it.")
            return content
        return None

    def recipe(self) -> Recipe | None:
        return msgspec.json.decode(content, type=Recipe) if (content := self._read("recipe.json")) else None

    def sighting(self) -> Sighting | None:
        return msgspec.json.decode(content, type=Sighting) if (content := self._read("sighting.json")) else None


def orphans() -> dict[str, Record]:
    """The clusters that have been lost, and may yet be recovered: those with a kit and no record."""
    found = {}
    for name in {path.name for path in (state.home() / "recovery").glob("[!.]*")} - set(state.names()):
        with contextlib.suppress(AccError):
            if sighting := Kit(name).sighting():
                if time.time() - sighting.at < _KEPT_S:
                    found[name] = sighting.record
                else:
                    Kit(name).drop()
    return found
