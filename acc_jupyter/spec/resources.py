"""The keys that choose hardware, expanded into a list of alternatives."""

import itertools
import math
import re
from collections.abc import Callable
from typing import Any

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, resolve
from acc_jupyter.spec import accelerators, skypilot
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


def _instance_type(node: Node) -> str | None:
    # SkyPilot's stand-in for the machine that comes with a TPU.
    return None if node.text().lower() == "tpu-vm" else _optional_text(node)


_SIMPLE: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "cpus": ("cpus", _cpus),
    "memory": ("memory_gib", _gib),
    "disk_size": ("disk_gib", lambda node: math.ceil(_gib(node))),
    "instance_type": ("instance_type", _instance_type),
    "image_id": ("image_id", _optional_text),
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
        asked = own.get("accelerators", _ABSENT)
        # SkyPilot tries a list of accelerators in order, and a set cheapest first.
        ordered |= isinstance(asked.value, list) and not lists
        requests = accelerators.requests(asked, notices) or [_ABSENT]
        for accelerator, placed in itertools.product(requests, _by_region(own)):
            found.append(_resources(accelerator, placed, notices))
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
    places = {key for key in ("region", "zone") if key in over and (over[key].final or over[key].text().strip("*"))}
    if "infra" in base and "infra" not in dropped and places:
        provider, *place = base["infra"].text().split("/")
        merged["infra"] = base["infra"].holding("/".join([provider, *place[: "region" not in places]]))
    if "labels" in base and "labels" in over:
        merged["labels"] = over["labels"].holding(base["labels"].mapping() | over["labels"].mapping())
    return merged


def _by_region(fields: dict[str, Node]) -> list[dict[str, Node]]:
    """An `image_id` for each region makes an alternative of each region that the infra allows."""
    images = fields.get("image_id", _ABSENT)
    if not isinstance(images.value, dict):
        return [fields]
    infra = _infra(fields)
    if infra and infra.place:
        if not (image := images.value.get(infra.place.partition("/")[0])):
            raise images.error(f"image_id has no image for {str(infra)[:60]}.", "add one, or choose another region.")
        return [fields | {"image_id": image}]
    if not images.value or not all(map(_cloud_of, images.value)):
        raise images.error("image_id takes one image, or one for each region.", "write 'us-east-1: ami-...'.")
    return [fields | {"region": image.holding(region), "image_id": image} for region, image in images.value.items()]


def _resources(accelerator: Node, fields: dict[str, Node], notices: list[str]) -> Resources:
    # Empty text is how an override takes back what a file says.
    given = {key: node for key, node in fields.items() if not (node.final and node.value == "")}
    values = {field: convert(given[key]) for key, (field, convert) in _SIMPLE.items() if key in given}
    arguments = fields.get("accelerator_args", _ABSENT).fields((*_ARGUMENTS, "tpu_vm", "tpu_name"))
    arguments = skypilot.set_aside(arguments, notices)
    if "tpu_vm" in arguments and not arguments["tpu_vm"].boolean():
        raise arguments["tpu_vm"].error("Only TPU VMs are supported, not TPU Nodes.", "remove tpu_vm.")
    values |= {key: convert(arguments[key]) for key, convert in _ARGUMENTS.items() if key in arguments}
    shape = _shape(accelerator, fields.get("topology", _ABSENT), arguments.get("multi_host", _ABSENT))
    return Resources(shape=shape, infra=_infra(fields), **values)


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


def _cloud_of(place: str) -> str | None:
    return next((cloud for cloud, pattern in _REGIONS.items() if re.fullmatch(pattern, place.lower())), None)


def _owner(node: Node, place: str) -> str:
    if not (cloud := _cloud_of(place)):
        raise node.error(f"It is unclear which cloud has {place[:40]!r}.", "write infra: CLOUD/REGION.")
    return cloud


def _infra(fields: dict[str, Node]) -> Infra | None:
    given = {key: fields[key] for key in _PLACE_KEYS if key in fields and fields[key].text() not in ("", "*")}
    if not given:
        return None
    if "infra" in given and "cloud" in given:
        raise given["cloud"].error("infra and cloud are both given.", "keep infra.")
    provider = given.get("infra") or given.get("cloud")
    if provider and provider.text().startswith("*/"):
        place = provider.text().lstrip("*/")
        if not place:
            return _infra({key: node for key, node in given.items() if node is not provider})
        provider = provider.holding(f"{_owner(provider, place.partition('/')[0])}/{place}")
    narrower = [given[key] for key in ("region", "zone") if key in given]
    start = str(provider.parsed(Infra.parse)) if provider else _owner(narrower[0], narrower[0].text())
    if "/" in start and narrower and ("region" in given or start.count("/") > 1):
        raise narrower[0].error(f"infra already names a place, so {narrower[0].key} cannot.", "keep one of them.")
    text = "/".join([start, *(node.text() for node in narrower)])
    return (provider or narrower[0]).locate(lambda: Infra.parse(text))
