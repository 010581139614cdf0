"""How to build a cluster again. Its hub keeps the recipe, and each client that watches keeps a copy.

Bulk data is in blobs beside the recipe, each named by a digest.
"""

import msgspec

from acc_jupyter.protocol.tagged import Message

BLOB_CHUNK = 1 << 20
WATCH_EVERY_S = 2


class SetupCell(Message):
    key: str
    """The same for each run of one notebook cell, even after an edit."""
    code: str
    hosts: list[int] | None
    values: str
    """The blob of what was pushed with it, if anything was."""


class Uploaded(Message):
    source: str
    destination: str
    size: int


class Restartable(Message):
    number: int
    script: str
    envs: dict[str, str]
    down: bool
    files: str
    """The blob of `workdir` as it was when the job was submitted."""


class SecretNames(Message):
    names: list[str]


class Blueprint(Message):
    spec: str
    """As JSON, with no secret. Empty switches recovery off."""
    places: list[str]
    """The infra that it may be recovered in."""
    secret_names: list[str]
    complete: bool
    """A recovery sends its spec first, and `Recovered` last."""


class Recovered(Message):
    report: str
    idle_left_s: float | None


class Recipe(msgspec.Struct, kw_only=True):
    version: int = 1
    revision: str = ""
    spec: str = ""
    places: list[str] = []
    complete: bool = False
    report: str = ""
    """What the recovery that made this cluster did, and what it could not bring back."""
    secret_names: list[str] = []
    files: str = ""
    """The blob of `workdir` at the last launch or set-up cell."""
    uploads: list[Uploaded] = []
    cells: list[SetupCell] = []
    jobs: list[Restartable] = []
    secrets_of_jobs: list[str] = []
    """Those of `secret_names` that the spec does not name, which go with the last of the jobs."""

    def blobs(self, *, with_workdir: bool = True) -> set[str]:
        named = [self.files * with_workdir, *(cell.values for cell in self.cells), *(job.files for job in self.jobs)]
        return set(filter(None, named))


class Standing(msgspec.Struct, kw_only=True):
    """The answer to `Watch`."""

    recipe: Recipe | None
    """Left out if the asker has this revision."""
    recoverer: str
    """The machine whose turn it is, so that two never reserve at once."""
    retired: bool
    """It is being ended on purpose."""
    absent: list[int]
    absent_s: float
    unfinished: list[int]
    last_job: int
    used_s: float
    extension_s: float
    time_left_s: float | None
    idle_left_s: float | None
    """`None` while it is at work, too."""


Ingredient = Blueprint | SecretNames | Uploaded | SetupCell | Recovered


class Remember(Message):
    item: Ingredient


class Watch(Message):
    revision: str
    watcher: str = ""
    """Empty for a client that only looks."""
    machine: str = ""
    dedicated: bool = False


class Retire(Message):
    """Answered once the other watchers know that what follows is no loss."""

    watcher: str = ""


class Store(Message):
    blob: str
    offset: int
    data: bytes


class Fetch(Message):
    blob: str
    offset: int


Query = Remember | Watch | Retire | Store | Fetch
