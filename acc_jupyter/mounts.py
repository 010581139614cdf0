"""The notebook's part in `file_mounts`."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable

import msgspec

from acc_jupyter import planner, state
from acc_jupyter.display import screen
from acc_jupyter.errors import AccError, LinkError, SpecError
from acc_jupyter.link.connection import Link
from acc_jupyter.link.sources import Sources
from acc_jupyter.protocol import archives
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.providers import buckets
from acc_jupyter.records import Record
from acc_jupyter.session import Cargo
from acc_jupyter.spec import Spec
from acc_jupyter.spec.models import FileMount
from acc_jupyter.units import counted, some


def _may_change_cloud(spec: Spec) -> bool:
    return len({str(infra) if infra.kind == "k8s" else infra.kind for _, infra in planner.places(spec)}) > 1


def _sources(entry: FileMount) -> Sources:
    local = [source for source in entry.sources if "://" not in source]
    return Sources(local, state.home(), for_bucket=buckets.is_named(entry))


def _ec2_may_have_keys(spec: Spec) -> bool:
    stated = any(name.startswith(("AWS_", "~/.aws")) for name in (*spec.envs, *spec.secrets, *spec.file_mounts))
    return stated or bool(spec.aws.instance_profile) or any(each.image_id for each in spec.alternatives)


def check(spec: Spec) -> None:
    """Raises what can be known before any hardware is paid for."""
    kinds = {each.infra.kind if each.infra else "" for each in spec.alternatives}
    for entry in spec.file_mounts.values():
        _sources(entry)
        if not buckets.is_named(entry):
            continue
        # A recovery elsewhere would find an empty bucket of the same name.
        if not entry.store and (len(kinds) > 1 or (spec.recover and _may_change_cloud(spec))):
            raise SpecError(
                f"The bucket {entry.name} has no `store`, and the spec may run on several infra.",
                "add `store: s3` or `store: gcs`.",
            )
        if kinds == {"aws"} and entry.store != "gcs" and not _ec2_may_have_keys(spec):
            raise SpecError(
                f"The instances would have no credentials for the bucket {entry.name}. Yours are not copied to them.",
                "set aws.instance_profile, or list AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY under `secrets`.",
            )
        # A Kubernetes cluster's drivers choose the store, and its launch makes the bucket before any pod.
        if entry.store or not kinds & {"", "k8s"}:
            buckets.reach(spec, entry.store or buckets.usual_store(spec, min(kinds), {}), str(entry.name))


def shipment(spec: Spec, record: Record) -> tuple[tuple[Mount, ...], list[Cargo]]:
    """What the hosts are to place, and the local files that go ahead of that."""
    wanted = buckets.described(spec, buckets.usual_store(spec, record.kind, record.place))
    wanted = planner.provider_of(record).mounts(record, wanted)
    _note_caches(record, wanted)
    local: dict[Mount, Sources] = {}
    for mount in wanted:
        entry = spec.file_mounts[mount.target]
        sources = _sources(entry)
        if left_out := [path.name for path in sources.ignored]:
            screen.notice(f"{mount.target} leaves out {some(left_out)}, as .skyignore or .gitignore says.")
        if mount.named:
            _fill_bucket(spec, record, mount, sources)
        local[msgspec.structs.replace(mount, version=sources.version) if mount.mode == "copy" else mount] = sources

    sent = {mount: sources.entries for mount, sources in local.items() if not mount.store}
    if _already_there(record, set(sent)):
        return tuple(local), []
    return tuple(local), [
        Cargo(m.Upload(m.Parcel(), "", mount.incoming), functools.partial(archives.write, each), archives.size_of(each))
        for mount, each in sent.items()
    ]


def _note_caches(record: Record, mounts: Iterable[Mount]) -> None:
    """Tells a release whether the hub is worth waiting for. A yes stays, since a rerun may fail to unmount one."""
    cached = any(mount.mode == "mount_cached" and not mount.by_platform for mount in mounts)
    if record.place.get("cached") not in ("yes", answer := "yes" if cached else "no"):
        record.place["cached"] = answer
        state.update(record)


def _fill_bucket(spec: Spec, record: Record, mount: Mount, sources: Sources) -> None:
    created = buckets.ensure(spec, mount, record)
    count, newer = buckets.upload(spec, mount, sources.entries) if sources.entries else (0, [])
    facts = [f"{mount.target} is {'a copy of ' * (mount.mode == 'copy')}{mount.source}{', which is new' * created}."]
    facts += [f"{counted(count, 'file')} went to it."] * bool(count)
    facts += [f"It has a newer {some(newer)}, so yours was not sent."] * bool(newer)
    despite = "" if spec.file_mounts[mount.target].persistent else ", despite `persistent: false`"
    screen.notice(f"{' '.join(facts)} The bucket is kept when the cluster ends{despite}.")


def _already_there(record: Record, mounts: set[Mount]) -> bool:
    """The hub knows the last launch that succeeded, and the record the last that was tried. Both must agree."""
    digest = hashlib.sha256(repr(sorted(mount.incoming for mount in mounts)).encode()).hexdigest()[:10] * bool(mounts)
    if record.place.get("sent", "") != digest:
        record.place["sent"] = digest
        state.update(record)
        return False
    if not mounts:
        return True
    link = Link(functools.partial(planner.provider_of(record).connect, record), record.key.encode(), lambda _: None)
    try:
        with contextlib.suppress(AccError):
            workload = msgspec.convert(link.ask(m.Describe(), timeout=10), m.Description).workload
            return workload is not None and mounts <= set(workload.mounts)
        return False
    finally:
        link.close(LinkError("The question has been answered.", "ask again."))
