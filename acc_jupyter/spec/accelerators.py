"""The forms that `accelerators` takes, reduced to a list of `NAME:COUNT`."""

import re

from acc_jupyter.hardware import gpu
from acc_jupyter.spec.nodes import Node

_BY_MEMORY = re.compile(r"(?:nvidia:)?([0-9]{1,4})gb(\+?)(:[0-9]{1,6})?", re.IGNORECASE)
_SHARE = re.compile(r"(.{1,100}):\s*0?\.0*[1-9][0-9]*")


def requests(node: Node, notices: list[str]) -> list[Node]:
    """One for each of the accelerators in a string, a list or a mapping."""
    written = []
    for item in node.items():
        if isinstance(item.value, dict):
            written += [n.holding(f"{name}:{n.text()}" if n.text() else name) for name, n in item.value.items()]
        else:
            written.append(item)
    return [item.holding(text) for item in written for text in _spelled_out(item, notices)]


def _spelled_out(item: Node, notices: list[str]) -> list[str]:
    text = item.text()
    if memory := _BY_MEMORY.fullmatch(text):
        if not (cards := gpu.with_memory(int(memory[1]), or_more=bool(memory[2]))):
            raise item.error(f"No usual GPU has {memory[1]} GB.", "name a card, or write a size such as 40GB+.")
        return [card + (memory[3] or "") for card in cards]
    if (share := _SHARE.fullmatch(text)) and gpu.find(share[1], 1):
        notices.append(f"{text[:40]} takes a whole device: jobs run one at a time.")
        return [share[1]]
    return [text]
