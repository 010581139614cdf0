"""The provider contract. Waiting, failover, progress and clean-up are written once, above it."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from acc_jupyter import state
from acc_jupyter.errors import AccError
from acc_jupyter.hardware import Shape
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.records import Record
from acc_jupyter.spec import Config, Resources, Spec

Supply = Literal["free", "scalable", "unknown", "busy", "no quota", "none"]
"""The first three are worth trying."""
State = Literal["pending", "running", "stopped", "failed", "gone"]


@dataclass(frozen=True)
class Check:
    infra: str
    usable: bool
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Stock:
    """One accelerator in one place. `None` means unknown."""

    infra: str
    accelerator: str
    unit: Literal["slice", "device"]
    total: int | None
    free: int | None
    largest: str | None = None
    """The largest request that fits now."""
    price: float | None = None
    """US dollars an hour for one unit."""
    note: str = ""


@dataclass(frozen=True)
class NodeStock:
    infra: str
    node: str
    accelerator: str
    total: int
    free: int | None
    holders: tuple[str, ...] = ()
    note: str = ""


@dataclass(frozen=True)
class Inventory:
    stock: Sequence[Stock] = ()
    nodes: Sequence[NodeStock] = ()
    notes: Sequence[str] = ()
    """What could not be seen, and why."""


@dataclass(frozen=True)
class Offer:
    """One way to meet a request, or the reason why one place cannot."""

    infra: str
    resources: Resources
    supply: Supply
    detail: str = ""
    """Why not, and what would fit."""
    price: float | None = None
    """US dollars an hour for the whole cluster."""
    place: dict[str, str] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.resources.shape


@dataclass(frozen=True)
class Condition:
    state: State
    detail: str = ""
    """What a pending cluster waits for, or why one ended."""
    error: AccError | None = None
    """For a launch to raise when it has failed. `Unavailable` moves on to the next offer."""
    patient: bool = False
    """A queue or an autoscaler is at work, so the usual deadline for a launch does not apply."""


class Provider(ABC):
    """Turns a spec into hosts that run `providers.boot`. Methods may be called from several threads.

    A call that cannot reach the infra raises `InfraError`, within a bounded time.
    """

    honours: ClassVar[frozenset[str]] = frozenset()
    """Which of `planner.PROVIDER_KEYS` it acts on. A spec that states another is refused, or gets a notice."""
    one_machine: ClassVar[bool] = False
    """Its hosts are processes on this machine."""
    billed: ClassVar[bool] = True
    """If not, a recovery goes on without a host that cannot be reached, and leaves it to its lease."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def owner(self) -> str:
        """Whose clusters are made and listed. Override it where credentials or the machine tell people apart."""
        return state.owner(alone=True)

    def default_places(self) -> list[str]:
        """The places to consider when no infra is named, besides the config file's. Reaches no network."""
        return []

    @abstractmethod
    def check(self) -> list[Check]:
        """Whether it can be used, and if not the cause and the fix."""

    @abstractmethod
    def inventory(self, place: str) -> Inventory:
        """What is there. `place` is what follows the first slash of an infra, and may be empty."""

    @abstractmethod
    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        """The ways to meet one alternative of a spec, best first. Creates nothing."""

    @abstractmethod
    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        """Ask for the hosts, with the lease armed, and return without waiting for them. Safe to repeat.

        The record is already saved, and after any failure the caller calls `release`.
        """

    @abstractmethod
    def inspect(self, record: Record) -> Condition:
        """The truth about a cluster. `running` means that every host is."""

    def boot(self, record: Record) -> None:  # noqa: B027
        """Start the runtime on running hosts, where the create request could not carry it. Safe to repeat."""

    @abstractmethod
    def connect(self, record: Record) -> socket.socket:
        """A new blocking socket to `record.site.port` on the head. Raises `OSError` if there is none just now."""

    @abstractmethod
    def clusters(self, place: str, owner: str) -> list[Record]:
        """The owner's clusters that exist there, with their keys, whether or not this machine has their records."""

    @abstractmethod
    def release(self, record: Record) -> None:
        """Remove all that carries this cluster's id, and nothing else. Safe to repeat."""

    def mounts(self, record: Record, wanted: list[Mount]) -> list[Mount]:
        """Marks the buckets that the hosts have from the platform, and raises if those would have to change."""
        return wanted

    def can_stop(self, record: Record) -> bool:
        """Whether the hosts can be stopped with their disks kept. The methods below are called only if so."""
        return False

    def keep_disk(self, record: Record, keep: bool) -> None:  # noqa: B027
        """From now on, hosts that end themselves, even after a crash, are to stop rather than be released; or not."""

    def stop(self, record: Record) -> None:
        raise NotImplementedError

    def start(self, record: Record) -> None:
        """Ask for a stopped cluster to run again, with its lease armed. `inspect` and `boot` follow."""
        raise NotImplementedError
