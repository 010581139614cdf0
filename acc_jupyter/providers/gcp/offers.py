"""Where Cloud TPU sells what, and for how much. It never knows whether there is stock."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import Shape, resolve, tpu
from acc_jupyter.providers.base import Inventory, Offer, Stock
from acc_jupyter.providers.gcp import access
from acc_jupyter.providers.gcp.api import Api
from acc_jupyter.providers.machines import scripts
from acc_jupyter.providers.machines.calls import at_once
from acc_jupyter.spec import Resources, Spec

_ZONES = {
    "v2": ("us-central1-a", "us-central1-b", "us-central1-c", "europe-west4-a", "asia-east1-c"),
    "v3": ("us-central1-a", "us-central1-b", "europe-west4-a"),
    "v4": ("us-central2-b",),
    "v5e": ("us-central1-a", "us-west4-a", "us-west1-c", "us-south1-a", "europe-west4-b"),
    "v5p": ("us-east5-a", "us-central1-a", "europe-west4-b"),
    "v6e": (
        "us-east5-b",
        "us-east5-a",
        "us-east1-d",
        "us-central1-b",
        "europe-west4-a",
        "asia-northeast1-b",
        "southamerica-west1-a",
    ),
}
"""Where to look when no zone is named. The API has the last word."""
_PRICED_REGIONS = ("us-central1", "us-central2", "us-east1", "us-east5", "us-west1", "us-west4")
_ROUTES = ("public", "iap", "internal")
_LABEL = re.compile(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}")


def refusal(spec: Spec, resources: Resources) -> str:
    """Why no zone could meet this, if so. Raises if the request makes no sense."""
    if spec.gcp.connect not in (None, *_ROUTES):
        raise SpecError(f"gcp.connect cannot be {spec.gcp.connect[:40]!r}.", f"write {', '.join(_ROUTES)}.")
    if spec.existing:
        _check_existing(spec)
        return ""
    for name, value in resources.labels.items():
        if not _LABEL.fullmatch(f"{name}={value}"):
            raise SpecError(
                f"Google Cloud does not allow the label {name}: {value}.",
                "use up to 63 lower-case letters, digits, '-' and '_', and start its name with a letter.",
            )
    if resources.use_spot and resources.reservation:
        raise SpecError("A TPU cannot be both spot and reserved.", "remove use_spot or reservation.")
    shape = resources.shape
    if shape.kind != "tpu":
        return f"gcp has only TPUs. For {shape.label} on Google Cloud, use GKE with infra: k8s."
    if shape.family not in _ZONES:
        return f"The Cloud TPU API does not offer {shape.family}. Use GKE, with infra: k8s."
    if shape.hosts != resolve(shape.name).hosts:
        return f"On Cloud TPU, {shape.name} is one host. Remove multi_host."
    return ""


def offers(api: Api, spec: Spec, resources: Resources, place: str) -> list[Offer]:
    common = {"project": api.project, **scripts.installer_variables(spec)}
    if spec.gcp.connect:
        common["connect"] = spec.gcp.connect
    if spec.gcp.connect == "iap":
        access.require_gcloud()
    if spec.existing:
        return [_existing(api, spec.existing, resources, place, common)]

    if resources.gcp_queued_resource or resources.reservation or spec.num_nodes > 1:
        common["queued"] = "yes"
    if resources.use_spot:
        common["spot"] = "yes"
    if spec.volumes:
        common["mounts"] = msgspec.json.encode(list(spec.volumes)).decode()
    shape = resources.shape
    zones = _zones(place, _ZONES[shape.family])
    zones = [zone for zone, sold in zip(zones, at_once(api.types, zones), strict=True) if tpu.cloud_type(shape) in sold]
    if not zones:
        detail = f"It does not offer {shape.name} to project {api.project}. Try {', '.join(_ZONES[shape.family])}."
        return [Offer(f"gcp/{place}".rstrip("/"), resources, "none", detail)]
    found = []
    for zone in zones:
        # Spot prices move, and a reservation's is a matter of contract.
        price = None if resources.use_spot or resources.reservation else _price(shape, zone)
        total = price and price * spec.num_nodes
        found.append(Offer(_infra(zone), resources, "unknown", price=total, place={**common, "zone": zone}))
    return found


def inventory(api: Api, place: str) -> Inventory:
    zones = _zones(place, sorted({zone for listed in _ZONES.values() for zone in listed}))
    stock = []
    for zone, sold in zip(zones, at_once(api.types, zones), strict=True):
        by_family: dict[str, list[Shape]] = {}
        for name in sold:
            with contextlib.suppress(SpecError):  # A kind that this version does not know.
                shape = resolve(name)
                by_family.setdefault(shape.family, []).append(shape)
        for family, shapes in sorted(by_family.items()):
            if zone in _ZONES.get(family, ()) or "/" in place:
                least, *_, most = sorted(shapes * 2, key=lambda each: each.chips)
                note = f"offered up to {most.name}"
                stock.append(Stock(_infra(zone), least.name, "slice", None, None, price=_price(least, zone), note=note))
    note = f"gcp: Cloud TPU reports neither stock nor quota. Prices are on-demand list prices of {tpu.PRICES_AS_OF}."
    return Inventory(stock, notes=[note])


def shape_of(node: Any) -> Shape:
    config = node.accelerator_config
    name = node.accelerator_type or config.type_.name.replace("_", "")
    return resolve(name, config.topology or None, multi_host=len(node.network_endpoints) > 1 or None)


def _check_existing(spec: Spec) -> None:
    if not re.fullmatch(r"[\w.~+%-]+", spec.existing or ""):
        raise SpecError(f"{spec.existing!r} is not a TPU's name.", "give its short name, and its zone in infra.")
    fixed = {"num_nodes", "use_spot", "reservation", "runtime_version", "gcp_queued_resource", "labels", "volumes"}
    if clashing := sorted(fixed & spec.stated()):
        raise SpecError(f"An existing TPU is used as it is, so {clashing[0]} cannot apply.", f"remove {clashing[0]}.")


def _existing(api: Api, name: str, resources: Resources, place: str, common: dict[str, str]) -> Offer:
    region, _, zone = place.partition("/")
    nodes = [
        node
        for node in api.listing("nodes", zone or "-", region)
        if node.name.endswith(f"/nodes/{name}") and f"/locations/{region}" in node.name
    ]
    if len(nodes) != 1:
        raise SpecError(
            f"Project {api.project} has {len(nodes) or 'no'} TPUs called {name} in {place or 'any zone'}.",
            "check `gcloud compute tpus tpu-vm list --zone=-`, and write infra: gcp/REGION/ZONE.",
        )
    zone, shape = nodes[0].name.split("/")[3], shape_of(nodes[0])
    if resources.shape.kind != "cpu" and resources.shape.name != shape.name:
        return Offer(_infra(zone), resources, "none", f"{name} is a {shape.name}, not a {resources.shape.label}.")
    resources = resources.but(shape=shape)
    if (state := nodes[0].state.name) != "READY":
        return Offer(_infra(zone), resources, "none", f"{name} is {state}, and only its owner starts or replaces it.")
    return Offer(_infra(zone), resources, "free", place={**common, "zone": zone, "existing": name})


def _zones(place: str, usual: Iterable[str]) -> list[str]:
    region, _, zone = place.partition("/")
    if place and not re.fullmatch(r"([a-z]+-[a-z]+[0-9]+)(/\1-[a-z0-9]+)?", place):
        raise SpecError(f"{place[:60]!r} is no region or zone of Google Cloud.", "write it as gcp/us-east5/us-east5-b.")
    if zone:
        return [zone]
    documented = [each for each in usual if not region or each.startswith(f"{region}-")]
    return documented or [f"{region}-{letter}" for letter in "abcd"]


def _infra(zone: str) -> str:
    return f"gcp/{zone.rpartition('-')[0]}/{zone}"


def _price(shape: Shape, zone: str) -> float | None:
    per_chip = tpu.GENERATIONS[shape.family].usd_per_chip_hour
    return per_chip * shape.chips if per_chip and zone.rpartition("-")[0] in _PRICED_REGIONS else None
