"""Which hosts of a pool, and which of their devices, meet a request."""

import msgspec

from acc_jupyter.hardware import Shape
from acc_jupyter.providers.base import Supply
from acc_jupyter.providers.ssh.survey import Survey
from acc_jupyter.spec import Resources, Spec

_KERNEL_SHARE_OF_MEMORY = 0.1
"""Linux reports less than a machine's nominal memory."""


class Seat(msgspec.Struct, frozen=True):
    """One host's part in a cluster."""

    host: str
    address: str
    devices: tuple[str, ...]

    def variables(self, shape: Shape) -> dict[str, str]:
        """Keeps the cluster to its own devices."""
        if shape.kind != "cpu" and not self.devices:  # A rehearsal, whose pretend GPUs Ray would find missing.
            return {}
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(self.devices) if shape.kind == "gpu" else ""}
        if shape.kind == "neuron":
            first = int(self.devices[0].removeprefix("neuron")) * shape.devices_per_chip
            cores = range(first, first + shape.devices_per_host)
            variables["NEURON_RT_VISIBLE_CORES"] = ",".join(map(str, cores))
        return variables


def place(spec: Spec, resources: Resources, pool: list[Survey]) -> tuple[Supply, str, list[Seat]]:
    """The supply, why it falls short if it does, and the seats in order of rank."""
    shape = resources.shape
    wanted = shape.hosts * spec.num_nodes
    needs_devices = shape.kind != "cpu" and not spec.simulate
    able = [host for host in pool if _large_enough(host, resources) and (not needs_devices or _equipped(host, shape))]
    if len(able) < wanted:
        has = "; ".join(f"{host.host} has {_contents(host)}" for host in pool)
        return "none", f"It needs {wanted} suitable host(s) for {shape.label} and has {len(able)}: {has}.", []
    if needs_devices and shape.hosts > 1 and len(able) != wanted:
        return "none", f"A pool for {shape.label} must list exactly its {wanted} hosts, in worker order.", []

    if needs_devices and shape.kind != "tpu":
        able.sort(key=lambda host: len(host.free(shape.family)))  # Leave whole hosts for larger requests.
    choices = [(host, _choose(host, shape) if needs_devices else ()) for host in able]
    seats = [Seat(host.host, host.address, devices) for host, devices in choices if devices is not None]
    if len(seats) < wanted:
        busy = (f"{host.host} by {', '.join(host.holders(shape.family))}" for host, free in choices if free is None)
        return "busy", f"In use: {'; '.join(busy)}.", []
    return "free", "", seats[:wanted]


def _large_enough(host: Survey, resources: Resources) -> bool:
    least_memory = (resources.memory_gib or 0) * (1 - _KERNEL_SHARE_OF_MEMORY)
    return host.cpus >= (resources.cpus or 0) and host.memory_gib >= least_memory


def _equipped(host: Survey, shape: Shape) -> bool:
    count = len(host.having(shape.family))
    return count == shape.chips_per_host if shape.kind == "tpu" else count >= shape.chips_per_host


def _choose(host: Survey, shape: Shape) -> tuple[str, ...] | None:
    count = shape.chips_per_host
    if shape.kind == "neuron":  # Its runtime takes only consecutive cores.
        devices = host.having(shape.family)
        runs = [devices[start : start + count] for start in range(len(devices))]
    else:
        runs = [host.free(shape.family)[:count]]
    for run in runs:
        if len(run) == count and not any(device.holders for device in run):
            return tuple(dict.fromkeys(device.id for device in run))
    return None


def _contents(host: Survey) -> str:
    devices = [f"{len(host.having(family))} x {family}" for family in host.families] or ["no accelerator"]
    return ", ".join([*devices, f"{host.cpus} CPUs", f"{host.memory_gib:.0f} GiB", *host.faults])
