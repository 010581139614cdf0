"""The queue. Requests from all clients run one at a time, in the order in which they came."""

import asyncio
from collections.abc import Callable

from acc_jupyter.errors import AccError, KernelDied
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.remote.hub.operations import Operations
from acc_jupyter.remote.hub.run import Run
from acc_jupyter.remote.peer import problem_of, spawn


class Requests:
    def __init__(self, fleet: Fleet, journal: Journal, feed: Feed, operations: Operations) -> None:
        self._fleet, self._journal, self._feed, self._operations = fleet, journal, feed, operations
        self.current: Run | None = None
        self._task: asyncio.Task[None] | None = None
        self.on_activity: Callable[[], None] = lambda: None
        self.on_fresh_kernels: Callable[[], None] = lambda: None

    def take(self, request: m.Request) -> None:
        if request.number <= self._journal.state.taken.get(request.client, 0):
            return
        if isinstance(request.operations[0], m.Restart | m.Free):  # these must get past a cell that is stuck
            self.abandon(KernelDied("The kernels were ended by %acc_restart or %acc_free.", "run the cell again."))
            self.on_fresh_kernels()
        ahead = next(iter(self._journal.state.queue.values()), None)
        self._journal.append(request)
        if ahead and ahead.client != request.client and any(isinstance(op, m.Execute) for op in ahead.operations):
            self._feed.notice(request.id, "Waiting for a cell that is already running. %acc_logs follows it.")
        self.advance()

    def give_way(self) -> None:
        state = self._journal.state
        if not state.queue:
            self.take(m.Request("hub", state.taken.get("hub", 0) + 1, [m.Free()]))

    def abandon(self, error: AccError) -> None:
        for request in list(self._journal.state.queue):
            self._feed.publish(request, m.Finished(m.Problem.of(error)))
        if self._task:
            self._task.cancel()

    def interrupt(self, message: m.Interrupt) -> None:
        run, request = self.current, message.request
        if run and self._task and run.id == request:
            run.interrupt(message)
            if not run.in_cell:
                spawn(self._fleet.ask(self._fleet.members, m.Signal(request), timeout=15))
                self._task.cancel()
        elif request in self._journal.state.queue:
            self._feed.publish(request, m.Finished(interrupted=True))

    def advance(self) -> None:
        if self._task is None and (queue := self._journal.state.queue):
            request = next(iter(queue.values()))
            self.current = Run(request.id, request.hosts, self._fleet, self._feed, self._journal)
            self._task = spawn(self._carry_out(self.current, request))
            self._task.add_done_callback(self._ended)

    async def _carry_out(self, run: Run, request: m.Request) -> None:
        outcome = run.outcome
        try:
            # After a restart of the hub, hosts' numbers are known only once they have reported.
            await self._fleet.absent(self._fleet.members)
            outcome.stale = not self._files_are_as_expected(request)
            for operation in [] if outcome.stale else request.operations:
                await self._operations.perform(run, operation)
                if outcome.failures or outcome.interrupted:
                    break
                outcome.completed += 1
        except Exception as error:
            outcome.problem = problem_of(error)
        self._finish(run)

    def _files_are_as_expected(self, request: m.Request) -> bool:
        state = self._journal.state
        if back := [rank for rank in state.missed_sync if self._fleet.members[rank].peer]:
            state.missed_sync -= set(back)
            state.syncer, state.syncs = "", state.syncs + 1
            self._journal.save()
        if request.synced is None or state.syncer == request.client:
            return True
        if request.synced != state.syncs:
            return False
        if isinstance(request.operations[0], m.Sync):
            state.syncer, state.syncs = request.client, state.syncs + 1
            self._journal.save()
        return True

    def _finish(self, run: Run) -> None:
        if run.id in self._journal.state.queue:
            self._feed.end_floods(run.id)
            self._feed.publish(run.id, run.outcome)

    def _ended(self, task: asyncio.Task[None]) -> None:
        assert self.current
        if task.cancelled():
            self.current.outcome.interrupted = True
            self._finish(self.current)
        self._fleet.forget(self.current.id)
        self.current = self._task = None
        self.on_activity()
        self.advance()

    @property
    def at_work(self) -> bool:
        """A cell that only waits for an answer to `input()` is not."""
        step = self.current.step if self.current else None
        if step and step.waiting:
            return not any(member.status.prompting for member in step.waiting)
        return self.current is not None
