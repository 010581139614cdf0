"""Verbs that launch a task or submit one. `flags.load` reads most of their options from the context."""

import sys
from typing import Annotated

import typer

from acc_jupyter import api, state
from acc_jupyter.cli import flags
from acc_jupyter.cli.common import Json, Named, Yes, find, show
from acc_jupyter.cluster import Cluster
from acc_jupyter.display.views import Job
from acc_jupyter.errors import SpecError

app = typer.Typer()

Detach = Annotated[bool, typer.Option("-d", "--detach-run", help="Do not follow the job.")]
Free = Annotated[bool, typer.Option("--free", help="End the kernels if they hold the devices.")]


def _follow(cluster: Cluster, job: Job, detach: bool) -> None:
    print(f"Job {job.id} is queued on {cluster.name}.", file=sys.stderr)
    if not detach:
        raise typer.Exit(cluster.logs(job.id))


@app.command()
def launch(
    context: typer.Context,
    entrypoint: flags.Entrypoint = None,
    cluster: Annotated[str | None, typer.Option("-c", "--cluster", help="The cluster's name.")] = None,
    name: Annotated[str | None, typer.Option("-n", "--name", help="The same, but -c wins.")] = None,
    accelerators: flags.Accelerators = None,
    infra: Annotated[str | None, typer.Option(help="sim, local, k8s, gcp, aws or ssh, and /PLACE.")] = None,
    num_nodes: flags.NumNodes = None,
    cpus: Annotated[str | None, typer.Option(help="The least for each host, such as 8.")] = None,
    memory: Annotated[str | None, typer.Option(help="The least for each host, in GiB.")] = None,
    disk_size: Annotated[str | None, typer.Option(help="In GiB.")] = None,
    instance_type: Annotated[str | None, typer.Option("-t", "--instance-type")] = None,
    image_id: str | None = None,
    use_spot: Annotated[bool | None, typer.Option("--use-spot/--no-use-spot")] = None,
    simulate: Annotated[bool | None, typer.Option("--simulate", help="Rehearse with CPU devices.")] = None,
    workdir: flags.Workdir = None,
    env: flags.Envs = None,
    env_file: flags.EnvFile = None,
    secret: flags.Secrets = None,
    secret_file: flags.SecretFile = None,
    idle: Annotated[
        str | None, typer.Option("-i", "--idle-minutes-to-autostop", "--autostop", help="Minutes, 2h or false.")
    ] = None,
    down: Annotated[
        bool, typer.Option("--down", help="Release rather than stop; without -i, when `run` ends.")
    ] = False,
    retry_until_up: Annotated[bool, typer.Option("-r", "--retry-until-up", help="Wait for capacity.")] = False,
    timeout: Annotated[str | None, typer.Option(help="Give up waiting for the hardware after, say, 30m.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "--dryrun", help="Show the options, and create nothing.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    yes: Yes = False,
    cloud: flags.SkyPilotOnly = None,
    region: flags.SkyPilotOnly = None,
    zone: flags.SkyPilotOnly = None,
    disk_tier: flags.SkyPilotOnly = None,
    network_tier: flags.SkyPilotOnly = None,
    ports: flags.SkyPilotOnly = None,
) -> None:
    """Reserve what a spec asks for, or bring the cluster of that name up to date. Exits as its `run` does."""
    words = entrypoint or []
    file = flags.task_file(words, any_name=True)
    autostop = {"down": down or None, "idle_minutes": idle}
    task = flags.load(file, words, context.params, name=cluster or name, autostop=autostop)
    if down and idle is None and task.run:
        task = task.but(autostop=task.autostop.but(idle_s=0))
    if dry_run:
        return show(api.plan(task), as_json)
    only_a_command = words and not (file or down or idle or flags.chooses_resources(context.params))
    # As a spec, a bare command would ask a cluster to give up its hardware and its settings.
    if only_a_command and task.name in state.names() and (found := api.get(task.name)).status().state == "running":
        return _follow(found, api.submit_task(found, task), detach)
    found = api.launch(task, retry_until_up=retry_until_up, timeout=timeout, ray=False)
    print(found)
    return _follow(found, found.job, detach) if found.job else None


@app.command("exec")
def exec_(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(metavar="CLUSTER ENTRYPOINT...", help="Put -- before a command with flags.")
    ],
    cluster: Annotated[str | None, typer.Option("-c", "--cluster", help="In place of CLUSTER.")] = None,
    accelerators: flags.Accelerators = None,
    num_nodes: flags.NumNodes = None,
    workdir: flags.Workdir = None,
    env: flags.Envs = None,
    env_file: flags.EnvFile = None,
    secret: flags.Secrets = None,
    secret_file: flags.SecretFile = None,
    free: Free = False,
    detach: Detach = False,
    yes: Yes = False,
    name: Annotated[str | None, typer.Option("-n", "--name", hidden=True, help="Jobs go by number.")] = None,
) -> None:
    """Run a task file's `run`, or a command, as a job on a cluster that exists. Exits as the job does."""
    target, *entrypoint = [cluster, *words] if cluster else words
    if not entrypoint:
        raise SpecError("exec needs a cluster, and a task file or a command.", "write acc exec CLUSTER task.yaml.")
    found = api.get(target)
    task = flags.load(flags.task_file(entrypoint, any_name=False), entrypoint, context.params, name=found.name)
    nodes = found.record.site.num_nodes
    if task.num_nodes > nodes or num_nodes not in (None, nodes):
        raise SpecError(
            f"The task has num_nodes: {task.num_nodes}, and a job runs on all of {found.name}, which has {nodes}.",
            f"pass --num-nodes {nodes}, or launch it instead.",
        )
    for notice in task.notices:
        print(notice, file=sys.stderr)
    if skipped := sorted(task.stated() & {"file_mounts", "pip", "setup", "volumes"}):
        print(f"Only acc launch applies {', '.join(skipped)}.", file=sys.stderr)
    _follow(found, api.submit_task(found, task, free=free), detach)


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: list[str], cluster: Named = None, env: flags.Envs = None, free: Free = False, detach: Detach = False
) -> None:
    """Run a shell command as a job on every host. Exits as the job does."""
    found = find(cluster)
    _follow(found, found.submit(flags.command(command), free=free, envs=api.variables(env or [])), detach)
