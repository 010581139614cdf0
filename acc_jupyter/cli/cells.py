"""Verbs for the kernels, their variables and the hosts' files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from acc_jupyter import api
from acc_jupyter.cli.common import Hosts, Name, Named, find

app = typer.Typer()


@app.command()
def run(
    code: Annotated[str, typer.Argument(help="Python code, a .py file, or - for standard input.")],
    cluster: Named = None,
    hosts: Hosts = None,
) -> None:
    """Run Python as a cell in the cluster's kernels."""
    from importlib.util import decode_source

    if code == "-" or (code.endswith(".py") and Path(code).is_file()):
        code = decode_source(sys.stdin.buffer.read() if code == "-" else Path(code).read_bytes())
    find(cluster).run(code, hosts=hosts)


@app.command()
def push(
    variables: Annotated[list[str], typer.Argument(help="NAME=FILE, a .npy or .json file.")], cluster: Named = None
) -> None:
    """Assign variables on every host from files."""
    from acc_jupyter import value_files

    find(cluster).push(**{name: value_files.read(path) for name, path in map(value_files.pair, variables)})


@app.command()
def pull(
    variables: Annotated[list[str], typer.Argument(help="NAME=FILE, a .npy or .json file.")], cluster: Named = None
) -> None:
    """Save variables of process 0 to files."""
    from acc_jupyter import value_files

    paths = dict(map(value_files.pair, variables))
    for name, value in find(cluster).pull_all(list(paths)).items():
        value_files.write(paths[name], value)


@app.command()
def upload(source: Path, destination: Annotated[str, typer.Argument()] = "", cluster: Named = None) -> None:
    """Copy a file or folder to every host."""
    find(cluster).upload(source, destination)


@app.command()
def download(
    source: str, destination: Annotated[str, typer.Argument()] = "", cluster: Named = None, hosts: Hosts = None
) -> None:
    """Copy a file or folder from process 0, or from each of --hosts."""
    print(*find(cluster).download(source, destination, hosts=hosts), sep="\n")


@app.command()
def stacks(name: Name = None, cluster: Named = None) -> None:
    """Where every host's kernel is now."""
    print(find(name or cluster).stacks())


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(name: str, command: Annotated[list[str] | None, typer.Argument()] = None, host: int | None = None) -> None:
    """A shell on the head, or on --host, on any infra."""
    raise typer.Exit(api.get(name).shell(" ".join(command or []), host))


@app.command()
def restart(name: Name = None, cluster: Named = None) -> None:
    """Fresh kernels on the same hardware."""
    find(name or cluster).restart()


@app.command()
def free(name: Name = None, cluster: Named = None) -> None:
    """End the kernels, so that jobs and Ray tasks get the devices."""
    find(name or cluster).free()
