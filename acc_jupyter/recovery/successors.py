"""Judges the clusters that recoveries, here or on another machine, have put in a lost one's place."""

import contextlib
import enum

from acc_jupyter import kits, lifecycle, planner
from acc_jupyter.cluster import Cluster
from acc_jupyter.errors import AccError
from acc_jupyter.records import Record


class Verdict(enum.Enum):
    READY = "It takes the lost one's place."
    ABANDONED = "A process of this machine began it, and has gone."
    DESERTED = "Another machine began it, and its hub no longer hears from that machine."
    ENDED = "It has been released, or a limit has ended it."
    UNSETTLED = "Another machine is at work on it, or it does not answer."


def judge(successor: Record, watcher: str = "") -> Verdict:
    """A release of it waits until a `watcher` has heard."""
    found, standing = planner.provider_of(successor).inspect(successor), None
    if found.state == "stopped":
        return Verdict.READY
    if found.state == "running":
        with contextlib.suppress(AccError), contextlib.ExitStack() as afterwards:
            afterwards.callback((cluster := Cluster(successor)).disconnect)
            cluster.watcher = watcher
            standing = cluster.standing(timeout=15)
    if standing and standing.recipe and standing.recipe.complete:
        return Verdict.READY
    if standing and standing.retired:
        return Verdict.ENDED
    if (maker := successor.site.past.recoverer) == kits.this_machine():
        return Verdict.ABANDONED
    if standing and standing.recoverer != maker:
        return Verdict.DESERTED
    return Verdict.ENDED if found.state == "gone" and not lifecycle.was_taken(found) else Verdict.UNSETTLED
