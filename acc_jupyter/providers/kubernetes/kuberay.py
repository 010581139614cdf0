"""`kuberay: true`: the hosts as a RayCluster's workers, one group to a slice, beside a head that runs Ray alone."""

import shlex
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from acc_jupyter.hardware import CPU
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.providers.kubernetes import hosts, kueue, request
from acc_jupyter.providers.kubernetes.api import Api
from acc_jupyter.providers.kubernetes.names import SLICE, Names
from acc_jupyter.providers.kubernetes.objects import Named
from acc_jupyter.providers.kubernetes.pod_config import merge
from acc_jupyter.spec import Resources, Spec

HOST_INDEX = "ray.io/replica-host-index"
_GCS_PORT = 6379
_DELETE_ITSELF = (files(__package__) / "delete_itself.py").read_text()

Manifest = tuple[str, dict[str, Any]]


def manifests(spec: Spec, resources: Resources, target: request.Target, names: Names) -> list[Manifest]:
    """The RayCluster, then what it owns."""
    site, settings = names.record.site, spec.kubernetes
    account = settings.service_account or names.base
    template = request.template(spec, resources, target)
    cluster = names.manifest(
        apiVersion="ray.io/v1",
        kind="RayCluster",
        spec={
            "rayVersion": version("ray"),
            "authOptions": {"mode": "token", "secretName": names.secret},
            "headGroupSpec": _head_group(spec, resources, target, names),
            "workerGroupSpecs": [
                _worker_group(hosts.host(template, names, spec, first, target.slice_key), names, first, account)
                for first in range(0, site.hosts, site.shape.hosts)
            ],
        },
    )
    cluster["metadata"]["labels"] |= kueue.queue_labels(settings.queue, settings.priority)
    rule = {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "resourceNames": [names.base], "verbs": ["delete"]}
    binding = names.manifest(
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": names.base},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": names.namespace}],
    )
    return [
        ("rayclusters", cluster),
        ("roles", names.manifest(rules=[rule])),
        ("rolebindings", binding),
        *([] if settings.service_account else [("serviceaccounts", names.manifest())]),
        ("services", names.headless_service(selector={"ray.io/node-type": "head"})),
        # A template cannot give each pod a host name, so each gets a Service.
        *(("services", names.headless_service(names.host(rank), _labels(names, rank))) for rank in range(site.hosts)),
    ]


def dependants(names: Names) -> list[tuple[str, str]]:
    own = [(plural, names.base) for plural in ("rolebindings", "roles", "serviceaccounts", "services")]
    return own + [("services", names.host(rank)) for rank in range(names.record.site.hosts)]


def first_host(api: Api, names: Names) -> str:
    selector = ",".join(f"{key}={value}" for key, value in _labels(names, 0).items())
    for pod in api.items(names.ref("pods"), Named, labelSelector=selector, fieldSelector="status.phase=Running"):
        return pod.name
    raise ConnectionError(f"The first host of {names.record.name} is not running.")


def _labels(names: Names, rank: int) -> dict[str, str]:
    per_slice = names.record.site.shape.hosts
    return {SLICE: names.slice(rank // per_slice)} | ({HOST_INDEX: str(rank % per_slice)} if per_slice > 1 else {})


def _head_group(spec: Spec, resources: Resources, target: request.Target, names: Names) -> dict[str, Any]:
    modest = Resources(shape=CPU, cpus=0.5, image_id=resources.image_id, labels=resources.labels)
    anywhere = request.Target(target.resource if target.crowded else "", limited=target.limited)
    pod = request.template(spec.but(volumes={}), modest, anywhere)
    pod["metadata"]["labels"] |= names.labels
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
    pod["spec"]["containers"][0]["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    return {"rayStartParams": {"num-cpus": "0", "port": str(_GCS_PORT)}, "template": pod}


def _worker_group(pod: dict[str, Any], names: Names, first_rank: int, account: str) -> dict[str, Any]:
    shape, container = names.record.site.shape, pod["spec"]["containers"][0]
    script = f"{hosts.SCRIPT}python3 -c {shlex.quote(_DELETE_ITSELF)} {names.ref('rayclusters').path(names.base)}\n"
    container["env"].append({"name": "ACC_RAY_HEAD", "value": f"{names.base}:{_GCS_PORT}"})
    if shape.hosts > 1:
        worker_id = hosts.from_field("TPU_WORKER_ID", f"metadata.labels['{HOST_INDEX}']")
        container["env"] = merge(container["env"], [worker_id])
        script = (
            ': "${TPU_WORKER_ID:?KubeRay gave no host index: turn on its RayMultiHostIndexing feature gate}"\n'
            f"ACC_RANK=$((ACC_RANK + TPU_WORKER_ID)); {MARKER}={names.record.id}/$ACC_RANK\n{script}"
        )
    container["command"][2:3] = hosts.literal(script)
    # The operator's own probes would kill a host for not running Ray while it installs packages.
    for probe in ("livenessProbe", "readinessProbe"):
        container.setdefault(probe, {"exec": {"command": ["true"]}, "periodSeconds": 60, "timeoutSeconds": 30})
    pod["metadata"]["annotations"]["ray.io/overwrite-container-cmd"] = "true"
    pod["spec"] |= {"serviceAccountName": account, "automountServiceAccountToken": True}
    return {
        "groupName": f"slice-{first_rank // shape.hosts}",
        "numOfHosts": shape.hosts,
        # Fixed, because Ray's autoscaler would take a host that only holds variables for an idle one.
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), 1),
        "rayStartParams": {},
        "template": pod,
    }
