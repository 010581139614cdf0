"""Verbs for the kernels, their variables and the hosts' files."""

import sys
from pathlib import Path

import click

from acc_jupyter import api
from acc_jupyter.cli import common
from acc_jupyter.cli.common import find

verbs = click.Group()
_variables = click.argument("variables", nargs=-1, required=True, metavar="NAME=FILE...")
_destination = click.argument("destination", default="")


@verbs.command()
@click.argument("code")
@common.named
@common.hosts
def run(code: str, cluster: str | None, hosts: str | None) -> None:
    """Run Python as a cell in the cluster's kernels.

    CODE is Python, a .py file, or - for standard input.
    """
    from importlib.util import decode_source

    if code == "-" or (code.endswith(".py") and Path(code).is_file()):
        code = decode_source(sys.stdin.buffer.read() if code == "-" else Path(code).read_bytes())
    find(cluster).run(code, hosts=hosts)


@verbs.command()
@_variables
@common.named
def push(variables: tuple[str, ...], cluster: str | None) -> None:
    """Assign variables on every host from files.

    Each FILE ends in .npy or .json.
    """
    from acc_jupyter import value_files

    find(cluster).push(**{name: value_files.read(path) for name, path in map(value_files.pair, variables)})


@verbs.command()
@_variables
@common.named
def pull(variables: tuple[str, ...], cluster: str | None) -> None:
    """Save variables of process 0 to files.

    Each FILE ends in .npy or .json.
    """
    from acc_jupyter import value_files

    paths = dict(map(value_files.pair, variables))
    for name, value in find(cluster).pull_all(list(paths)).items():
        value_files.write(paths[name], value)


@verbs.command()
@click.argument("source", type=Path)
@_destination
@common.named
def upload(source: Path, destination: str, cluster: str | None) -> None:
    """Copy a file or folder to every host."""
    find(cluster).upload(source, destination)


@verbs.command()
@click.argument("source")
@_destination
@common.named
@common.hosts
def download(source: str, destination: str, cluster: str | None, hosts: str | None) -> None:
    """Copy a file or folder from process 0, or from each of --hosts."""
    print(*find(cluster).download(source, destination, hosts=hosts), sep="\n")


@verbs.command()
@common.name
@common.named
def stacks(name: str | None, cluster: str | None) -> None:
    """Where every host's kernel is now."""
    print(find(name or cluster).stacks())


@verbs.command(context_settings={"allow_interspersed_args": False})
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--host", type=int)
def ssh(name: str, command: tuple[str, ...], host: int | None) -> None:
    """A shell on the head, or on --host, on any infra."""
    sys.exit(api.get(name).shell(" ".join(command), host))


@verbs.command()
@common.name
@common.named
def restart(name: str | None, cluster: str | None) -> None:
    """Fresh kernels on the same hardware."""
    find(name or cluster).restart()


@verbs.command()
@common.name
@common.named
def free(name: str | None, cluster: str | None) -> None:
    """End the kernels, so that jobs and Ray tasks get the devices."""
    find(name or cluster).free()
