"""Verbs that launch a task or submit one."""

import sys
from typing import Any

import click

from acc_jupyter import api, state
from acc_jupyter.cli import common, flags
from acc_jupyter.cli.common import find, show
from acc_jupyter.cluster import Cluster
from acc_jupyter.display.views import Job
from acc_jupyter.errors import SpecError

verbs = click.Group()
_detach = click.option("-d", "--detach-run", "detach", is_flag=True, help="Do not follow the job.")
_free = click.option("--free", is_flag=True, help="End the kernels if they hold the devices.")


def _follow(cluster: Cluster, job: Job, detach: bool) -> None:
    print(f"Job {job.id} is queued on {cluster.name}.", file=sys.stderr)
    if not detach:
        sys.exit(cluster.logs(job.id))


@verbs.command()
@click.argument("entrypoint", nargs=-1)
@click.option("-c", "--cluster", help="The cluster's name.")
@click.option("-n", "--name", help="The same, but -c wins.")
@flags.task_options
@flags.place_options
@click.option("-i", "--idle-minutes-to-autostop", "--autostop", "idle", help="Minutes, 2h or false.")
@click.option("--down", is_flag=True, help="Release rather than stop; without -i, when `run` ends.")
@click.option("-r", "--retry-until-up", is_flag=True, help="Wait for capacity.")
@click.option("--timeout", help="Give up waiting for the hardware after, say, 30m.")
@click.option("--dry-run", "--dryrun", is_flag=True, help="Show the options, and create nothing.")
@_detach
@common.as_json
@common.yes
def launch(
    entrypoint: tuple[str, ...],
    cluster: str | None,
    name: str | None,
    idle: str | None,
    down: bool,
    retry_until_up: bool,
    timeout: str | None,
    dry_run: bool,
    detach: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Reserve what a spec asks for, or bring the cluster of that name up to date. Exits as its `run` does.

    ENTRYPOINT is a spec or SkyPilot task file, or a command. Put -- before one with flags.
    """
    words = list(entrypoint)
    file = flags.task_file(words, any_name=True)
    autostop = {"down": down or None, "idle_minutes": idle}
    task = flags.load(file, words, options, name=cluster or name, autostop=autostop)
    if down and idle is None and task.run:
        task = task.but(autostop=task.autostop.but(idle_s=0))
    if dry_run:
        return show(api.plan(task), as_json)
    only_a_command = words and not (file or down or idle or flags.chooses_resources(options))
    # As a spec, a bare command would ask a cluster to give up its hardware and its settings.
    if only_a_command and task.name in state.names() and (found := api.get(task.name)).status().state == "running":
        return _follow(found, api.submit_task(found, task), detach)
    found = api.launch(task, retry_until_up=retry_until_up, timeout=timeout, ray=False)
    print(found)
    return _follow(found, found.job, detach) if found.job else None


@verbs.command("exec")
@click.argument("words", nargs=-1, required=True, metavar="CLUSTER ENTRYPOINT...")
@click.option("-c", "--cluster", help="In place of CLUSTER.")
@flags.task_options
@_free
@_detach
@common.yes
@click.option("-n", "--name", hidden=True, expose_value=False, help="Jobs go by number.")
def exec_(words: tuple[str, ...], cluster: str | None, free: bool, detach: bool, **options: Any) -> None:
    """Run a task file's `run`, or a command, as a job on a cluster that exists. Exits as the job does.

    Put -- before a command with flags.
    """
    target, *entrypoint = [cluster, *words] if cluster else words
    if not entrypoint:
        raise SpecError("exec needs a cluster, and a task file or a command.", "write acc exec CLUSTER task.yaml.")
    found = api.get(target)
    task = flags.load(flags.task_file(entrypoint, any_name=False), entrypoint, options, name=found.name)
    nodes = found.record.site.num_nodes
    if task.num_nodes > nodes or options["num_nodes"] not in (None, nodes):
        raise SpecError(
            f"The task has num_nodes: {task.num_nodes}, and a job runs on all of {found.name}, which has {nodes}.",
            f"pass --num-nodes {nodes}, or launch it instead.",
        )
    for notice in task.notices:
        print(notice, file=sys.stderr)
    if skipped := sorted(task.stated() & {"file_mounts", "pip", "setup", "volumes"}):
        print(f"Only acc launch applies {', '.join(skipped)}.", file=sys.stderr)
    _follow(found, api.submit_task(found, task, free=free), detach)


@verbs.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@common.named
@flags.env
@_free
@_detach
def submit(command: tuple[str, ...], cluster: str | None, env: tuple[str, ...], free: bool, detach: bool) -> None:
    """Run a shell command as a job on every host. Exits as the job does."""
    found = find(cluster)
    _follow(found, found.submit(flags.command(list(command)), free=free, envs=api.variables(env)), detach)
