"""Which accelerators a node has, read from its labels and resources."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, gpu, gpu_name, neuron, tpu
from acc_jupyter.hardware.shape import Kind
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes.objects import Node, amount

Selector = dict[str, tuple[str, ...]]
"""The values that each label may have. None at all means that the label must be absent."""

EC2_FAMILIES = {
    "g4dn": "T4", "g5": "A10G", "g6": "L4", "gr6": "L4", "g6e": "L40S", "g7e": "RTXPRO6000", "p3": "V100",
    "p3dn": "V100-32GB", "p4d": "A100", "p4de": "A100-80GB", "p5": "H100", "p5e": "H200", "p5en": "H200",
    "p6-b200": "B200", "p6-b300": "B300", "inf1": "Inferentia", "inf2": "Inferentia2", "trn1": "Trainium",
    "trn1n": "Trainium", "trn2": "Trainium2",
}  # fmt: skip

_gpu_name = functools.cache(gpu_name)
_slice_shape = functools.cache(tpu.from_gke)


@dataclass(slots=True)
class Devices:
    """A node's accelerators of one kind."""

    kind: Kind
    name: str
    resource: str
    """What a pod asks for."""
    selector: Selector
    """What picks nodes with just this hardware."""
    total: int
    healthy: int
    """Both count chips, cards or MIG instances, and never cores or time slices."""
    units: int = 1
    """How much of the resource one of them is: its cores, or its time slices."""
    slice: Shape | None = None
    fault: str = ""

    @property
    def time_sliced(self) -> bool:
        return self.kind == "gpu" and self.units > 1

    def taken(self, requests: Mapping[str, float]) -> int:
        """How many of them these requests may be touching."""
        if self.kind != "neuron":
            return int(requests.get(self.resource, 0))
        cores = neuron.CHIPS[self.name].cores if self.name in neuron.CHIPS else self.units
        whole = sum(requests.get(resource, 0) for resource in known.NEURON_DEVICES)
        return int(whole) + math.ceil(requests.get(known.NEURON_CORES, 0) / cores)


def of(node: Node) -> list[Devices]:
    if known.TPU_TYPE in node.metadata.labels or _count(node, known.TPU):
        return [_tpu(node)]
    return [*_gpus(node), *_neuron(node)]


def _count(node: Node, resource: str) -> int:
    return int(amount(node.status.capacity.get(resource) or node.status.allocatable.get(resource, 0)))


def _healthy(node: Node, resource: str) -> int:
    return int(amount(node.status.allocatable.get(resource, 0)))


def _number(labels: Mapping[str, str], key: str) -> int:
    return int(labels[key]) if labels.get(key, "").isdecimal() else 0


def _selector(labels: Mapping[str, str], *keys: str) -> Selector:
    return {key: (labels[key],) if key in labels else () for key in keys}


def _tpu(node: Node) -> Devices:
    labels = node.metadata.labels
    chips = max(_count(node, known.TPU), _number(labels, known.CHIP_COUNT))
    selector = _selector(labels, known.TPU_TYPE, known.TPU_TOPOLOGY)
    found = Devices("tpu", labels.get(known.TPU_TYPE, "TPU"), known.TPU, selector, chips, _healthy(node, known.TPU))
    try:
        found.slice = _slice_shape(labels[known.TPU_TYPE], labels[known.TPU_TOPOLOGY], chips)
        found.name = found.slice.name
    except KeyError as error:
        found.fault = f"without the label {error.args[0]}"
    except SpecError as error:
        found.fault = f"not understood ({error.cause.rstrip('.')})"
    return found


def card_in(labels: Mapping[str, str]) -> tuple[str, Selector]:
    """The device that these labels name, and the labels that say so."""
    key = next((key for key in known.GPU_NAMES if key in labels), None)
    if key is None:
        card = EC2_FAMILIES.get(labels.get(known.INSTANCE_TYPE, "").partition(".")[0])
        return card or "GPU", _selector(labels, *([known.INSTANCE_TYPE] if card else known.GPU_NAMES))
    # Only the product label tells MIG instances and time slices from whole cards.
    product = labels.get(known.GPU_PRODUCT, "")
    name = _gpu_name(product if "-MIG-" in product else labels[key])
    memory = known.GPU_MEMORY_MIB.get(key, "")
    if (larger := f"{name}-{round(_number(labels, memory) / 1024)}GB") in gpu.MEMORY_GIB:
        name = larger
    return name, _selector(labels, *(one for one in (key, known.GPU_PRODUCT, memory) if one in labels))


def _gpus(node: Node) -> Iterator[Devices]:
    labels = node.metadata.labels
    resources = [
        resource
        for resource in node.status.capacity or node.status.allocatable
        if (resource.removesuffix(known.SHARED_SUFFIX) == known.GPU or resource.startswith(known.MIG_PREFIX))
        and _count(node, resource)
    ]
    if not resources:
        # The cards are there, but their device plugin is not running.
        if count := _number(labels, f"{known.GPU}.count") or _number(labels, known.CHIP_COUNT):
            name, selector = card_in(labels)
            yield Devices("gpu", name, known.GPU, selector, count, 0)
        return
    card, selector = card_in(labels)
    if known.GKE_GPU in labels:
        selector |= _selector(labels, known.GKE_MIG, known.GKE_SHARING)
    for resource in resources:
        plain, name = resource.removesuffix(known.SHARED_SUFFIX), card
        profile = labels.get(known.GKE_MIG) if plain == known.GPU else plain.removeprefix(known.MIG_PREFIX)
        if profile and "-MIG-" not in card:
            name = f"{card}-MIG-{profile}"
        shares = _number(labels, known.GKE_SHARES) or _number(labels, f"{plain}.replicas") or 1
        if resource == plain and plain + known.SHARED_SUFFIX in resources:
            shares = 1
        total, healthy = _count(node, resource) // shares, _healthy(node, resource) // shares
        yield Devices("gpu", name, resource, selector, total, healthy, shares)


def _neuron(node: Node) -> Iterator[Devices]:
    resource = next((one for one in (*known.NEURON_DEVICES, known.NEURON_CORES) if _count(node, one)), None)
    if resource is None:
        return
    labels = node.metadata.labels
    key = next((key for key in known.NEURON_NAMES if key in labels), known.INSTANCE_TYPE)
    chip = neuron.find(labels.get(key, "").partition(".")[0], 1)
    units = chip.devices_per_chip if chip and resource == known.NEURON_CORES else 1
    total, healthy = _count(node, resource) // units, _healthy(node, resource) // units
    yield Devices("neuron", chip.name if chip else "Neuron", resource, _selector(labels, key), total, healthy, units)
