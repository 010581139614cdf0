"""From what a user writes to a shape, whatever the kind of hardware."""

import re

from acc_jupyter.errors import SpecError, did_you_mean
from acc_jupyter.hardware import gpu, neuron, tpu
from acc_jupyter.hardware.shape import CPU, Shape

_LONGEST_NAME = 100


def resolve(accelerator: str | None, topology: str | None = None, *, multi_host: bool | None = None) -> Shape:
    """The shape of `tpu-v6e-16`, `tpu-v5-lite-podslice:4`, `H100:8` or `Inferentia2`. No accelerator is `CPU`."""
    text = (accelerator or "").strip()
    if len(text) > _LONGEST_NAME:
        raise _unknown(text[:40] + "...")
    name, count = _split_count(text)
    if slice_ := tpu.find(name, count, topology, multi_host):
        return slice_
    if name.lower() in ("", "cpu", "none"):
        if count not in (None, 1):
            raise SpecError(f"{text!r} counts no accelerator.", f"for CPU cores, write cpus: {count}.")
        shape = CPU
    elif found := neuron.find(name, count or 1) or gpu.find(name, count or 1):
        shape = found
    else:
        raise _unknown(name)
    if topology or multi_host:
        key = "topology" if topology else "multi_host"
        raise SpecError(f"Only a TPU takes {key}, and {shape.name} is not one.", f"remove {key}, or ask for a TPU.")
    return shape


def names() -> list[str]:
    """The canonical names of the usual hardware. `resolve` accepts each, and many more."""
    return [*tpu.usual_names(), *gpu.MEMORY_GIB, *neuron.CHIPS]


def _split_count(text: str) -> tuple[str, int | None]:
    name, colon, count = (part.strip() for part in text.partition(":"))
    if not colon:
        return name, None
    if not name or not re.fullmatch(r"0*[1-9][0-9]*(\.0)?", count):
        raise SpecError(
            f"{text!r} is not a name and a whole number of devices, 1 or more.",
            "write it as H100:8, and alternatives as a list: [H100:8, A100:8].",
        )
    return name, int(count.removesuffix(".0"))


def _unknown(name: str) -> SpecError:
    if re.fullmatch(r"(amd.*)?mi[0-9]{2,3}[a-z]?|gaudi.*", name.lower()):
        return SpecError(f"{name} is not supported.", "ask for a TPU, an NVIDIA GPU, Inferentia or Trainium.")
    counted = re.fullmatch(r"(.+?)[-x* ]+([1-9][0-9]?)", name, re.IGNORECASE)
    if counted and (meant := neuron.find(counted[1], 1) or gpu.find(counted[1], 1)):
        suggestion = f" Did you mean '{meant.name}:{counted[2]}'?"
    else:
        suggestion = did_you_mean(name, [*names(), *tpu.other_spellings(), *gpu.other_spellings()])
    return SpecError(
        f"Unknown accelerator {name!r}.{suggestion}",
        "write one such as tpu-v6e-16, H100:8 or Inferentia2:1; %acc_avail lists what you can have.",
    )
