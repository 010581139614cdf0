"""The ways in which one cluster could be asked for a shape: by the nodes that it has, or that it could add."""

from dataclasses import dataclass, field

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes.devices import Devices, Selector, card_in
from acc_jupyter.providers.kubernetes.request import Target
from acc_jupyter.providers.kubernetes.scaling import Platform
from acc_jupyter.providers.kubernetes.survey import Machine, Slice, Survey
from acc_jupyter.spec import Resources

_RESOURCES = {"tpu": known.TPU, "gpu": known.GPU, "neuron": known.NEURON, "cpu": ""}


@dataclass
class Candidate:
    shape: Shape
    target: Target
    hosts: list[tuple[Machine, Devices | None]] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    time_sliced: bool = False


def existing(survey: Survey, resources: Resources, platform: Platform) -> list[Candidate]:
    """One candidate for each kind of node that has the hardware, whole cards before time slices."""
    shape = resources.shape
    found: dict[str, Candidate] = {}
    capacity = _capacity(resources, platform, survey)

    def candidate(shape: Shape, kind: Devices, slice_key: str = known.NODE_POOL) -> Candidate:
        count = shape.chips_per_host * (1 if kind.time_sliced else kind.units)
        target = Target(kind.resource, count, kind.selector | capacity, slice_key)
        return found.setdefault(repr(target), Candidate(shape, target, time_sliced=kind.time_sliced))

    if shape.kind == "cpu":
        return [Candidate(shape, Target(selector=capacity), [(machine, None) for machine in survey.machines])]
    for one in survey.slices():
        # Eight chips come as one host or as two, and unless the spec chose, either will do.
        split = resources.multi_host is None and shape.hosts == 1
        if (one.shape.name, one.shape.topology) == (shape.name, shape.topology) and (split or one.shape == shape):
            candidate(one.shape, one.machines[0].devices[0], one.key).slices.append(one)
    for machine in survey.machines:
        for kind in machine.devices:
            if shape.kind == kind.kind != "tpu" and (kind.name == shape.name or kind.name.endswith(f"-{shape.name}")):
                candidate(shape, kind).hosts.append((machine, kind))
    return sorted(found.values(), key=lambda one: (one.time_sliced, one.shape.hosts))


def to_be_added(
    survey: Survey, resources: Resources, platform: Platform, own_labels: dict[str, str]
) -> Candidate | None:
    """A candidate that needs no node to exist. `own_labels` are those that `pod_config` selects."""
    shape = resources.shape
    selector = platform.selector(shape)
    if selector is None and card_in(own_labels)[0] != shape.name:
        return None
    selector = (selector or {}) | _capacity(resources, platform, survey)
    return Candidate(shape, Target(_RESOURCES[shape.kind], shape.chips_per_host, selector))


def _capacity(resources: Resources, platform: Platform, survey: Survey) -> Selector:
    """The labels for an instance type, spot, flex-start and a reservation."""
    seen = {key for machine in survey.machines for key in machine.node.metadata.labels}
    gke = platform.gke or resources.shape.kind == "tpu" or not seen.isdisjoint((known.NODE_POOL, known.GKE_GPU))
    karpenter = platform.karpenter or known.KARPENTER_CAPACITY in seen
    labels = {known.INSTANCE_TYPE: resources.instance_type} if resources.instance_type else {}
    if resources.use_spot:
        key = known.GKE_SPOT if gke else known.KARPENTER_CAPACITY if karpenter else known.EKS_CAPACITY
        labels[key] = known.SPOT[key]
    if resources.flex_start:
        if not gke:
            raise SpecError("Only GKE has flex-start, and this cluster is not GKE.", "remove flex_start.")
        labels[known.FLEX_START] = "true"
    if resources.reservation and not gke:
        labels[known.KARPENTER_RESERVATION] = resources.reservation
    elif resources.reservation:
        parts = resources.reservation.split("/")
        labels |= {known.GKE_RESERVATION: parts[-1], known.GKE_RESERVATION_AFFINITY: "specific"}
        if parts[0] == "projects" and len(parts) > 2:
            labels[known.GKE_RESERVATION_PROJECT] = parts[1]
    return {key: (value,) for key, value in labels.items()}
