"""The `acc` command."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from acc_jupyter import api, spec, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.display.views import Job, Listing
from acc_jupyter.errors import AccError, NoCluster, RemoteError, SpecError

app = typer.Typer(
    help="Reserve accelerators, and run code on every host.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Json = Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")]
Name = Annotated[str | None, typer.Argument(help="The cluster. It may be left out if there is only one.")]
Named = Annotated[
    str | None, typer.Option("-c", "--cluster", help="The cluster. It may be left out if there is only one.")
]
Hosts = Annotated[str | None, typer.Option(help="By JAX process index, such as 0,2-3.")]
Envs = Annotated[list[str] | None, typer.Option("--env", help="K=V, or K to take it from here.")]
Detach = Annotated[bool, typer.Option("-d", "--detach-run", help="Do not follow the job.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", hidden=True, help="Nothing ever prompts.")]
Free = Annotated[bool, typer.Option("--free", help="End the kernels if they hold the devices.")]


def _show(listing: Listing[Any], as_json: bool) -> None:
    print(json.dumps(listing.to_dicts(), indent=2) if as_json else listing)
    if as_json and listing.notes:
        print(*listing.notes, sep="\n", file=sys.stderr)


def _cluster(name: str | None) -> Cluster:
    if name is None and len(names := state.names()) != 1:
        raise NoCluster(
            f"There are several clusters: {', '.join(names)}." if names else "There is no cluster.",
            "name one." if names else "acc launch one, or look for it with acc status.",
        )
    return api.get(name or names[0])


def _follow(cluster: Cluster, job: Job, detach: bool) -> None:
    print(f"Job {job.id} is queued on {cluster.name}.", file=sys.stderr)
    if not detach:
        raise typer.Exit(cluster.logs(job.id))


@app.command()
def check(as_json: Json = False) -> None:
    """Which infra is usable, and for the rest the cause and the fix."""
    _show(api.check(), as_json)


@app.command()
def avail(
    filter: Annotated[str, typer.Argument(help="Part of a name, or tpu, gpu or neuron.")] = "",
    infra: str | None = None,
    nodes: Annotated[bool, typer.Option("--nodes")] = False,
    as_json: Json = False,
) -> None:
    """What is free, and where."""
    _show(api.availability(filter, infra=infra, nodes=nodes), as_json)


@app.command()
def launch(
    file: Annotated[Path | None, typer.Argument(help="A spec, or a SkyPilot task file.")] = None,
    name: Annotated[str | None, typer.Option("-c", "--cluster", "--name")] = None,
    accelerators: Annotated[str | None, typer.Option("--accelerators", "--gpus")] = None,
    infra: str | None = None,
    num_nodes: int | None = None,
    use_spot: Annotated[bool | None, typer.Option("--use-spot/--no-use-spot")] = None,
    env: Envs = None,
    secret: Annotated[list[str] | None, typer.Option(help="The name of a variable here.")] = None,
    workdir: Path | None = None,
    idle: Annotated[str | None, typer.Option("-i", "--idle-minutes-to-autostop", "--autostop")] = None,
    down: Annotated[bool, typer.Option("--down", help="Release rather than stop, and as soon as `run` ends.")] = False,
    retry_until_up: Annotated[bool, typer.Option("-r", "--retry-until-up")] = False,
    timeout: str | None = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "--dryrun", help="Show the options, and create nothing.")
    ] = False,
    detach: Detach = False,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Reserve what a spec asks for, or bring the cluster of that name up to date. Exits as its `run` does."""
    overrides = {
        "name": name,
        "accelerators": accelerators,
        "infra": infra,
        "num_nodes": num_nodes,
        "use_spot": use_spot,
        "envs": api.variables(env or []),
        "secrets": api.variables(secret or []),
        "workdir": workdir and str(workdir),
        "autostop": {"down": True, "idle_minutes": idle or 0} if down else idle,
    }
    loaded = spec.load(file, overrides=overrides)
    if dry_run:
        return _show(api.plan(loaded), as_json)
    cluster = api.launch(loaded, retry_until_up=retry_until_up, timeout=timeout, ray=False)
    print(cluster)
    return _follow(cluster, cluster.job, detach) if cluster.job else None


@app.command()
def status(as_json: Json = False) -> None:
    """All your clusters, with their state, time left and cost so far."""
    _show(api.clusters(), as_json)


@app.command()
def attach(name: Name = None) -> None:
    """Find a cluster, record it on this machine and show it."""
    print(api.attach(_cluster(name).name, ray=False))


@app.command()
def devices(name: Name = None, cluster: Named = None, as_json: Json = False) -> None:
    """The devices by host."""
    _show(_cluster(name or cluster).devices(), as_json)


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
    _cluster(cluster).run(code, hosts=hosts)


@app.command()
def push(
    variables: Annotated[list[str], typer.Argument(help="NAME=FILE, a .npy or .json file.")], cluster: Named = None
) -> None:
    """Assign variables on every host from files."""
    from acc_jupyter import value_files

    _cluster(cluster).push(**{name: value_files.read(path) for name, path in map(value_files.pair, variables)})


@app.command()
def pull(
    variables: Annotated[list[str], typer.Argument(help="NAME=FILE, a .npy or .json file.")], cluster: Named = None
) -> None:
    """Save variables of process 0 to files."""
    from acc_jupyter import value_files

    paths = dict(map(value_files.pair, variables))
    for name, value in _cluster(cluster).pull_all(list(paths)).items():
        value_files.write(paths[name], value)


@app.command()
def upload(source: Path, destination: Annotated[str, typer.Argument()] = "", cluster: Named = None) -> None:
    """Copy a file or folder to every host."""
    _cluster(cluster).upload(source, destination)


@app.command()
def download(
    source: str, destination: Annotated[str, typer.Argument()] = "", cluster: Named = None, hosts: Hosts = None
) -> None:
    """Copy a file or folder from process 0, or from each of --hosts."""
    print(*_cluster(cluster).download(source, destination, hosts=hosts), sep="\n")


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: list[str], cluster: Named = None, env: Envs = None, free: Free = False, detach: Detach = False
) -> None:
    """Run a shell command as a job on every host. Exits as the job does."""
    found = _cluster(cluster)
    script = command[0] if len(command) == 1 else shlex.join(command)
    _follow(found, found.submit(script, free=free, envs=api.variables(env or [])), detach)


@app.command("exec")
def exec_(
    name: str, entrypoint: list[str], env: Envs = None, free: Free = False, detach: Detach = False, yes: Yes = False
) -> None:
    """Run a task file's `run`, or a command, as a job on a cluster that exists."""
    if not entrypoint[0].lower().endswith((".yaml", ".yml")):
        return submit(entrypoint, name, env, free, detach)
    found = api.get(name)
    task = spec.load(Path(entrypoint[0]), overrides={"envs": api.variables(env or [])})
    return _follow(found, api.submit_task(found, task, free=free), detach)


@app.command()
def jobs(name: Name = None, cluster: Named = None, as_json: Json = False) -> None:
    """The jobs, with their state, exit code and duration."""
    _show(_cluster(name or cluster).jobs(), as_json)


def _cluster_and_job(words: list[str], named: str | None) -> tuple[Cluster, int | None]:
    """From `[CLUSTER] [JOB]`."""
    job = int(words[-1]) if words and words[-1].isdecimal() else None
    names = words if job is None else words[:-1]
    if len(names) > 1:
        raise SpecError(f"{words[-1]!r} is not a job's number.", "give [CLUSTER] [JOB]; acc jobs lists them.")
    return _cluster(names[0] if names else named), job


Target = Annotated[list[str] | None, typer.Argument(metavar="[CLUSTER] [JOB]")]


@app.command()
def logs(target: Target = None, cluster: Named = None, hosts: Hosts = None) -> None:
    """Replay and follow a job, by default the latest, or the last cell if there is none. Exits as the job does."""
    found, job = _cluster_and_job(target or [], cluster)
    raise typer.Exit(
        found.logs(max((each.id for each in found.jobs()), default=None) if job is None else job, hosts=hosts)
    )


@app.command()
def cancel(target: Target = None, cluster: Named = None, yes: Yes = False) -> None:
    """End a job and all its processes."""
    found, job = _cluster_and_job(target or [], cluster)
    if job is None:
        raise SpecError("No job was named.", "give its number; acc jobs lists them.")
    found.cancel(job)


@app.command()
def stacks(name: Name = None, cluster: Named = None) -> None:
    """Where every host's kernel is now."""
    print(_cluster(name or cluster).stacks())


@app.command(context_settings={"allow_interspersed_args": False})
def ssh(name: str, command: Annotated[list[str] | None, typer.Argument()] = None, host: int | None = None) -> None:
    """A shell on the head, or on --host, on any infra."""
    raise typer.Exit(api.get(name).shell(" ".join(command or []), host))


@app.command()
def restart(name: Name = None, cluster: Named = None) -> None:
    """Fresh kernels on the same hardware."""
    _cluster(name or cluster).restart()


@app.command()
def free(name: Name = None, cluster: Named = None) -> None:
    """End the kernels, so that jobs and Ray tasks get the devices."""
    _cluster(name or cluster).free()


@app.command()
def extend(duration: str, name: Name = None, cluster: Named = None) -> None:
    """Move autostop and time_limit later."""
    print(_cluster(name or cluster).extend(duration))


@app.command()
def stop(name: Name = None, cluster: Named = None, yes: Yes = False) -> None:
    """Stop the hosts and keep their disks."""
    (found := _cluster(name or cluster)).stop()
    print(found)


@app.command()
def start(name: Name = None, cluster: Named = None, yes: Yes = False) -> None:
    """Start a stopped cluster."""
    (found := _cluster(name or cluster)).start()
    print(found)


@app.command()
def down(
    name: Name = None,
    cluster: Named = None,
    every: Annotated[bool, typer.Option("-a", "--all", help="Every cluster of yours.")] = False,
    yes: Yes = False,
) -> None:
    """Give the hardware back."""
    print(api.down(name or cluster or (None if every else _cluster(None).name), all=every))


def main() -> None:
    try:
        app()
    except AccError as error:
        print(
            *(error._render_traceback_() if isinstance(error, RemoteError) else [f"acc: {error}"]),
            sep="\n",
            file=sys.stderr,
        )
        sys.exit(1)
