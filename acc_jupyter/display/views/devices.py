"""A cluster's JAX devices."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from acc_jupyter.display import topology
from acc_jupyter.display.table import Bar, Table
from acc_jupyter.display.views.listing import MOST_ROWS, Listing, filled
from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import resolve
from acc_jupyter.units import counted, format_bytes, format_hosts

_NEARLY_FULL = 0.9


def _memory_bar(used: int, limit: int, remark: str = "") -> Bar:
    words = f"{format_bytes(used)} of {format_bytes(limit)}{remark}"
    return Bar(words, used, limit, "bad" if used > _NEARLY_FULL * limit else "quiet")


@dataclass(frozen=True)
class Device:
    id: int
    host: int
    """The JAX process index, by which cells number hosts."""
    rank: int
    """The fixed number that jobs see."""
    kind: str
    platform: str
    coords: tuple[int, ...]
    bytes_in_use: int | None
    peak_bytes_in_use: int | None
    bytes_limit: int | None

    @property
    def memory(self) -> str:
        if self.bytes_in_use is None or self.bytes_limit is None:
            return ""
        peak = format_bytes(self.peak_bytes_in_use or 0)
        return _memory_bar(self.bytes_in_use, self.bytes_limit, f" (peak {peak})")


def memory_of(devices: Sequence[Device]) -> Bar | None:
    """In all, unless some device does not say."""
    if not devices or not all(device.memory for device in devices):
        return None
    return _memory_bar(sum(d.bytes_in_use or 0 for d in devices), sum(d.bytes_limit or 0 for d in devices))


class Devices(Listing[Device]):
    def __init__(self, rows: Iterable[Device], hardware: str, topology: str | None, notes: Iterable[str] = ()) -> None:
        super().__init__(rows, notes)
        self.hardware, self.topology = hardware, topology

    def _by_host(self) -> dict[int, list[Device]]:
        hosts = collections.defaultdict(list)
        for row in sorted(self, key=lambda row: row.rank):
            hosts[row.host].append(row)
        return hosts

    def _picture(self) -> topology.Picture | None:
        if not (self.topology and self):
            return None
        try:
            devices_per_chip = resolve(self.hardware.split()[0]).devices_per_chip
        except SpecError:  # a slice that a Kubernetes node has, and the catalogue does not
            return None
        hosts = self._by_host()
        chips = {host: {device.coords for device in devices if device.coords} for host, devices in hosts.items()}
        return topology.draw(self.topology, max(1, len(self) // len(hosts) // devices_per_chip), chips)

    def _overview(self) -> list[tuple[str, str]]:
        facts = [("Hosts", format_hosts(row.host for row in self)), ("Kind", ", ".join(sorted({r.kind for r in self})))]
        if memory := memory_of(self):
            fullest = max(self, key=lambda row: (row.bytes_in_use or 0) / (row.bytes_limit or 1))
            facts += [("Memory", memory), (f"Fullest (device {fullest.id}, host {fullest.host})", fullest.memory)]
        return facts

    def table(self) -> Table:
        title = f"{self.hardware}: {counted(len(self), 'device')} on {counted(len(self._by_host()), 'host')}"
        title += f", topology {self.topology}" if self.topology else ""
        rows = [[str(r.host), str(r.rank), str(r.id), r.kind, ",".join(map(str, r.coords)), r.memory] for r in self]
        columns = ["Host", "Rank", "Device", "Kind", "Coordinates", "Memory"]
        if len(rows) <= MOST_ROWS:
            return dataclasses.replace(filled(title, columns, rows, self.notes), picture=self._picture())
        folded = filled(f"All {len(rows):,} devices", columns, rows)
        return Table(title, (), self._overview(), self.notes, self._picture(), folded)
