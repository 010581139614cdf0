"""Verbs that find hardware, list clusters and end them."""

import sys
from typing import Annotated

import typer

from acc_jupyter import api
from acc_jupyter.cli.common import Json, Name, Named, Yes, find, show
from acc_jupyter.errors import AccError

app = typer.Typer()


@app.command()
def check(as_json: Json = False) -> None:
    """Which infra is usable, and for the rest the cause and the fix."""
    show(api.check(), as_json)


@app.command()
def avail(
    filter: Annotated[str, typer.Argument(help="Part of a name, or tpu, gpu or neuron.")] = "",
    infra: str | None = None,
    nodes: Annotated[bool, typer.Option("--nodes")] = False,
    as_json: Json = False,
) -> None:
    """What is free, and where."""
    show(api.availability(filter, infra=infra, nodes=nodes), as_json)


@app.command()
def status(
    as_json: Json = False,
    refresh: Annotated[bool, typer.Option("-r", "--refresh", hidden=True, help="It always asks afresh.")] = False,
) -> None:
    """All your clusters, with their state, time left and cost so far."""
    show(api.clusters(), as_json)


@app.command()
def attach(name: Name = None) -> None:
    """Find a cluster, record it on this machine and show it."""
    print(api.attach(find(name).name, ray=False))


@app.command()
def watch(name: Name = None, cluster: Named = None) -> None:
    """Recover a cluster with `recover: true` whenever it is lost, until it ends. It may run on any machine."""
    name = find(name or cluster).name
    print(f"Watching {name}. Ctrl-C ends the watch, and leaves the cluster running.", file=sys.stderr)
    print(api.watch(name))


@app.command()
def devices(name: Name = None, cluster: Named = None, as_json: Json = False) -> None:
    """The devices by host."""
    show(find(name or cluster).devices(), as_json)


@app.command()
def extend(duration: str, name: Name = None, cluster: Named = None) -> None:
    """Move autostop and time_limit later."""
    print(find(name or cluster).extend(duration))


@app.command()
def stop(name: Name = None, cluster: Named = None, yes: Yes = False) -> None:
    """Stop the hosts and keep their disks."""
    (found := find(name or cluster)).stop()
    print(found)


@app.command()
def start(name: Name = None, cluster: Named = None, yes: Yes = False) -> None:
    """Start a stopped cluster."""
    (found := find(name or cluster)).start()
    print(found)


@app.command()
def down(
    names: Annotated[list[str] | None, typer.Argument(help="They may be left out if there is only one.")] = None,
    cluster: Named = None,
    every: Annotated[bool, typer.Option("-a", "--all", help="Every cluster of yours.")] = False,
    forget: Annotated[bool, typer.Option("--forget", "--purge", help="Drop its record even if that fails.")] = False,
    yes: Yes = False,
) -> None:
    """Give the hardware back."""
    if every and not (names or cluster):
        print(api.down(all=True, forget=forget))
        return
    failures = []
    for name in names or [cluster or find(None).name]:
        try:
            print(api.down(name, all=every, forget=forget))
        except AccError as error:  # a slip in one name must not leave the others running
            failures.append(error)
    if failures:
        raise AccError("\n".join(error.cause for error in failures), failures[0].next_step)
