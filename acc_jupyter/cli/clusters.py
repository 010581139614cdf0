"""Verbs that find hardware, list clusters and end them."""

import sys

import click

from acc_jupyter import api
from acc_jupyter.cli import common
from acc_jupyter.cli.common import find, show
from acc_jupyter.errors import AccError

verbs = click.Group()


@verbs.command()
@common.as_json
def check(as_json: bool) -> None:
    """Which infra is usable, and for the rest the cause and the fix."""
    show(api.check(), as_json)


@verbs.command()
@click.argument("filter", default="")
@click.option("--infra")
@click.option("--nodes", is_flag=True)
@common.as_json
def avail(filter: str, infra: str | None, nodes: bool, as_json: bool) -> None:
    """What is free, and where.

    FILTER is part of a name, or tpu, gpu or neuron.
    """
    show(api.availability(filter, infra=infra, nodes=nodes), as_json)


@verbs.command()
@common.as_json
@click.option("-r", "--refresh", is_flag=True, hidden=True, expose_value=False, help="It always asks afresh.")
def status(as_json: bool) -> None:
    """All your clusters, with their state, time left and cost so far."""
    show(api.clusters(), as_json)


@verbs.command()
@common.name
def attach(name: str | None) -> None:
    """Find a cluster, record it on this machine and show it."""
    print(api.attach(find(name).name, ray=False))


@verbs.command()
@common.name
@common.named
def watch(name: str | None, cluster: str | None) -> None:
    """Recover a cluster with `recover: true` whenever it is lost, until it ends. It may run on any machine."""
    name = find(name or cluster).name
    print(f"Watching {name}. Ctrl-C ends the watch, and leaves the cluster running.", file=sys.stderr)
    print(api.watch(name))


@verbs.command()
@common.name
@common.named
@common.as_json
def devices(name: str | None, cluster: str | None, as_json: bool) -> None:
    """The devices by host."""
    show(find(name or cluster).devices(), as_json)


@verbs.command()
@click.argument("duration")
@common.name
@common.named
def extend(duration: str, name: str | None, cluster: str | None) -> None:
    """Move autostop and time_limit later."""
    print(find(name or cluster).extend(duration))


@verbs.command()
@common.name
@common.named
@common.yes
def stop(name: str | None, cluster: str | None) -> None:
    """Stop the hosts and keep their disks."""
    (found := find(name or cluster)).stop()
    print(found)


@verbs.command()
@common.name
@common.named
@common.yes
def start(name: str | None, cluster: str | None) -> None:
    """Start a stopped cluster."""
    (found := find(name or cluster)).start()
    print(found)


@verbs.command()
@click.argument("names", nargs=-1)
@common.named
@click.option("-a", "--all", "every", is_flag=True, help="Every cluster of yours.")
@click.option("--forget", "--purge", is_flag=True, help="Drop its record even if that fails.")
@common.yes
def down(names: tuple[str, ...], cluster: str | None, every: bool, forget: bool) -> None:
    """Give the hardware back.

    NAMES may be left out if there is only one cluster.
    """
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
