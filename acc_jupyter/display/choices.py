"""What the panel and the sidebar offer to click, and the cells that do the same."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from acc_jupyter import hardware
from acc_jupyter.display.views import Summary
from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, gpu
from acc_jupyter.providers.base import Stock

EXTENSION = "1h"
_GPU_COUNTS = (1, 2, 4, 8)
_NEURON_COUNTS = {"Inferentia": (1, 4, 16), "Inferentia2": (1, 6, 12), "Trainium": (1, 16), "Trainium2": (1, 16)}


@dataclass(frozen=True)
class Action:
    verb: str
    label: str
    question: str = ""
    """To be answered first, where something would be lost."""


def actions(cluster: Summary) -> list[Action]:
    name, running = cluster.name, cluster.state == "running"
    limited = cluster.idle_left_s is not None or cluster.time_left_s is not None
    at_work = " It is at work now." * cluster.busy
    possible = {
        Action("attach", "Attach"): running,
        Action("start", "Start"): cluster.state == "stopped",
        Action("extend", f"Extend {EXTENSION}"): running and limited,
        Action(
            "stop", "Stop", f"Stop {name}?{at_work} Its variables are lost, and its disk is kept."
        ): cluster.can_stop,
        Action("release", "Release", f"Release {name}?{at_work} Its variables and files are lost."): True,
    }
    return [action for action, offered in possible.items() if offered]


def _shape(request: str) -> tuple[str, Shape] | None:
    # A provider may report a card that the catalogue does not know.
    for spelling in (request, gpu.VOUCHED + request)[: 1 if request.startswith("tpu") else 2]:
        with contextlib.suppress(SpecError):
            return spelling, hardware.resolve(spelling)
    return None


def requests(stock: Stock) -> dict[str, Shape]:
    """The values of `accelerators` that a row of availability could meet, smallest first."""
    wanted = [stock.accelerator]
    if stock.unit == "device":
        counts = _NEURON_COUNTS.get(stock.accelerator, _GPU_COUNTS)
        wanted = [f"{stock.accelerator}:{count}" for count in counts if count <= (stock.total or count)]
        wanted += [stock.largest] if stock.largest else []
    elif stock.total is None and (found := _shape(stock.accelerator)):
        # A cloud cuts slices to order, and lists only the smallest of each generation.
        least, usual = found[1], map(hardware.resolve, hardware.tpu.usual_names())
        wanted += [shape.name for shape in usual if shape.family == least.family and shape.chips > least.chips]
    return dict(sorted(filter(None, map(_shape, wanted)), key=lambda pair: pair[1].chips))


def launch_cell(keys: Mapping[str, object]) -> str:
    body = dict(keys)
    line = f"%%acc_launch {body.pop('name', '')}".rstrip()
    # One key at a time, so that lists stay on their line and the whole is not put in braces.
    lines = [
        yaml.safe_dump({key: value}, default_flow_style=None if isinstance(value, list) else False, width=10**6)
        for key, value in body.items()
    ]
    return f"{line}\n{''.join(lines)}".rstrip()
