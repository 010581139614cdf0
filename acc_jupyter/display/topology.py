"""Where each host's chips sit in a TPU slice."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Position = tuple[int, ...]

_MOST_CHIPS_DRAWN = 1024
_GOLDEN_ANGLE = 137.5


@dataclass(frozen=True)
class Plane:
    label: str
    hosts: Sequence[Sequence[int | None]]
    """The host of each chip, by y and then x."""


@dataclass(frozen=True)
class Picture:
    caption: str
    planes: Sequence[Plane]

    @staticmethod
    def colour(host: int) -> str:
        """Neighbours differ, and it is translucent so that either theme's text can be read on it."""
        hue = math.radians(210 + host * _GOLDEN_ANGLE)
        red, green, blue = (round(135 + 110 * math.cos(hue - third * math.tau / 3)) for third in range(3))
        return f"rgba({red},{green},{blue},.38)"


def _positions(edges: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> list[Position]:
    """With x changing fastest, as TPU hosts are ranked."""
    spans = [range(0, edge, step) for edge, step in zip(edges, steps, strict=True)]
    return [position[::-1] for position in itertools.product(*spans[::-1])]


def _usual_layout(edges: Sequence[int], hosts: Sequence[int]) -> dict[Position, int]:
    block = edges if len(hosts) == 1 else (2, 2, 1)
    return {
        (x + dx, y + dy, z + dz): host
        for host, (x, y, z) in zip(hosts, _positions(edges, block), strict=False)
        for dx, dy, dz in _positions(block)
    }


def draw(topology: str, chips_per_host: int, chips: Mapping[int, set[Position]]) -> Picture | None:
    """`chips` has the coordinates that each host reported, if any, with hosts in the order of their ranks."""
    edges = [*map(int, topology.split("x")), 1][:3]
    hosts_per_slice, rest = divmod(math.prod(edges), chips_per_host)
    # With a host missing, the others could be drawn in the wrong place.
    if rest or len(chips) % hosts_per_slice or not 1 < len(chips) * chips_per_host <= _MOST_CHIPS_DRAWN:
        return None
    reported, ranked, planes = all(chips.values()), list(chips), []
    slices = [ranked[first : first + hosts_per_slice] for first in range(0, len(ranked), hosts_per_slice)]
    for number, hosts in enumerate(slices):
        if reported:
            owners = {(*position, 0)[:3]: host for host in hosts for position in chips[host]}
        else:
            owners = _usual_layout(edges, hosts)
        width, height, depth = (1 + max(axis) for axis in zip(*owners, strict=True))
        for z in range(depth):
            label = ", ".join([f"slice {number}"] * (len(slices) > 1) + [f"z = {z}"] * (depth > 1))
            planes.append(Plane(label, [[owners.get((x, y, z)) for x in range(width)] for y in range(height)]))
    caveat = "" if reported else " These devices have no coordinates, so this is the usual layout."
    return Picture(f"Each square is a chip, with its host's number.{caveat}", planes)
