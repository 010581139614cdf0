"""Turns the common pod into one host: its command, its peers, and its place in a slice."""

import copy
import re
from importlib.resources import files
from typing import Any

from acc_jupyter.protocol.mounts import DISPOSABLE
from acc_jupyter.providers import boot
from acc_jupyter.providers.kubernetes import storage
from acc_jupyter.providers.kubernetes.names import SLICE, Names
from acc_jupyter.providers.kubernetes.placement import REQUIRED
from acc_jupyter.spec import Spec

SCRIPT = (files(__package__) / "host.sh").read_text()
FOLDER = "/acc/host"
_BOOT_VARIABLE = re.compile(r"(PIP|UV|SSL_CERT)_\w+|(HTTPS?|ALL|NO)_PROXY|\w+_CA_BUNDLE|ACC_PYTHON", re.I | re.A)
_TPU_PORT, _MEGASCALE_PORT = 8471, 8081


def boot_variables(spec: Spec) -> dict[str, str]:
    """The `envs` that installing the runtime needs. They go in the Secret: an index's URL may hold a password."""
    return {name: value for name, value in spec.envs.items() if _BOOT_VARIABLE.fullmatch(name)}


def tpu_variables(names: Names, rank: int) -> dict[str, str]:
    """What libtpu needs and GKE's device plugin gives only to Jobs."""
    site = names.record.site
    if site.shape.kind != "tpu":
        return {}
    index, worker = divmod(rank, site.shape.hosts)
    peers = [names.address(rank - worker + other) for other in range(site.shape.hosts)]
    variables = {
        "TPU_NAME": site.slice_name(rank),
        "TPU_WORKER_ID": str(worker),
        "TPU_WORKER_HOSTNAMES": ",".join(peers),
    }
    if site.shape.family == "tpu7x" and len(peers) > 1:
        addresses = ",".join(f"{peer}:{_TPU_PORT}" for peer in peers)
        variables |= {"TPU_PROCESS_ADDRESSES": addresses, "TPU_PROCESS_PORT": str(_TPU_PORT)}
    if site.num_nodes > 1:
        variables |= {
            "MEGASCALE_NUM_SLICES": str(site.num_nodes),
            "MEGASCALE_SLICE_ID": str(index),
            "MEGASCALE_COORDINATOR_ADDRESS": names.address(0),
            "MEGASCALE_PORT": str(_MEGASCALE_PORT),
        }
    return variables


def literal(*words: str) -> list[str]:
    """The kubelet expands `$(NAME)` in a command, and halves `$$`."""
    return [word.replace("$", "$$") for word in words]


def from_field(name: str, path: str) -> dict[str, Any]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def from_secret(names: Names, name: str, key: str) -> dict[str, Any]:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": names.secret, "key": key}}}


def host(template: dict[str, Any], names: Names, spec: Spec, rank: int, slice_key: str) -> dict[str, Any]:
    site, pod = names.record.site, copy.deepcopy(template)
    group = names.slice(rank // site.shape.hosts)
    pod["metadata"]["labels"] |= names.labels | {SLICE: group}
    variables = boot.host_variables(site, rank, names.address(0)) | tpu_variables(names, rank) | {DISPOSABLE: "1"}
    container = pod["spec"]["containers"][0]
    container["command"] = literal(
        "sh", "-c", SCRIPT, "acc", boot.LEASE, str(boot.BOOT_SECONDS), *boot.boot_command(FOLDER)
    )
    container["env"] = [
        *({"name": name, "value": value} for name, value in variables.items()),
        *(from_field(name, "status.podIP") for name in ("ACC_ADDRESS", "ACC_HUB_ADDRESS")),
        *(from_secret(names, name, f"env.{name}") for name in boot_variables(spec)),
        *container.get("env", ()),
    ]
    container["volumeMounts"].append({"name": "acc-boot", "mountPath": "/acc-boot", "readOnly": True})
    items = [{"key": key, "path": key} for key in ("bundle", "key")]
    pod["spec"]["volumes"].append({"name": "acc-boot", "secret": {"secretName": names.secret, "items": items}})
    storage.attach(pod, names, spec)
    if site.shape.hosts > 1:
        _keep_to_one_slice(pod["spec"].setdefault("affinity", {}), group, slice_key)
    return pod


def _keep_to_one_slice(affinity: dict[str, Any], group: str, slice_key: str) -> None:
    """The first pod placed takes a slice for its group and bars every other group, in any namespace.

    The scheduler places pods one at a time, so two launches can never hold half of a slice each.
    """
    together = {"topologyKey": slice_key, "labelSelector": {"matchLabels": {SLICE: group}}}
    others = [{"key": SLICE, "operator": "Exists"}, {"key": SLICE, "operator": "NotIn", "values": [group]}]
    apart = {"topologyKey": slice_key, "labelSelector": {"matchExpressions": others}, "namespaceSelector": {}}
    for kind, term in (("podAffinity", together), ("podAntiAffinity", apart)):
        affinity.setdefault(kind, {}).setdefault(REQUIRED, []).append(term)
