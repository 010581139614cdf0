"""This process's handles: one for each cluster, so that there is one connection to it, and which is current."""

import contextlib
import threading

from acc_jupyter import kits, lifecycle, planner, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.errors import AccError, NoCluster, SpecError, did_you_mean
from acc_jupyter.records import Record
from acc_jupyter.recovery.guard import Guard
from acc_jupyter.spec import Infra, check_name

known: dict[str, Cluster] = {}
latest: Cluster | None = None
"""The one last launched or attached, even if it has been released."""
_making = threading.Lock()


def of(record: Record) -> Cluster:
    with _making:
        handle = known.get(record.name)
        if handle is None or handle.record.lineage != record.lineage:
            if handle:
                handle.disconnect("has ended")
            handle = known[record.name] = Cluster(record)
            handle.guard = guard_of(handle) if record.recover_in else None
    return handle


def guard_of(cluster: Cluster) -> Guard:
    def after_moving() -> None:
        cluster.listen_for_news()
        if cluster is latest and cluster.wants_ray:
            cluster.attach_ray()

    return cluster.guard if isinstance(cluster.guard, Guard) else Guard(cluster, after_moving)


def stand_by(cluster: Cluster) -> None:
    """Has this process hear the cluster's news, and recover it if its spec asks for that."""
    cluster.listen_for_news()
    cluster.guard = guard_of(cluster) if cluster.describe().recovers else None
    if cluster.guard:
        cluster.guard.stand_by()


def make_current(cluster: Cluster) -> None:
    global latest
    latest = cluster
    cluster.leave_other_rays()


def current() -> Cluster:
    """The cluster last launched or attached in this process."""
    if latest is None or latest.released:
        others = f", or %acc_attach {' or '.join(state.names()[:5])}" if state.names() else ""
        raise NoCluster("There is no current cluster.", f"launch one with %%acc_launch{others}.")
    latest.just_created = False
    return latest


def _strays(also_in: list[str]) -> tuple[list[Record], list[str]]:
    try:
        places = [Infra.parse("sim"), *planner.default_infra()]
    except SpecError as error:
        return [], [f"Only the clusters on record were looked at. {error.cause}"]
    for text in (*state.places(), *also_in):
        with contextlib.suppress(SpecError):  # it may come from a damaged record
            places.append(Infra.parse(text))
    return lifecycle.strays(places)


def _listed(name: str) -> Record | None:
    if record := next((stray for stray in _strays([])[0] if stray.name == name), None):
        state.adopt(record)
    return record


def get(name: str | None = None) -> Cluster:
    """The cluster of that name, or the current one, without making it current."""
    if name is None:
        return current()
    name = check_name(name)
    try:
        record = kits.awaiting_recovery(name) or state.load(name) or _listed(name)
    except state.Unreadable:
        if not (record := _listed(name)):
            raise
    if record:
        return of(record)
    if ending := next((ending for ending in state.endings() if ending.name == name), None):
        raise NoCluster(f"{name} has ended. {ending.reason}", "run its launch cell again.")
    raise NoCluster(f"There is no cluster called {name}.{did_you_mean(name, state.names())}", "%acc_status lists them.")


def _exactly(record: Record) -> Cluster:
    """Its name may stand here for another cluster, such as the one that it is being recovered from."""
    if state.holds(record) and not kits.awaiting_recovery(record.name) and of(record).record.id == record.id:
        return of(record)
    return Cluster(record)


def everything() -> tuple[list[Cluster], list[str]]:
    """All of this owner's clusters, and what could not be looked at."""
    records = list(kits.orphans().values())
    notes = []
    for name in state.names():
        try:
            records += filter(None, [state.load(name)])
        except AccError as error:
            notes.append(str(error))
    strays, unseen = _strays([infra for record in records for infra in record.recover_in or ()])
    for stray in strays:
        state.adopt(stray)
    return list(map(_exactly, {record.id: record for record in (*records, *strays)}.values())), notes + unseen
