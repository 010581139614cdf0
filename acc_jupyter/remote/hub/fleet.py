"""The hosts as the hub knows them, and steps that several of them take at once."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from acc_jupyter.errors import AccError, KernelDied, LinkError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import Site
from acc_jupyter.protocol.wire import frame
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.remote.peer import Peer
from acc_jupyter.units import name_hosts

_SILENCE_S = 20
_LOST_AFTER_S = 10
_FIRST_CONTACT_S = 15 * 60


class Member:
    def __init__(self, rank: int, planned_number: int) -> None:
        self.rank, self._planned_number = rank, planned_number
        self.status = m.Status()
        self.peer: Peer | None = None
        self.heard = time.monotonic()

    @property
    def number(self) -> int:
        """Its JAX process index."""
        return self.status.info.process_index if self.status.info else self._planned_number

    @property
    def state(self) -> str:
        if not self.peer:
            return "unreachable"
        return "busy" if self.status.running else self.status.kernel


def named(members: Iterable[Member]) -> str:
    return name_hosts([member.number for member in members])


def lost(members: Iterable[Member]) -> KernelDied:
    return KernelDied(
        f"Lost {named(members)}: preempted, deleted or cut off from the head.",
        "%acc_pull what the other hosts still hold, then %acc_down and launch again.",
    )


class Round:
    """One step on several hosts."""

    def __init__(self, do: m.Do, members: Sequence[Member]) -> None:
        self.do, self.message = do, frame(do)
        self.waiting = set(members)
        self.done: dict[Member, m.Done] = {}
        self.troubled = False
        self.lost: list[Member] = []
        self._news: asyncio.Future[None] | None = None

    def record(self, member: Member, done: m.Done) -> None:
        if member in self.waiting:
            self.waiting.remove(member)
            self.done[member] = done
            self.troubled |= bool(done.problem or done.failure or (done.number and isinstance(self.do.action, m.Job)))
            if self.troubled or not self.waiting:
                self.wake()

    def lose(self, member: Member) -> None:
        if member in self.waiting:
            self.lost.append(member)
            self.record(member, m.Done(problem=m.Problem.of(lost([member]))))

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    async def news(self, timeout: float) -> None:
        """Returns when all are done, one has failed, `wake` is called or the time is up."""
        if self.waiting:
            loop = asyncio.get_running_loop()
            self._news = loop.create_future()
            timer = loop.call_later(timeout, self.wake)
            try:
                await self._news
            finally:
                timer.cancel()

    async def settle(self, timeout: float, give_up: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + timeout
        while self.waiting and not give_up() and (left := deadline - time.monotonic()) > 0:
            await self.news(min(left, 60))

    def error(self, total: int) -> AccError | None:
        """The first problem, with the hosts that share it. A lost host comes first, as the likely cause of the rest."""
        if self.lost:
            return lost(self.lost)
        problems = {member: done.problem for member, done in self.done.items() if done.problem}
        if not problems:
            return None
        first = next(iter(problems.values()))
        if total == 1:
            return first.error()
        where = named(member for member, problem in problems.items() if problem.cause[:25] == first.cause[:25])
        return m.Problem(first.kind, f"On {where}: {first.cause}", first.next_step).error()


class Fleet:
    def __init__(self, site: Site, journal: Journal, feed: Feed) -> None:
        self._journal, self._feed = journal, feed
        self.members = [Member(rank, site.process_id(rank)) for rank in range(site.hosts)]
        self._rounds: dict[tuple[str, str], Round] = {}
        self.lease_s = 60
        self.on_reboot: Callable[[], None] = lambda: None

    def numbered(self, numbers: list[int] | None) -> list[Member]:
        if numbers is None:
            return self.members
        return [member for member in self.members if member.number in numbers]

    def connection(self, hello: m.HostHello) -> Peer:
        member = self.members[hello.rank]

        def opened(peer: Peer) -> None:
            state = self._journal.state
            if state.lives.get(member.rank) != hello.life:
                if member.rank in state.lives:
                    self.on_reboot()
                state.lives[member.rank], state.received[member.rank] = hello.life, 0
                self._journal.save()
            if member.peer:
                member.peer.close()
            member.peer, member.status, member.heard = peer, hello.status, time.monotonic()
            for step in self._rounds.values():
                if member in step.waiting:
                    peer.write(step.message)
            self.renew(member)

        def closed(peer: Peer) -> None:
            if member.peer is peer:
                member.peer, member.heard = None, time.monotonic()

        return Peer(lambda message: self._heard(member, message), opened, closed)

    def _heard(self, member: Member, message: m.Wire) -> None:
        if isinstance(message, m.Done):
            if member.status.running == message.request:
                member.status.running = ""
            if message.ledger is not None:
                member.status.ledger = message.ledger
            if step := self._rounds.get((message.request, message.step)):
                step.record(member, message)
        elif isinstance(message, m.Said):
            if message.number > self._journal.state.received[member.rank]:
                self._feed.output(message.request, member.number, message.body, (member.rank, message.number))
                if message.number % 64 == 0 or isinstance(message.body, m.Display):
                    self.renew(member)
        elif isinstance(message, m.Status):
            member.status, member.heard = message, time.monotonic()

    def renew(self, member: Member) -> None:
        if member.peer:
            member.peer.send(m.Renew(self.lease_s, self._journal.state.received[member.rank]))

    def _is_lost(self, member: Member) -> bool:
        patience = _LOST_AFTER_S if member.rank in self._journal.state.lives else _FIRST_CONTACT_S
        return member.peer is None and time.monotonic() - member.heard > patience

    @property
    def booting(self) -> bool:
        lives = self._journal.state.lives
        return any(
            member.rank not in lives and not member.peer and not self._is_lost(member) for member in self.members
        )

    def tick(self) -> None:
        """Once a second."""
        for member in self.members:
            self.renew(member)
            if member.peer and time.monotonic() - member.heard > _SILENCE_S:
                member.peer.close()
            elif self._is_lost(member):
                for step in self._rounds.values():
                    step.lose(member)

    def away(self) -> dict[Member, float]:
        """For how long each host that has been here has not been."""
        lives, now = self._journal.state.lives, time.monotonic()
        return {member: now - member.heard for member in self.members if member.rank in lives and not member.peer}

    async def absent(self, members: Sequence[Member]) -> list[Member]:
        """Those that are lost, after a wait for any that may only be reconnecting."""
        while any(member.peer is None and not self._is_lost(member) for member in members):
            await asyncio.sleep(0.02)
        return [member for member in members if member.peer is None]

    async def require(self, members: Sequence[Member]) -> None:
        if missing := await self.absent(members):
            raise lost(missing)

    def begin(self, do: m.Do, members: Sequence[Member]) -> Round:
        step = self._rounds[do.request, do.step] = Round(do, members)
        for member in members:
            if member.peer:
                member.peer.write(step.message)
                if isinstance(do.action, m.Execute | m.Push):
                    member.status.running, member.status.used = do.request, True
        return step

    def forget(self, request: str) -> None:
        self._rounds = {key: step for key, step in self._rounds.items() if key[0] != request}

    async def ask(self, members: Iterable[Member], query: m.Query, timeout: float) -> dict[Member, Any]:
        """Each host's answer, or its `AccError`."""

        async def one(member: Member) -> Any:
            try:
                return (
                    await member.peer.ask(query, timeout) if member.peer else LinkError("It is unreachable.", "wait.")
                )
            except AccError as error:
                return error

        members = list(members)
        return dict(zip(members, await asyncio.gather(*map(one, members)), strict=True))
