"""What one unit of hardware is: a TPU slice, or one machine's GPUs, Neuron devices or CPUs."""

from typing import Literal

import msgspec

Kind = Literal["tpu", "gpu", "neuron", "cpu"]


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    """One slice or one machine. A spec's `num_nodes` multiplies it."""

    kind: Kind
    name: str
    """The canonical name: `tpu-v6e-16`, `tpu-v5e-4`, `H100`, `Inferentia2`, `CPU`."""
    family: str
    """The TPU generation (`v5e`, `tpu7x`), or the same as `name`."""
    hosts: int = 1
    chips_per_host: int = 0
    devices_per_chip: int = 1
    """JAX devices: two on v2, v3 and tpu7x, and one for each NeuronCore."""
    topology: str | None = None
    memory_gib: float | None = None
    """For each chip."""

    @property
    def chips(self) -> int:
        return self.hosts * self.chips_per_host

    @property
    def devices_per_host(self) -> int:
        """What `jax.local_device_count()` gives."""
        return self.chips_per_host * self.devices_per_chip or 1

    @property
    def devices(self) -> int:
        return self.hosts * self.devices_per_host

    @property
    def label(self) -> str:
        """How a spec asks for it: `tpu-v6e-16`, `H100:8`, `CPU`."""
        return self.name if self.kind in ("tpu", "cpu") else f"{self.name}:{self.chips_per_host}"

    @property
    def ray_resources(self) -> dict[str, int]:
        """The accelerator resource that each host has in Ray."""
        return {
            "tpu": {"TPU": self.chips_per_host},
            "gpu": {"GPU": self.chips_per_host},
            "neuron": {"neuron_cores": self.devices_per_host},
            "cpu": {},
        }[self.kind]


CPU = Shape(kind="cpu", name="CPU", family="CPU")
