"""Answers clients at once, outside the queue and the journal."""

import time
from typing import Any

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import recipes
from acc_jupyter.remote.hub import cells, uploads
from acc_jupyter.remote.hub.parts import Parts


class Queries:
    def __init__(self, hub: Parts) -> None:
        self._hub = hub

    def _describe(self) -> m.Description:
        state = self._hub.journal.state
        if not self._hub.requests.current:
            self._hub.check.in_doubt()
        hosts = [
            m.HostView(member.number, member.rank, member.state, member.status.info)
            for member in self._hub.fleet.members
        ]
        return m.Description(
            hosts=sorted(hosts, key=lambda host: host.number),
            workload=state.workload,
            launched=state.launched,
            limits=state.limits,
            idle_left_s=self._hub.lifetime.idle_left_s,
            time_left_s=self._hub.lifetime.time_left_s,
            used_s=state.used_s,
            busy=self._hub.active,
            queued=len(state.queue),
            out_of_step=state.out_of_step,
            ray=None if self._hub.fleet.members[0].status.ray_failure else self._hub.ownership.ray,
            last_cell=state.last_cell,
            jobs=state.jobs,
            recovers=self._hub.keeper.on,
            abilities=["file_mounts", "recover", "drain", "restart_ray"],
            ray_died=bool(self._hub.ownership.without_ray),
        )

    def _standing(self, watch: recipes.Watch) -> recipes.Standing:
        state, keeper = self._hub.journal.state, self._hub.keeper
        away = {member: time.monotonic() - at for member, at in self._hub.jobs.lost_at.items()} | self._hub.fleet.away()
        return recipes.Standing(
            recipe=None if watch.revision and watch.revision == keeper.recipe.revision else keeper.recipe,
            recoverer=keeper.recoverer(watch),
            retired=keeper.retired,
            absent=[member.number for member in away],
            absent_s=max(away.values(), default=0),
            unfinished=list(state.unfinished_jobs),
            last_job=self._hub.jobs.last,
            used_s=state.used_s,
            extension_s=state.extension_s,
            time_left_s=self._hub.lifetime.time_left_s,
            idle_left_s=None if self._hub.active or state.unfinished_jobs else self._hub.lifetime.idle_left_s,
        )

    async def _about_recovery(self, query: recipes.Query) -> Any:
        match query:
            case recipes.Watch():
                return self._standing(query)
            case recipes.Remember(item):
                if isinstance(item, recipes.Recovered):
                    self._hub.lifetime.resume(item.idle_left_s)
                return await self._hub.keeper.remember(query)
            case recipes.Retire(watcher):
                return await self._hub.keeper.retire(but=watcher)
            case recipes.Store():
                return self._hub.keeper.store(query)
            case recipes.Fetch():
                return self._hub.keeper.fetch(query)

    async def answer(self, ask: m.Ask) -> Any:
        query = ask.query
        if isinstance(query, recipes.Query):
            return await self._about_recovery(query)
        if isinstance(query, m.Extend):
            self._hub.lifetime.extend(query.seconds)
        elif isinstance(query, m.Limit):
            self._hub.journal.state.limits = query.limits
            self._hub.journal.save()
            self._hub.lifetime.touch()
        elif isinstance(query, m.CallOff):
            return self._hub.relay.call_off(query.stream)
        if isinstance(query, m.Describe | m.Extend | m.Limit):
            return self._describe()
        members = self._hub.fleet.members[:1] if ask.hosts == [] else self._hub.fleet.numbered(ask.hosts)
        if isinstance(query, m.Stack):
            return await cells.places(self._hub.fleet, members)
        if isinstance(query, m.Drain):
            self._hub.lifetime.touch()
            return await uploads.backlog(self._hub.fleet, query)
        if isinstance(query, m.Manifest):
            return await self._manifest()
        if isinstance(query, m.Secrets):
            await self._hub.fleet.require(members)
        answers = await self._hub.fleet.ask(members, query, timeout=1e9 if isinstance(query, m.Shell) else 30)
        errors = [answer for answer in answers.values() if isinstance(answer, AccError)]
        if errors and not isinstance(query, m.Memory):
            raise errors[0]
        return {member.number: answer for member, answer in answers.items() if not isinstance(answer, AccError)}

    async def _manifest(self) -> tuple[int, dict[str, bytes]]:
        """The count of syncs, and each synced file's digest, which is empty where the hosts differ."""
        missing = await self._hub.fleet.absent(self._hub.fleet.members)
        run = self._hub.requests.current
        # A sync that is under way may not be in it yet, so then it is good for no request.
        unsettled = run and run.step and run.step.waiting and isinstance(run.step.do.action, m.Sync)
        syncs = -1 if unsettled else self._hub.journal.state.syncs
        found = (
            await self._hub.fleet.ask(set(self._hub.fleet.members) - set(missing), m.Manifest(), timeout=30)
        ).values()
        if error := next((each for each in found if isinstance(each, AccError)), None):
            raise error
        agreed = set.intersection(*(set(each.items()) for each in found))
        return syncs, {name: b"" for each in found for name in each} | dict(agreed)
