"""What can be had: usable infra, free hardware, and the options for a launch."""

import collections
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from acc_jupyter.display.table import Badge, Bar, Table, Tone
from acc_jupyter.display.views.listing import MOST_ROWS, Listing, filled, hourly
from acc_jupyter.providers.base import Check, NodeStock, Stock
from acc_jupyter.units import counted

_SUPPLY_TONES: dict[str, Tone] = {"free": "good", "scalable": "good", "unknown": "quiet", "busy": "wait"}


def _known(value: object) -> str:
    return "unknown" if value is None else str(value)


def known_sum(counts: Iterable[int | None]) -> int | None:
    """A sum with an unknown part is unknown."""
    counts = list(counts)
    return None if None in counts else sum(filter(None, counts))


def _free_and_total(free: int | None, total: int | None) -> list[str]:
    return [Bar(_known(free), free, total, "good"), _known(total)]


class Checks(Listing[Check]):
    def table(self) -> Table:
        rows = [[r.infra, Badge("yes", "good") if r.usable else Badge("no", "quiet"), r.detail, r.fix] for r in self]
        return filled("", ["Infra", "Usable", "Detail", "Fix"], rows, self.notes)


class Availability(Listing[Stock]):
    def table(self) -> Table:
        rows = [
            [
                r.infra,
                r.accelerator,
                *_free_and_total(r.free, r.total),
                f"{r.unit}s",
                r.largest or "",
                hourly(r.price) if r.price else "",
                r.note,
            ]
            for r in self
        ]
        columns = ["Infra", "Accelerator", "Free", "Total", "Unit", "Largest that fits", "Price each", "Note"]
        return filled("" if rows else "No accelerators found.", columns, rows, self.notes)


class Nodes(Listing[NodeStock]):
    def table(self) -> Table:
        rows = [
            [r.infra, r.node, r.accelerator, *_free_and_total(r.free, r.total), ", ".join(r.holders), r.note]
            for r in self
        ]
        columns = ["Infra", "Node", "Accelerator", "Free", "Total", "Held by", "Note"]
        if len(rows) <= MOST_ROWS:
            return filled("" if rows else "No nodes with accelerators found.", columns, rows, self.notes)
        return dataclasses.replace(self._by_accelerator(), folded=filled(f"All {len(rows):,} nodes", columns, rows))

    def _by_accelerator(self) -> Table:
        groups = collections.defaultdict(list)
        for row in self:
            groups[row.infra, row.accelerator].append(row)
        rows = [
            [
                *group,
                str(len(nodes)),
                _known(known_sum(None if node.free is None else node.free == node.total for node in nodes)),
                *_free_and_total(known_sum(node.free for node in nodes), sum(node.total for node in nodes)),
            ]
            for group, nodes in groups.items()
        ]
        columns = ["Infra", "Accelerator", "Nodes", "Wholly free", "Free devices", "Total"]
        return filled(counted(len(self), "node"), columns, rows, self.notes)


@dataclass(frozen=True)
class Option:
    infra: str
    accelerator: str
    hosts: int
    chips: int
    price: float | None
    availability: str
    detail: str

    @property
    def tone(self) -> Tone:
        return _SUPPLY_TONES.get(self.availability, "bad")


class Plan(Listing[Option]):
    def table(self) -> Table:
        rows = [
            [
                r.infra,
                r.accelerator,
                str(r.hosts),
                str(r.chips),
                hourly(r.price),
                Badge(r.availability, r.tone),
                r.detail,
            ]
            for r in self
        ]
        columns = ["Infra", "Accelerator", "Hosts", "Chips", "Price", "Availability", "Detail"]
        return filled("Options, in the order in which a launch tries them", columns, rows, self.notes)
