"""Watches one cluster for this process, and has its calls wait for a recovery."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from acc_jupyter import lifecycle, state
from acc_jupyter.cluster import Cluster
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, KernelDied, SpecError
from acc_jupyter.protocol.recipes import WATCH_EVERY_S
from acc_jupyter.records import Record
from acc_jupyter.recovery import losses, procedure, rebuilding, successors

_ANSWER_S = 3


class Guard:
    def __init__(self, cluster: Cluster, after_moving: Callable[[], None]) -> None:
        self._cluster, self._after_moving = cluster, after_moving
        self._looking = threading.RLock()
        self._looked, self._dozed = time.time(), True
        self._idle_since, self._in_touch = time.time(), True
        self._steady = False
        self._looker: threading.Thread | None = None
        self._recovery: tuple[threading.Thread, procedure.Progress, losses.Loss] | None = None
        self._failure: Exception | None = None
        self._report = ""
        self._over = False
        self._checked = ""
        """The revision of the recipe that this process last compared with its means."""

    def _check_means(self) -> None:
        """Raises if this process lacks what a recovery would need, and then leaves it to other watchers."""
        cluster = self._cluster
        self._checked = cluster.revision
        if (recipe := cluster.kit.recipe()) and cluster.watcher:
            try:
                rebuilding.spec_of(recipe, cluster.secrets)
            except SpecError as error:
                cluster.watcher = ""
                if cluster.dedicated:
                    raise
                screen.notice(f"This process cannot recover {cluster.name}. {error}")

    def stand_by(self) -> None:
        cluster = self._cluster
        cluster.begin_kit()
        if (recipe := cluster.kit.recipe()) and recipe.places != cluster.record.recover_in:
            cluster.note_places(recipe.places)
        cluster.watcher = cluster.watcher or secrets.token_hex(6)
        self._check_means()
        cluster.take_note()
        self._keep_watching()

    def _keep_watching(self) -> None:
        with self._looking:
            self._over = False
            if not self._looker:
                self._looker = threading.Thread(target=self._keep_looking, name="acc-guard", daemon=True)
                self._looker.start()

    def _keep_looking(self) -> None:
        while True:
            with self._looking:
                if self._over or self._cluster.released:
                    self._looker = None
                    return
                try:
                    self._look(asked=False)
                    if self._checked != self._cluster.revision:
                        self._check_means()
                except SpecError as error:
                    self._failure = error
                except (AccError, OSError):
                    pass  # the next look tries again
            time.sleep(WATCH_EVERY_S)

    @contextlib.contextmanager
    def _noting_gaps(self) -> Iterator[None]:
        """Between looks, since a look may itself wait long for a dead host."""
        self._in_touch &= time.time() - self._idle_since < losses.UNTOLD_S
        try:
            yield
        finally:
            self._idle_since = time.time()

    def _look(self, *, asked: bool) -> bool:
        """Begins a recovery if one is due. Returns whether a host is away, and it is too soon to tell."""
        cluster = self._cluster
        with self._looking, self._noting_gaps():
            if self._recovery or cluster.released:
                return False
            self._dozed |= time.time() - self._looked > losses.RECENT_S
            self._looked, standing = time.time(), None
            with contextlib.suppress(AccError):
                standing, self._dozed, self._in_touch = cluster.take_note(_ANSWER_S), False, True
            self._steady = bool(standing and not standing.absent)
            sighting = cluster.kit.sighting()
            if sighting is None or sighting.record.lineage != cluster.record.lineage:
                self._over = True
                return False
            if self._steady:
                return False
            if sighting.record.succeeds(cluster.record):  # another process here has recovered it
                self._adopt(sighting.record)
                return self._look(asked=asked)
            sighting.record = cluster.record if cluster.record.succeeds(sighting.record) else sighting.record
            verdict = losses.judge(
                sighting, hub_answers=standing is not None, watched=not self._dozed, in_touch=self._in_touch
            )
            # After a sleep, its jobs may have ended unseen. Only a user's own call spends money on that.
            if isinstance(verdict, losses.Loss) and (asked or not self._dozed):
                self._begin(verdict, hub_answers=standing is not None)
            elif isinstance(verdict, losses.Ended) and verdict.deliberate:
                cluster.kit.drop()
            elif isinstance(verdict, losses.OutOfTouch):
                self._in_touch = False
            elif verdict:
                self._follow_successor()
            return verdict is None and standing is not None

    def _follow_successor(self) -> None:
        """Another machine may have recovered it while this one was away."""
        for successor in lifecycle.successors(self._cluster.record)[0]:
            if successors.judge(successor) is successors.Verdict.READY:
                return self._adopt(successor)
        self._over = True
        return None

    def _adopt(self, record: Record) -> None:
        cluster = self._cluster
        record.workdir, record.recover_in = cluster.record.workdir, cluster.record.recover_in
        state.remove(cluster.record)
        state.add(record)
        state.update(record)
        cluster.move_to(record)
        with contextlib.suppress(AccError):  # it may be lost again already
            cluster.take_note()
            self._idle_since, self._in_touch = time.time(), True
            self._report = recipe.report if (recipe := cluster.kit.recipe()) else ""
            self._after_moving()
            cluster.refresh()
        if cluster.watcher:
            self._keep_watching()

    def _begin(self, loss: losses.Loss, *, hub_answers: bool) -> None:
        cluster, progress = self._cluster, procedure.Progress(loss.sighting.record)
        watcher = cluster.watcher or secrets.token_hex(6)

        def recover() -> None:
            try:
                procedure.Procedure(loss, cluster.secrets, progress, watcher).run(self._adopt)
            except (procedure.CalledOff, KeyboardInterrupt):
                self._over = True
            except Exception as error:
                self._over, self._failure = True, error
                screen.notice(f"{cluster.name} has not been recovered. {error}")
            finally:
                self._looked, self._recovery = time.time(), None

        screen.notice(f"{cluster.name} is lost, and is being recovered. {loss.reason}")
        thread = threading.Thread(target=recover, name="acc-recovery", daemon=True)
        self._recovery = thread, progress, loss
        cluster.disconnect("is lost", hub_refuses=hub_answers)
        thread.start()

    def _settle(self) -> None:
        while self._look(asked=True):
            time.sleep(0.5)

    def _wait(self) -> None:
        while recovery := self._recovery:
            thread, progress, _ = recovery
            try:
                with Stages(progress.title) as stages:
                    while self._recovery is recovery:
                        progress.awaited = time.monotonic()
                        stages.begin(*progress.now)
                        time.sleep(0.1)
                    self._raise_failure()
            except KeyboardInterrupt:
                if not screen.notebook_shell():  # the process is about to end, and must leave nothing half made
                    progress.cancel()
                    thread.join()
                raise
            self._settle()
        self._raise_failure()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def before_use(self) -> None:
        if not (self._steady and self._cluster.connected) or self._recovery or self._failure:
            self._settle()
            self._wait()
        if report := self._report:
            self._report = ""
            screen.notice(report)

    def explain(self, error: AccError) -> AccError | None:
        self._settle()
        if recovery := self._recovery:
            reason = recovery[2].reason
        elif not (self._report or self._failure):
            return None
        return KernelDied(
            f"{self._cluster.name} was lost while this ran, and is being recovered. {reason if recovery else ''}",
            "run it again. The next cell waits for the recovery, and says what came back.",
        )

    def follow(self) -> None:
        """Stay as the cluster's first choice of watcher, until it ends."""
        self._cluster.dedicated = True
        try:
            self.stand_by()
            while True:
                over = self._over
                self.before_use()
                if over and self._over:
                    return
                time.sleep(0.5)
        finally:
            self._cluster.dedicated = False
