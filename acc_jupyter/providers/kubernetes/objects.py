"""The few fields of Kubernetes objects that we read. The client's own models take ten times as long to decode."""

import functools
from collections import Counter
from datetime import UTC, datetime
from typing import Generic, Literal, TypeVar

import msgspec

T = TypeVar("T")
Quantities = dict[str, str | int | float]
_EPOCH = datetime.fromtimestamp(0, UTC)


class Part(msgspec.Struct, rename="camel", gc=False):
    pass


@functools.lru_cache(4096)
def amount(quantity: str | float) -> float:
    """`500m` or `16Gi` as a number."""
    from kubernetes.utils import parse_quantity

    return float(parse_quantity(quantity))


def amounts(quantities: Quantities) -> dict[str, float]:
    return {name: amount(quantity) for name, quantity in quantities.items()}


class Meta(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    creation_timestamp: datetime = _EPOCH
    deletion_timestamp: datetime | None = None


class Named(Part):
    metadata: Meta = msgspec.field(default_factory=Meta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"


class PageMeta(Part):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class Page(Part, Generic[T]):
    items: list[T] | None = None
    metadata: PageMeta = msgspec.field(default_factory=PageMeta)


class StatusCondition(Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Status(Part):
    conditions: list[StatusCondition] = []

    def condition(self, kind: str, status: Literal["True", "False"]) -> StatusCondition | None:
        return next((one for one in self.conditions if one.type == kind and one.status == status), None)


class Taint(Part):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Part):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(Status):
    capacity: Quantities = {}
    allocatable: Quantities = {}


class Node(Named):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


class Requirements(Part):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Part):
    resources: Requirements = msgspec.field(default_factory=Requirements)
    restart_policy: str = ""


class PodSpec(Part):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    overhead: Quantities = {}
    resources: Requirements | None = None

    def requests(self) -> dict[str, float]:
        """What the scheduler counts: the larger of the steady state and the peak during start-up, plus overhead."""
        if len(self.containers) == 1 and not (self.init_containers or self.overhead or self.resources):
            return _requested(self.containers[0].resources)
        total: Counter[str] = Counter()
        peak: Counter[str] = Counter()
        for container in self.init_containers:
            if container.restart_policy == "Always":
                total.update(_requested(container.resources))
            else:
                peak |= total + Counter(_requested(container.resources))
        for container in self.containers:
            total.update(_requested(container.resources))
        own = amounts(self.resources.requests) if self.resources else {}
        return dict(Counter({**(total | peak), **own}) + Counter(amounts(self.overhead)))


def _requested(resources: Requirements) -> dict[str, float]:
    return amounts(resources.limits | resources.requests)


class Tenant(Named):
    """Any pod, as far as it takes up room."""

    spec: PodSpec = msgspec.field(default_factory=PodSpec)


class ContainerState(Part):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class ContainerStatus(Part):
    name: str
    image: str = ""
    state: dict[str, ContainerState] = {}


class PodStatus(Status):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    pod_ip: str = msgspec.field(name="podIP", default="")
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(Tenant):
    status: PodStatus = msgspec.field(default_factory=PodStatus)


class Event(Named):
    involved_object: Meta = msgspec.field(default_factory=Meta)
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    @property
    def time(self) -> datetime:
        return self.last_timestamp or self.metadata.creation_timestamp


class Secret(Named):
    data: dict[str, bytes] = {}
