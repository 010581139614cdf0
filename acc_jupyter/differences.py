"""How a spec's hardware differs from that of the cluster which already has its name."""

import hashlib

from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec

_HARDWARE_KEYS = (
    "cpus",
    "memory_gib",
    "disk_gib",
    "instance_type",
    "image_id",
    "use_spot",
    "reservation",
    "runtime_version",
)


def asked_of_hardware(spec: Spec, resources: Resources) -> dict[str, str]:
    asked = {key: getattr(resources, key) for key in _HARDWARE_KEYS} | {
        "volumes": spec.volumes,
        "existing": spec.existing,
    }
    asked |= {
        f"{name}.{key}": value
        for name in ("kubernetes", "gcp", "aws")
        if name not in spec.from_config
        for key, value in getattr(spec, name).fields().items()
    }
    if asked.get("kubernetes.pod_config"):  # it may hold anything, so only a digest is kept
        asked["kubernetes.pod_config"] = hashlib.sha256(repr(asked["kubernetes.pod_config"]).encode()).hexdigest()[:8]
    return {key: str(value) for key, value in asked.items() if value}


def _differences(record: Record, spec: Spec, resources: Resources) -> list[str]:
    site, wanted = record.site, resources.shape
    if wanted.kind == "cpu" and (spec.existing or resources.instance_type or resources.reservation):
        wanted = site.shape  # what is named brings its own accelerators
    infra = str(resources.infra or record.infra)
    # Eight chips come as one host or two, and a provider may choose where the spec has not.
    split_matters = wanted.label == site.shape.label and (resources.multi_host is not None or wanted.hosts > 1)
    pairs = {
        "accelerators": (site.shape.label, wanted.label),
        "topology": (site.shape.topology, wanted.topology if wanted.label == site.shape.label else site.shape.topology),
        "hosts in a slice": (site.shape.hosts, wanted.hosts if split_matters else site.shape.hosts),
        "num_nodes": (site.num_nodes, spec.num_nodes),
        "infra": (record.infra, record.infra if f"{record.infra}/".startswith(f"{infra}/") else infra),
        "simulate": (site.simulate, spec.simulate or bool(resources.infra and resources.infra.kind == "sim")),
    }
    asked = asked_of_hardware(spec, resources)
    pairs |= {
        key: (record.hardware.get(key, "unset"), asked.get(key, "unset"))
        for key in record.hardware.keys() | asked.keys()
    }
    return [f"{key} is {has}, and the spec asks for {wants}" for key, (has, wants) in pairs.items() if has != wants]


def nearest(record: Record, spec: Spec) -> Resources:
    return min(spec.alternatives, key=lambda each: len(_differences(record, spec, each)))


def between(record: Record, spec: Spec) -> list[str]:
    return _differences(record, spec, nearest(record, spec))
