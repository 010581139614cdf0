"""SkyPilot's task flags, and the spec that they and an entrypoint make."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from acc_jupyter import api, spec
from acc_jupyter.errors import SpecError

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*options: _Decorator) -> _Decorator:
    return lambda verb: functools.reduce(lambda inner, option: option(inner), reversed(options), verb)


env = click.option("--env", multiple=True, help="K=V, or K to take it from here.")
task_options = _together(
    click.option("--accelerators", "--gpus", help="Such as tpu-v6e-16 or H100:8."),
    click.option("--num-nodes", type=int, help="Machines, or whole TPU slices."),
    click.option("--workdir", help="A folder to keep in step on every host."),
    env,
    click.option("--env-file", type=Path, help="A dotenv file of variables. --env wins over it."),
    click.option("--secret", multiple=True, help="The name of a variable here, never shown."),
    click.option("--secret-file", type=Path, help="A dotenv file of secrets. --secret wins over it."),
)
place_options = _together(
    click.option("--infra", help="sim, local, k8s, gcp, aws or ssh, and /PLACE."),
    click.option("--cpus", help="The least for each host, such as 8."),
    click.option("--memory", help="The least for each host, in GiB."),
    click.option("--disk-size", help="In GiB."),
    click.option("-t", "--instance-type"),
    click.option("--image-id"),
    click.option("--use-spot/--no-use-spot", default=None),
    click.option("--simulate", is_flag=True, default=None, help="Rehearse with CPU devices."),
    # Only for those who know them from SkyPilot.
    *(
        click.option(f"--{key}", hidden=True)
        for key in ("cloud", "region", "zone", "disk-tier", "network-tier", "ports")
    ),
)

_RESETTABLE = (
    *("accelerators", "infra", "cloud", "region", "zone", "cpus", "memory", "disk_size", "instance_type", "image_id"),
)
_RESOURCES = (*_RESETTABLE, "num_nodes", "use_spot")
_WITHOUT_EFFECT = ("disk_tier", "network_tier", "ports")


def command(words: list[str]) -> str:
    return words[0] if len(words) == 1 else shlex.join(words)


def task_file(words: list[str], *, any_name: bool) -> Path | None:
    """The file that an entrypoint names, or None for a command. `any_name` admits files without a YAML suffix."""
    if not words:
        return None
    word = words[0]
    exists = os.access(word, os.F_OK)
    if re.search(r"\.(ya?ml|json)$", word.lower()) and (exists or len(word.split()) == 1):
        if words[1:]:
            raise SpecError(f"{word} is a task file, and more words follow it.", "give one file, or a command.")
        return Path(word)
    if not any_name or words[1:]:
        return None
    if exists:
        return Path(word) if Path(word).is_dir() or not os.access(word, os.X_OK) else None
    # Taken for a command, a slip in a file's name would reserve hardware.
    if re.fullmatch(r"\S+\.y\w{1,4}", word.lower()) or any(os.access(word + s, os.F_OK) for s in (".yaml", ".yml")):
        raise SpecError(f"There is no file {word}.", "give the task file's whole name.")
    return None


def chooses_resources(flags: Mapping[str, Any]) -> bool:
    return any(flags.get(key) is not None for key in _RESOURCES)


def load(file: Path | None, words: list[str], flags: Mapping[str, Any], **more: object) -> spec.Spec:
    """`flags` are a verb's parameters, of which those named as a spec's keys win over the file."""
    overrides = {key: flags.get(key) for key in (*_RESOURCES, *_WITHOUT_EFFECT, "workdir", "simulate")}
    overrides |= {key: "" for key in _RESETTABLE if str(overrides[key] or "").lower() == "none"}
    overrides["run"] = command(words) if words and not file else None
    for key, flag in (("envs", "env"), ("secrets", "secret")):
        overrides[key] = api.variables([*_assignments(flags[f"{flag}_file"]), *flags[flag]])
    return spec.load(file, overrides=overrides | more)


def _assignments(file: str | Path | None) -> list[str]:
    if file is None:
        return []
    from dotenv import dotenv_values

    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as stream:
            values = dotenv_values(stream=stream)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise SpecError(f"Cannot read {file}: {reason}.", "name a file of NAME=VALUE lines, in UTF-8.") from None
    return [name if value is None else f"{name}={value}" for name, value in values.items()]
