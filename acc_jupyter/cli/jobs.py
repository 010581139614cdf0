"""Verbs for jobs that have been submitted."""

import sys

import click

from acc_jupyter import state
from acc_jupyter.cli import common
from acc_jupyter.cli.common import find, show
from acc_jupyter.cluster import Cluster
from acc_jupyter.errors import SpecError

verbs = click.Group()


@verbs.command()
@common.name
@common.named
@common.as_json
def jobs(name: str | None, cluster: str | None, as_json: bool) -> None:
    """The jobs, with their state, exit code and duration."""
    show(find(name or cluster).jobs(), as_json)


verbs.add_command(click.Command("queue", callback=jobs.callback, params=jobs.params, help=jobs.help, hidden=True))


def _cluster_and_jobs(words: tuple[str, ...], named: str | None) -> tuple[Cluster, list[int]]:
    """From `[CLUSTER] [JOB]...`."""
    numbers = list(words)
    if numbers and (not numbers[0].isdecimal() or (numbers[1:] and numbers[0] in state.names())):
        named = numbers.pop(0)
    if wrong := [word for word in numbers if not word.isdecimal()]:
        raise SpecError(f"{wrong[0]!r} is not a job's number.", "give [CLUSTER] [JOB]; acc jobs lists them.")
    return find(named), [int(word) for word in numbers]


@verbs.command()
@click.argument("target", nargs=-1, metavar="[CLUSTER] [JOB]")
@common.named
@common.hosts
@click.option("--follow/--no-follow", default=True, help="Without, show what a job has printed so far.")
def logs(target: tuple[str, ...], cluster: str | None, hosts: str | None, follow: bool) -> None:
    """Replay and follow a job, by default the latest, or the last cell if there is none. Exits as the job does."""
    found, numbers = _cluster_and_jobs(target, cluster)
    if len(numbers) > 1:
        raise SpecError("Several jobs were named.", "give one.")
    job = max(numbers or [job.id for job in found.jobs()], default=None)
    sys.exit(found.logs(job, hosts=hosts, follow=follow))


@verbs.command()
@click.argument("target", nargs=-1, metavar="[CLUSTER] [JOB]...")
@common.named
@click.option("-a", "--all", "every", is_flag=True, help="Every job that runs or waits.")
@common.yes
def cancel(target: tuple[str, ...], cluster: str | None, every: bool) -> None:
    """End jobs and all their processes."""
    found, numbers = _cluster_and_jobs(target, cluster)
    if bool(numbers) == every:
        raise SpecError("Give either job numbers or --all.", "acc jobs lists them.")
    # The latest first, or the end of one would start the next.
    for number in sorted(numbers or [job.id for job in found.jobs() if job.exit_code is None], reverse=True):
        found.cancel(number)
