"""`workdir`, `file_mounts` and `volumes`. Relative paths start at the current folder, as in SkyPilot."""

from pathlib import Path
from typing import Any

from acc_jupyter.spec.models import FileMount
from acc_jupyter.spec.nodes import Node

_STORES = {"gs": "gcs", "s3": "s3"}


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
    return {target: _file_mount(target, entry) for target, entry in node.mapping().items()}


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
        values["store"] = fields["store"].choice(_STORES.values())
    if "name" in fields:
        values["name"] = fields["name"].text()
    if "persistent" in fields:
        values["persistent"] = fields["persistent"].boolean()
    if not addresses:
        if values["mode"] != "copy" and "name" not in fields:
            raise entry.error("Local files can be mounted only through a bucket.", "add its name, or set mode: copy.")
        return FileMount.model_construct(sources=tuple(str(_existing(item)) for item in sources), **values)

    scheme, _, rest = addresses[0].text().partition("://")
    store = _STORES.get(scheme.lower())
    if store is None or not rest or len(sources) > 1:
        raise addresses[0].error("A source is local files, or one bucket.", "write gs://BUCKET or s3://BUCKET.")
    if values.setdefault("store", store) != store:
        raise fields["store"].error(f"The source is in {store}, but store says otherwise.", "remove store.")
    return FileMount.model_construct(sources=(f"{scheme.lower()}://{rest}",), **values)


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
