"""Nodes with the labels and resources that GKE and EKS give them. The real scheduler places pods on made-up ones."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from tests.kubernetes.rig import MADE_UP, Admin

GKE = "cloud.google.com/"
TPU, GPU, NEURON, CORES = "google.com/tpu", "nvidia.com/gpu", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"


def tpu_labels(kind: str, topology: str, pool: str, chips: int = 4) -> dict[str, str]:
    return {
        GKE + "gke-tpu-accelerator": kind,
        GKE + "gke-tpu-topology": topology,
        GKE + "gke-accelerator-count": str(chips),
        GKE + "gke-nodepool": pool,
    }


def taint(key: str, value: str = "present") -> dict[str, str]:
    return {"key": key, "value": value, "effect": "NoSchedule"}


def node(name: str, labels: dict[str, str], devices: dict[str, int], **changes: Any) -> dict[str, Any]:
    """`changes` are `ready`, `cordoned`, `taints`, and `allocatable` for what differs from the capacity."""
    capacity = {"cpu": "96", "memory": "384Gi", "pods": "110"} | {key: str(count) for key, count in devices.items()}
    taints = [taint(key) for key in devices if key in (TPU, GPU, NEURON)] + changes.get("taints", [])
    if not changes.get("ready", True):
        taints.append(taint("node.kubernetes.io/not-ready", ""))
    return {
        "metadata": {"name": name, "labels": labels | {MADE_UP: "true", "kubernetes.io/hostname": name}},
        "spec": {"unschedulable": changes.get("cordoned", False), "taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": capacity | changes.get("allocatable", {}),
            "conditions": [{"type": "Ready", "status": str(changes.get("ready", True))}],
        },
    }


class Fleet:
    """Made-up nodes, and other people's pods on them."""

    def __init__(self, admin: Admin, namespace: str) -> None:
        self._admin, self._namespace, self._numbers = admin, namespace, itertools.count()

    def add(self, labels: dict[str, str], devices: dict[str, int], name: str = "", **changes: Any) -> str:
        name = name or f"made-up-{next(self._numbers)}"
        body = node(name, labels, devices, **changes)
        self._admin.create("Node", name, **body)
        self._admin.patch("Node", name, spec=body["spec"])  # Admission may have tainted it as not ready.
        return name

    def slice(self, kind: str, topology: str, pool: str, hosts: int, chips: int = 4, **last: Any) -> list[str]:
        """`last` changes the last host."""
        labels = tpu_labels(kind, topology, pool, chips) | last.pop("labels", {})
        return [self.add(labels, {TPU: chips}, f"{pool}-{i}", **(last if i == hosts - 1 else {})) for i in range(hosts)]

    def h100(self, **changes: Any) -> str:
        return self.add({GKE + "gke-accelerator": "nvidia-h100-80gb"} | changes.pop("labels", {}), {GPU: 8}, **changes)

    def hold(self, node: str, limits: dict[str, Any], name: str = "", **spec: Any) -> str:
        name = name or f"tenant-{next(self._numbers)}"
        spec = {"nodeName": node, "containers": [container("main", limits)], **spec}
        self._admin.create("Pod", name, self._namespace, spec=spec)
        return name

    def remove(self) -> None:
        for one in self._admin.items("Node", labels=MADE_UP):
            self._admin.delete("Node", one["metadata"]["name"])


def container(name: str, limits: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"name": name, "image": "none", "resources": {"limits": limits}, **more}


@contextlib.contextmanager
def real_slice(admin: Admin, hosts: int = 2) -> Iterator[list[str]]:
    """Real nodes, dressed as a v5e slice of one host or two."""
    workers = [one for one in admin.items("Node", labels=f"!{MADE_UP}") if not one["spec"].get("taints")]
    names = [one["metadata"]["name"] for one in workers[:hosts]]
    labels = tpu_labels("tpu-v5-lite-podslice", f"2x{2 * hosts}", "real")

    def dress(labels: dict, chips: str | None, taints: list) -> None:
        for name in names:
            admin.patch("Node", name, metadata={"labels": labels}, spec={"taints": taints})
            admin.patch("Node", name, status={"capacity": {TPU: chips}, "allocatable": {TPU: chips}})

    dress(labels, "4", [taint(TPU)])
    try:
        yield names
    finally:
        dress(dict.fromkeys(labels), None, [])
