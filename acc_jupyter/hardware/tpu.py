"""TPU generations, the slices that each can be cut into, and what every platform calls them."""

import functools
import math
import re
from dataclasses import dataclass

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware.shape import Shape

PRICES_AS_OF = "2026-10"
_GOOGLE = "0x1ae0"
_BY_PCI_ID = {"0x005e": "v4", "0x0063": "v5e", "0x0062": "v5p", "0x006f": "v6e", "0x0076": "tpu7x"}
_BY_SUBSYSTEM = {("0x0027", "0x004e"): "v2", ("0x0027", "0x004f"): "v3"}


@dataclass(frozen=True, kw_only=True)
class Generation:
    name: str
    cloud_prefix: str
    """The start of Cloud TPU's accelerator type."""
    ray_prefix: str
    aliases: tuple[str, ...] = ()
    gke_labels: tuple[str, ...]
    """Values of `cloud.google.com/gke-tpu-accelerator`, the usual one first."""
    cores_per_chip: int
    """The number in a slice's name counts cores."""
    devices_per_chip: int
    hbm_gib: int
    dimensions: int
    small_slices: tuple[int, ...]
    """Sizes in chips below where the general rule starts: 16 in two dimensions, 64 in three."""
    most_chips: int
    runtime_version: str | None
    usd_per_chip_hour: float | None
    """The on-demand list price in the US, as of `PRICES_AS_OF`."""


GENERATIONS = {
    generation.name: generation
    for generation in (
        Generation(
            name="v2", cloud_prefix="v2", ray_prefix="v2", gke_labels=(),
            cores_per_chip=2, devices_per_chip=2, hbm_gib=16, dimensions=2, small_slices=(4,), most_chips=256,
            runtime_version="tpu-ubuntu2204-base", usd_per_chip_hour=None,
        ),
        Generation(
            name="v3", cloud_prefix="v3", ray_prefix="v3",
            gke_labels=("tpu-v3-slice", "tpu-v3-device"),
            cores_per_chip=2, devices_per_chip=2, hbm_gib=32, dimensions=2, small_slices=(4,), most_chips=1024,
            runtime_version="tpu-ubuntu2204-base", usd_per_chip_hour=None,
        ),
        Generation(
            name="v4", cloud_prefix="v4", ray_prefix="v4",
            gke_labels=("tpu-v4-podslice",),
            cores_per_chip=2, devices_per_chip=1, hbm_gib=32, dimensions=3, small_slices=(4, 8, 16, 32),
            most_chips=4096, runtime_version="tpu-ubuntu2204-base", usd_per_chip_hour=3.22,
        ),
        Generation(
            name="v5e", cloud_prefix="v5litepod", ray_prefix="v5litepod", aliases=("v5lite", "v5-lite"),
            gke_labels=("tpu-v5-lite-podslice", "tpu-v5-lite-device"),
            cores_per_chip=1, devices_per_chip=1, hbm_gib=16, dimensions=2, small_slices=(1, 4, 8), most_chips=256,
            runtime_version="v2-alpha-tpuv5-lite", usd_per_chip_hour=1.20,
        ),
        Generation(
            name="v5p", cloud_prefix="v5p", ray_prefix="v5p",
            gke_labels=("tpu-v5p-slice",),
            cores_per_chip=2, devices_per_chip=1, hbm_gib=95, dimensions=3, small_slices=(4, 8, 16, 32),
            most_chips=8960, runtime_version="v2-alpha-tpuv5", usd_per_chip_hour=4.20,
        ),
        Generation(
            name="v6e", cloud_prefix="v6e", ray_prefix="v6e", aliases=("trillium", "v6-lite"),
            gke_labels=("tpu-v6e-slice",),
            cores_per_chip=1, devices_per_chip=1, hbm_gib=32, dimensions=2, small_slices=(1, 4, 8), most_chips=256,
            runtime_version="v2-alpha-tpuv6e", usd_per_chip_hour=2.70,
        ),
        Generation(
            name="tpu7x", cloud_prefix="tpu7x", ray_prefix="v7x", aliases=("ironwood",),
            gke_labels=("tpu7x",),
            cores_per_chip=2, devices_per_chip=2, hbm_gib=192, dimensions=3, small_slices=(1, 4, 8, 16, 32),
            most_chips=9216, runtime_version=None, usd_per_chip_hour=12.00,
        ),
    )
}  # fmt: skip

_CHIPS_PER_HOST = 4
_CUBE_EDGE = 4
_SMALL_3D = {1: (1, 1, 1), 4: (2, 2, 1), 8: (2, 2, 2), 16: (2, 2, 4), 32: (2, 4, 4)}
_LARGEST_USUAL_CHIPS = 256


def _stem(spelling: str) -> str:
    return re.sub(r"[_\s]+", "-", spelling.lower()).removeprefix("tpu").lstrip("-")


_BY_STEM = {
    _stem(spelling): generation
    for generation in GENERATIONS.values()
    for spelling in (
        generation.name,
        generation.cloud_prefix,
        generation.ray_prefix,
        *generation.aliases,
        *generation.gke_labels,
    )
}


def find(spelling: str, count: int | None, topology: str | None, multi_host: bool | None) -> Shape | None:
    """The slice that a request names, or None if it names no TPU generation. `count` is what followed a colon."""
    stem, cores = _stem(spelling).removesuffix("-head"), None
    if sized := re.fullmatch(r"(.+)-([0-9]+)", stem):
        stem, cores = sized[1], int(sized[2])
    generation = _BY_STEM.get(stem)
    if generation is None:
        return None
    edges = _valid_edges(generation, topology) if topology else None

    if cores is not None:
        chips = _chips_in(generation, cores)
        if count not in (None, 1):
            raise SpecError(
                f"{spelling} is already a whole slice of {chips} chips, so ':{count}' has no meaning.",
                f"remove it; for {count} slices, write num_nodes: {count}.",
            )
    elif edges and count in (None, min(math.prod(edges), _CHIPS_PER_HOST)):
        # As in a GKE pod, the count beside a topology may be one host's share.
        chips = math.prod(edges)
        if count and multi_host is None:
            multi_host = chips > count
    elif count is None:
        raise SpecError(f"{spelling} does not say how large a slice.", f"choose {_sizes_in_words(generation)}.")
    elif count in _sizes(generation):
        chips = count
    else:
        raise SpecError(f"No {generation.name} slice has {count} chips.", f"choose {_sizes_in_words(generation)}.")

    if edges and math.prod(edges) != chips:
        raise SpecError(
            f"Topology {_join(edges)} has {math.prod(edges)} chips, but {_name(generation, chips)} has {chips}.",
            f"use {' or '.join(map(_join, _layouts(generation, chips)[:4]))}, "
            f"or ask for {_name(generation, math.prod(edges))}.",
        )
    per_host = _chips_per_host(generation, chips, multi_host)
    return _shape(generation, edges or _layouts(generation, chips)[0], per_host)


def from_gke(label: str, topology: str, chips_per_node: int) -> Shape:
    """The slice that a GKE node belongs to. The node is believed, even about a topology that we would not request."""
    generation = _BY_STEM.get(_stem(label.strip()))
    if generation is None:
        raise SpecError(f"Unknown TPU type {label!r} on a Kubernetes node.", "upgrade acc_jupyter, or use other nodes.")
    edges = _parse_topology(topology)
    if chips_per_node < 1 or math.prod(edges) % chips_per_node:
        raise SpecError(
            f"Nodes with {chips_per_node} chips cannot make up a {label} slice of topology {topology}.",
            "check the node's TPU labels and its google.com/tpu capacity.",
        )
    return _shape(generation, edges, chips_per_node)


def cloud_type(shape: Shape) -> str:
    """Cloud TPU's accelerator type: `v5litepod-16`, `tpu7x-8`."""
    generation = GENERATIONS[shape.family]
    return f"{generation.cloud_prefix}-{shape.chips * generation.cores_per_chip}"


def gke_accelerator(shape: Shape) -> str | None:
    """The value of `cloud.google.com/gke-tpu-accelerator`, or None for v2, which GKE lacks."""
    if shape.name == "tpu-v3-8":
        return "tpu-v3-device"
    return next(iter(GENERATIONS[shape.family].gke_labels), None)


def family_on_pci(vendor: str, device: str, subsystem: str) -> str | None:
    return (_BY_PCI_ID.get(device) or _BY_SUBSYSTEM.get((device, subsystem))) if vendor == _GOOGLE else None


def usual_names() -> list[str]:
    return [_name(generation, chips) for generation in GENERATIONS.values() for chips in _usual_sizes(generation)]


def other_spellings() -> list[str]:
    """Names beyond the canonical ones that are worth suggesting for a typo."""
    spellings: list[str] = []
    for generation in GENERATIONS.values():
        spellings += generation.gke_labels
        for chips in _usual_sizes(generation):
            cores = chips * generation.cores_per_chip
            spellings += [f"{generation.name}-{cores}", f"{generation.cloud_prefix}-{cores}"]
    return spellings


def _shape(generation: Generation, edges: tuple[int, ...], chips_per_host: int) -> Shape:
    chips = math.prod(edges)
    return Shape(
        kind="tpu",
        name=_name(generation, chips),
        family=generation.name,
        hosts=chips // chips_per_host,
        chips_per_host=chips_per_host,
        devices_per_chip=generation.devices_per_chip,
        topology=_join(edges),
        memory_gib=generation.hbm_gib,
    )


def _name(generation: Generation, chips: int) -> str:
    prefix = generation.name if generation.name.startswith("tpu") else f"tpu-{generation.name}"
    return f"{prefix}-{chips * generation.cores_per_chip}"


def _sizes(generation: Generation) -> list[int]:
    """Every possible number of chips: flat slices double, and the others are built of 4x4x4 cubes."""
    if generation.dimensions == 2:
        return [*generation.small_slices, *(2**power for power in range(4, generation.most_chips.bit_length()))]
    return [*generation.small_slices, *range(_CUBE_EDGE**3, generation.most_chips + 1, _CUBE_EDGE**3)]


def _usual_sizes(generation: Generation) -> list[int]:
    return [chips for chips in _sizes(generation) if chips.bit_count() == 1 and chips <= _LARGEST_USUAL_CHIPS]


def _sizes_in_words(generation: Generation) -> str:
    cube = _CUBE_EDGE**3
    listed = [chips for chips in _sizes(generation) if generation.dimensions == 2 or chips <= cube]
    cores = [f"-{chips * generation.cores_per_chip}" for chips in listed[1:]]
    words = ", ".join([_name(generation, listed[0]), *cores])
    if generation.dimensions == 3:
        step, most = cube * generation.cores_per_chip, generation.most_chips * generation.cores_per_chip
        words += f" or a multiple of {step} up to {most}"
    return words + (" (the number counts cores, two to a chip)" if generation.cores_per_chip == 2 else "")


def _chips_in(generation: Generation, cores: int) -> int:
    chips, odd = divmod(cores, generation.cores_per_chip)
    if odd or chips not in _sizes(generation):
        raise SpecError(
            f"There is no {generation.name} slice of size {cores}.", f"choose {_sizes_in_words(generation)}."
        )
    return chips


@functools.cache
def _layouts(generation: Generation, chips: int) -> list[tuple[int, ...]]:
    """The topologies of a possible size. The first, the default, is the closest to a square or a cube."""
    if generation.dimensions == 2:
        short = 2 ** ((chips.bit_length() - 1) // 2)
        return [(short, chips // short)]
    if chips in _SMALL_3D:
        return [_SMALL_3D[chips]]
    cubes = chips // _CUBE_EDGE**3
    stacks = [
        (x, y, cubes // (x * y))
        for x in range(1, math.isqrt(cubes) + 1)
        for y in range(x, math.isqrt(cubes // x) + 1)
        if cubes % (x * y) == 0
    ]
    return [tuple(_CUBE_EDGE * edge for edge in stack) for stack in sorted(stacks, key=sum)]


def _valid_edges(generation: Generation, topology: str) -> tuple[int, ...]:
    """The topology, with its edges in the order that the platforms require."""
    edges = _parse_topology(topology)
    chips = math.prod(edges)
    for layout in _layouts(generation, chips) if chips in _sizes(generation) else []:
        if sorted(layout) == sorted(edges):
            return layout
    listed = [size for size in _sizes(generation) if generation.dimensions == 2 or size <= _CUBE_EDGE**3]
    possible = ", ".join(_join(_layouts(generation, size)[0]) for size in listed)
    if generation.dimensions == 3:
        possible += f" or any three multiples of {_CUBE_EDGE}, up to {generation.most_chips} chips"
    raise SpecError(f"No {generation.name} slice has topology {_join(edges)}.", f"choose from {possible}.")


def _parse_topology(topology: str) -> tuple[int, ...]:
    edges = [edge.strip() for edge in re.split("[xX*\N{MULTIPLICATION SIGN}]", topology)]
    if len(edges) not in (2, 3) or not all(re.fullmatch(r"[1-9][0-9]{0,4}", edge) for edge in edges):
        raise SpecError(f"{topology[:40]!r} is not a topology.", "write the chips along each edge, as in 4x4 or 2x2x4.")
    return tuple(map(int, edges))


def _chips_per_host(generation: Generation, chips: int, multi_host: bool | None) -> int:
    # Only the flat eight-chip slice comes both ways: as one large host or as two ordinary ones.
    if generation.dimensions == 2 and chips == 8 and not multi_host:
        return 8
    per_host = min(chips, _CHIPS_PER_HOST)
    if multi_host is not None and multi_host != (chips > per_host):
        hosts = "one host" if chips == per_host else f"{chips // per_host} hosts"
        raise SpecError(f"{_name(generation, chips)} always has {hosts}.", "remove multi_host, or choose another size.")
    return per_host


def _join(edges: tuple[int, ...]) -> str:
    return "x".join(map(str, edges))
