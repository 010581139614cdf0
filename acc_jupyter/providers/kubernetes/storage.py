"""What `file_mounts` needs of a pod: buckets through the CSI drivers, and writable folders for copies."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from acc_jupyter import threads
from acc_jupyter.errors import InfraError, SpecError
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.providers import buckets
from acc_jupyter.providers.kubernetes import pod_config
from acc_jupyter.providers.kubernetes.api import Api, Ref, Refused
from acc_jupyter.providers.kubernetes.names import Names
from acc_jupyter.providers.kubernetes.objects import Named
from acc_jupyter.records import Record
from acc_jupyter.spec import Spec

DRIVERS = {"gcs": "gcsfuse.csi.storage.gke.io", "s3": "s3.csi.aws.com"}
_HOW_TO_GET = {
    "gcs": "enable GKE's GcsFuseCsiDriver add-on",
    "s3": "install the add-on aws-mountpoint-s3-csi-driver",
}
_DRIVERS, _VOLUMES = Ref("csidrivers", version="storage.k8s.io/v1"), Ref("persistentvolumes")
_WRITABLE = ("/tmp",)
_SIZE = {"storage": "1Gi"}  # Required, and ignored by the driver.


def _has_driver(api: Api, store: str) -> bool | None:
    """None if we may not ask."""
    try:
        return bool(api.get(_DRIVERS, DRIVERS[store], Named))
    except Refused as error:
        if error.code not in (403, 404):
            raise
        return None if error.code == 403 else False


def _is_privileged(spec: Spec) -> bool:
    pod = pod_config.merged({"spec": {"containers": [{"name": "host"}]}}, spec.kubernetes.pod_config)
    return bool((pod["spec"]["containers"][0].get("securityContext") or {}).get("privileged"))


def plan(api: Api, spec: Spec, namespace: str) -> dict[str, str]:
    """Entries for `Offer.place`. Raises if a bucket could not be mounted."""
    place = {"fuse": "true"} if _is_privileged(spec) else {}  # Such a pod can run a FUSE client itself.
    if not any(entry.name or entry.mode != "copy" for entry in spec.file_mounts.values()):
        return place
    asked = {store: threads.start(_has_driver, api, store) for store in DRIVERS}
    has = {store: answer.result() for store, answer in asked.items()}
    present = [store for store in has if has[store]]
    store = buckets.usual_store(spec, "k8s", {"store": present[0]} if len(present) == 1 else {})
    mounted = [mount for mount in buckets.described(spec, store) if mount.mode != "copy"]
    if place:
        mounted = [mount for mount in mounted if has[mount.store]]
    for mount in mounted:
        if has[mount.store] is False:
            raise InfraError(
                f"{mount.source} cannot be mounted: {api.infra} does not have the CSI driver {DRIVERS[mount.store]}.",
                f"{_HOW_TO_GET[mount.store]}. A bucket that is only read can use `mode: COPY`.",
            )
        if "," in mount.prefix:
            raise SpecError(f"A CSI driver cannot mount {mount.source}, for its comma.", "mount the folder above it.")
    if any(mount.store == "s3" for mount in mounted):
        needed = [
            (verb, ref) for ref in (_VOLUMES, Ref("persistentvolumeclaims", namespace)) for verb in ("create", "delete")
        ]
        if lacking := [ref.permission(verb) for verb, ref in needed if not api.may(verb, ref)]:
            raise InfraError(
                f"S3's CSI driver needs a PersistentVolume for each bucket, and you lack {', '.join(lacking)}.",
                "ask an administrator for that, or for a claim on the bucket to name under `volumes`.",
            )
    return place | {"store": store, "buckets": msgspec.json.encode(mounted).decode()}


def _mounted(place: Mapping[str, str]) -> list[Mount]:
    return msgspec.json.decode(place.get("buckets", "[]"), type=list[Mount])


def _name(names: Names, mount: Mount) -> str:
    return f"{names.base}-{mount.key}"


def create_buckets(spec: Spec, record: Record) -> None:
    """A pod cannot start before its buckets exist."""
    for mount in _mounted(record.place):
        if mount.named:
            buckets.ensure(spec, mount, record)


def claims(names: Names, spec: Spec, pod: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """S3's driver takes no inline volume. Each volume comes before its claim, and the two name each other."""
    made = []
    for mount in [mount for mount in _mounted(names.record.place) if mount.store == "s3"]:
        name, common = _name(names, mount), {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        attributes = {"bucketName": mount.bucket}
        attributes |= {"authenticationSource": "pod"} if spec.kubernetes.service_account else {}
        attributes |= {"cache": "emptyDir", "cacheEmptyDirSizeLimit": "10Gi"} if mount.mode == "mount_cached" else {}
        options = ["allow-delete", "allow-overwrite", "allow-other", f"uid={_user(pod)}"]
        volume = {
            "capacity": _SIZE,
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {"namespace": names.namespace, "name": name},
            "mountOptions": [option for option in options if option != "uid=0"]
            + [f"prefix={mount.prefix}/"] * bool(mount.prefix),
            "csi": {"driver": DRIVERS["s3"], "volumeHandle": name, "volumeAttributes": attributes},
        }
        claim = {"volumeName": name, "resources": {"requests": _SIZE}}
        made += [
            ("persistentvolumes", names.manifest(name, spec=common | volume)),
            ("persistentvolumeclaims", names.manifest(name, spec=common | claim)),
        ]
    return made


def claimed(names: Names) -> list[tuple[str, str]]:
    volumes = [_name(names, mount) for mount in _mounted(names.record.place) if mount.store == "s3"]
    return [(plural, name) for name in volumes for plural in ("persistentvolumeclaims", "persistentvolumes")]


def _user(pod: dict[str, Any]) -> int:
    contexts = (each.get("securityContext") or {} for each in (pod["spec"]["containers"][0], pod["spec"]))
    return next((int(context["runAsUser"]) for context in contexts if "runAsUser" in context), 0)


def _bucket_volume(names: Names, mount: Mount, user: int) -> dict[str, Any]:
    if mount.store == "s3":
        return {"persistentVolumeClaim": {"claimName": _name(names, mount)}}
    options = ["implicit-dirs", "rename-dir-limit=10000", f"uid={user}"]
    options += [f"only-dir={mount.prefix}"] * bool(mount.prefix)
    attributes = {"bucketName": mount.bucket, "mountOptions": ",".join(options)}
    attributes |= {"fileCacheCapacity": "10Gi"} if mount.mode == "mount_cached" else {}
    return {"csi": {"driver": DRIVERS["gcs"], "volumeAttributes": attributes}}


def _is_one_file(mount: Mount) -> bool:
    """Of a bucket's object that can only be guessed."""
    if mount.store:
        return PurePosixPath(mount.prefix).suffix == PurePosixPath(mount.target).suffix != ""
    return Path(mount.source).is_file()


def attach(pod: dict[str, Any], names: Names, spec: Spec) -> None:
    volumes, container = pod["spec"]["volumes"], pod["spec"]["containers"][0]
    by_driver, files = _mounted(names.record.place), []
    for mount in buckets.described(spec, names.record.place.get("store", "")):
        name, taken = f"acc-{mount.key}", [*_WRITABLE, *(each["mountPath"] for each in container["volumeMounts"])]
        absolute = mount.target.startswith("/")
        if mount in by_driver:
            if mount.target in taken:
                raise SpecError(f"The pod already has something at {mount.target}.", "give the bucket another path.")
            volumes.append({"name": name, **_bucket_volume(names, mount, _user(pod))})
            paths = [mount.platform_path, *[mount.target] * absolute]
            container["volumeMounts"] += [{"name": name, "mountPath": path} for path in paths]
            if mount.store == "gcs":
                pod["metadata"].setdefault("annotations", {})["gke-gcsfuse/volumes"] = "true"
        elif absolute and _user(pod) and not any(map(PurePosixPath(mount.target).is_relative_to, taken)):
            volumes.append({"name": name, "emptyDir": {}})
            one_file = {"subPath": "file"} if _is_one_file(mount) else {}
            container["volumeMounts"].append({"name": name, "mountPath": mount.target, **one_file})
            files += [name] * bool(one_file)
    if files:  # The kubelet would make a folder of a subPath that does not exist.
        touch = {key: container[key] for key in ("image", "securityContext") if key in container} | {
            "name": "acc-files",
            "command": ["touch", *(f"/{name}/file" for name in files)],
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in files],
            "resources": {
                kind: {key: value for key, value in given.items() if "/" not in key}
                for kind, given in container["resources"].items()
            },
        }
        pod["spec"].setdefault("initContainers", []).append(touch)


def as_launched(record: Record, mounts: list[Mount]) -> list[Mount]:
    """A running pod's volumes cannot change."""
    by_driver = {mount.key: mount for mount in _mounted(record.place)}
    for key in by_driver.keys() - {mount.key for mount in mounts}:
        raise SpecError(
            f"The pods of {record.name} have {by_driver[key].source} at {by_driver[key].target}, which cannot change.",
            f"%acc_down {record.name} first, or launch under another name.",
        )
    for mount in mounts:
        if mount.mode != "copy" and mount.key not in by_driver and "fuse" not in record.place:
            raise SpecError(
                f"{mount.source} cannot be added to the running pods of {record.name}.",
                f"%acc_down {record.name} first, or launch under another name.",
            )
    return [msgspec.structs.replace(mount, by_platform=mount.key in by_driver) for mount in mounts]
