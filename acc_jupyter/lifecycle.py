"""A cluster's hardware, as its provider sees it: waiting for it, finding it and giving it back."""

import concurrent.futures
import contextlib
import time
from collections.abc import Iterable

from acc_jupyter import planner, state, threads
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, InfraError, LaunchError, NoCluster, Unavailable
from acc_jupyter.kits import Kit
from acc_jupyter.providers.base import Condition
from acc_jupyter.records import Record
from acc_jupyter.spec import Infra
from acc_jupyter.units import format_duration

_PENDING_S = 15 * 60
_NO_ANSWER_S = 120
_CLEARING_S = 15


def release(record: Record, reason: str = "", *, lost: bool = False) -> None:
    """The record goes last, so a release that fails can be tried again."""
    if lost:
        Kit(record.name).note_loss(record, reason)
    planner.provider_of(record).release(record)
    state.remove(record, reason)


def was_taken(found: Condition) -> bool:
    """Whether the provider says that it took the hardware back, which rules out a release or a limit."""
    return isinstance(found.error, Unavailable)


def _is_being_created(record: Record) -> bool:
    with contextlib.suppress(state.Unreadable):
        return bool((stored := state.load(record.name)) and stored.id == record.id and stored.creating)
    return False


def condition(record: Record) -> Condition:
    """Asks the provider, and clears away what is left of a cluster that is gone."""
    found = planner.provider_of(record).inspect(record)
    if found.state != "gone":
        return found
    import filelock

    try:  # whoever holds the lock is creating it, or else is clearing it away
        with state.launch_lock(record.name).acquire(timeout=0 if _is_being_created(record) else _CLEARING_S):
            if (found := planner.provider_of(record).inspect(record)).state == "gone":
                release(record, found.detail or "It was deleted from outside.", lost=was_taken(found))
    except filelock.Timeout:
        if _is_being_created(record):
            return Condition("pending", "it is being created")
        return planner.provider_of(record).inspect(record)
    return found


def ended(record: Record, found: Condition) -> NoCluster | None:
    if found.state == "stopped":
        return NoCluster(
            f"{record.name} is stopped. {found.detail}".strip(), "%acc_start it, or %acc_down to release its disk."
        )
    if found.state in ("gone", "failed"):
        remembered = next((ending.reason for ending in state.endings() if ending.name == record.name), "")
        return NoCluster(f"{record.name} has ended. {remembered or found.detail}".strip(), "run the launch cell again.")
    return None


def strays(places: Iterable[Infra]) -> tuple[list[Record], list[str]]:
    """This owner's clusters of which this machine has no record, and what could not be looked at."""
    places, known = list({str(place): place for place in places}.values()), set()
    for name in state.names():
        with contextlib.suppress(AccError):
            known |= {record.id for record in [state.load(name)] if record}

    def listed(infra: Infra) -> list[Record]:
        provider = planner.provider(infra.kind)
        return provider.clusters(infra.place, provider.owner())

    answers = planner.in_parallel(listed, places)
    found = {r.id: r for answer in answers if not isinstance(answer, AccError) for r in answer if r.id not in known}
    unseen = [
        f"{infra} could not be listed: {a.cause}"
        for infra, a in zip(places, answers, strict=True)
        if isinstance(a, AccError)
    ]
    return list(found.values()), unseen


def successors(record: Record) -> tuple[list[Record], list[str]]:
    """The clusters that recoveries have put in its place, and what could not be looked at."""
    if not record.recover_in:
        return [], []
    found, unseen = strays(map(Infra.parse, record.recover_in))
    return [each for each in (state.load(record.name), *found) if each and each.succeeds(record)], unseen


def _boot(record: Record, stages: Stages, deadline: float | None) -> None:
    """From a thread, since a host may take minutes to answer. A release ends what that thread is waiting for."""
    stages.begin("Booting")
    booting = threads.start(planner.provider_of(record).boot, record)
    while concurrent.futures.wait([booting], timeout=0.25).not_done:
        stages.draw()
        if deadline and time.monotonic() > deadline:
            raise LaunchError(f"The hosts of {record.name} have not answered.", "allow longer with --timeout.")
    booting.result()


def wait_until_running(record: Record, stages: Stages, deadline: float | None) -> None:
    provider = planner.provider_of(record)
    started = impatient_since = answered = time.monotonic()
    while True:
        try:
            found, answered = provider.inspect(record), time.monotonic()
        except InfraError as error:
            if time.monotonic() - answered > _NO_ANSWER_S:
                raise
            found = Condition("pending", error.cause)
        if found.state == "running":
            return _boot(record, stages, deadline)
        if found.state != "pending":
            raise found.error or LaunchError(
                f"{record.name} did not start. {found.detail}", "mend that cause and launch again."
            )
        if not state.holds(record):
            raise NoCluster(f"{record.name} was released while it started.", "launch it again.")
        now = time.monotonic()
        impatient_since = now if found.patient else impatient_since
        if now > (impatient_since + _PENDING_S if deadline is None else deadline):
            raise Unavailable(
                f"Still waiting after {format_duration(now - started)}: {found.detail}", "allow longer with --timeout."
            )
        stages.begin("Waiting for the hosts", found.detail)
        stages.pause(min(0.25 + (now - started) / 20, 10))
