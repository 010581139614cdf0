"""Keys of SkyPilot's task format that have no counterpart here. None is dropped in silence."""

from acc_jupyter.spec.nodes import Node

_NO_EFFECT = {
    "disk_tier": "the infra's default disk type is used",
    "network_tier": "the infra's default network is used",
    "ports": "no port is opened to the network; reach one with %acc_forward",
    "job_recovery": "it is for SkyPilot's managed jobs; see recover",
    "priority": "it orders SkyPilot's managed jobs; for Kueue, set priority under kubernetes",
    "inputs": "it only feeds SkyPilot's cost estimate",
    "outputs": "it only feeds SkyPilot's cost estimate",
    "tpu_name": "the TPU is named after the cluster",
    "provision_timeout": "a launch waits as long as --timeout says",
    "wait_for": "cells, jobs and shells all count as activity",
}
_REFUSED = {
    "service": ("nothing here serves replicas", "remove it, and reach a server with %acc_forward."),
    "pool": ("there are no worker pools", "remove it, and submit jobs to a cluster."),
    "job": ("it configures SkyPilot's managed jobs", "remove it, and bound the wait with --timeout."),
    "event_callback": ("the script would never run", "remove it, or call the script from run."),
    "managed_secrets": ("they are kept by SkyPilot's server", "list them under secrets."),
    "api_server_access": ("there is no SkyPilot server to reach", "remove it."),
    "volume_mounts": ("it is internal to SkyPilot", "use volumes."),
    "file_mounts_mapping": ("it is internal to SkyPilot", "use file_mounts."),
    "experimental": ("its settings would not be applied", "move pod_config under kubernetes, and remove the rest."),
    "max_hourly_cost": ("the price would not be capped", "cap the total with budget."),
    "ephemeral_storage": ("the space would not be reserved", "use disk_size."),
    "local_disk": ("the disk would not be attached", "choose an instance_type that has one."),
    "priority_class": ("the class would not be set", "set priority, or pod_config, under kubernetes."),
    "hook_timeout": ("the hook would not get that long", "remove it; the timeout command can bound the hook."),
}

TASK_KEYS = (
    *("inputs", "outputs", "service", "pool", "job", "event_callback", "managed_secrets", "api_server_access"),
    *("volume_mounts", "file_mounts_mapping", "experimental"),
)
RESOURCE_KEYS = (
    *("disk_tier", "network_tier", "ports", "job_recovery", "priority", "priority_class", "max_hourly_cost"),
    *("ephemeral_storage", "local_disk"),
)


def set_aside(fields: dict[str, Node], notices: list[str]) -> dict[str, Node]:
    """The fields that we act on. Each of the others adds a notice, or is refused if it could change the result."""
    for key, node in fields.items():
        if key in _REFUSED:
            reason, next_step = _REFUSED[key]
            raise node.error(f"SkyPilot's {key} is not supported: {reason}.", next_step)
        if key in _NO_EFFECT:
            notices.append(f"{key} is ignored: {_NO_EFFECT[key]}.")
    return {key: node for key, node in fields.items() if key not in _NO_EFFECT}


def kubernetes_settings(config: Node, notices: list[str]) -> dict[str, Node]:
    """What a task's `config` block says, as keys of our `kubernetes` section."""
    settings: dict[str, Node] = {}
    for section, body in config.mapping().items():
        for key, node in body.mapping().items() if isinstance(body.value, dict | None) else [("", body)]:
            match section, key:
                case "kubernetes", "pod_config" | "namespace":
                    settings[key] = node
                case "kubernetes", "kueue" | "quota":
                    for queue in node.fields(("local_queue_name", "queue")).values():
                        settings["queue"] = queue
                case _, "provision_timeout":
                    set_aside({key: node}, notices)
                case _:
                    raise node.error(
                        f"SkyPilot's config.{f'{section}.{key}'.rstrip('.')[:60]} is not supported.",
                        "remove it, or say the same with the kubernetes, gcp, aws or autostop keys.",
                    )
    return settings
