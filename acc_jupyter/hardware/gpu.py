"""NVIDIA GPUs: one name for each card, however a driver, a node label or a user spells it."""

import re
from typing import NamedTuple

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware.shape import Shape

MEMORY_GIB: dict[str, float] = {
    "T4": 16,
    "L4": 22.4,
    "A10": 22.4,
    "A10G": 22.4,
    "L40": 44.7,
    "L40S": 44.7,
    "V100": 16,
    "V100-32GB": 32,
    "A100": 40,
    "A100-80GB": 80,
    "H100": 80,
    "H100-MEGA": 80,
    "H200": 141,
    "B200": 179,
    "B300": 269,
    "RTXPRO6000": 96,
}
"""The cards that clouds commonly rent out."""

_RARER = (
    *("K80", "M60", "P4", "P40", "P100", "T4G", "V100S", "A2", "A16", "A30", "A40", "A800"),
    *("L2", "L20", "H20", "H800", "GH200", "B100", "GB10", "GB200", "GB300"),
)
_CARDS = {*MEMORY_GIB, *_RARER}
_NOISE = re.compile(
    r"NVIDIA|TESLA|GEFORCE|QUADRO|GPU|SHARED|SXM\d?|PCIE|NVL|NVLINK|HBM\d?E?"
    r"|BLACKWELL|GENERATION|SERVER|WORKSTATION|EDITION"
)
_DESKTOP = re.compile(
    r"((?:RTX|GTX)(?:PRO|A)?\d{3,4}|A\d[05]00|TITAN(?:RTX|V|XP|X))((?:TI|SUPER|ADA|SFF|LAPTOP|MAXQ|D)*)"
)
_MIG = re.compile(r"(?:^|[-_\s/])MIG[-_\s]((?:\d{1,2}C\.)?\d{1,2}G\.(\d{1,3})GB(?:[+.]ME)?)(?:-SHARED)?$")
VOUCHED = "gpu/"
"""Put before the name of a card that is not known here, to say that it is no typo."""

_MOST_PER_HOST = 16
_MOST_MIG_PER_HOST = 8 * 7


class _Reading(NamedTuple):
    name: str
    memory_gib: float | None
    understood: bool
    """Every word was accounted for. A label may carry others; in a request they are a typo."""


def gpu_name(product: str) -> str:
    """The canonical name for a driver's product name or a node label's value. An unknown card's is just tidied."""
    return _read(product).name


def find(spelling: str, count: int) -> Shape | None:
    """One machine with `count` GPUs, or None if this is no known card."""
    vouched = spelling.lower().startswith(VOUCHED)
    name, memory_gib, understood = _read(spelling[len(VOUCHED) :] if vouched else spelling)
    if not (understood or vouched):
        return None
    if count > (_MOST_MIG_PER_HOST if "MIG-" in name else _MOST_PER_HOST):
        raise SpecError(
            f"No machine has {count} {name} GPUs.", f"count one machine's, as in {name}:8, and set num_nodes."
        )
    return Shape(kind="gpu", name=name, family=name, chips_per_host=count, memory_gib=memory_gib)


def with_memory(gigabytes: int, *, or_more: bool) -> list[str]:
    """The usual cards that are sold as having this much."""
    # A fraction in the table is a round number of decimal gigabytes: 22.4 GiB is sold as 24 GB.
    sold = {name: round(gib * 2**30 / 1e9) if gib % 1 else gib for name, gib in MEMORY_GIB.items()}
    return [name for name, size in sold.items() if size == gigabytes or (or_more and size > gigabytes)]


def other_spellings() -> list[str]:
    """Names beyond the usual ones that are worth suggesting for a typo."""
    return [*_RARER, "RTX4090", "nvidia-tesla-t4", *(f"nvidia-{name.lower()}" for name in MEMORY_GIB)]


def _read(product: str) -> _Reading:
    text = product.strip().upper()
    mig = _MIG.search(text)
    if mig is None:
        return _read_card(text)
    profile, parent = f"MIG-{mig[1].lower()}", text[: mig.start()]
    if parent in ("", "NVIDIA.COM"):
        return _Reading(profile, int(mig[2]), True)
    card = _read_card(parent)
    return _Reading(f"{card.name}-{profile}", int(mig[2]), card.understood)


def _read_card(text: str) -> _Reading:
    words = [word for word in re.findall(r"[A-Z0-9]+", text) if not _NOISE.fullmatch(word)]
    sizes = [word for word in words if re.fullmatch(r"\d{1,3}GB", word)]
    others = [word for word in words if word not in sizes]
    if card := next((word for word in others if word in _CARDS), None):
        name = next((variant for word in words if (variant := f"{card}-{word}") in _CARDS), card)
        memory_gib = MEMORY_GIB.get(name)
        # Makers round memory differently, but `H100-40GB` is some other card.
        plausible = memory_gib is None or all(0.8 < int(size.removesuffix("GB")) / memory_gib < 1.25 for size in sizes)
        return _Reading(name, memory_gib, plausible and set(others) <= set(name.split("-")))
    if desktop := _DESKTOP.fullmatch("".join(others)):
        model = f"RTX{desktop[1]}" if desktop[1].startswith("A") else desktop[1]
        name = "-".join([model, *re.findall(r"TI|SUPER|ADA|SFF|LAPTOP|MAXQ|D", desktop[2])])
        return _Reading(name, MEMORY_GIB.get(name), True)
    return _Reading("-".join(words) or "GPU", None, False)
