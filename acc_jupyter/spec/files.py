"""`workdir`, `file_mounts` and `volumes`. Relative paths start at the current folder, as in SkyPilot."""

import posixpath
import re
from pathlib import Path
from typing import Any

from acc_jupyter.protocol.mounts import SKY_WORKDIR, STORES, is_outside
from acc_jupyter.spec.models import FileMount
from acc_jupyter.spec.nodes import Node

_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{0,221}", re.IGNORECASE | re.ASCII)


def workdir(node: Node) -> Path | None:
    if isinstance(node.value, dict):
        raise node.error("workdir must be a local folder.", "clone the repository and name its folder.")
    if not node.text():
        return None
    path = _existing(node)
    if not path.is_dir():
        raise node.error(f"workdir {path} is a file.", "name the folder that holds it.")
    return path


def file_mounts(node: Node) -> dict[str, FileMount]:
    mounts: dict[str, FileMount] = {}
    entries: dict[str, Node] = {}
    for written, entry in node.mapping().items():
        mount = _file_mount(written, entry)
        if (target := _target(written, mount, entry)) in mounts:
            raise entry.error(f"{target} is given twice.", "keep one.")
        mounts[target], entries[target] = mount, entry
    for target, entry in entries.items():
        for above in map(str, Path(target).parents):
            if above in mounts and mounts[above].mode != "copy":
                raise entry.error(f"{target} lies in the bucket at {above}.", "give it a path outside that bucket.")
    return mounts


def _target(written: str, mount: FileMount, entry: Node) -> str:
    """One spelling for each place."""
    target = posixpath.normpath(re.sub("^/+", "/", written))
    if ".." in written.split("/") or (target.startswith("~") and not is_outside(target)) or not target.isprintable():
        raise entry.error(f"Nothing can be placed at {written[:200]!r}.", "write it as /data, ~/data or data.")
    if f"{target}/".startswith(f"{SKY_WORKDIR}/"):
        target = posixpath.relpath(target, SKY_WORKDIR)
    one_file = len(mount.sources) == 1 and not mount.name and Path(mount.sources[0]).is_file()
    if one_file and (written.endswith("/") or target in ("/", "~", ".")):
        return str(Path(target, Path(mount.sources[0]).name))
    if target == "/" or (target in ("~", ".") and mount.mode != "copy"):
        raise entry.error(f"{written} cannot be replaced.", f"name a folder in it, such as {Path(target, 'data')}.")
    return target


def volumes(node: Node) -> dict[str, str]:
    if isinstance(node.value, list):
        raise node.error("Only existing volumes can be attached.", "write volumes as 'MOUNT_PATH: NAME'.")
    for path, name in node.mapping().items():
        if not path.startswith(("/", "~")) or isinstance(name.value, dict) or not name.text():
            raise name.error(
                "A volume needs an absolute mount path and the name of an existing claim or disk.",
                "write it as '/data: my-claim'.",
            )
    return {path: name.text() for path, name in node.mapping().items()}


def _file_mount(target: str, entry: Node) -> FileMount:
    storage = isinstance(entry.value, dict)
    fields = entry.fields(("source", "name", "store", "mode", "persistent")) if storage else {"source": entry}
    sources = [item for item in fields.get("source", Node(None)).items() if item.text()]
    addresses = [item for item in sources if "://" in item.text()]
    if not target or not (sources or "name" in fields):
        raise entry.error(
            "A file mount needs a path and a source.", "write it as '/data: gs://bucket' or '/data: ./data'."
        )

    values: dict[str, Any] = {"mode": "mount" if storage else "copy"}
    if "mode" in fields:
        values["mode"] = fields["mode"].choice(("copy", "mount", "mount_cached"))
    if "store" in fields:
        values["store"] = fields["store"].choice(STORES.values())
    if "name" in fields:
        values["name"] = fields["name"].text()
        if not _BUCKET.fullmatch(values["name"]):
            raise fields["name"].error(
                f"{values['name'][:80]!r} cannot name a bucket.",
                "use letters, digits, '-' and '.'. An address such as s3://BUCKET belongs in source.",
            )
    if "persistent" in fields:
        values["persistent"] = fields["persistent"].boolean()
    if not addresses:
        if values["mode"] != "copy" and "name" not in fields:
            raise entry.error("Local files can be mounted only through a bucket.", "add its name, or set mode: copy.")
        return FileMount(sources=tuple(str(_existing(item)) for item in sources), **values)

    scheme, _, rest = addresses[0].text().partition("://")
    store = STORES.get(scheme.lower())
    if store is None or not _BUCKET.fullmatch(rest.partition("/")[0]) or len(sources) > 1:
        raise addresses[0].error("A source is local files, or one bucket.", "write gs://BUCKET or s3://BUCKET.")
    if values.get("name", bucket := rest.partition("/")[0]) != bucket:
        raise fields["name"].error(f"The source is the bucket {bucket}, but name says otherwise.", "remove name.")
    if values.setdefault("store", store) != store:
        raise fields["store"].error(f"The source is in {store}, but store says otherwise.", "remove store.")
    return FileMount(sources=(f"{scheme.lower()}://{rest}",), **values)


def _existing(node: Node) -> Path:
    text = node.text()
    try:
        return Path(text).expanduser().resolve(strict=True)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", "no such home folder, or a loop of links")
    raise node.error(
        f"Cannot use {text[:200]!r} for {node.key}: {reason}.",
        f"check the path; a relative one starts at {Path.cwd()}.",
    )
