"""Shell jobs."""

from dataclasses import dataclass

from acc_jupyter.display.table import Badge, Table, Tone, View
from acc_jupyter.display.views.listing import Listing, filled
from acc_jupyter.units import format_duration

_TONES: dict[str, Tone] = {"running": "wait", "succeeded": "good", "failed": "bad"}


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
                Badge(r.state, _TONES.get(r.state, "quiet")),
                "" if r.exit_code is None else str(r.exit_code),
                "" if r.duration_s is None else format_duration(r.duration_s),
                r.command,
            ]
            for r in self
        ]
        return filled("" if rows else "No jobs.", ["Job", "State", "Exit code", "Duration", "Command"], rows)
