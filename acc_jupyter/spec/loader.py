"""From a cell, a file or Python values to a `Spec`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from acc_jupyter.errors import SpecError
from acc_jupyter.spec import files, limits, resources, skypilot
from acc_jupyter.spec.environment import Environment, take_variables
from acc_jupyter.spec.models import PROVIDER_SECTIONS, Spec, check_name
from acc_jupyter.spec.nodes import Node, from_python
from acc_jupyter.spec.reader import read, read_file
from acc_jupyter.spec.requirements import requirement_lines
from acc_jupyter.spec.sections import provider_sections
from acc_jupyter.spec.writer import all_on_sim, as_mapping


def _script(node: Node) -> str:
    if isinstance(node.value, list | dict):
        raise node.error(
            f"{node.key} must be one shell script.", f"write '{node.key}: |' and indent the lines below it."
        )
    return node.verbatim().replace("\r\n", "\n") if node.text() else ""


_SIMPLE: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "name": ("name", lambda node: node.parsed(check_name)),
    "num_nodes": ("num_nodes", Node.count),
    "existing": ("existing", lambda node: node.text() or None),
    "simulate": ("simulate", Node.boolean),
    "framework": ("framework", lambda node: node.choice(("jax", "none"))),
    "python": ("python", lambda node: node.text() or None),
    "workdir": ("workdir", files.workdir),
    "file_mounts": ("file_mounts", files.file_mounts),
    "volumes": ("volumes", files.volumes),
    "pip": ("pip", requirement_lines),
    "setup": ("setup", _script),
    "run": ("run", _script),
    "time_limit": ("time_limit_s", limits.time_limit),
    "budget": ("budget", limits.budget),
    "recover": ("recover", Node.boolean),
}
KEYS = (
    *_SIMPLE,
    *resources.KEYS,
    *PROVIDER_SECTIONS,
    *("resources", "envs", "secrets", "autostop", "config"),
    *skypilot.TASK_KEYS,
)


def load(
    source: str | bytes | Path | Mapping[str, Any] | Spec | None,
    *,
    first_line: int = 1,
    variables: Mapping[str, object] | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Spec:
    """Read a spec from YAML text, a file or Python values, or raise a `SpecError` that gives the line.

    `overrides` has a spec's top-level keys and wins over `source`, except where its value is None.
    `${NAME}` is looked up in the spec's `envs`, then in `variables`, then in the environment.
    """
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    if isinstance(source, Spec) and not overrides:
        return source
    try:
        spec = _build(_root(source, first_line), from_python(overrides, final=True), variables or {})
    except SpecError as error:
        failure = SpecError(error.cause, error.next_step)
    else:
        if not isinstance(source, Spec):
            return spec
        from_config = tuple(name for name in source.from_config if name not in overrides)
        return spec.but(notices=source.notices + spec.notices, from_config=from_config)
    # A fresh error leaves behind the context and the frames, whose variables may hold secrets.
    raise failure from None


def _root(source: object, first_line: int) -> Node:
    if isinstance(source, str | bytes):
        return read(source, first_line=first_line)
    if isinstance(source, Path):
        root = read_file(source)
        if not root.value:
            raise SpecError(f"{source} is empty.", "save the spec in it; for one CPU machine, write num_nodes: 1.")
        return root
    if isinstance(source, Spec):
        return from_python(as_mapping(source), final=True)
    return from_python(source)


def _build(root: Node, override_root: Node, variables: Mapping[str, object]) -> Spec:
    notices: list[str] = []
    fields, overrides = _top_level(root, notices), _top_level(override_root, notices)
    environment = Environment(*take_variables(fields, overrides), variables)
    # What an override replaces is never looked at, so its variables need not exist.
    replaced = overrides.keys() - {"autostop", "labels", *PROVIDER_SECTIONS}
    fields = {key: environment.substitute(key, node) for key, node in fields.items() if key not in replaced}

    merged = fields | overrides
    for name in fields.keys() & overrides.keys() & set(PROVIDER_SECTIONS):
        merged[name] = fields[name].holding(fields[name].mapping() | overrides[name].mapping())
    repository = merged.pop("workdir") if "workdir" in merged and isinstance(merged["workdir"].value, dict) else None
    values = {field: convert(merged[key]) for key, (field, convert) in _SIMPLE.items() if key in merged}
    if repository:
        values["setup"] = skypilot.checkout(repository) + values.get("setup", "")
    values |= provider_sections(merged)
    values["alternatives"], values["ordered"] = resources.alternatives(fields, overrides, notices)
    if all_on_sim(values["alternatives"]):
        values["simulate"] = True
    autostops = [layer["autostop"] for layer in (fields, overrides) if "autostop" in layer]
    values["autostop"] = limits.autostop(autostops, notices, has_job=bool(values.get("run")))
    return Spec(envs=environment.envs, secrets=environment.secrets, notices=tuple(dict.fromkeys(notices)), **values)


def _top_level(root: Node, notices: list[str]) -> dict[str, Node]:
    """The keys that we act on, with those under `resources` and SkyPilot's `config` moved to their places."""
    fields = root.fields(KEYS)
    if nested := fields.pop("resources", None):
        fields = _joined(fields, nested.fields((*resources.KEYS, "autostop", "volumes")), "resources")
    if config := fields.pop("config", None):
        for name, settings in skypilot.provider_settings(config, notices).items():
            own = fields.get(name, config.holding(None))
            fields[name] = own.holding(_joined(own.mapping(), settings, "config"))
    return skypilot.set_aside(fields, notices)


def _joined(outer: dict[str, Node], inner: dict[str, Node], parent: str) -> dict[str, Node]:
    for key, node in inner.items():
        if key in outer:
            raise node.error(f"{key} is given both under {parent} and outside it.", "keep one.")
    return outer | inner
