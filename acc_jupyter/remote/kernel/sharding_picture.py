"""Shows where the parts of an array are, since no single host can show its values."""

import html
from collections import defaultdict
from typing import Any

from acc_jupyter.units import format_hosts

_MOST_CELLS = 64
_COLOURS = ("#cfe3f7", "#d5ecd0", "#fbe3c2", "#e6d7f2", "#f8d4d4", "#cdeeea", "#f3efc0", "#e2e2e2")


def _is_spread(array: Any) -> bool:
    return len(array.sharding.device_set) > 1 and not array.is_fully_replicated


def _heading(array: Any) -> str:
    devices = array.sharding.device_set
    hosts = len({device.process_index for device in devices})
    return (
        f"{array.dtype}{list(array.shape)} in shards of {list(array.sharding.shard_shape(array.shape))} "
        f"over {len(devices)} devices on {hosts} host{'s' * (hosts > 1)}: {getattr(array.sharding, 'spec', '')}"
    )


def as_text(array: Any, printer: Any, cycle: bool) -> None:
    printer.text(repr(array) if array.is_fully_addressable or not _is_spread(array) else _heading(array))


def as_html(array: Any) -> str | None:
    if not _is_spread(array):
        return None
    shard = array.sharding.shard_shape(array.shape)
    split = [axis for axis, size in enumerate(array.shape) if shard[axis] != size]
    # The first two axes keep their places, and more than two are told apart by their labels.
    down = [axis for axis in split[:1] if axis == 0 or len(split) > 1]
    grid: dict[tuple[int, ...], dict[tuple[int, ...], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for device, index in array.sharding.devices_indices_map(array.shape).items():
        starts = {axis: index[axis].start or 0 for axis in split}
        row = tuple(starts.pop(axis) for axis in down)
        grid[row][tuple(starts.values())].append(device)
    rows, room = [], _MOST_CELLS
    for row in sorted(grid):
        if room <= 0:
            break
        cells = []
        for column in sorted(grid[row])[:room]:
            devices, starts = grid[row][column], dict(zip(split, row + column, strict=True))
            hosts = sorted({device.process_index for device in devices})
            place = ", ".join(f"{starts[a]}:{starts[a] + shard[a]}" if a in starts else ":" for a in range(array.ndim))
            who = f"device {devices[0].id}" if len(devices) == 1 else f"{len(devices)} copies"
            cells.append(
                f'<td style="background-color:{_COLOURS[hosts[0] % len(_COLOURS)]};color:#222;text-align:center;'
                f'border:1px solid #888;padding:1px 12px">[{place}] host {format_hosts(hosts)}, {who}</td>'
            )
        room -= len(cells)
        rows.append(f"<tr>{''.join(cells)}</tr>")
    hidden = sum(map(len, grid.values())) - (_MOST_CELLS - room)
    values = f"<pre>{html.escape(repr(array))}</pre>" if array.is_fully_addressable else ""
    return (
        f"{values}<div>{html.escape(_heading(array))}</div><table>{''.join(rows)}</table>"
        f"{f'<div>and {hidden} more shards</div>' if hidden else ''}"
    )


def register(shell: Any) -> None:
    for mime, formatter in (("text/plain", as_text), ("text/html", as_html)):
        shell.display_formatter.formatters[mime].for_type_by_name("jaxlib._jax", "ArrayImpl", formatter)
