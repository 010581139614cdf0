"""Clusters: one as a card, and all of them as a table."""

import html
from dataclasses import dataclass

from acc_jupyter.display.table import Badge, Bar, Table, Tone, View
from acc_jupyter.display.views.listing import Listing, filled, hourly
from acc_jupyter.units import counted, format_duration

_TONES: dict[str, Tone] = {
    "running": "good",
    "pending": "wait",
    "starting": "wait",
    "stopped": "quiet",
    "released": "quiet",
}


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
    can_stop: bool = False
    recovers: bool = False

    @property
    def tone(self) -> Tone:
        return "wait" if self.state == "running" and self.detail else _TONES.get(self.state, "bad")

    @property
    def size(self) -> str:
        return f"{counted(self.hosts, 'host')}, {counted(self.devices, 'device')}"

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
        if self.state in ("stopped", "released"):
            return ""
        return (
            f"${self.cost:,.2f} at {hourly(self.price)}" if self.price and self.cost is not None else hourly(self.price)
        )

    def table(self) -> Table:
        fate = "stopped, with its disk kept" if self.keeps_disk else "released. Its disk is temporary"
        facts = {
            "State": Badge(self.state, self.tone, self.detail),
            "Hardware": f"{self.hardware} on {self.infra}",
            "Size": self.size,
            "Ray Client": self.ray,
            "Cost so far": self.spent,
            "Time left": Bar(self.time_left, self.idle_left_s, self.idle_s),
            "Autostop": f"after {format_duration(self.idle_s)} idle it is {fate}." if self.idle_s is not None else "",
            "Recovery": "only while a notebook that has it attached, or `acc watch`, is running." * self.recovers,
        }
        return Table(f"Cluster {self.name}", (), [fact for fact in facts.items() if fact[1]])


class Clusters(Listing[Summary]):
    def table(self) -> Table:
        rows = [
            [
                r.name + " (current)" * r.current,
                r.infra,
                r.hardware,
                Badge(r.state, r.tone),
                r.time_left,
                r.spent,
                r.detail,
            ]
            for r in self
        ]
        columns = ["Name", "Infra", "Accelerator", "State", "Time left", "Cost so far", "Detail"]
        return filled("" if rows else "No clusters.", columns, rows, self.notes)


@dataclass(frozen=True, repr=False)
class Address(View):
    url: str
    leads_to: str

    def table(self) -> Table:
        return Table(f"{self.url} leads to {self.leads_to}.", (), ())

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return f'<a href="{url}" target="_blank" rel="noopener">{url}</a> leads to {html.escape(self.leads_to)}.'


class Released(Listing[str]):
    def table(self) -> Table:
        return Table(
            f"Released {', '.join(self)}." if self else "There was nothing left to release.", (), (), self.notes
        )
