"""A cluster's condition, from the states of its queued resource, its nodes and its last operation."""

from typing import Any

from acc_jupyter.errors import LaunchError, Unavailable
from acc_jupyter.providers.base import Condition
from acc_jupyter.providers.gcp import orders
from acc_jupyter.providers.gcp.api import Api
from acc_jupyter.providers.gcp.failures import TRY_ELSEWHERE
from acc_jupyter.providers.machines import labels
from acc_jupyter.records import Record

_TAKEN_AWAY = {
    "PREEMPTED": "The TPU was preempted.",
    "TERMINATED": "Google terminated the TPU, for maintenance or at the end of its life.",
    "UNKNOWN": "The TPU broke, and its repair failed.",
    "HIDING": "Google has suspended the TPU.",
    "HIDDEN": "Google has suspended the TPU.",
}


def template(queued: Any) -> Any:
    """A queued resource has no labels but those of the node that it asks for."""
    return next((each.node for each in queued.tpu.node_spec), None)


def own_queued(api: Api, record: Record) -> Any:
    queued = api.queued(record.place["zone"], labels.resource_name(record))
    return queued if queued and _is_ours(template(queued), record) else None


def own_nodes(api: Api, record: Record) -> list[Any]:
    nodes = (api.node(record.place["zone"], name) for name in orders.node_names(record))
    return [node for node in nodes if node and ("existing" in record.place or _is_ours(node, record))]


def condition(api: Api, record: Record, operation_name: str | None) -> Condition:
    # The operation is read first: once it is done, whatever it made is there to be seen.
    operation = api.operation(operation_name) if operation_name else None
    found = _of_queued(api, record) if orders.is_queued(record) else _of_nodes(api, record)
    if operation is None or found.state not in ("gone", "stopped"):
        return found
    if not operation.done:
        return Condition("pending", "Cloud TPU is working on the request.", patient=True)
    if operation.error.code:
        error = api.failure(operation.error, record.infra)
        return Condition("stopped" if found.state == "stopped" else "failed", error.cause, error)
    return found


def _is_ours(node: Any, record: Record) -> bool:
    return node is not None and node.labels.get(labels.ID) == record.id


def _of_queued(api: Api, record: Record) -> Condition:
    queued = own_queued(api, record)
    match queued.state.state.name if queued else "DELETING":
        case "DELETING":
            return Condition("gone")
        case "ACTIVE":
            return _of_nodes(api, record)
        case "FAILED":
            error = api.failure(queued.state.failed_data.error, record.infra)
            return Condition("failed", error.cause, error)
        case "SUSPENDING" | "SUSPENDED":
            by_google = queued.state.state_initiator.name == "SERVICE"
            return _taken_away(_TAKEN_AWAY["PREEMPTED"]) if by_google else _deleted("The TPU was deleted from outside.")
        case "PROVISIONING":
            return Condition("pending", "The queued resource is granted, and being provisioned.", patient=True)
        case _:
            return Condition("pending", f"The queued resource waits for capacity in {record.infra}.", patient=True)


def _of_nodes(api: Api, record: Record) -> Condition:
    nodes = [node for node in own_nodes(api, record) if node.state.name != "DELETING"]
    if not nodes:
        return Condition("gone")
    if len(nodes) < record.site.num_nodes:
        return _deleted("One of the slices has been deleted.")
    for node in nodes:
        if node.state.name in _TAKEN_AWAY:
            return _taken_away(_TAKEN_AWAY[node.state.name])
    for node in nodes:
        if node.state.name in ("STOPPING", "STOPPED"):
            return Condition("stopped", "Its disk is kept.")
        if node.state.name != "READY":
            return Condition("pending", f"The TPU is {node.state.name.lower()}. {node.health_description}".strip())
        if node.health.name == "UNHEALTHY_MAINTENANCE":
            return Condition("pending", "The TPU is under maintenance.")
    return Condition("running")


def _deleted(reason: str) -> Condition:
    return Condition("failed", reason, LaunchError(reason, "launch it again."))


def _taken_away(reason: str) -> Condition:
    return Condition("failed", reason, Unavailable(reason, TRY_ELSEWHERE))
