"""What the magics, the widgets, the server and the command line all call."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from acc_jupyter import handles, hardware, kits, launcher, lifecycle, planner, providers, state
from acc_jupyter import spec as specs
from acc_jupyter.cluster import Cluster
from acc_jupyter.display import screen, views
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, InfraError, NoCluster, SpecError
from acc_jupyter.handles import current as current
from acc_jupyter.handles import get as get
from acc_jupyter.providers.base import Check, Inventory
from acc_jupyter.recovery import procedure as recovery
from acc_jupyter.spec import Infra, Spec
from acc_jupyter.units import parse_duration

SpecSource = Spec | Mapping[str, Any] | Path | str | None


def _read(spec: SpecSource, keys: Mapping[str, Any]) -> Spec:
    if isinstance(spec, str) and re.fullmatch(r"[^\n:]+\.ya?ml", spec):
        spec = Path(spec)
    loaded = (
        specs.load(keys)
        if spec is None
        else specs.load(spec, overrides=keys)
        if keys or not isinstance(spec, Spec)
        else spec
    )
    return loaded.with_defaults(planner.config())


def check() -> views.Checks:
    """Which infra is usable, and for the rest the cause and the fix."""
    kinds = providers.kinds()
    answers = planner.in_parallel(lambda kind: planner.provider(kind).check(), kinds)
    rows = [
        [Check(k, False, a.cause, a.next_step)] if isinstance(a, AccError) else a
        for k, a in zip(kinds, answers, strict=True)
    ]
    return views.Checks(row for each in rows for row in each)


def _matches(accelerator: str, wanted: str) -> bool:
    with contextlib.suppress(SpecError):
        if hardware.resolve(wanted).name == accelerator:
            return True
    with contextlib.suppress(SpecError):
        if hardware.resolve(accelerator).kind == wanted.strip().lower():
            return True
    return wanted.strip().lower().replace("v5litepod", "v5e") in accelerator.lower()


@overload
def availability(
    filter: str = "", *, infra: str | None = None, nodes: Literal[False] = False
) -> views.Availability: ...
@overload
def availability(filter: str = "", *, infra: str | None = None, nodes: bool) -> views.Availability | views.Nodes: ...
def availability(
    filter: str = "", *, infra: str | None = None, nodes: bool = False
) -> views.Availability | views.Nodes:
    """What is free, by accelerator or by node. `filter` is part of a name, or `tpu`, `gpu` or `neuron`."""
    places = [Infra.parse(infra)] if infra else planner.default_infra()
    answers = planner.in_parallel(lambda place: planner.provider(place.kind).inventory(place.place), places)
    if infra and isinstance(answers[0], AccError):
        raise answers[0]
    found = [
        Inventory(notes=[f"{p}: {a.cause} Next: {a.next_step}"]) if isinstance(a, AccError) else a
        for p, a in zip(places, answers, strict=True)
    ]
    notes = [note for inventory in found for note in inventory.notes]
    rows: list[Any] = [row for inventory in found for row in (inventory.nodes if nodes else inventory.stock)]
    wanted = {name for name in {row.accelerator for row in rows} if not filter or _matches(name, filter)}
    if not (rows := [row for row in rows if row.accelerator in wanted]):
        notes.append(f"Looked at: {', '.join(map(str, places))}. `infra: sim` rehearses any shape on CPUs, simulated.")
    return views.Nodes(rows, notes) if nodes else views.Availability(rows, notes)


def plan(spec: SpecSource = None, **keys: Any) -> views.Plan:
    """The options that a launch would consider, with their prices. Nothing is created."""
    loaded = _read(spec, keys)
    count = loaded.num_nodes
    rows = [
        views.Option(o.infra, o.shape.label, o.shape.hosts * count, o.shape.chips * count, o.price, o.supply, o.detail)
        for o in planner.options(loaded)
    ]
    return views.Plan(rows, loaded.notices)


def launch(
    spec: SpecSource = None,
    *,
    wait: bool = True,
    retry_until_up: bool = False,
    timeout: str | float | None = None,
    ray: bool = True,
    stages: Stages | None = None,
    **keys: Any,
) -> Cluster:
    """Reserve what the spec and its `keys` ask for, or attach to the cluster of that name, and make it current.

    Without `wait` it returns once the hardware is asked for, and the first use of the cluster waits instead.
    """
    loaded = _read(spec, keys)
    name = loaded.name or launcher.default_name()
    seconds = parse_duration(timeout) if isinstance(timeout, str) else timeout
    attempt = launcher.Launch(loaded, name, stages or Stages(f"Launching {name}"), seconds, retry_until_up)
    for notice in loaded.notices:
        screen.notice(notice)

    def finish() -> None:
        attempt.set_up(cluster, ray=ray)
        attempt.created = None
        recovery.drop_other_kit(cluster)
        handles.stand_by(cluster)
        if loaded.run:
            cluster.job = cluster.submit(loaded.run, down=loaded.autostop.idle_s == 0)

    with attempt.stages, attempt.all_or_nothing():
        recovery.let_attempt_end(name, attempt.stages)
        cluster = handles.of(record := attempt.reserve(wait=wait))
        if cluster.record.id != record.id:
            cluster.move_to(record)
        cluster.just_created = attempt.created is not None
        if wait:
            finish()
    if not wait:
        cluster.launch_in_background(attempt.all_or_nothing()(finish))
    handles.make_current(cluster)
    return cluster


def submit_task(cluster: Cluster, task: Spec, *, free: bool = False) -> views.Job:
    """Run a task's `run` on a cluster as it is, with the task's `workdir`, `envs` and `secrets`."""
    if not task.run:
        raise SpecError("The task has no `run`.", "add the commands to run.")
    shape = cluster.record.site.shape
    wanted = [each.shape for each in task.alternatives]
    if not any(each.kind == "cpu" or (each.name == shape.name and each.chips <= shape.chips) for each in wanted):
        raise SpecError(
            f"The task needs {wanted[0].label}, and {cluster.name} has {shape.label}.", "launch it instead."
        )
    secrets = {name: secret.get_secret_value() for name, secret in task.secrets.items()}
    return cluster.submit(task.run, free=free, envs=task.envs, workdir=task.workdir, secrets=secrets)


def variables(assignments: Iterable[str]) -> dict[str, str]:
    """From `K=V`, or from `K` alone for its value here."""
    found = {}
    for name, equals, value in (assignment.partition("=") for assignment in assignments):
        if not equals and name not in os.environ:
            raise SpecError(f"{name} has no value, and is not set here.", f"write {name}=VALUE, or set it.")
        found[name] = value if equals else os.environ[name]
    return found


def attach(name: str, *, ray: bool = True) -> Cluster:
    """Make a running cluster the current one, with Ray Client connected to it."""
    cluster = get(name)
    if cluster.guard:
        cluster.guard.before_use()
    found = lifecycle.condition(cluster.record)
    # One that has lost a host may still have variables worth pulling.
    if found.state != "failed" and (error := lifecycle.ended(cluster.record, found)):
        raise error
    cluster.just_created = False
    handles.stand_by(cluster)
    if ray and cluster.describe().launched:
        cluster.attach_ray()
    cluster.refresh()
    handles.make_current(cluster)
    return cluster


def watch(name: str) -> str:
    """Be the client that recovers a cluster, until it ends. Returns why it did."""
    cluster = attach(name, ray=False)
    if not cluster.guard:
        raise SpecError(f"{cluster.name} was launched without `recover`.", "add `recover: true`, and launch again.")
    handles.guard_of(cluster).follow()
    return cluster.await_end()


def describe_ending(ending: state.Ending) -> str:
    fate = "waits to be recovered, unless you %acc_down it" if ending.name in kits.orphans() else "has ended"
    return f"{ending.name} {fate}. {ending.reason}"


def clusters() -> views.Clusters:
    """All of this owner's clusters, as their providers see them. Those that ended by themselves are in the notes."""
    found, notes = handles.everything()
    rows = [
        dataclasses.replace(summary, current=handle is handles.latest)
        for handle, summary in zip(found, planner.in_parallel(Cluster.status, found), strict=True)
        if isinstance(summary, views.Summary) and summary.state != "ended"
    ]
    for handle in found:
        if handles.known.get(handle.name) is not handle:
            handle.disconnect()
    return views.Clusters(rows, [*notes, *map(describe_ending, state.endings())])


def _down_everything() -> views.Released:
    found, unseen = handles.everything()
    for each in found:  # on this thread, which an interrupt reaches; their hosts upload at the same time anyway
        each.await_uploads()
    answers = planner.in_parallel(Cluster.release, found)
    failures = [f"{each.name}: {answer.cause}" for each, answer in zip(found, answers, strict=True) if answer]
    for ending in state.endings():
        state.forget_ending(ending.name)
    if failures:
        raise AccError("\n".join(["Not everything was released.", *failures, *unseen]), "mend that, and try again.")
    return views.Released(list(dict.fromkeys(each.name for each in found)), unseen)


def down(name: str | None = None, *, all: bool = False, forget: bool = False) -> views.Released:
    """Release a cluster, or all of this owner's. Releasing what is already gone is no error.

    With `forget`, a cluster that cannot be released is struck from this machine's records all the same.
    """
    if all and (name or forget):
        raise SpecError(f"Both {name or '--forget'} and --all were given.", "give one of them.")
    if all:
        return _down_everything()
    try:
        cluster = handles.latest if name is None and handles.latest else get(name)
    except NoCluster:
        if name and (state.forget_ending(specs.check_name(name)) or specs.check_name(name) in handles.known):
            return views.Released([])
        raise
    try:
        cluster.down()
    except InfraError as error:
        if not forget:
            raise
        state.remove(cluster.record)
        cluster.released = True
        return views.Released([], [f"{cluster.name} is forgotten, but was not released. {error.cause}"])
    if name is None and cluster.name in state.names():
        raise AccError(
            f"This notebook's {cluster.name} is gone, and another has been launched under its name.",
            f"%acc_down {cluster.name} releases that one.",
        )
    return views.Released([cluster.name])
