"""What one host has, and who is using it."""

import ipaddress
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from acc_jupyter.errors import InfraError
from acc_jupyter.hardware import gpu_name, tpu
from acc_jupyter.providers.machines.openssh import Login

_SCRIPT = Path(__file__).with_suffix(".sh").read_text()
_NEURON = {
    **{f"0x1d0f:0x706{digit}": "Inferentia" for digit in "4567"},
    "0x1d0f:0x7264": "Inferentia2",
    "0x1d0f:0x7164": "Trainium",
    "0x1d0f:0x7364": "Trainium2",
}
_BUSY_SHARE_OF_MEMORY = 0.25
"""A container hides other users' processes, but not their memory. A desktop's share stays below this."""


@dataclass(frozen=True)
class Device:
    family: str
    """As in `Shape.family`."""
    id: str
    """A GPU's UUID, `neuron0`, or `tpu` for all of a host's chips, which only one process can use."""
    holders: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    host: str
    machine: str
    """The same for two names of one machine."""
    address: str
    cpus: int
    memory_gib: float
    devices: tuple[Device, ...]
    faults: tuple[str, ...]

    def having(self, family: str) -> list[Device]:
        return [device for device in self.devices if device.family == family]

    def free(self, family: str) -> list[Device]:
        return [device for device in self.having(family) if not device.holders]

    def holders(self, family: str) -> list[str]:
        return sorted({holder for device in self.having(family) for holder in device.holders})

    @property
    def families(self) -> list[str]:
        return sorted({device.family for device in self.devices})


def survey(host: str) -> Survey:
    facts: defaultdict[str, list[list[str]]] = defaultdict(list)
    for line in Login(host).run(_SCRIPT).splitlines():
        kind, *fields = line.split("\t")
        facts[kind].append(fields)

    def each(kind: str) -> list[str]:
        return [fields[0] for fields in facts[kind]]

    if each("system") != ["Linux"]:
        raise InfraError(f"{host} runs {' '.join(each('system'))}, and a host must run Linux.", "use another host.")
    if each("lacks"):
        raise InfraError(f"{host} lacks {', '.join(each('lacks'))}.", "install coreutils, util-linux and tar there.")
    return Survey(
        host=host,
        machine=each("machine")[0],
        address=next(filter(_reachable_by_others, each("address")), "127.0.0.1"),
        cpus=int(each("cpus")[0]),
        memory_gib=int(each("memory")[0]) / 2**20,
        devices=_devices(facts),
        faults=tuple(each("fault")),
    )


def _reachable_by_others(address: str) -> bool:
    return "." in address and ":" not in address and not ipaddress.IPv4Address(address).is_loopback


def _devices(facts: dict[str, list[list[str]]]) -> tuple[Device, ...]:
    def holders(device: str) -> tuple[str, ...]:
        return tuple(holder for held, holder in facts["holder"] if held == device)

    devices = []
    for uuid, used, total, name in facts["gpu"]:
        # A card that shares the CPU's memory reports `[N/A]`.
        full = used.isdigit() and total.isdigit() and int(used) > _BUSY_SHARE_OF_MEMORY * int(total)
        unseen = (f"an unseen process ({used} MiB)",) if full else ()
        devices.append(Device(gpu_name(name), uuid, holders(uuid) or unseen))
    for index, family in enumerate(_NEURON[model] for model, _ in facts["pci"] if model in _NEURON):
        devices.append(Device(family, f"neuron{index}", holders(f"neuron{index}")))
    functions = Counter(tpu.family_on_pci(model[:6], model[7:], subsystem) for model, subsystem in facts["pci"])
    for chip, count in functions.items():
        if chip:  # a tpu7x chip is two functions of one device
            devices += [Device(chip, "tpu", holders("tpu"))] * (count // 2 if chip == "tpu7x" else count)
    return tuple(devices)
