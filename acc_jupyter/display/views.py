"""The results that the API returns."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from acc_jupyter.display.table import Table, View
from acc_jupyter.providers.base import Check, NodeStock, Stock
from acc_jupyter.units import format_bytes, format_duration

_Row = TypeVar("_Row")


def _known(value: object) -> str:
    return "unknown" if value is None else str(value)


def _hourly(price: float | None) -> str:
    return "unknown" if price is None else f"${price:,.2f}/h" if price else "free"


def _filled(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], notes: Iterable[str] = ()) -> Table:
    """Without the columns that say nothing."""
    used = [any(row[index] for row in rows) for index in range(len(columns))]
    kept = [list(itertools.compress(row, used)) for row in rows]
    return Table(title, list(itertools.compress(columns, used)), kept, list(notes))


class Listing(View, Sequence[_Row], Generic[_Row]):
    def __init__(self, rows: Iterable[_Row], notes: Iterable[str] = ()) -> None:
        self.rows, self.notes = list(rows), list(notes)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> _Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Row]: ...
    def __getitem__(self, index: int | slice) -> _Row | Sequence[_Row]:
        return self.rows[index]

    def to_dicts(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(row) for row in self.rows]  # type: ignore[call-overload]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.to_dicts())


class Checks(Listing[Check]):
    def table(self) -> Table:
        rows = [[row.infra, "yes" if row.usable else "no", row.detail, row.fix] for row in self]
        return _filled("", ["Infra", "Usable", "Detail", "Fix"], rows, self.notes)


class Availability(Listing[Stock]):
    def table(self) -> Table:
        rows = [
            [
                r.infra,
                r.accelerator,
                _known(r.free),
                _known(r.total),
                f"{r.unit}s",
                r.largest or "",
                _hourly(r.price) if r.price else "",
                r.note,
            ]
            for r in self
        ]
        columns = ["Infra", "Accelerator", "Free", "Total", "Unit", "Largest that fits", "Price each", "Note"]
        return _filled("" if rows else "No accelerators found.", columns, rows, self.notes)


class Nodes(Listing[NodeStock]):
    def table(self) -> Table:
        rows = [
            [r.infra, r.node, r.accelerator, _known(r.free), str(r.total), ", ".join(r.holders), r.note] for r in self
        ]
        columns = ["Infra", "Node", "Accelerator", "Free", "Total", "Held by", "Note"]
        return _filled("" if rows else "No nodes with accelerators found.", columns, rows, self.notes)


@dataclass(frozen=True)
class Option:
    infra: str
    accelerator: str
    hosts: int
    chips: int
    price: float | None
    availability: str
    detail: str


class Plan(Listing[Option]):
    def table(self) -> Table:
        rows = [
            [r.infra, r.accelerator, str(r.hosts), str(r.chips), _hourly(r.price), r.availability, r.detail]
            for r in self
        ]
        columns = ["Infra", "Accelerator", "Hosts", "Chips", "Price", "Availability", "Detail"]
        return _filled("Options, in the order in which a launch tries them", columns, rows, self.notes)


@dataclass(frozen=True, repr=False)
class Summary(View):
    """One cluster, as it was when last asked."""

    name: str
    infra: str
    accelerator: str
    state: str
    simulated: bool
    hosts: int
    devices: int
    detail: str = ""
    price: float | None = None
    cost: float | None = None
    idle_s: float | None = None
    idle_left_s: float | None = None
    time_left_s: float | None = None
    keeps_disk: bool = False
    """Whether it is stopped rather than released when a limit runs out."""
    busy: bool = False
    current: bool = False
    ray: str = ""

    @property
    def hardware(self) -> str:
        return self.accelerator + " (simulated)" * self.simulated

    @property
    def time_left(self) -> str:
        limits = [f"{format_duration(self.idle_left_s)} if idle"] if self.idle_left_s is not None else []
        limits += [f"{format_duration(self.time_left_s)} at most"] if self.time_left_s is not None else []
        return ", ".join(limits) or ("no limit" if self.state == "running" else "")

    @property
    def spent(self) -> str:
        return (
            f"${self.cost:,.2f} at {_hourly(self.price)}"
            if self.price and self.cost is not None
            else _hourly(self.price)
        )

    def table(self) -> Table:
        fate = "stopped, with its disk kept" if self.keeps_disk else "released. Its disk is temporary"
        facts = {
            "State": ": ".join(filter(None, [self.state, self.detail])),
            "Hardware": f"{self.hardware} on {self.infra}",
            "Size": f"{self.hosts} host{'s' * (self.hosts > 1)}, {self.devices} device{'s' * (self.devices > 1)}",
            "Ray Client": self.ray,
            "Cost so far": self.spent,
            "Time left": self.time_left,
            "Autostop": f"after {format_duration(self.idle_s)} idle it is {fate}." if self.idle_s is not None else "",
        }
        return Table(f"Cluster {self.name}", (), [fact for fact in facts.items() if fact[1]])


class Clusters(Listing[Summary]):
    def table(self) -> Table:
        rows = [
            [r.name + " (current)" * r.current, r.infra, r.hardware, r.state, r.time_left, r.spent, r.detail]
            for r in self
        ]
        columns = ["Name", "Infra", "Accelerator", "State", "Time left", "Cost so far", "Detail"]
        return _filled("" if rows else "No clusters.", columns, rows, self.notes)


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
        return f"{format_bytes(self.bytes_in_use)} of {format_bytes(self.bytes_limit)} (peak {peak})"


class Devices(Listing[Device]):
    def __init__(self, rows: Iterable[Device], hardware: str, topology: str | None, notes: Iterable[str] = ()) -> None:
        super().__init__(rows, notes)
        self.hardware, self.topology = hardware, topology

    def table(self) -> Table:
        hosts = len({row.host for row in self})
        title = f"{self.hardware}: {len(self)} device{'s' * (len(self) != 1)} on {hosts} host{'s' * (hosts != 1)}"
        rows = [[str(r.host), str(r.rank), str(r.id), r.kind, ",".join(map(str, r.coords)), r.memory] for r in self]
        columns = ["Host", "Rank", "Device", "Kind", "Coordinates", "Memory"]
        return _filled(title + (f", topology {self.topology}" if self.topology else ""), columns, rows, self.notes)


@dataclass(frozen=True, repr=False)
class Job(View):
    id: int
    command: str
    state: str
    exit_code: int | None
    duration_s: float | None

    def table(self) -> Table:
        return Jobs([self]).table()


class Jobs(Listing[Job]):
    def table(self) -> Table:
        rows = [
            [
                str(r.id),
                r.state,
                "" if r.exit_code is None else str(r.exit_code),
                "" if r.duration_s is None else format_duration(r.duration_s),
                r.command,
            ]
            for r in self
        ]
        return _filled("" if rows else "No jobs.", ["Job", "State", "Exit code", "Duration", "Command"], rows)


@dataclass(frozen=True, repr=False)
class Address(View):
    url: str
    leads_to: str

    def table(self) -> Table:
        return Table(f"{self.url} leads to {self.leads_to}.", (), ())

    def _repr_html_(self) -> str:
        import html

        url = html.escape(self.url)
        return f'<a href="{url}" target="_blank" rel="noopener">{url}</a> leads to {html.escape(self.leads_to)}.'


class Released(Listing[str]):
    def table(self) -> Table:
        return Table(
            f"Released {', '.join(self)}." if self else "There was nothing left to release.", (), (), self.notes
        )
