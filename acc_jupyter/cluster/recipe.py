"""Adds to the recipe of a cluster with `recover`, and keeps this machine's copy of it current."""

import contextlib
import hashlib
import io
import time

import msgspec

from acc_jupyter import lifecycle, planner, state
from acc_jupyter.cluster.handle import Handle
from acc_jupyter.display import screen
from acc_jupyter.errors import AccError
from acc_jupyter.kits import Kit, Sighting, this_machine
from acc_jupyter.link.connection import REACH_S
from acc_jupyter.protocol import archives, recipes
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.streams import Writer

RETIRE_S = 15


class Recipes(Handle):
    revision = ""
    """Of the recipe in the kit."""
    watcher = ""
    """This handle's name among the cluster's watchers, while it is one."""
    dedicated = False

    @property
    def kit(self) -> Kit:
        return Kit(self.name)

    @property
    def recovers(self) -> bool:
        if self.record.recover_in is None:  # it was launched from another machine, or by an earlier release
            return self.describe().recovers
        return bool(self.record.recover_in)

    def standing(self, revision: str = "", timeout: float = REACH_S) -> recipes.Standing:
        watch = recipes.Watch(revision, self.watcher, this_machine(), self.dedicated)
        return msgspec.convert(self.connect().link.ask(watch, timeout=timeout), recipes.Standing)

    def was_recovered(self) -> bool:
        return bool((recipe := self.standing().recipe) and recipe.report)

    def take_note(self, timeout: float = REACH_S) -> recipes.Standing:
        """Asks the hub how things stand, and brings the kit up to date if there is one."""
        record, kit = self.record, self.kit
        standing = self.standing(self.revision, timeout)
        recipe, standing.recipe = standing.recipe, None
        if recipe and recipe.complete and not recipe.spec:
            kit.drop()
        elif recipe is None or recipe.complete:  # until a recovery is complete, the kit holds what it works from
            with contextlib.suppress(FileNotFoundError):
                if recipe:
                    for blob in recipe.blobs(with_workdir=not record.workdir):
                        self._fetch(blob)
                    kit.save(recipe)
                    self.revision = recipe.revision
                kit.save(Sighting(at=time.time(), record=record, standing=standing))
        return standing

    def outdated(self, key: str) -> AccError:
        return AccError(
            f"{self.name} was launched by a release of acc_jupyter that cannot honour `{key}`.",
            "remove that key, or %acc_down and launch again.",
        )

    def set_blueprint(self, blueprint: recipes.Blueprint) -> None:
        """Switches recovery on, or off."""
        places = blueprint.places
        if places and "recover" not in self.describe().abilities:
            raise self.outdated("recover")
        if places or self.recovers:
            self.connect().link.ask(recipes.Remember(blueprint))
        if not places and (sighting := self.kit.sighting()) and sighting.record.id == self.record.id:
            self.kit.drop()
        self.note_places(places)

    def note_places(self, places: list[str]) -> None:
        if self.record.recover_in != places:
            self.record.recover_in = places
            state.update(self.record)

    def begin_kit(self) -> None:
        self.kit.begin()
        self.revision = ""
        self.take_note()

    def _fetch(self, blob: str) -> None:
        if not (path := self.kit.blob(blob)).exists():
            with archives.replacing(path) as file:
                while data := self.connect().link.ask(recipes.Fetch(blob, file.tell())):
                    file.write(data)

    def store(self, write: Writer) -> str:
        """Gives the hub a blob, and returns its name."""
        write(content := io.BytesIO())
        data = content.getbuffer()
        blob = hashlib.sha256(data).hexdigest()
        for offset in range(0, len(data), recipes.BLOB_CHUNK):
            self.connect().link.ask(recipes.Store(blob, offset, bytes(data[offset : offset + recipes.BLOB_CHUNK])))
        with contextlib.suppress(FileNotFoundError), archives.replacing(self.kit.blob(blob)) as file:
            file.write(data)
        return blob

    def remember(self, item: recipes.Ingredient | None = None) -> None:
        """With no item, only takes note of what the hub has added by itself."""
        if self.recovers:
            if item:
                self.connect().link.ask(recipes.Remember(item))
            self.take_note()

    def keep_secrets(self, values: dict[str, str], *, only: bool = False) -> bool:
        """They go to the supervisors' memory, and never through the journal. Returns whether they have changed."""
        self.secrets |= values  # a job that is restarted needs its own, whatever the spec has said since
        if not only:
            self.remember(recipes.SecretNames(list(values)))
        return any(self.connect().link.ask(m.Secrets(values, only)).values())

    def _tell_watchers(self, recoverer: str) -> bool:
        """Whether the hub took it. `recoverer` is the machine that it last named, if that is known."""
        sure = self.record.recover_in and planner.provider_of(self.record).inspect(self.record).state == "running"
        patience = RETIRE_S if sure else 3
        with contextlib.suppress(AccError):
            if self.describe(patience).recovers or self.record.site.past.lineage:  # a recovery sends its spec late
                self.connect().link.ask(recipes.Retire(self.watcher), timeout=RETIRE_S)
            return True
        # A machine that waits for hardware can be told by no hub.
        if sure or (recoverer and recoverer != this_machine() and not lifecycle.successors(self.record)[0]):
            screen.notice(f"{self.name} does not answer, so end any `acc watch` of it on another machine.")
        return False

    def retire(self) -> bool:
        """So that nobody takes the end that follows for a loss. Returns whether it cannot have been recovered.

        Nothing that fails here holds that end up.
        """
        recoverer = ""
        with contextlib.suppress(AccError, OSError):
            if (sighting := self.kit.sighting()) is None or sighting.record.lineage == self.record.lineage:
                recoverer = sighting.standing.recoverer if sighting else ""
                self.kit.drop()
            if sighting:  # an attempt at a recovery undoes itself, and this process must not exit before it has
                with self.kit.lock().acquire(timeout=REACH_S):
                    pass
        with contextlib.suppress(AccError):
            return self.record.recover_in == [] or self._tell_watchers(recoverer)
        return False
