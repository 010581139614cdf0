"""Puts the hub together, and answers its clients."""

import asyncio
import functools
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from acc_jupyter.errors import AccError, KernelDied
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import recipes
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub import cells, step_check
from acc_jupyter.remote.hub.door import Door
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet
from acc_jupyter.remote.hub.jobs import Jobs
from acc_jupyter.remote.hub.journal import Journal, State
from acc_jupyter.remote.hub.keeper import Keeper
from acc_jupyter.remote.hub.kernels import Kernels
from acc_jupyter.remote.hub.lifetime import Lifetime
from acc_jupyter.remote.hub.operations import Operations
from acc_jupyter.remote.hub.ownership import Ownership
from acc_jupyter.remote.hub.refusal import refuse
from acc_jupyter.remote.hub.relay import Relay
from acc_jupyter.remote.hub.requests import Requests
from acc_jupyter.remote.hub.step_check import StepCheck
from acc_jupyter.remote.peer import Peer, spawn


class Hub:
    def __init__(self, host: Host) -> None:
        site = host.site
        booted_s = max(0.0, time.time() - (host.folder / "key").stat().st_mtime)
        limits = m.Limits(idle_s=site.idle_s, time_s=site.time_limit_s)
        fresh = State(limits=limits, used_s=site.past.used_s + booted_s, extension_s=site.past.extension_s)
        journal = self._journal = Journal(host.folder / "journal", fresh)
        feed = self._feed = Feed(journal)
        fleet = self._fleet = Fleet(site, journal, feed)
        self._relay = Relay()
        ownership = self._ownership = Ownership(site, fleet, feed)
        check = self._check = StepCheck(fleet, journal)
        kernels = Kernels(fleet, journal, ownership, check)
        keeper = self._keeper = Keeper(host, fleet, journal)
        self._jobs = Jobs(site, fleet, journal, feed, ownership, kernels, keeper)
        operations = Operations(site, fleet, journal, self._relay, ownership, check, kernels, self._jobs)
        self._requests = Requests(fleet, journal, feed, operations)
        self._lifetime = Lifetime(fleet, journal, feed, keeper)
        fleet.on_reboot = self._rebooted
        ownership.give_way = self._requests.give_way
        self._requests.on_fresh_kernels = keeper.drop_cells
        self._requests.on_activity = self._lifetime.touch
        self._jobs.on_last = self._lifetime.end

    def _rebooted(self) -> None:
        """The hosts were stopped and started. What was running then must not run again."""
        error = KernelDied("The hosts were restarted.", "run it again.")
        self._lifetime.spare()
        state = self._journal.state
        state.lives = {rank: life for rank, life in state.lives.items() if self._fleet.members[rank].peer}
        state.launched = False
        self._requests.abandon(error)
        self._jobs.abandon(error)
        self._keeper.drop_cells()

    async def welcome(self, sock: socket.socket, hello: m.Wire) -> None:
        match hello:
            case m.ClientHello():
                await self._feed.connection(hello, self._heard).adopt(sock)
            case m.HostHello():
                await self._fleet.connection(hello).adopt(sock)
            case m.RayHello():
                await self._ownership.connection().adopt(sock)
            case m.Join():
                self._relay.join(sock, hello)

    def _heard(self, client: Peer, message: m.Wire) -> None:
        match message:
            case m.Request():
                self._requests.take(message)
            case m.Interrupt():
                self._requests.interrupt(message)
                self._jobs.cancel(message)
            case m.Ask():
                client.answer(message, self._answer(message))

    def _describe(self) -> m.Description:
        state = self._journal.state
        if not self._requests.current:
            self._check.in_doubt()
        hosts = [
            m.HostView(member.number, member.rank, member.state, member.status.info) for member in self._fleet.members
        ]
        return m.Description(
            hosts=sorted(hosts, key=lambda host: host.number),
            workload=state.workload,
            launched=state.launched,
            limits=state.limits,
            idle_left_s=self._lifetime.idle_left_s,
            time_left_s=self._lifetime.time_left_s,
            used_s=state.used_s,
            busy=self._active,
            queued=len(state.queue),
            out_of_step=state.out_of_step,
            ray=self._ownership.ray,
            last_cell=state.last_cell,
            jobs=state.jobs,
            recovers=self._keeper.on,
            abilities=["file_mounts", "recover"],
        )

    def _standing(self, watch: recipes.Watch) -> recipes.Standing:
        state, keeper = self._journal.state, self._keeper
        away = {member: time.monotonic() - at for member, at in self._jobs.lost_at.items()} | self._fleet.away()
        return recipes.Standing(
            recipe=None if watch.revision and watch.revision == keeper.recipe.revision else keeper.recipe,
            recoverer=keeper.recoverer(watch),
            retired=keeper.retired,
            absent=[member.number for member in away],
            absent_s=max(away.values(), default=0),
            unfinished=list(state.unfinished_jobs),
            last_job=self._jobs.last,
            used_s=state.used_s,
            extension_s=state.extension_s,
            time_left_s=self._lifetime.time_left_s,
            idle_left_s=None if self._active or state.unfinished_jobs else self._lifetime.idle_left_s,
        )

    async def _about_recovery(self, query: recipes.Query) -> Any:
        match query:
            case recipes.Watch():
                return self._standing(query)
            case recipes.Remember(item):
                if isinstance(item, recipes.Recovered):
                    self._lifetime.resume(item.idle_left_s)
                return await self._keeper.remember(query)
            case recipes.Retire(watcher):
                return await self._keeper.retire(but=watcher)
            case recipes.Store():
                return self._keeper.store(query)
            case recipes.Fetch():
                return self._keeper.fetch(query)

    async def _answer(self, ask: m.Ask) -> Any:
        query = ask.query
        if isinstance(query, recipes.Query):
            return await self._about_recovery(query)
        if isinstance(query, m.Extend):
            self._lifetime.extend(query.seconds)
        elif isinstance(query, m.Limit):
            self._journal.state.limits = query.limits
            self._journal.save()
            self._lifetime.touch()
        elif isinstance(query, m.CallOff):
            return self._relay.call_off(query.stream)
        if isinstance(query, m.Describe | m.Extend | m.Limit):
            return self._describe()
        members = self._fleet.members[:1] if ask.hosts == [] else self._fleet.numbered(ask.hosts)
        if isinstance(query, m.Stack):
            return await cells.places(self._fleet, members)
        if isinstance(query, m.Manifest):
            return await self._manifest()
        if isinstance(query, m.Secrets):
            await self._fleet.require(members)
        answers = await self._fleet.ask(members, query, timeout=1e9 if isinstance(query, m.Shell) else 30)
        errors = [answer for answer in answers.values() if isinstance(answer, AccError)]
        if errors and not isinstance(query, m.Memory):
            raise errors[0]
        return {member.number: answer for member, answer in answers.items() if not isinstance(answer, AccError)}

    async def _manifest(self) -> tuple[int, dict[str, bytes]]:
        """The count of syncs, and each synced file's digest, which is empty where the hosts differ."""
        missing = await self._fleet.absent(self._fleet.members)
        run = self._requests.current
        # A sync that is under way may not be in it yet, so then it is good for no request.
        unsettled = run and run.step and run.step.waiting and isinstance(run.step.do.action, m.Sync)
        syncs = -1 if unsettled else self._journal.state.syncs
        found = (await self._fleet.ask(set(self._fleet.members) - set(missing), m.Manifest(), timeout=30)).values()
        if error := next((each for each in found if isinstance(each, AccError)), None):
            raise error
        agreed = set.intersection(*(set(each.items()) for each in found))
        return syncs, {name: b"" for each in found for name in each} | dict(agreed)

    def _hosts_at_work(self) -> bool:
        members = self._fleet.members
        if self._journal.state.out_of_step:  # a device that waits in a collective looks as busy as one that works
            members = list(step_check.behind({member: member.status.ledger for member in members}))
        return any(member.peer and member.status.active for member in members)

    @property
    def _active(self) -> bool:
        ray = self._ownership.ray
        return (
            self._requests.at_work
            or bool(self._jobs.current and self._jobs.current.step)
            or self._relay.busy
            or bool(ray and ray.busy)
            or self._hosts_at_work()
        )

    async def run(self) -> None:
        self._requests.advance()
        jobs = spawn(self._jobs.run())
        while not jobs.done():
            self._lifetime.tick(self._active or self._fleet.booting)
            self._fleet.tick()
            self._feed.tick()
            await asyncio.sleep(1)
        jobs.result()


async def _serve(host: Host, listeners: tuple[str, ...]) -> None:
    def open_door(welcome: Callable[[socket.socket, m.Wire], Awaitable[None]]) -> list[asyncio.Task[None]]:
        door = Door(host.key, welcome)
        return [spawn(door.serve(socket.socket(fileno=int(listener)))) for listener in listeners]

    try:
        hub = Hub(host)
    except AccError as error:
        await asyncio.wait(open_door(functools.partial(refuse, error)))
    else:
        open_door(hub.welcome)
        await hub.run()


def main(folder: str, *listeners: str) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if hard < 0 else min(hard, 8192), hard))
    uvloop.run(_serve(Host(folder), listeners))
