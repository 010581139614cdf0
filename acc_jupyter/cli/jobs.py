"""Verbs for jobs that have been submitted."""

from typing import Annotated

import typer

from acc_jupyter import state
from acc_jupyter.cli.common import Hosts, Json, Name, Named, Yes, find, show
from acc_jupyter.cluster import Cluster
from acc_jupyter.errors import SpecError

app = typer.Typer()


@app.command("queue", hidden=True)
@app.command()
def jobs(name: Name = None, cluster: Named = None, as_json: Json = False) -> None:
    """The jobs, with their state, exit code and duration."""
    show(find(name or cluster).jobs(), as_json)


def _cluster_and_jobs(words: list[str] | None, named: str | None) -> tuple[Cluster, list[int]]:
    """From `[CLUSTER] [JOB]...`."""
    numbers = list(words or [])
    if numbers and (not numbers[0].isdecimal() or (numbers[1:] and numbers[0] in state.names())):
        named = numbers.pop(0)
    if wrong := [word for word in numbers if not word.isdecimal()]:
        raise SpecError(f"{wrong[0]!r} is not a job's number.", "give [CLUSTER] [JOB]; acc jobs lists them.")
    return find(named), [int(word) for word in numbers]


@app.command()
def logs(
    target: Annotated[list[str] | None, typer.Argument(metavar="[CLUSTER] [JOB]")] = None,
    cluster: Named = None,
    hosts: Hosts = None,
    follow: Annotated[bool, typer.Option(help="Without, show what a job has printed so far.")] = True,
) -> None:
    """Replay and follow a job, by default the latest, or the last cell if there is none. Exits as the job does."""
    found, numbers = _cluster_and_jobs(target, cluster)
    if len(numbers) > 1:
        raise SpecError("Several jobs were named.", "give one.")
    job = max(numbers or [job.id for job in found.jobs()], default=None)
    raise typer.Exit(found.logs(job, hosts=hosts, follow=follow))


@app.command()
def cancel(
    target: Annotated[list[str] | None, typer.Argument(metavar="[CLUSTER] [JOB]...")] = None,
    cluster: Named = None,
    every: Annotated[bool, typer.Option("-a", "--all", help="Every job that runs or waits.")] = False,
    yes: Yes = False,
) -> None:
    """End jobs and all their processes."""
    found, numbers = _cluster_and_jobs(target, cluster)
    if bool(numbers) == every:
        raise SpecError("Give either job numbers or --all.", "acc jobs lists them.")
    # The latest first, or the end of one would start the next.
    for number in sorted(numbers or [job.id for job in found.jobs() if job.exit_code is None], reverse=True):
        found.cancel(number)
