"""Merges the user's `pod_config` into our pod, keeping what the lease depends on."""

import copy
from typing import Any

from acc_jupyter.errors import SpecError

_OUR_CONTAINER = (None, "host", "ray-node")  # The last is what SkyPilot calls it.
_RESERVED = {
    "restartPolicy": "a restarted pod would outlive autostop",
    "activeDeadlineSeconds": "%acc_extend could not move it; time_limit does the same",
    "hostname": "the hosts find each other by name",
    "subdomain": "the hosts find each other by name",
    "command": "the pod runs our lease; put yours in setup or run",
    "args": "the pod runs our lease; put yours in setup or run",
}


def merged(pod: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Maps merge and a null removes a key. A list entry replaces its namesake, or is added."""
    config = copy.deepcopy(config)
    if unknown := config.keys() - {"metadata", "spec"}:
        raise SpecError(f"pod_config cannot hold {min(unknown)!r}.", "put it under metadata or spec, as in a Pod.")
    try:
        spec = config["spec"] = config.get("spec") or {}
        containers = spec.pop("containers", None) or [{}]
        ours = next((one for one in containers if one.get("name") in _OUR_CONTAINER), containers[0])
        if reserved := _RESERVED.keys() & {*spec, *ours}:
            raise SpecError(f"pod_config cannot set {min(reserved)}: {_RESERVED[min(reserved)]}.", "remove it.")
        # An ordinary container would keep the pod and its accelerators after ours has ended. A sidecar does not.
        if others := [one | {"restartPolicy": "Always"} for one in containers if one is not ours]:
            spec["initContainers"] = [*spec.get("initContainers", ()), *others]
        spec["containers"] = [ours | {"name": pod["spec"]["containers"][0]["name"]}]
        return dict(merge(pod, config))
    except (AttributeError, TypeError, KeyError):
        raise SpecError(
            "pod_config does not have the layout of a Pod.", "compare it with docs/kubernetes.md."
        ) from None


def merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict):
        result = base | {key: merge(base.get(key), value) for key, value in over.items() if value is not None}
        return {key: value for key, value in result.items() if over.get(key, value) is not None}
    if isinstance(base, list):
        entries = {_identity(entry) or index: entry for index, entry in enumerate(base)}
        for index, entry in enumerate([] + over, len(base)):  # noqa: RUF005  Text is no list.
            key = _identity(entry) or index
            entries[key] = merge(entries.get(key), entry) if key == "host" else entry
        return list(entries.values())
    return over


def _identity(entry: Any) -> str | None:
    return entry.get("mountPath") or entry.get("name") if isinstance(entry, dict) else None
