"""The keys that choose hardware, expanded into a list of alternatives."""

import math
import re
from collections.abc import Callable
from typing import Any

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, resolve
from acc_jupyter.spec import skypilot
from acc_jupyter.spec.models import Infra, Resources
from acc_jupyter.spec.nodes import NUMBER, Node

MAX_ALTERNATIVES = 100

_LIST_KEYS = ("any_of", "ordered")
_PLACE_KEYS = ("infra", "cloud", "region", "zone")
_GIB = {"k": 2.0**-20, "m": 2.0**-10, "g": 1.0, "t": 2.0**10, "p": 2.0**20}
_REGIONS = {"gcp": r"[a-z]+-[a-z]+[0-9]+(-[a-z])?", "aws": r"[a-z]{2}(-[a-z]+)+-[0-9][a-z]?"}
_ABSENT = Node(None)


def _cpus(node: Node) -> float:
    match = re.fullmatch(rf"({NUMBER})\s*\+?", node.text())
    if not match or not float(match[1]):
        raise node.wrong("a number above 0, such as 4 or 4+")
    return float(match[1])


def _gib(node: Node) -> float:
    # As in SkyPilot, GB and GiB are the same unit.
    match = re.fullmatch(rf"({NUMBER})\s*(?:([kmgtp])i?b?\s*)?\+?", node.text().lower())
    if not match or not float(match[1]):
        raise node.wrong("a size above 0, such as 32, 32+, 32GB or 1TB")
    return float(match[1]) * _GIB[match[2] or "g"]


def _optional_text(node: Node) -> str | None:
    return node.text() or None


def _image(node: Node) -> str | None:
    if isinstance(node.value, dict):
        raise node.error("image_id takes one image.", "for an image by region, use any_of with infra and image_id.")
    return _optional_text(node)


_SIMPLE: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "cpus": ("cpus", _cpus),
    "memory": ("memory_gib", _gib),
    "disk_size": ("disk_gib", lambda node: math.ceil(_gib(node))),
    "instance_type": ("instance_type", _optional_text),
    "image_id": ("image_id", _image),
    "labels": ("labels", lambda node: {name: value.text() for name, value in node.mapping().items()}),
    "use_spot": ("use_spot", Node.boolean),
    "reservation": ("reservation", _optional_text),
    "flex_start": ("flex_start", Node.boolean),
}
_ARGUMENTS: dict[str, Callable[[Node], Any]] = {
    "runtime_version": _optional_text,
    "multi_host": Node.boolean,
    "gcp_queued_resource": Node.boolean,
    "flex_start": Node.boolean,
}
ALTERNATIVE_KEYS = ("accelerators", "topology", "accelerator_args", *_PLACE_KEYS, *_SIMPLE, *skypilot.RESOURCE_KEYS)
KEYS = (*ALTERNATIVE_KEYS, *_LIST_KEYS)


def alternatives(
    fields: dict[str, Node], overrides: dict[str, Node], notices: list[str]
) -> tuple[tuple[Resources, ...], bool]:
    """Every alternative, and whether their order is the user's."""
    layer = overrides if overrides.keys() & _LIST_KEYS else fields
    lists = {key: layer[key] for key in _LIST_KEYS if key in layer}
    if len(lists) > 1:
        raise lists["ordered"].error("any_of and ordered are both given.", "keep one.")
    entries = [_ABSENT]
    for key, node in lists.items():
        if not isinstance(node.value, list) or not 0 < len(entries := node.items()) <= MAX_ALTERNATIVES:
            raise node.error(
                f"{key} must list from 1 to {MAX_ALTERNATIVES} alternatives.", "start each with '- accelerators: ...'."
            )

    found: list[Resources] = []
    ordered = "ordered" in lists
    for entry in entries:
        own = _overlay(fields, skypilot.set_aside(entry.fields(ALTERNATIVE_KEYS), notices))
        if "accelerators" in overrides:
            own = {key: node for key, node in own.items() if key not in ("topology", "accelerator_args")}
        own = _overlay(own, overrides)
        accelerators = own.get("accelerators", _ABSENT)
        # SkyPilot tries a list of accelerators in order, and a set cheapest first.
        ordered |= isinstance(accelerators.value, list) and not lists
        for accelerator in _accelerators(accelerators) or [_ABSENT]:
            found.append(_resources(accelerator, own, notices))
            if len(found) > MAX_ALTERNATIVES:
                raise accelerator.error(f"There are over {MAX_ALTERNATIVES} alternatives.", "list fewer.")
    distinct = tuple(resources for index, resources in enumerate(found) if resources not in found[:index])
    return distinct, ordered and len(distinct) > 1


def _overlay(base: dict[str, Node], over: dict[str, Node]) -> dict[str, Node]:
    """`over` wins. Naming a place discards whatever `base` said at that level and below."""
    if "infra" in over:
        dropped: tuple[str, ...] = _PLACE_KEYS
    elif "cloud" in over:
        dropped = _PLACE_KEYS if "infra" in base or "cloud" in base else ()
    else:
        dropped = ("zone",) if "region" in over else ()
    merged = {key: node for key, node in base.items() if key not in dropped} | over
    if "labels" in base and "labels" in over:
        merged["labels"] = over["labels"].holding(base["labels"].mapping() | over["labels"].mapping())
    return merged


def _accelerators(node: Node) -> list[Node]:
    """One `NAME:COUNT` for each of the accelerators in a string, a list or a mapping."""
    requests = []
    for item in node.items():
        if isinstance(item.value, dict):
            requests += [n.holding(f"{name}:{n.text()}" if n.text() else name) for name, n in item.value.items()]
        else:
            requests.append(item)
    return requests


def _resources(accelerator: Node, fields: dict[str, Node], notices: list[str]) -> Resources:
    values = {field: convert(fields[key]) for key, (field, convert) in _SIMPLE.items() if key in fields}
    arguments = fields.get("accelerator_args", _ABSENT).fields((*_ARGUMENTS, "tpu_vm", "tpu_name"))
    arguments = skypilot.set_aside(arguments, notices)
    if "tpu_vm" in arguments and not arguments["tpu_vm"].boolean():
        raise arguments["tpu_vm"].error("Only TPU VMs are supported, not TPU Nodes.", "remove tpu_vm.")
    values |= {key: convert(arguments[key]) for key, convert in _ARGUMENTS.items() if key in arguments}
    shape = _shape(accelerator, fields.get("topology", _ABSENT), arguments.get("multi_host", _ABSENT))
    return Resources.model_construct(shape=shape, infra=_infra(fields), **values)


def _shape(accelerator: Node, topology: Node, multi_host: Node) -> Shape:
    name, edges = accelerator.text(), topology.text() or None
    split = None if multi_host.value is None else multi_host.boolean()
    # A complaint carries the line of the first key without which it would not have arisen.
    if split is not None and _resolves(name, edges):
        blamed = multi_host
    else:
        blamed = topology if edges and _resolves(name, None) else accelerator
    return blamed.locate(lambda: resolve(name, edges, multi_host=split))


def _resolves(name: str, topology: str | None) -> bool:
    try:
        resolve(name, topology)
    except SpecError:
        return False
    return True


def _infra(fields: dict[str, Node]) -> Infra | None:
    given = {key: fields[key] for key in _PLACE_KEYS if key in fields and fields[key].text() not in ("", "*")}
    if not given:
        return None
    if "infra" in given and "cloud" in given:
        raise given["cloud"].error("infra and cloud are both given.", "keep infra.")
    provider = given.get("infra") or given.get("cloud")
    narrower = [given[key] for key in ("region", "zone") if key in given]
    if provider:
        start = str(provider.parsed(Infra.parse))
    else:
        place = narrower[0].text().lower()
        start = next((cloud for cloud, pattern in _REGIONS.items() if re.fullmatch(pattern, place)), "")
        if not start:
            raise narrower[0].error(f"It is unclear which cloud has {place[:40]!r}.", "write infra: CLOUD/REGION.")
    if "/" in start and narrower and ("region" in given or start.count("/") > 1):
        raise narrower[0].error(f"infra already names a place, so {narrower[0].key} cannot.", "keep one of them.")
    text = "/".join([start, *(node.text() for node in narrower)])
    return (provider or narrower[0]).locate(lambda: Infra.parse(text))
