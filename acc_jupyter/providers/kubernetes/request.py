"""What every pod of a cluster asks of the scheduler and the kubelet. The fit check and the launch share it."""

import re
import sys
from importlib.metadata import version
from typing import Any

import msgspec

from acc_jupyter.errors import SpecError
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes import pod_config
from acc_jupyter.providers.kubernetes.devices import Selector
from acc_jupyter.providers.kubernetes.names import CONTAINER
from acc_jupyter.providers.kubernetes.placement import REQUIRED, Demand, Toleration
from acc_jupyter.spec import Resources, Spec

GIB = 2**30
LEAST = {"cpu": 1, "memory": 2 * GIB, "pods": 1}
"""What a host asks for when the spec does not say. It may use whatever else its node has to spare."""
HOME = "/home/acc"
_USER = 1000
_SUDO = re.compile(r"^([^#\n]*([;&|(]|\b(if|then|do|else)))?[ \t]*sudo\s", re.MULTILINE)
_TOLERATED = (known.TPU, known.GPU, *known.NEURON_DEVICES, known.NEURON_CORES)


class Target(msgspec.Struct, omit_defaults=True):
    """One way to name the hardware to one cluster."""

    resource: str = ""
    count: int = 0
    selector: Selector = {}
    slice_key: str = known.NODE_POOL
    avoid: tuple[str, ...] = ()
    """Slices of which only a part can be had. A pod that took that part would hold it in vain."""
    limited: tuple[str, ...] = ()
    """Resources for which the namespace's quota demands a limit."""
    crowded: bool = False
    """No node is free of taints, so a KubeRay head must share one with accelerators."""


def template(spec: Spec, resources: Resources, target: Target) -> dict[str, Any]:
    """A pod with no name, command or peers."""
    requests: dict[str, Any] = {
        "cpu": f"{round((resources.cpus or LEAST['cpu']) * 1000)}m",
        "memory": f"{round((resources.memory_gib or LEAST['memory'] / GIB) * 1024)}Mi",
    }
    if resources.disk_gib:
        requests["ephemeral-storage"] = f"{resources.disk_gib}Gi"
    accelerators = {target.resource: target.count} if target.count else {}
    folders = {"/acc": {}, HOME: {}, "/dev/shm": {"medium": "Memory"}}
    if resources.shape.kind == "tpu":
        folders["/tmp/tpu_logs"] = {}
    sources = {path: {"emptyDir": kind} for path, kind in folders.items()} | {
        HOME + path[1:] if path.startswith("~") else path: {"persistentVolumeClaim": {"claimName": claim}}
        for path, claim in spec.volumes.items()
    }
    container = {
        "name": CONTAINER,
        "image": _image(spec, resources),
        "resources": {"requests": requests | accelerators, "limits": dict(accelerators)},
        "env": [{"name": "HOME", "value": HOME}] if any(path.startswith("~") for path in spec.volumes) else [],
        "volumeMounts": [{"name": f"acc-{index}", "mountPath": path} for index, path in enumerate(sources)],
    }
    pod: dict[str, Any] = {
        "metadata": {
            "labels": dict(resources.labels),
            "annotations": {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 10,
            "enableServiceLinks": False,
            "automountServiceAccountToken": bool(spec.kubernetes.service_account),
            **({"serviceAccountName": spec.kubernetes.service_account} if spec.kubernetes.service_account else {}),
            "containers": [container],
            "volumes": [{"name": f"acc-{index}", **source} for index, source in enumerate(sources.values())],
            "tolerations": _tolerations(resources, target),
        },
    }
    pod = pod_config.merged(pod, spec.kubernetes.pod_config)
    asked = demand(pod).containers[0].resources
    if any(
        str(given.get(name)) != str(count)
        for name, count in accelerators.items()
        for given in (asked.requests, asked.limits)
    ):
        raise SpecError(f"pod_config changes the number of {target.resource}.", "set it with accelerators alone.")
    ours = pod["spec"]["containers"][0]["resources"]
    ours["limits"] = {name: asked.requests[name] for name in target.limited if name in asked.requests} | asked.limits
    _run_unprivileged(pod["spec"], bool(spec.volumes), bool(_SUDO.search(f"{spec.setup}\n{spec.run}")))
    _select(pod["spec"], resources, target)
    return pod


def demand(pod: dict[str, Any]) -> Demand:
    try:
        found = msgspec.convert(pod["spec"], Demand)
        found.requests()
    except (ValueError, msgspec.ValidationError) as error:
        raise SpecError(
            f"pod_config is not a valid Pod: {error}.", "correct it; a label's value needs quotes."
        ) from None
    return found


def usual_tolerations(config: dict[str, Any]) -> list[Toleration]:
    """The taints that keep nobody with this `pod_config` from a node's accelerators."""
    ours = [Toleration(key, "Exists") for key in (*_TOLERATED, *known.SPOT, known.QUEUED)]
    return ours + demand({"spec": config.get("spec") or {}}).tolerations


def _image(spec: Spec, resources: Resources) -> str:
    if resources.image_id:
        return resources.image_id.removeprefix("docker:")
    major, minor = sys.version_info[:2]
    # KubeRay starts each worker with a container of its own making that runs `ray`.
    return f"rayproject/ray:{version('ray')}-py{major}{minor}" if spec.kubernetes.kuberay else f"python:{major}.{minor}"


def _tolerations(resources: Resources, target: Target) -> list[dict[str, str]]:
    vendor = target.resource.partition("/")[0]
    keys = [key for key in _TOLERATED if key.startswith(f"{vendor}/")]
    keys += [*known.SPOT] * resources.use_spot + [known.QUEUED] * resources.flex_start
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]


def _run_unprivileged(pod: dict[str, Any], has_claims: bool, says_sudo: bool) -> None:
    """Meets the `restricted` Pod Security Standard, unless `pod_config` or a script asks for root."""
    container = pod["containers"][0]
    own = (pod.get("securityContext") or {}) | (container.get("securityContext") or {})
    if says_sudo and not own.keys() & {"runAsUser", "runAsNonRoot"}:
        pod["securityContext"] = (pod.get("securityContext") or {}) | {"runAsUser": 0}
        return
    if own.get("runAsUser") == 0 or own.get("privileged") or own.get("runAsNonRoot") is False:
        return
    settings = {"runAsNonRoot": True, "runAsUser": _USER, "seccompProfile": {"type": "RuntimeDefault"}}
    if has_claims:
        settings |= {"fsGroup": _USER, "fsGroupChangePolicy": "OnRootMismatch"}
    pod["securityContext"] = pod_config.merge(settings, pod.get("securityContext") or {})
    container["securityContext"] = pod_config.merge(
        {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}, container.get("securityContext") or {}
    )


def _select(pod: dict[str, Any], resources: Resources, target: Target) -> None:
    """Added after `pod_config`, which can then narrow the choice of nodes but never widen it."""
    equal = {key: values[0] for key, values in target.selector.items() if len(values) == 1}
    if clash := [key for key, value in equal.items() if pod.get("nodeSelector", {}).get(key, value) != value]:
        raise SpecError(f"pod_config's {clash[0]} contradicts the rest of the spec.", "remove it from nodeSelector.")
    pod["nodeSelector"] = pod.get("nodeSelector", {}) | equal
    expressions = [
        {"key": key, "operator": "In", "values": list(values)} if values else {"key": key, "operator": "DoesNotExist"}
        for key, values in target.selector.items()
        if key not in equal
    ]
    unwanted = {target.slice_key: list(target.avoid)} if target.avoid else {}
    if not resources.use_spot:
        unwanted |= {key: [value] for key, value in known.SPOT.items() if key not in pod["nodeSelector"]}
    expressions += [{"key": key, "operator": "NotIn", "values": values} for key, values in unwanted.items()]
    if expressions:
        required = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(REQUIRED, {})
        required["nodeSelectorTerms"] = [
            term | {"matchExpressions": [*term.get("matchExpressions", ()), *expressions]}
            for term in required.get("nodeSelectorTerms") or [{}]
        ]
