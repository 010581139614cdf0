"""The JSON that the sidebar sees. It is made from views and never from records, which hold keys."""

import dataclasses
import time
from typing import Any

from acc_jupyter import api, state
from acc_jupyter.display import choices
from acc_jupyter.display.views import Summary
from acc_jupyter.display.views.devices import memory_of
from acc_jupyter.display.views.listing import hourly
from acc_jupyter.providers.base import Stock
from acc_jupyter.units import format_duration
from acc_jupyter.widgets import controls

_WARNING_S = 5 * 60


def warning(cluster: Summary) -> str:
    fate = f"{cluster.name} will be {'stopped' if cluster.keeps_disk else 'released'}"
    if cluster.time_left_s is not None and cluster.time_left_s <= _WARNING_S:
        return f"{fate} in {format_duration(cluster.time_left_s)}, when its time limit or budget runs out."
    if cluster.busy or cluster.idle_left_s is None or cluster.idle_s is None:
        return ""
    # A short autostop would otherwise be warned of after every cell.
    soon = cluster.idle_left_s <= min(_WARNING_S, cluster.idle_s / 2)
    return f"{fate} in {format_duration(cluster.idle_left_s)} if it stays idle." * soon


def describe(cluster: Summary) -> dict[str, Any]:
    shown = ("name", "infra", "hardware", "size", "state", "tone", "detail", "busy", "price", "spent", "time_left")
    return {name: getattr(cluster, name) for name in shown} | {
        "warning": warning(cluster),
        "actions": [dataclasses.asdict(action) for action in choices.actions(cluster)],
    }


def clusters() -> dict[str, Any]:
    found = api.clusters()
    endings = [
        {"id": f"{e.name} {e.noticed}", "text": api.describe_ending(e), "age_s": time.time() - e.noticed}
        for e in state.endings()
    ]
    return {"clusters": [describe(each) for each in found], "notes": found.notes, "endings": endings}


def memory(name: str) -> dict[str, Any] | None:
    devices = api.get(name).devices()
    bar = None if devices.notes else memory_of(devices)  # a note means that the figures are not current
    return {"text": bar, "share": bar.share, "tone": bar.tone} if bar else None


def _stock(row: Stock) -> dict[str, Any]:
    smallest = next(iter(choices.requests(row)), row.accelerator)
    return dataclasses.asdict(row) | {
        "price": hourly(row.price) if row.price else "",
        "cell": choices.launch_cell({"accelerators": smallest, "infra": row.infra}),
    }


def availability(infra: str) -> dict[str, Any]:
    found = api.availability(infra=infra or None)
    return {"stock": [_stock(row) for row in found], "notes": found.notes, "places": controls.places()}


def perform(verb: str, name: str) -> dict[str, Any]:
    controls.PERFORM[verb](name)
    return {}
