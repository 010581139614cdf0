"""What a host is told when it boots."""

import hmac
from pathlib import Path

import msgspec

from acc_jupyter.hardware.shape import Shape

MARKER = "ACC_HOST"
"""Every process of a host carries this variable, with `<cluster id>/<rank>`, so that only ours are ever ended."""


class Past(msgspec.Struct, frozen=True, kw_only=True):
    """What a recovered cluster takes over from those that were lost."""

    lineage: str = ""
    """The id of the first of them."""
    losses: tuple[float, ...] = ()
    """When each was lost."""
    used_s: float = 0
    extension_s: float = 0
    spent: float = 0
    """In US dollars."""
    last_job: int = 0
    recoverer: str = ""
    """The machine that made this one."""


class Site(msgspec.Struct, frozen=True, kw_only=True):
    """The same for every host of a cluster, and free of secrets."""

    id: str
    name: str
    shape: Shape
    num_nodes: int
    simulate: bool
    port: int
    """The hub's, on the head."""
    one_machine: bool
    """All hosts share a machine, so everything binds to loopback."""
    idle_s: float | None
    time_limit_s: float | None
    """The limits that hold until a client sends its own."""
    past: Past = Past()
    infra: str = ""
    owner: str = ""

    @property
    def lineage(self) -> str:
        """An id that survives recovery."""
        return self.past.lineage or self.id

    @property
    def hosts(self) -> int:
        return self.shape.hosts * self.num_nodes

    @property
    def ray_folder(self) -> Path:
        # Not in the host's folder: Ray puts Unix sockets here, whose paths end at about 100 characters.
        return Path("/tmp") / f"acc-{self.id}"

    def process_id(self, rank: int) -> int:
        """A rehearsal gives process 0 to a host other than the head, as a real TPU may."""
        return (rank + 1) % self.hosts if self.simulate else rank

    def slice_name(self, rank: int) -> str:
        return self.name if self.num_nodes == 1 else f"{self.name}-{rank // self.shape.hosts}"


def ray_token(key: bytes) -> str:
    """Ray sends its token in the clear, so the token must not give the channel's key away."""
    return hmac.new(key, b"ray", "sha256").hexdigest()
