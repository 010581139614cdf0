"""One request, while it is carried out."""

from collections.abc import Sequence

from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet, Member, Round
from acc_jupyter.remote.hub.journal import Journal


class Run:
    def __init__(self, request: str, hosts: list[int] | None, fleet: Fleet, feed: Feed, journal: Journal) -> None:
        self.id, self._hosts, self._fleet, self._feed, self._journal = request, hosts, fleet, feed, journal
        self.outcome = m.Finished()
        self.step: Round | None = None
        self.interrupts = journal.state.interrupts.get(request, 0)
        self.brake = journal.state.brakes.get(request)
        self._resuming_cell = journal.state.last_cell is not None and journal.state.last_cell[0] == request

    @property
    def in_cell(self) -> bool:
        """Whether the hosts are running its cell, which a hub that has just restarted has yet to rejoin."""
        return self._resuming_cell or (self.step is not None and isinstance(self.step.do.action, m.Execute))

    def interrupt(self, message: m.Interrupt) -> None:
        self.interrupts = max(self.interrupts, message.so_far) if message.so_far else self.interrupts + 1
        self._journal.state.interrupts[self.id] = self.interrupts
        self._journal.save()
        if self.step:
            self.step.wake()

    def set_brake(self, target: m.StopAt, period: float) -> None:
        """Before any host is told, so that a restarted hub tells the others the same."""
        self.brake = self._journal.state.brakes[self.id] = target, period
        self._journal.save()

    @property
    def members(self) -> list[Member]:
        return self._fleet.numbered(self._hosts)

    def say(self, body: m.Notice | m.Progress | m.Wanted | m.Started) -> None:
        self._feed.publish(self.id, body)

    def begin(self, action: m.Action, members: Sequence[Member]) -> Round:
        # A restarted hub gives a step the same name, and is told how it went rather than have it done again.
        name = f"{self.outcome.completed}:{type(action).__name__}{getattr(action, 'purpose', '')}"
        self._resuming_cell &= not isinstance(action, m.Execute)
        self.step = self._fleet.begin(m.Do(self.id, name, action), members)
        return self.step

    async def everywhere(self, action: m.Action, members: Sequence[Member]) -> dict[Member, m.Done]:
        """Raises the first problem without waiting for the other hosts, which may be waiting for that one."""
        step = self.begin(action, members)
        while step.waiting and not step.troubled:
            await step.news(60)
        if step.troubled:
            await step.settle(0.3)  # to name all the hosts that fail alike
        if error := step.error(len(self._fleet.members)):
            await self._fleet.ask(step.waiting, m.Signal(self.id), timeout=15)
            raise error
        return step.done
