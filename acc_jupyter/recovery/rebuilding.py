"""One attempt at a recovery: reserve again, and follow the recipe."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from acc_jupyter import launcher, lifecycle, planner, state, threads
from acc_jupyter.cluster import Cluster
from acc_jupyter.cluster.recipe import RETIRE_S
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, InfraError, RemoteError, SpecError, Unavailable
from acc_jupyter.kits import Kit, this_machine
from acc_jupyter.link.connection import Link
from acc_jupyter.protocol import archives, recipes
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.recipes import Recipe
from acc_jupyter.protocol.site import Past
from acc_jupyter.records import Record
from acc_jupyter.recovery.losses import Loss
from acc_jupyter.session import Cargo
from acc_jupyter.spec import Secret, Spec
from acc_jupyter.units import counted


def spec_of(recipe: Recipe, known_secrets: Mapping[str, str]) -> Spec:
    """Raises if this process lacks something that a recovery would need."""
    spec, secrets = Spec.from_json(recipe.spec), {**os.environ, **known_secrets}
    if missing := [name for name in recipe.secret_names if name not in secrets]:
        raise SpecError(
            f"A recovery needs the secret {', '.join(missing)}, which is not set here.", "set it, and try again."
        )
    for source in [source for mount in spec.file_mounts.values() for source in mount.sources if "://" not in source]:
        if not Path(source).exists():
            raise SpecError(
                f"A recovery needs {source} for `file_mounts`, and this machine does not have it.",
                "copy it here, or keep that data in a bucket.",
            )
    return spec.but(secrets={name: Secret(secrets[name]) for name in recipe.secret_names})


def listed(noun: str, items: list[object]) -> str:
    return f"{noun}{'s' * (len(items) > 1)} {', '.join(map(str, items))}" if items else ""


class Rebuilding:
    def __init__(self, loss: Loss, recipe: Recipe, spec: Spec, stages: Stages, watcher: str) -> None:
        self._loss, self._recipe, self._spec, self._stages, self._watcher = loss, recipe, spec, stages, watcher
        lost, standing = loss.sighting.record, loss.sighting.standing
        self._kit = Kit(lost.name)
        self._workdir = Path(lost.workdir) if lost.workdir else None
        used_s = standing.used_s + loss.unseen_s
        self._past = Past(
            lineage=lost.lineage,
            losses=(*lost.site.past.losses[-9:], loss.noticed),
            used_s=used_s,
            extension_s=standing.extension_s,
            spent=lost.cost(used_s) or 0,
            last_job=standing.last_job,
            recoverer=this_machine(),
        )
        self.failures = 0
        """Of the attempts that were given hardware, or failed for good."""
        self.was_ended = False
        """Whether the last attempt's cluster was released under it, or ran into a limit."""

    @contextlib.contextmanager
    def _unpacked(self, blob: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            if blob:
                with self._kit.blob(blob).open("rb") as file:
                    archives.unpack(file, "", Path(folder), into=False)
            yield Path(folder)

    @contextlib.contextmanager
    def _counting_failure(self, launch: launcher.Launch) -> Iterator[None]:
        try:
            yield
        except AccError as error:
            passing = isinstance(error, Unavailable) or (isinstance(error, InfraError) and not launch.created)
            self.failures += not passing
            with contextlib.suppress(AccError):
                self.was_ended = bool(launch.created and self._was_ended(launch.created))
            raise

    def _was_ended(self, record: Record) -> bool:
        if (stored := state.load(record.name)) and stored.creating:  # it is not there because it never was
            return False
        found = planner.provider_of(record).inspect(record)
        return found.state == "gone" and not lifecycle.was_taken(found) and self._kit.loss(record) is None

    def _watch(self, link: Link) -> None:
        watch = recipes.Watch("", self._watcher, this_machine(), dedicated=True)
        while not link.closed:
            with contextlib.suppress(AccError):
                if msgspec.convert(link.ask(watch), recipes.Standing).retired:
                    self._kit.drop()
                    return
            time.sleep(recipes.WATCH_EVERY_S)

    @contextlib.contextmanager
    def _in_touch(self, link: Link) -> Iterator[None]:
        """Through the new hub, other machines see that this one is at work, and each hears of a release by another."""
        watching = threads.start(self._watch, link)
        try:
            yield
        finally:
            if not (self._kit.exists() or watching.done()):
                with contextlib.suppress(AccError):
                    link.ask(recipes.Retire(self._watcher), timeout=RETIRE_S)

    def attempt(self) -> Record | None:
        """The new cluster, or `None` if one of its name has appeared meanwhile. A failure leaves nothing reserved."""
        with contextlib.ExitStack() as stack:
            workdir = self._workdir or (
                stack.enter_context(self._unpacked(self._recipe.files)) if self._recipe.files else None
            )
            spec = self._spec.but(workdir=workdir)
            try:
                launch = launcher.Launch(spec, self._kit.name, self._stages, None, False, self._past)
            except AccError as error:
                self.failures += not isinstance(error, InfraError)
                raise
            stack.enter_context(launch.all_or_nothing())
            stack.enter_context(self._counting_failure(launch))
            record = launch.reserve(wait=True)
            if launch.created is None:
                return None
            if any(rival.created < record.created for rival in lifecycle.successors(self._loss.sighting.record)[0]):
                raise Unavailable("Another machine has begun to recover it.", "wait.")
            cluster, running_since = Cluster(record), time.time()
            stack.callback(cluster.disconnect)
            stack.enter_context(self._in_touch(cluster.connect().link))
            try:
                launch.set_up(cluster, ray=False)
                report = self._restore(cluster, workdir)
                self._stages.draw()
                cluster.session.link.ask(recipes.Remember(recipes.Recovered(report, self._loss.idle_left_s)))
            finally:  # an attempt that fails is paid for too
                used_s = self._past.used_s + time.time() - running_since
                self._past = msgspec.structs.replace(self._past, used_s=used_s, spent=record.cost(used_s) or 0)
            cluster.keep_in_step(self._workdir)
            return record

    def _upload(self, cluster: Cluster) -> list[object]:
        """Returns the sources that this machine does not have as they were."""
        missing: list[object] = []
        for upload in self._recipe.uploads:
            self._stages.begin("Uploading files")
            if (source := Path(upload.source)).exists() and archives.size_of(archives.tree(source)) == upload.size:
                cluster.upload(source, upload.destination)
            else:
                missing.append(source)
        return missing

    def _replay(self, cluster: Cluster) -> tuple[int, str]:
        """How many set-up cells ran, and why the next did not."""
        for done, cell in enumerate(self._recipe.cells):
            self._stages.begin("Replaying the set-up cells", f"{done + 1} of {len(self._recipe.cells)}")
            values = self._kit.blob(cell.values).read_bytes() if cell.values else b""
            try:
                cluster.replay(cell, Cargo.of_bytes(m.Push(m.Parcel()), values) if values else None)
            except RemoteError as error:
                if cluster.standing().absent:
                    raise
                return done, f"{error.ename}: {error.evalue[:500]}"
        return len(self._recipe.cells), ""

    def _restart_jobs(self, cluster: Cluster, workdir: Path | None) -> None:
        for job in self._recipe.jobs:
            self._stages.begin("Restarting the jobs")
            with self._unpacked(job.files) as files:
                cluster.session.keep_in_step(files)
                again = m.Job(job.script, job.envs, free=True, down=job.down, number=job.number)
                cluster.session.perform([again], sync=True)
        cluster.session.keep_in_step(workdir)

    def _restore(self, cluster: Cluster, workdir: Path | None) -> str:
        """Returns the report."""
        recipe, spec, standing = self._recipe, self._spec, self._loss.sighting.standing
        not_uploaded = self._upload(cluster)
        replayed, failure = self._replay(cluster)
        self._restart_jobs(cluster, workdir)
        restarted = [job.number for job in recipe.jobs]
        keys = [key for key in ("workdir", "file_mounts", "pip", "setup") if getattr(spec, key)]
        back = [
            *(f"`{key}`" for key in keys),
            "uploads" * (len(recipe.uploads) > len(not_uploaded)),
            counted(replayed, "set-up cell") * bool(replayed),
            listed("job", list(restarted)) + ", from the start" * bool(restarted),
        ]
        lost = [
            "every variable that no set-up cell assigns",
            "files written on the hosts' own disks",
            "Ray's objects and actors",
            "earlier logs",
            listed("the upload", not_uploaded),
            listed("job", [number for number in standing.unfinished if number not in restarted]),
        ]
        lines = [
            f"{cluster.name} was lost, and has been recovered on {cluster.record.infra}. {self._loss.reason}",
            f"Restored: {'; '.join(filter(None, back)) or 'the hardware'}.",
            f"Lost: {'; '.join(filter(None, lost))}.",
        ]
        if failure:
            lines.append(f"Set-up cell {replayed + 1} of {len(recipe.cells)} failed, and none ran after it: {failure}")
        return "\n".join(lines)
