"""Keys of SkyPilot's task format that have another counterpart here, or none. None is dropped in silence."""

import shlex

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
    *("ephemeral_storage", "local_disk", "gpus"),
)


def set_aside(fields: dict[str, Node], notices: list[str]) -> dict[str, Node]:
    """The fields that we act on. Each of the others adds a notice, or is refused if it could change the result."""
    for key, node in fields.items():
        if key in _REFUSED:
            reason, next_step = _REFUSED[key]
            raise node.error(f"SkyPilot's {key} is not supported: {reason}.", next_step)
        if key in _NO_EFFECT:
            notices.append(f"{key} is ignored: {_NO_EFFECT[key]}.")
    if "gpus" in fields and "accelerators" in fields:
        raise fields["gpus"].error("gpus and accelerators are both given.", "keep one.")
    return {"accelerators" if key == "gpus" else key: node for key, node in fields.items() if key not in _NO_EFFECT}


def checkout(workdir: Node) -> str:
    """A `workdir` that names a Git repository, as the first line of `setup`."""
    fields = workdir.fields(("url", "ref"))
    url, ref = (fields[key].text() if key in fields else "" for key in ("url", "ref"))
    if not url:
        raise workdir.error("workdir is a local folder, or a repository's url and ref.", "add 'url: https://...'.")
    fetch = shlex.join(["git", "fetch", "-q", "--depth", "1", "--", url, ref or "HEAD"])
    return f"git init -q && {fetch} && git checkout -qf FETCH_HEAD || exit\n"


def provider_settings(config: Node, notices: list[str]) -> dict[str, dict[str, Node]]:
    """What a task's `config` block says, as keys of our provider sections."""
    kubernetes: dict[str, Node] = {}
    gcp: dict[str, Node] = {}
    for section, body in config.mapping().items():
        for key, node in body.mapping().items() if isinstance(body.value, dict | None) else [("", body)]:
            match section.lower(), key.lower():
                case "kubernetes", "pod_config" | "namespace":
                    kubernetes[key.lower()] = node
                case "kubernetes", "kueue" | "quota":
                    for queue in node.fields(("local_queue_name", "queue")).values():
                        kubernetes["queue"] = queue
                # In capitals it is one of SkyPilot's ways to pass credentials, and no account's name.
                case "kubernetes", "remote_identity" if node.text().islower():
                    kubernetes["service_account"] = node
                case "gcp", "vpc_name":
                    gcp["network"] = node
                case "gcp", "subnet_names" if len(node.items()) == 1:
                    gcp["subnetwork"] = node.items()[0]
                case _, "provision_timeout":
                    set_aside({key.lower(): node}, notices)
                case _:
                    raise node.error(
                        f"SkyPilot's config.{f'{section}.{key}'.rstrip('.')[:60]} is not supported.",
                        "remove it, or say the same with the kubernetes, gcp, aws or autostop keys.",
                    )
    return {name: keys for name, keys in (("kubernetes", kubernetes), ("gcp", gcp)) if keys}
