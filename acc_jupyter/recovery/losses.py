"""Tells a cluster that was lost from one that is only out of reach, or was ended on purpose.

Recovering what a user released would be a leak, so it takes evidence, and doubt means no.
"""

import time
from dataclasses import dataclass

from acc_jupyter import lifecycle, planner
from acc_jupyter.errors import AccError
from acc_jupyter.kits import Kit, Sighting
from acc_jupyter.protocol.recipes import WATCH_EVERY_S
from acc_jupyter.providers.base import Condition
from acc_jupyter.units import name_hosts

CUT_OFF_S = 30
"""How long a host may be away from the head, while its infra says that it runs."""
RECENT_S = 120
"""A hub tells its watchers of any deliberate end, so one that vanishes this soon after it spoke was lost."""
UNTOLD_S = 5 * WATCH_EVERY_S
"""A hub waits no longer than this to tell a watcher."""


@dataclass(frozen=True)
class Loss:
    sighting: Sighting
    reason: str
    noticed: float

    @property
    def unseen_s(self) -> float:
        """It may have run for all of this time, so all of it counts against the limits."""
        return max(0, self.noticed - self.sighting.at)

    @property
    def idle_left_s(self) -> float | None:
        left = self.sighting.standing.idle_left_s
        return None if left is None else left - (time.time() - self.sighting.at)

    @property
    def out_of_time(self) -> bool:
        time_left_s, idle_left_s = self.sighting.standing.time_left_s, self.idle_left_s
        return (time_left_s is not None and time_left_s <= self.unseen_s) or (
            idle_left_s is not None and idle_left_s <= 0
        )


@dataclass(frozen=True)
class Ended:
    deliberate: bool


class OutOfTouch:
    """Neither the hub nor the infra answers, so it may be this machine that is cut off."""


def judge(sighting: Sighting, *, hub_answers: bool, watched: bool, in_touch: bool) -> Loss | Ended | OutOfTouch | None:
    """For a cluster whose hub or other hosts are silent. `None` if it may well be running.

    `watched` means that this process has been awake and looking since the sighting, and `in_touch` that it has never
    been away for long enough to miss word of a release.
    """
    record, standing = sighting.record, sighting.standing
    if standing.retired:
        return Ended(deliberate=True)
    try:
        found = planner.provider_of(record).inspect(record)
    except AccError as error:
        if not hub_answers:
            return OutOfTouch()
        found = Condition("running", error.cause)
    if found.state == "stopped":
        return Ended(deliberate=False)
    noted = Kit(record.name).loss(record)
    reason = noted or found.detail
    if found.state in ("running", "pending"):
        if not hub_answers or standing.absent_s < CUT_OFF_S:
            return None
        reason = f"The head has not heard from {name_hosts(standing.absent)} for {CUT_OFF_S} s. {reason}".strip()
    loss = Loss(sighting, reason or "Its hosts have gone.", time.time())
    if loss.out_of_time:
        return Ended(deliberate=True)
    recent = loss.unseen_s < RECENT_S and (in_touch or found.state != "gone")
    witnessed = recent or (watched and found.state == "failed")
    return loss if witnessed or noted is not None or lifecycle.was_taken(found) else Ended(deliberate=False)
