"""A cluster's nodes at one moment, with what runs on each."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from acc_jupyter import threads
from acc_jupyter.hardware import Shape
from acc_jupyter.providers.kubernetes import devices
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes.api import Api, Ref, unless
from acc_jupyter.providers.kubernetes.devices import Devices
from acc_jupyter.providers.kubernetes.mirror import Mirror
from acc_jupyter.providers.kubernetes.objects import Node, Tenant, amount
from acc_jupyter.units import counted

NODES, ALL_PODS = Ref("nodes"), Ref("pods")
_HOLDING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class Claim(msgspec.Struct, gc=False):
    """What one pod holds."""

    node: str
    pod: str
    requests: dict[str, float]


@dataclass(slots=True)
class Machine:
    node: Node
    devices: list[Devices]
    claims: list[Claim]
    used: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        used = self.used = {"pods": len(self.claims)}
        for claim in self.claims:
            for resource, quantity in claim.requests.items():
                used[resource] = used.get(resource, 0) + quantity

    @property
    def spot(self) -> bool:
        return not known.SPOT.items().isdisjoint(self.node.metadata.labels.items())

    def left(self, resource: str) -> float:
        return amount(self.node.status.allocatable.get(resource, 0)) - self.used.get(resource, 0)

    def idle(self, kind: Devices) -> int:
        """Healthy devices that nobody can be using."""
        return max(0, kind.healthy - kind.taken(self.used))

    def holders(self, kind: Devices) -> tuple[str, ...]:
        return tuple([claim.pod for claim in self.claims if kind.taken(claim.requests)])

    def fault(self, kind: Devices | None) -> str:
        """Why nobody can have these devices, as a phrase that follows "the node is"."""
        if not self.node.status.condition("Ready", "True"):
            return "not ready"
        if self.node.spec.unschedulable or self.node.metadata.deletion_timestamp:
            return "cordoned"
        if kind and not kind.fault and kind.healthy < (kind.total if kind.slice else 1):
            return "short of healthy devices"
        return kind.fault if kind else ""


@dataclass(slots=True)
class Slice:
    shape: Shape
    key: str
    """The label that its nodes share, with `name` as its value."""
    name: str
    machines: list[Machine]

    @property
    def missing(self) -> str:
        count = len(self.machines)
        return f"only {count} of its {self.shape.hosts} hosts exist" if count < self.shape.hosts else ""


@dataclass(frozen=True)
class Survey:
    machines: list[Machine]
    sees_nodes: bool
    sees_pods: bool

    @property
    def blind_spot(self) -> str:
        """The permission that is missing, if any."""
        return "" if self.sees_nodes and self.sees_pods else (ALL_PODS if self.sees_nodes else NODES).permission("list")

    def slices(self) -> list[Slice]:
        """A multi-host node pool is one slice. In a single-host pool every node is."""
        found: dict[tuple[Shape, str, str], list[Machine]] = defaultdict(list)
        for machine in self.machines:
            if machine.devices and (shape := machine.devices[0].slice):
                labels = machine.node.metadata.labels
                key = known.TPU_SLICE if known.TPU_SLICE in labels else known.NODE_POOL
                found[shape, key, labels[key] if shape.hosts > 1 and key in labels else machine.node.name].append(
                    machine
                )
        return [Slice(*identity, machines) for identity, machines in found.items()]


def _claim(pod: Tenant) -> Claim:
    return Claim(pod.spec.node_name, pod.full_name, pod.spec.requests())


@functools.lru_cache(64)
def _mirrors(api: Api) -> tuple[Mirror[Node, tuple[Node, list[Devices]]], Mirror[Tenant, Claim]]:
    nodes = Mirror(api, NODES, Node, lambda node: (node, devices.of(node)))
    return nodes, Mirror(api, ALL_PODS, Tenant, _claim, fieldSelector=_HOLDING)


def take(api: Api, fresh: bool = False) -> Survey:
    node_mirror, pod_mirror = _mirrors(api)
    listing = threads.start(unless(403)(pod_mirror.items), fresh)
    nodes, claims = unless(403)(node_mirror.items)(fresh), listing.result()
    by_node = defaultdict(list)
    for claim in claims or ():
        by_node[claim.node].append(claim)
    machines = [Machine(node, kinds, by_node[node.name]) for node, kinds in nodes or ()]
    return Survey(machines, nodes is not None, claims is not None)


def tally(reasons: Iterable[str], noun: str) -> str:
    """`2 nodes not ready, 1 node cordoned`."""
    counts = Counter(filter(None, reasons))
    parts = [f"{counted(count, noun)} {reason}" for reason, count in counts.most_common(4)]
    return ", ".join(parts) + (", and more" if len(counts) > 4 else "")
