"""One request, while it is carried out."""

from collections.abc import Sequence

from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet, Member, Round


class Run:
    def __init__(self, request: str, hosts: list[int] | None, fleet: Fleet, feed: Feed) -> None:
        self.id, self._hosts, self._fleet, self._feed = request, hosts, fleet, feed
        self.outcome = m.Finished()
        self.interrupts = 0
        self.step: Round | None = None

    @property
    def members(self) -> list[Member]:
        return self._fleet.numbered(self._hosts)

    def say(self, body: m.Notice | m.Progress | m.Wanted | m.Started) -> None:
        self._feed.publish(self.id, body)

    def begin(self, action: m.Action, members: Sequence[Member]) -> Round:
        # A restarted hub gives a step the same name, and is told how it went rather than have it done again.
        name = f"{self.outcome.completed}:{type(action).__name__}{getattr(action, 'purpose', '')}"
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
