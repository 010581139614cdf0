"""Sees a recovery through: makes it, or waits for whoever does."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping

from acc_jupyter import lifecycle, planner, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, InfraError, LaunchError, NoCluster, Unavailable
from acc_jupyter.kits import Kit, this_machine
from acc_jupyter.records import Record
from acc_jupyter.recovery import losses, rebuilding, successors
from acc_jupyter.recovery.losses import Loss

RETRY_S = 30
MOST_LOSSES_AN_HOUR = 5
"""A job that brings its host down would otherwise be paid for again and again."""
_MOST_FAILURES = 3
_LOOK_S = 3
_AFRESH = "run the launch cell again."
_TAKE_OVER_S = 300


class CalledOff(NoCluster):
    pass


class NotRecovered(LaunchError):
    pass


class Progress(Stages):
    """Shows nothing, since whoever waits shows it. It is where a recovery that was called off stops."""

    def __init__(self, lost: Record) -> None:
        super().__init__(f"Recovering {lost.name}")
        self._lost = lost
        self.now = "Looking for hardware", ""
        self.awaited = -math.inf
        """When a call of the user's was last waiting for it."""

    def begin(self, stage: str, detail: str = "") -> None:
        self.now = stage, detail
        super().begin(stage, detail)

    def show(self) -> None:
        pass

    def draw(self, *, now: bool = False) -> None:
        sighting = Kit(self._lost.name).sighting()
        if sighting is None or sighting.record.lineage != self._lost.lineage:
            raise CalledOff(f"{self._lost.name} was released, or launched afresh.", _AFRESH)
        super().draw(now=now)


def let_attempt_end(name: str, stages: Stages) -> None:
    """A launch cell that is rerun during a recovery then finds the cluster whole, or not at all."""
    while Kit(name).exists():
        import filelock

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
    def __init__(self, loss: Loss, secrets: Mapping[str, str], progress: Progress, watcher: str) -> None:
        """`watcher` is this process's name among the new cluster's watchers."""
        self._loss, self._secrets, self._progress, self._watcher = loss, secrets, progress, watcher
        self._lost = loss.sighting.record
        self._kit = Kit(self._lost.name)
        self._recoverer = loss.sighting.standing.recoverer
        self._rebuilding: rebuilding.Rebuilding | None = None
        self._last_sign = time.monotonic()
        """Of another machine's work."""

    def _give_up(self, cause: str, next_step: str) -> NotRecovered:
        jobs = rebuilding.listed("job", list(self._loss.sighting.standing.unfinished))
        reason = f"{self._loss.reason} It could not be recovered{f', nor {jobs}' * bool(jobs)}: {cause}"
        with contextlib.suppress(AccError):
            state.add(self._lost)  # so that it is remembered with this reason
            lifecycle.release(self._lost, reason)
            self._kit.drop()
        return NotRecovered(f"{self._lost.name} was lost. {reason}", next_step)

    def _prepare(self) -> rebuilding.Rebuilding:
        recent = [at for at in self._lost.site.past.losses if self._loss.noticed - at < 3600]
        if len(recent) >= MOST_LOSSES_AN_HOUR:
            raise self._give_up(
                f"it has been recovered {len(recent)} times within the hour.",
                "check whether its work brings the hosts down, or use hardware that is not spot.",
            )
        if not (recipe := self._kit.recipe()):
            raise self._give_up("this machine's copy of its recipe is damaged.", _AFRESH)
        spec = rebuilding.spec_of(recipe, self._secrets)
        return rebuilding.Rebuilding(self._loss, recipe, spec, self._progress, self._watcher)

    def _is_our_turn(self) -> bool:
        """The machine that was named may have gone, and a user who is waiting should not wait for ever."""
        now = time.monotonic()
        if now - self._last_sign > _TAKE_OVER_S and now - self._progress.awaited < 1:
            self._recoverer = this_machine()
        return self._recoverer == this_machine()

    def _attempt(self) -> Record | None:
        """`None` while another machine is at it."""
        if (latest := self._kit.sighting()) and latest.record.succeeds(self._lost):
            return latest.record  # another process here has done it
        found, unseen = lifecycle.successors(self._lost)
        for successor in found:
            match successors.judge(successor, self._watcher):
                case successors.Verdict.READY:
                    return successor
                case successors.Verdict.ABANDONED:
                    lifecycle.release(successor)
                case successors.Verdict.DESERTED:
                    self._recoverer = successor.site.past.recoverer
                    if not self._is_our_turn():
                        return None
                    lifecycle.release(successor)
                case successors.Verdict.ENDED:
                    raise self._give_up("another machine did, and that cluster has ended.", _AFRESH)
                case successors.Verdict.UNSETTLED:
                    self._last_sign, self._recoverer = time.monotonic(), successor.site.past.recoverer
                    return None
        if not self._is_our_turn():
            return None
        # Only the machine that the hub has just named can be sure that no other has been at work.
        named = self._loss.sighting.standing.recoverer == this_machine() and self._loss.unseen_s < losses.RECENT_S
        if unseen and not named:
            raise InfraError(unseen[0], "mend that.")
        self._rebuilding = self._rebuilding or self._prepare()
        self._progress.begin("Releasing what is left")
        try:
            lifecycle.release(self._lost, self._loss.reason, lost=True)
        except InfraError:
            if planner.provider_of(self._lost).billed:
                raise
            state.remove(self._lost, self._loss.reason)
        return self._rebuilding.attempt()

    def run(self, adopt: Callable[[Record], None]) -> None:
        """Returns once `adopt` has been given the new cluster. Stock-outs and outages are waited out."""
        import filelock

        progress = self._progress
        while True:
            progress.draw()
            wait, pause_s = (f"Waiting for {self._recoverer.partition(':')[0]} to recover it", ""), _LOOK_S
            try:
                with self._kit.lock().acquire(blocking=False):
                    if record := self._attempt():
                        return adopt(record)
            except filelock.Timeout:
                wait, pause_s = ("Waiting for another process to recover it", ""), 1
            except (CalledOff, NotRecovered):
                raise
            except AccError as error:
                progress.draw()  # a release is no failure
                attempt = self._rebuilding
                if not (attempt or isinstance(error, InfraError)):
                    raise
                if attempt and (attempt.was_ended or attempt.failures >= _MOST_FAILURES):
                    raise self._give_up(error.cause, error.next_step) from None
                pause_s = RETRY_S if isinstance(error, Unavailable | InfraError) else 1
                wait = "Waiting to try again", " ".join(error.cause.split())
            if self._loss.out_of_time:
                raise self._give_up("`autostop` would have ended it by now.", _AFRESH)
            progress.begin(*wait)
            progress.pause(pause_s)
