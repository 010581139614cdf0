"""Finds this machine's accelerators without opening them."""

import collections
from dataclasses import dataclass
from pathlib import Path

from acc_jupyter import hardware
from acc_jupyter.remote import gpus


@dataclass(frozen=True)
class LocalDevice:
    """A GPU, a Neuron device, or all of the machine's TPU chips as one slice."""

    name: str
    handle: str
    users: tuple[int, ...] = ()


def _tpus(sys_folder: Path) -> list[LocalDevice]:
    chips: dict[str, set[str]] = collections.defaultdict(set)
    for device in sys_folder.glob("bus/pci/devices/*"):
        vendor, kind, subsystem = (
            (device / name).read_text().strip() for name in ("vendor", "device", "subsystem_device")
        )
        if family := hardware.tpu.family_on_pci(vendor, kind, subsystem):
            chips[family].add(device.name.rpartition(".")[0])  # a tpu7x chip is two functions of one device
    cores = {family: len(found) * hardware.tpu.GENERATIONS[family].cores_per_chip for family, found in chips.items()}
    return [LocalDevice(hardware.resolve(f"{family}-{count}").name, "tpu") for family, count in cores.items()]


def _neuron(sys_folder: Path) -> list[LocalDevice]:
    names = sorted(sys_folder.glob("devices/virtual/neuron_device/neuron*/info/architecture/device_name"))
    return [LocalDevice(path.read_text().strip(), path.parts[-4].removeprefix("neuron")) for path in names]


def detect(sys_folder: Path = Path("/sys")) -> list[LocalDevice]:
    cards = [LocalDevice(hardware.gpu_name(gpu.product), gpu.uuid, gpu.users) for gpu in gpus.visible()]
    return [*cards, *_tpus(sys_folder), *_neuron(sys_folder)]
