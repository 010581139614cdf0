"""Keeps the recipe of a cluster with `recover`, and knows who is watching it."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import archives, recipes
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.recipes import Recipe, SetupCell
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub.fleet import Fleet
from acc_jupyter.remote.hub.journal import Journal

_WATCHER_SILENCE_S = 5 * recipes.WATCH_EVERY_S
_UNCLAIMED_BLOB_S = 600
_RETIRED_S = 20 * 60
"""Longer than any end takes. After that, the release or the stop has failed, and a loss is a loss again."""


def without_repeat(cells: Sequence[SetupCell]) -> list[SetupCell]:
    """Cells that were run again straight away, in the same order, as by Run All, stand once and as last run."""
    keys = [cell.key for cell in cells]
    for size in range(1, len(keys) // 2 + 1):
        if keys[-2 * size : -size] == keys[-size:]:
            return [*cells[: -2 * size], *cells[-size:]]
    return list(cells)


class Keeper:
    def __init__(self, host: Host, fleet: Fleet, journal: Journal) -> None:
        self._work, self._fleet, self._journal = host.work, fleet, journal
        self._file, self._blobs = host.folder / "recipe", host.folder / "blobs"
        self._blobs.mkdir(exist_ok=True)
        self.recipe = msgspec.json.decode(self._file.read_bytes(), type=Recipe) if self._file.exists() else Recipe()
        self._watchers: dict[str, tuple[recipes.Watch, float]] = {}
        self._retired_until = 0.0
        self._all_back_at = time.monotonic() + 2 * recipes.WATCH_EVERY_S * self.on
        """A hub that was restarted knows its watchers only once each has asked again."""
        self.drop_finished_jobs()

    @property
    def on(self) -> bool:
        return bool(self.recipe.spec)

    @property
    def retired(self) -> bool:
        return time.monotonic() < self._retired_until

    def _save(self) -> None:
        self.recipe.revision = secrets.token_hex(4)
        with contextlib.suppress(OSError):  # on a full disk, the watchers still get it
            for blob in set(self._blobs.iterdir()) - set(map(self._blob, self.recipe.blobs())):
                if time.time() - blob.stat().st_mtime > _UNCLAIMED_BLOB_S:
                    blob.unlink()
            archives.save(msgspec.json.encode(self.recipe), self._file)

    def _blob(self, name: str) -> Path:
        return self._blobs / Path(name).name

    async def _keep_workdir(self) -> str:
        await self._fleet.require(head := self._fleet.members[:1])
        (manifest,) = (await self._fleet.ask(head, m.Manifest(), timeout=30)).values()
        if isinstance(manifest, AccError):
            raise manifest
        if not manifest:
            return ""
        blob = self._blob(hashlib.sha256(msgspec.msgpack.encode(sorted(manifest.items()))).hexdigest())

        def pack() -> None:
            with archives.replacing(blob) as file:
                archives.write([(name, path) for name in manifest if (path := self._work / name).is_file()], file)

        if not blob.exists():
            await asyncio.to_thread(pack)
        blob.touch()
        return blob.name

    async def remember(self, query: recipes.Remember) -> None:
        match item := query.item:
            case recipes.Blueprint(spec=""):
                self.recipe = Recipe(complete=True)
            case recipes.Blueprint():
                self.recipe.files, self._retired_until = await self._keep_workdir(), 0
                self.recipe.spec, self.recipe.complete = item.spec, item.complete
                of_jobs = self.recipe.secret_names if self.recipe.jobs else []  # they restart with what they had
                self.recipe.secrets_of_jobs = sorted({*of_jobs} - {*item.secret_names})
                self.recipe.places, self.recipe.secret_names = item.places, sorted({*item.secret_names, *of_jobs})
            case _ if not self.on:
                return
            case recipes.SecretNames(names):
                self.recipe.secrets_of_jobs = sorted({*self.recipe.secrets_of_jobs} - {*names})
                self.recipe.secret_names = sorted({*self.recipe.secret_names, *names})
            case recipes.Uploaded(source, destination):
                others = [u for u in self.recipe.uploads if (u.source, u.destination) != (source, destination)]
                self.recipe.uploads = [*others, item]
            case SetupCell():
                self.recipe.files = await self._keep_workdir()
                self.recipe.cells = without_repeat([*self.recipe.cells, item])
            case recipes.Recovered(report):
                self.recipe.report, self.recipe.complete = report, True
        self._save()

    async def add_job(self, number: int, job: m.Job) -> None:
        if self.on:
            added = recipes.Restartable(number, job.script, job.envs, job.down, await self._keep_workdir())
            self.recipe.jobs = [*(each for each in self.recipe.jobs if each.number != number), added]
            self._save()

    def drop_finished_jobs(self) -> None:
        if self.recipe.jobs:
            self.recipe.jobs = [job for job in self.recipe.jobs if job.number in self._journal.state.unfinished_jobs]
            if not self.recipe.jobs:
                self.recipe.secret_names = sorted({*self.recipe.secret_names} - {*self.recipe.secrets_of_jobs})
                self.recipe.secrets_of_jobs = []
            self._save()

    def drop_cells(self) -> None:
        """With the kernels that they set up."""
        if self.recipe.cells:
            self.recipe.cells = []
            self._save()

    def store(self, chunk: recipes.Store) -> None:
        with open(os.open(self._blob(chunk.blob), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:  # noqa: PTH123
            file.seek(chunk.offset)
            file.write(chunk.data)

    def fetch(self, chunk: recipes.Fetch) -> bytes:
        with self._blob(chunk.blob).open("rb") as file:
            file.seek(chunk.offset)
            return file.read(recipes.BLOB_CHUNK)

    def _watching(self) -> dict[str, tuple[recipes.Watch, float]]:
        now = time.monotonic()
        self._watchers = {name: seen for name, seen in self._watchers.items() if now - seen[1] < _WATCHER_SILENCE_S}
        return self._watchers

    def recoverer(self, watch: recipes.Watch) -> str:
        """`acc watch` before a notebook, whose laptop may sleep; then whoever came first."""
        if watch.watcher:
            self._watching()[watch.watcher] = watch, time.monotonic()
        watches = [each for each, _ in self._watching().values()]
        return min(watches, key=lambda each: not each.dedicated, default=watch).machine

    async def retire(self, but: str = "") -> None:
        since = time.monotonic()
        self._retired_until = since + _RETIRED_S
        await asyncio.sleep(max(0, self._all_back_at - since))
        while any(seen < since for name, (_, seen) in self._watching().items() if name != but):
            await asyncio.sleep(0.05)
