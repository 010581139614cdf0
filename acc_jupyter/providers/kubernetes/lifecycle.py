"""Creates, finds and removes a cluster's objects.

The head pod, or the RayCluster, owns all the others, so that deleting it by any means leaves nothing.
"""

from typing import Any

import msgspec
import tenacity

from acc_jupyter import threads
from acc_jupyter.errors import AccError, LaunchError, QuotaExceeded, SpecError
from acc_jupyter.protocol.site import ray_token
from acc_jupyter.providers import boot
from acc_jupyter.providers.base import Offer
from acc_jupyter.providers.kubernetes import condition, hosts, kuberay, kueue, request, storage
from acc_jupyter.providers.kubernetes.api import Api, Ref, Refused, unless
from acc_jupyter.providers.kubernetes.names import ID, OWNER, RANK, Names, owner_label, ref
from acc_jupyter.providers.kubernetes.objects import Named, Pod, Secret
from acc_jupyter.providers.kubernetes.pod_config import merge
from acc_jupyter.records import Record
from acc_jupyter.spec import Spec

START_SECONDS, QUEUED_START_SECONDS = 3600, 24 * 3600
"""How long pods may take to start before they are deleted, with or without a notebook."""
GONE_SECONDS = 20

Owners = list[dict[str, str]]


class _Made(Named):
    kind: str = ""


def create(api: Api, record: Record, spec: Spec, offer: Offer) -> None:
    try:
        _create(api, Names(record), spec, offer)
    except Refused as error:
        raise _explained(error, api, record) from None


def _create(api: Api, names: Names, spec: Spec, offer: Offer) -> None:
    target = msgspec.json.decode(offer.place["target"], type=request.Target)
    template = request.template(spec, offer.resources, target)
    site = names.record.site
    storage.create_buckets(spec, names.record)
    claim, first_time = _claim_name(api, names, spec)
    deadline = _arm_deadline(api, names, template, offer) if first_time else []
    if names.kuberay:
        first, *rest = kuberay.manifests(spec, offer.resources, target, names)
    else:
        first, *rest = [("pods", _pod(template, names, spec, rank, target.slice_key)) for rank in range(site.hosts)]
        rest.append(("services", names.headless_service()))
    rest += storage.claims(names, spec, template)
    owners = _put(api, names, *first, deadline)
    api.patch(names.ref("secrets"), names.secret, {"metadata": {"ownerReferences": owners, "uid": claim.metadata.uid}})
    unless(403, 404)(_put)(api, names, "networkpolicies", _fence(names), owners)
    # The Service first, or the hosts' first look-ups would be cached as failures.
    for plural, manifest in sorted(rest, key=lambda pair: pair[0] == "pods"):
        # Nothing in a namespace can own a PersistentVolume.
        _put(api, names, plural, manifest, [] if plural == "persistentvolumes" else owners)


def _put(api: Api, names: Names, plural: str, manifest: dict[str, Any], owners: Owners) -> Owners:
    """Create it unless it is there, and return a reference by which it can own others."""
    where = names.ref(plural)
    manifest = merge(manifest, {"metadata": {"ownerReferences": owners}})
    made = unless(409)(api.create)(where, manifest, _Made)
    if made is None and plural in ("pods", "rayclusters"):
        made = api.get(where, manifest["metadata"]["name"], _Made)
    return (
        [{"apiVersion": where.version, "kind": made.kind, "name": made.name, "uid": made.metadata.uid}] if made else []
    )


def _claim_name(api: Api, names: Names, spec: Spec) -> tuple[Secret, bool]:
    """The cluster's Secret, and whether it is new. An ended cluster gives its name up."""
    record, secrets = names.record, names.ref("secrets")
    data = {
        "bundle": boot.bundle(record.site),
        "key": record.key.encode(),
        "auth_token": ray_token(record.key.encode()).encode(),
        "record": msgspec.json.encode(msgspec.structs.replace(record, key="", workdir=None)),
        **{f"env.{name}": value.encode() for name, value in hosts.boot_variables(spec).items()},
    }
    manifest = names.manifest(names.secret, data=data, immutable=True)
    if made := unless(409)(api.create)(secrets, manifest, Secret):
        return made, True
    holder = api.get(secrets, names.secret, Secret)
    if holder.metadata.labels.get(ID) == record.id:
        return holder, False
    other = _record_in(holder, api)
    pods = api.items(names.ref("pods"), Pod, labelSelector=f"{ID}={holder.metadata.labels.get(ID, '')}")
    ended = all(map(condition.is_over, pods))
    if other is None or not ended or (not pods and api.age(holder.metadata.creation_timestamp) < 120):
        raise LaunchError(
            f"You already have a cluster called {record.name} in namespace {names.namespace} of {api.infra}.",
            f"use it with %acc_attach {record.name}, or choose another name.",
        )
    release(api, other)
    return api.create(secrets, manifest, Secret), True


def _arm_deadline(api: Api, names: Names, template: dict[str, Any], offer: Offer) -> Owners:
    """A pod that never starts has no lease, yet holds its node. A Job of no pods, which deletes itself, owns it.

    A pod's own deadline could never be lifted. Where we may not make the Job or undo its ownership, we do without.
    """
    pod = template["spec"]
    container = {
        key: value for key, value in pod["containers"][0].items() if key in ("name", "image", "securityContext")
    }
    job = {
        "parallelism": 0,
        "completions": 1,
        "activeDeadlineSeconds": START_SECONDS
        if offer.supply == "free" and "queue" not in offer.place
        else QUEUED_START_SECONDS,
        "ttlSecondsAfterFinished": 0,
        "template": {
            "spec": {"restartPolicy": "Never", "containers": [container], "securityContext": pod.get("securityContext")}
        },
    }
    if not api.may("patch", names.root[0]):
        return []
    return unless(400, 403, 422)(_put)(api, names, "jobs", names.manifest(spec=job), []) or []


def lift_deadline(api: Api, names: Names) -> None:
    """Once the hosts run, their leases take over."""
    # Not by orphaning: a garbage collector that has yet to see what the Job owns would later delete it.
    if unless(403, 404)(api.patch)(*names.root, {"metadata": {"ownerReferences": None}}):
        unless(403)(api.delete)(names.ref("jobs"), names.base)


def _pod(template: dict[str, Any], names: Names, spec: Spec, rank: int, slice_key: str) -> dict[str, Any]:
    pod, settings = hosts.host(template, names, spec, rank, slice_key), spec.kubernetes
    labels = {RANK: str(rank)} | kueue.queue_labels(settings.queue, settings.priority)
    if settings.queue:
        pod = merge(pod, {"metadata": kueue.pod_group(names.base, names.record.site.hosts)})
    identity = {"hostname": f"host-{rank}", "subdomain": names.base}
    return dict(merge(pod, {"metadata": {"name": names.host(rank), "labels": labels}, "spec": identity}))


def _fence(names: Names) -> dict[str, Any]:
    """Ray and JAX are open to the cluster's own pods alone. The hub's port asks every caller for the key."""
    ours = {"matchLabels": {ID: names.record.id}}
    ingress = [{"from": [{"podSelector": ours}]}, {"ports": [{"port": names.record.site.port}]}]
    return names.manifest(spec={"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress})


def _explained(error: Refused, api: Api, record: Record) -> AccError:
    where = f"Namespace {record.place['namespace']} of {api.infra}"
    if error.code == 403 and "exceeded quota" in error.message:
        return QuotaExceeded(f"{where} is over its quota: {error.message}", "ask for less, or have the quota raised.")
    if error.code == 404:
        return SpecError(f"{api.infra} refused: {error.message}", "correct kubernetes.namespace.")
    if error.code in (400, 422) or (error.code == 403 and "cannot " not in error.message):
        return LaunchError(f"{where} does not admit the cluster: {error.message}", "adjust the spec or its pod_config.")
    return error


def _record_in(secret: Secret, api: Api) -> Record | None:
    try:
        record = msgspec.json.decode(secret.data["record"], type=Record)
        key = secret.data["key"].decode()
    except (KeyError, msgspec.DecodeError):
        return None
    # Another machine may know the same cluster by another name and address.
    place = record.place | {"namespace": secret.metadata.namespace, "server": api.server}
    return msgspec.structs.replace(record, key=key, infra=api.infra, place=place)


def find(api: Api, namespaces: set[str], owner: str) -> list[Record]:
    """The owner's clusters in these namespaces, and in any other where we can see their pods."""
    selector = f"{OWNER}={owner_label(owner, api.username())}"
    anywhere = unless(403)(api.items)(Ref("pods"), Named, labelSelector=selector) or []
    listings = [
        threads.start(unless(403)(api.items), ref("secrets", namespace), Secret, labelSelector=selector)
        for namespace in sorted(namespaces | {pod.metadata.namespace for pod in anywhere})
    ]
    secrets = [listing.result() for listing in listings]
    if all(found is None for found in secrets):
        raise api.refusal(403, b"your clusters cannot be listed", ref("secrets", min(namespaces)).permission("list"))
    return [record for found in secrets for secret in found or () if (record := _record_in(secret, api))]


def release(api: Api, record: Record) -> None:
    names = Names(record)
    if names.kuberay:
        api.delete(names.ref("rayclusters"), names.base)
    pods = api.items(names.ref("pods"), Named, labelSelector=names.selector)
    secrets = api.items(names.ref("secrets"), Named, labelSelector=names.selector)
    if not (pods or secrets):
        condition.check_same_server(api, names)
    objects = [("pods", pod.name) for pod in pods]
    objects += kuberay.dependants(names) if names.kuberay else [("services", names.base)]
    objects += storage.claimed(names)
    for plural, name in objects:
        api.delete(names.ref(plural), name)
    optional = [names.ref("networkpolicies"), names.ref("jobs")]
    if version := record.place.get("kueue"):
        optional.append(Ref("workloads", names.namespace, version))
    for where in optional:
        unless(403)(api.delete)(where, names.base)
    for secret in secrets:
        unless(409)(api.delete)(names.ref("secrets"), secret.name, preconditions={"uid": secret.metadata.uid})
    # So that the next launch finds the hardware free. A dead node's pods stay until it is removed.
    tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        wait=tenacity.wait_fixed(0.2),
        stop=tenacity.stop_after_delay(GONE_SECONDS),
        retry_error_callback=lambda _: None,
    )(api.items, names.ref("pods"), Named, labelSelector=names.selector)
