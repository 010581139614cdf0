"""AWS Inferentia and Trainium. A request counts whole devices; JAX sees one device for each NeuronCore."""

import re
from typing import NamedTuple

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware.shape import Shape


class Chip(NamedTuple):
    aliases: tuple[str, ...]
    cores: int
    memory_gib: int
    most_per_host: int


CHIPS = {
    "Inferentia": Chip(("inferentia1", "inf1"), cores=4, memory_gib=8, most_per_host=16),
    "Inferentia2": Chip(("inf2",), cores=2, memory_gib=32, most_per_host=12),
    "Trainium": Chip(("trainium1", "trn1", "trn1n"), cores=2, memory_gib=32, most_per_host=16),
    # Eight physical cores, which the runtime pairs up by default.
    "Trainium2": Chip(("trn2", "trn2u"), cores=4, memory_gib=96, most_per_host=16),
}
_NAMES = {alias: name for name, chip in CHIPS.items() for alias in (name.lower(), *chip.aliases)}


def find(spelling: str, count: int) -> Shape | None:
    """One machine with `count` devices, or None if this is not a Neuron device's name."""
    name = _NAMES.get(re.sub(r"^aws|[-_\s]", "", spelling.lower()))
    if name is None:
        return None
    chip = CHIPS[name]
    if count > chip.most_per_host:
        raise SpecError(
            f"No machine has {count} {name} devices: the most is {chip.most_per_host}, with {chip.cores} cores each.",
            "count devices, not cores or vCPUs, and use num_nodes for several machines.",
        )
    return Shape(
        kind="neuron",
        name=name,
        family=name,
        chips_per_host=count,
        devices_per_chip=chip.cores,
        memory_gib=chip.memory_gib,
    )
