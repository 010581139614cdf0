"""The buckets that a spec names: which store they are in, making them, and filling them from this machine."""

import concurrent.futures
import importlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from acc_jupyter.errors import InfraError, SpecError
from acc_jupyter.protocol.archives import Entry
from acc_jupyter.protocol.mounts import STORES, Mount
from acc_jupyter.records import Record
from acc_jupyter.remote.files import credentials
from acc_jupyter.spec import Spec
from acc_jupyter.spec.models import FileMount

_SCHEMES = {store: scheme for scheme, store in STORES.items()}
_CLOUDS = {"gcs": "gcp", "s3": "aws"}


class Bucket(Protocol):
    def ensure(self, region: str) -> bool:
        """Returns whether it had to be created."""

    def listing(self) -> dict[str, tuple[int, float, str]]:
        """Each object's size, time and checksum."""

    def checksum(self, path: Path) -> str:
        """What the listing would give, had `put` sent it."""

    def put(self, name: str, path: Path) -> None: ...


def is_named(entry: FileMount) -> bool:
    return bool(entry.name) and not any("://" in source for source in entry.sources)


def _variables(spec: Spec) -> dict[str, str]:
    """The hosts get the spec's variables too, so both ends mean the same server."""
    return {**os.environ, **spec.envs, **{name: value.get_secret_value() for name, value in spec.secrets.items()}}


def usual_store(spec: Spec, kind: str, place: Mapping[str, str]) -> str:
    """For a named bucket with no `store`: the infra's own, or else the one that has credentials here."""
    own = next((store for store, cloud in _CLOUDS.items() if cloud == kind), place.get("store"))
    found = [own] if own else [store for store in _SCHEMES if credentials.exist(store, _variables(spec))]
    for entry in spec.file_mounts.values():
        if is_named(entry) and not entry.store and len(found) != 1:
            raise SpecError(
                f"The bucket {entry.name} has no `store`, and this machine has credentials for "
                f"{'both S3 and GCS' if found else 'neither S3 nor GCS'}.",
                "add `store: s3` or `store: gcs`" + ("." if found else ", and log in to that cloud."),
            )
    return found[0] if found else ""


def described(spec: Spec, store: str) -> list[Mount]:
    """Every entry of `file_mounts`, each folder before what is placed in it."""
    return [
        Mount(
            target=target,
            source=f"{_SCHEMES[entry.store or store]}://{entry.name}" if is_named(entry) else "\n".join(entry.sources),
            mode=entry.mode,
            named=is_named(entry),
        )
        for target, entry in sorted(spec.file_mounts.items(), key=lambda pair: len(Path(pair[0]).parts))
    ]


def reach(spec: Spec, store: str, name: str) -> Bucket:
    """Raises unless there is a client and credentials. It asks nothing of the store."""
    try:
        module = importlib.import_module(f"{__name__}.{store}")
    except ImportError as error:
        raise InfraError(
            f"The bucket {name} needs the package {error.name!r}, which is not installed.",
            f"reinstall acc_jupyter with its [{_CLOUDS[store]}] extra.",
        ) from None
    bucket: Bucket = module.Bucket(name, spec, _variables(spec))
    return bucket


def ensure(spec: Spec, mount: Mount, record: Record) -> bool:
    """Creates it if need be, beside the hosts where they are in its cloud. Returns whether it did."""
    region = record.infra.split("/")[1] if record.kind == _CLOUDS[mount.store] else ""
    return reach(spec, mount.store, mount.bucket).ensure(region)


def upload(spec: Spec, mount: Mount, entries: Sequence[Entry]) -> tuple[int, list[str]]:
    """Returns how many files were sent, and the names of those held back since the bucket's may be results."""
    bucket = reach(spec, mount.store, mount.bucket)
    there, stale, newer = bucket.listing(), {}, []
    for name, path in [entry for entry in entries if entry[1].is_file()]:
        size, written, checksum = there.get(name, (0, -math.inf, ""))
        if (status := path.stat()).st_mtime >= written:
            stale[name] = path
        elif status.st_size != size or bucket.checksum(path) != checksum:
            newer.append(name)
    pool = concurrent.futures.ThreadPoolExecutor(8)
    try:
        return len(list(pool.map(bucket.put, stale, stale.values()))), newer
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
