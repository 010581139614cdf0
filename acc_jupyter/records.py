"""What is remembered about a cluster, so that it can always be found and released."""

import msgspec

from acc_jupyter.protocol.site import Site

VERSION = 1


class Record(msgspec.Struct, kw_only=True):
    version: int = VERSION
    site: Site
    owner: str
    infra: str
    """Where it is, in full: `k8s/my-context`, `gcp/us-east5/us-east5-b`."""
    place: dict[str, str] = {}
    """What else the provider needs to find it again, such as a namespace. Starts as `Offer.place`."""
    created: float
    price: float | None = None
    """US dollars an hour for the whole cluster, if known."""
    key: str = ""
    """The channel's secret."""
    workdir: str | None = None
    hardware: dict[str, str] = {}
    """What else was asked of the hardware, such as `use_spot`, to compare a rerun with."""
    recover_in: list[str] | None = None
    """The infra in which a recovery may put it. Empty without `recover`, and `None` if this machine does not know."""
    creating: bool = False
    """In this machine's copy, until the provider has been asked for all of it."""

    @property
    def id(self) -> str:
        return self.site.id

    @property
    def lineage(self) -> str:
        return self.site.lineage

    def succeeds(self, other: "Record") -> bool:
        return self.lineage == other.lineage and self.site.past.losses[-1:] > other.site.past.losses[-1:]

    def cost(self, used_s: float) -> float | None:
        """In US dollars, with that of the clusters that it was recovered from."""
        past = self.site.past
        return None if self.price is None else past.spent + self.price * (used_s - past.used_s) / 3600

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def kind(self) -> str:
        return self.infra.partition("/")[0]

    def __repr__(self) -> str:
        return f"Record({self.name!r}, id={self.id!r}, infra={self.infra!r})"
