"""Kueue: a queue's quota, and a request's place in it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from acc_jupyter.errors import SpecError, did_you_mean
from acc_jupyter.providers.kubernetes import scaling
from acc_jupyter.providers.kubernetes.api import Api, Ref, unless
from acc_jupyter.providers.kubernetes.objects import Named, Part, Status, amount

GROUP = "kueue.x-k8s.io"
QUEUE_LABEL = f"{GROUP}/queue-name"


class _Amount(Part):
    name: str
    nominal_quota: str | float = 0
    total: str | float = 0


class _Flavor(Part):
    name: str
    resources: list[_Amount] = []


class _ResourceGroup(Part):
    flavors: list[_Flavor] = []


class _QueueSpec(Part):
    cluster_queue: str = ""
    resource_groups: list[_ResourceGroup] = []


class _QueueStatus(Status):
    pending_workloads: int = 0
    flavors_reservation: list[_Flavor] = []


class _Queue(Named):
    spec: _QueueSpec = msgspec.field(default_factory=_QueueSpec)
    status: _QueueStatus = msgspec.field(default_factory=_QueueStatus)


class _Workload(Named):
    status: Status = msgspec.field(default_factory=Status)


def queue_labels(queue: str | None, priority: str | None) -> dict[str, str]:
    return {key: value for key, value in ((QUEUE_LABEL, queue), (f"{GROUP}/priority-class", priority)) if value}


def pod_group(name: str, size: int) -> dict[str, Any]:
    """Metadata that has the pods admitted together, and their quota returned once they have ended."""
    return {
        "labels": {f"{GROUP}/pod-group-name": name},
        "annotations": {f"{GROUP}/pod-group-total-count": str(size), f"{GROUP}/retriable-in-group": "false"},
    }


def check_queue(api: Api, version: str | None, namespace: str, queue: str) -> None:
    """Without Kueue the label would mean nothing, and with a wrong name the pods would wait for ever."""
    if version is None:
        raise SpecError(f"{api.infra} does not have Kueue, so it has no queue {queue!r}.", "remove kubernetes.queue.")
    queues = unless(403)(api.items)(Ref("localqueues", namespace, version), Named)
    if queues is not None and queue not in (names := [one.name for one in queues]):
        raise SpecError(
            f"Namespace {namespace} of {api.infra} has no queue {queue!r}.{did_you_mean(queue, names)}",
            f"use one of {', '.join(names)}." if names else "ask an administrator for a LocalQueue.",
        )


def quota_notes(api: Api, namespace: str) -> list[str]:
    """A sentence for each of the namespace's queues."""
    version = scaling.api_groups(api).get(GROUP)
    if version is None:
        return []
    local, shared = Ref("localqueues", namespace, version), Ref("clusterqueues", version=version)
    queues = unless(403)(api.items)(local, _Queue)
    if queues is None:
        return [f"{api.infra}: its queues are unknown without {local.permission('list')}."]
    notes = []
    for queue in queues:
        backing = unless(403, 404)(api.get)(shared, queue.spec.cluster_queue, _Queue)
        quota = ", ".join(_quotas(backing)) if backing else f"its quota is unknown without {shared.permission('get')}"
        waiting = (backing or queue).status.pending_workloads
        notes.append(f"{api.infra}: queue {queue.name}: {quota or 'no accelerator quota'}; {waiting} waiting.")
    return notes


def _quotas(queue: _Queue) -> Iterator[str]:
    reserved = {
        (flavor.name, one.name): amount(one.total)
        for flavor in queue.status.flavors_reservation
        for one in flavor.resources
    }
    for flavor in (flavor for group in queue.spec.resource_groups for flavor in group.flavors):
        for one in flavor.resources:
            if "/" in one.name and (quota := amount(one.nominal_quota)):
                left = max(0, quota - reserved.get((flavor.name, one.name), 0))
                yield f"{left:g} of {quota:g} {one.name} free in {flavor.name}"


def waiting(api: Api, version: str, namespace: str, queue: str, owner: str) -> str:
    """Where the pod group or RayCluster called `owner` stands, as far as we may see."""
    facts = [f"Waiting in queue {queue}"]
    workloads = unless(403, 404)(api.items)(Ref("workloads", namespace, version), _Workload) or []
    workload = next((one for one in workloads if owner in one.name), None)
    pending = Ref("localqueues", namespace, f"visibility.{version}").path(queue, "pendingworkloads")
    line = unless(403, 404, 503)(api.read)(pending, dict[str, Any]) or {}
    for entry in line.get("items") or ():
        if owner in entry["metadata"]["name"]:
            facts[0] += f", number {entry['positionInClusterQueue'] + 1} in line"
    if workload and workload.status.condition("QuotaReserved", "True"):
        facts.append("quota is reserved, and nodes are being found")
    elif workload and (condition := workload.status.condition("QuotaReserved", "False")):
        facts.append(condition.message)
    return ": ".join(facts)
