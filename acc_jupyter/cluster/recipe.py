"""Adds to the recipe of a cluster with `recover`, and keeps this machine's copy of it current."""

import contextlib
import hashlib
import io
import socket
import time

import msgspec

from acc_jupyter import state
from acc_jupyter.cluster.handle import Handle
from acc_jupyter.errors import AccError
from acc_jupyter.kits import Kit, Sighting
from acc_jupyter.link.connection import REACH_S
from acc_jupyter.protocol import recipes
from acc_jupyter.protocol.streams import Writer

_RETIRE_S = 15


def this_machine() -> str:
    """Processes that share a state folder share its locks too."""
    return f"{socket.gethostname()}:{state.home()}"


class Recipes(Handle):
    _revision = ""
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
        standing = self.standing(self._revision, timeout)
        recipe, standing.recipe = standing.recipe, None
        if recipe and not recipe.spec:
            kit.drop()
        elif recipe is None or recipe.complete:  # until a recovery is complete, the kit holds what it works from
            with contextlib.suppress(FileNotFoundError):
                if recipe:
                    for blob in recipe.blobs(with_workdir=not record.workdir):
                        self._fetch(blob)
                    kit.save(recipe)
                    self._revision = recipe.revision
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
        self.note_places(places)

    def note_places(self, places: list[str]) -> None:
        if self.record.recover_in != places:
            self.record.recover_in = places
            state.update(self.record)

    def begin_kit(self) -> None:
        self.kit.begin()
        self._revision = ""
        self.take_note()

    def _fetch(self, blob: str) -> None:
        if not (path := self.kit.blob(blob)).exists():
            with self.kit.writing(path) as file:
                while data := self.connect().link.ask(recipes.Fetch(blob, file.tell())):
                    file.write(data)

    def store(self, write: Writer) -> str:
        """Gives the hub a blob, and returns its name."""
        write(content := io.BytesIO())
        data = content.getbuffer()
        blob = hashlib.sha256(data).hexdigest()
        for offset in range(0, len(data), recipes.BLOB_CHUNK):
            self.connect().link.ask(recipes.Store(blob, offset, bytes(data[offset : offset + recipes.BLOB_CHUNK])))
        with contextlib.suppress(FileNotFoundError), self.kit.writing(self.kit.blob(blob)) as file:
            file.write(data)
        return blob

    def remember(self, item: recipes.Ingredient | None = None) -> None:
        """With no item, only takes note of what the hub has added by itself."""
        if self.recovers:
            if item:
                self.connect().link.ask(recipes.Remember(item))
            self.take_note()

    def retire(self) -> None:
        """So that nobody takes the end that follows for a loss. Nothing that fails here holds that end up."""
        with contextlib.suppress(AccError, OSError):
            if (sighting := self.kit.sighting()) is None or sighting.record.lineage == self.record.lineage:
                self.kit.drop()
            if sighting:  # an attempt at a recovery undoes itself, and this process must not exit before it has
                with self.kit.lock().acquire(timeout=REACH_S):
                    pass
        if self.record.recover_in != [] and not self.released:
            with contextlib.suppress(AccError):
                if (link := self.connect().link).wait_until_up(3) and self.describe(timeout=3).recovers:
                    link.ask(recipes.Retire(self.watcher), timeout=_RETIRE_S)
