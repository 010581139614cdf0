"""The user's `config.yaml`: further infra to consider, provider defaults and SSH pools."""

import dataclasses
from pathlib import Path

from acc_jupyter.spec.models import Config, Infra
from acc_jupyter.spec.nodes import Node

VERSION = 1


def read_config(path: Path) -> Config:
    """The config in a file, or the defaults if there is no such file."""
    if not path.expanduser().exists():
        return Config()
    from acc_jupyter.spec.reader import read_file
    from acc_jupyter.spec.sections import provider_sections

    root = dataclasses.replace(read_file(path), key="the config file")
    # First, because a newer file's keys would otherwise be reported as typos.
    version = root.mapping().get("version")
    if version and version.value is not None and version.count() > VERSION:
        raise version.error(
            f"This config file is version {version.count()}, and this acc_jupyter reads version {VERSION}.",
            "upgrade acc_jupyter.",
        )
    fields = root.fields(Config.__struct_fields__)
    return Config(
        infra=tuple(item.parsed(Infra.parse) for item in fields.get("infra", Node(None)).items()),
        ssh={name: _pool(hosts) for name, hosts in fields.get("ssh", Node(None)).mapping().items()},
        **provider_sections(fields),
    )


def _pool(node: Node) -> tuple[str, ...]:
    hosts = tuple(item.text() for item in node.items())
    if not hosts or len(set(hosts)) < len(hosts):
        raise node.error(f"The pool {node.key} must list one or more hosts, each once.", "write [host1, user@host2].")
    for host in hosts:
        # ssh would take a leading dash for an option.
        if len(host.split()) != 1 or host.startswith("-") or "," in host:
            raise node.error(f"{host[:60]!r} in the pool {node.key} is not a host.", "write [host1, user@host2].")
    return hosts
