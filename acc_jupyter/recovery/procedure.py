"""Sees a recovery through: makes it, or waits for whoever does."""

import contextlib
import time
from collections.abc import Callable, Mapping

import filelock

from acc_jupyter import lifecycle, planner, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.cluster.recipe import this_machine
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, InfraError, LaunchError, NoCluster, Unavailable
from acc_jupyter.kits import Kit
from acc_jupyter.records import Record
from acc_jupyter.recovery import rebuilding
from acc_jupyter.recovery.losses import Loss

RETRY_S = 30
MOST_LOSSES_AN_HOUR = 5
"""A job that brings its host down would otherwise be paid for again and again."""
_MOST_FAILURES = 3
_LOOK_S = 3
_UNFINISHED_S = 3600


class CalledOff(NoCluster):
    pass


class Progress(Stages):
    """Shows nothing, since whoever waits shows it. It is where a recovery that was called off stops."""

    def __init__(self, lost: Record) -> None:
        super().__init__(f"Recovering {lost.name}")
        self._lost = lost
        self.now = "Looking for hardware", ""

    def begin(self, stage: str, detail: str = "") -> None:
        self.now = stage, detail
        super().begin(stage, detail)

    def show(self) -> None:
        pass

    def draw(self, *, now: bool = False) -> None:
        sighting = Kit(self._lost.name).sighting()
        if sighting is None or sighting.record.lineage != self._lost.lineage:
            raise CalledOff(f"{self._lost.name} was released, or launched afresh.", "run the launch cell again.")
        super().draw(now=now)


def is_complete(record: Record) -> bool:
    cluster = Cluster(record)
    try:
        with contextlib.suppress(AccError):
            return bool((recipe := cluster.standing(timeout=15).recipe) and recipe.complete)
        return False
    finally:
        cluster.disconnect()


def let_attempt_end(name: str, stages: Stages) -> None:
    """A launch cell that is rerun during a recovery then finds the cluster whole, or not at all."""
    while Kit(name).exists():
        with contextlib.suppress(filelock.Timeout), Kit(name).lock().acquire(timeout=0.25):
            return
        stages.begin("Waiting for its recovery")


def drop_other_kit(cluster: Cluster) -> None:
    """After a launch, which takes the place of any recovery that was still to come."""
    if (sighting := cluster.kit.sighting()) and sighting.record.id != cluster.record.id:
        recovered = sighting.record.lineage == cluster.record.lineage and cluster.was_recovered()
        if (jobs := rebuilding.listed("job", list(sighting.standing.unfinished))) and not recovered:
            screen.notice(f"The earlier {cluster.name} was lost. This launch does not restart its {jobs}.")
        cluster.kit.drop()


class Procedure:
    def __init__(self, loss: Loss, secrets: Mapping[str, str], progress: Progress) -> None:
        self._loss, self._secrets, self._progress = loss, secrets, progress
        self._lost = loss.sighting.record
        self._kit = Kit(self._lost.name)
        self._recoverer = loss.sighting.standing.recoverer
        self._rebuilding: rebuilding.Rebuilding | None = None

    def _give_up(self, cause: str, next_step: str) -> LaunchError:
        jobs = rebuilding.listed("job", list(self._loss.sighting.standing.unfinished))
        reason = f"{self._loss.reason} It could not be recovered{f', nor {jobs}' * bool(jobs)}: {cause}"
        with contextlib.suppress(AccError):
            state.add(self._lost)  # so that it is remembered with this reason
            lifecycle.release(self._lost, reason)
            self._kit.drop()
        return LaunchError(f"{self._lost.name} was lost. {reason}", next_step)

    def _prepare(self) -> rebuilding.Rebuilding:
        recent = [at for at in self._lost.site.past.losses if self._loss.noticed - at < 3600]
        if len(recent) >= MOST_LOSSES_AN_HOUR:
            raise self._give_up(
                f"it has been recovered {len(recent)} times within the hour.",
                "check whether its work brings the hosts down, or use hardware that is not spot.",
            )
        if not (recipe := self._kit.recipe()):
            raise self._give_up("this machine's copy of its recipe is damaged.", "run the launch cell again.")
        return rebuilding.Rebuilding(self._loss, recipe, rebuilding.spec_of(recipe, self._secrets), self._progress)

    def _attempt(self) -> Record | None:
        """`None` while another machine is at it."""
        if (latest := self._kit.sighting()) and latest.record.id != self._lost.id:
            return latest.record  # another process here has done it
        for successor in lifecycle.successors(self._lost):
            if is_complete(successor):
                return successor
            alive = planner.provider(successor.kind).inspect(successor).state in ("pending", "running")
            if alive and not state.holds(successor) and time.time() - successor.created < _UNFINISHED_S:
                return None
            lifecycle.release(successor)  # whoever began it has gone
        if self._recoverer != this_machine():
            return None
        self._rebuilding = self._rebuilding or self._prepare()
        self._progress.begin("Releasing what is left")
        lifecycle.release(self._lost, self._loss.reason, lost=True)
        return self._rebuilding.attempt()

    def run(self, adopt: Callable[[Record], None]) -> None:
        """Returns once `adopt` has been given the new cluster. Stock-outs and outages are waited out."""
        failures, progress = 0, self._progress
        while True:
            progress.draw()
            wait, pause_s = (f"Waiting for {self._recoverer.partition(':')[0]} to recover it", ""), _LOOK_S
            try:
                with self._kit.lock().acquire(blocking=False):
                    if record := self._attempt():
                        return adopt(record)
            except filelock.Timeout:
                wait, pause_s = ("Waiting for another process to recover it", ""), 1
            except CalledOff:
                raise
            except AccError as error:
                passing = isinstance(error, Unavailable | InfraError)
                if not (passing or self._rebuilding):
                    raise
                if (failures := failures + (not passing)) >= _MOST_FAILURES:
                    raise self._give_up(error.cause, error.next_step) from None
                wait, pause_s = ("Waiting to try again", " ".join(error.cause.split())), RETRY_S if passing else 1
            if self._loss.out_of_time:
                raise self._give_up("`autostop` would have ended it by now.", "run the launch cell again.")
            progress.begin(*wait)
            progress.pause(pause_s)
