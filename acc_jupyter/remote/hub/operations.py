"""What each operation of a request means."""

import msgspec

from acc_jupyter.errors import AccError, LinkError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import Site
from acc_jupyter.remote.hub import jobs
from acc_jupyter.remote.hub.cells import Cell, still_running
from acc_jupyter.remote.hub.fleet import Fleet, Member, named
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.remote.hub.kernels import Kernels
from acc_jupyter.remote.hub.ownership import Ownership
from acc_jupyter.remote.hub.relay import Relay
from acc_jupyter.remote.hub.run import Run
from acc_jupyter.remote.hub.step_check import StepCheck
from acc_jupyter.units import format_hosts


class Operations:
    def __init__(
        self,
        site: Site,
        fleet: Fleet,
        journal: Journal,
        relay: Relay,
        ownership: Ownership,
        check: StepCheck,
        kernels: Kernels,
        job_queue: jobs.Jobs,
    ) -> None:
        self._site, self._fleet, self._journal, self._relay = site, fleet, journal, relay
        self._ownership, self._check, self._kernels, self._jobs = ownership, check, kernels, job_queue

    async def perform(self, run: Run, operation: m.Operation) -> None:
        match operation:
            case m.Execute():
                await self._execute(run, operation)
            case m.Push():
                await self._kernels.ready(run, run.members)
                await self._deliver(run, operation, run.members)
                # Only once every host has it all, so that a broken push changes nothing anywhere.
                await run.everywhere(m.Commit(), run.members)
            case m.Collect():
                await self._collect(run, operation)
            case m.Sync():
                if missing := await self._fleet.absent(self._fleet.members):
                    self._journal.state.missed_sync |= {member.rank for member in missing}
                    self._journal.save()
                await self._deliver(run, operation, [member for member in self._fleet.members if member not in missing])
            case m.Upload():
                await self._fleet.require(run.members)
                await self._deliver(run, operation, run.members)
            case m.Download():
                await self._fleet.require(run.members)
                self._hand_over(run, await run.everywhere(operation, run.members))
            case m.Comm():
                await run.everywhere(operation, [member for member in run.members if member.state == "ready"])
            case m.Configure():
                await self._configure(run, operation)
            case m.Restart():
                await self._fleet.require(self._fleet.members)
                with self._ownership.claim():
                    await self._kernels.stop(run)
                    await self._kernels.start(run)
            case m.Free():
                await self._kernels.stop(run)
                if not self._jobs.current:
                    await self._ownership.hold(False)
            case m.Job():
                await self._jobs.submit(run, operation)

    async def _deliver(self, run: Run, operation: m.Push | m.Sync | m.Upload, members: list[Member]) -> None:
        stream = operation.parcel.stream
        if stream:
            run.say(m.Wanted(stream, len(members)))
        try:
            await run.everywhere(operation, members)
        finally:
            if stream:
                self._relay.call_off(stream)

    def _hand_over(self, run: Run, done: dict[Member, m.Done]) -> None:
        run.outcome.parcels = {member.number: each.parcel for member, each in done.items() if each.parcel}

    async def _configure(self, run: Run, configure: m.Configure) -> None:
        state, members = self._journal.state, self._fleet.members
        await self._fleet.require(members)
        first_time = not all(member.status.ray_started for member in members)
        await run.everywhere(
            m.Prepare(configure.workload, jobs.peers(self._site, self._fleet, "SKYPILOT_SETUP_")), members
        )
        state.workload = configure.workload
        if not members[0].status.ray_started:
            state.ray_port = (await run.everywhere(m.PickPort("ray"), members[:1]))[members[0]].number
        self._journal.save()
        if first_time:
            await run.everywhere(m.StartRay(state.ray_port), members)
        elif dead := self._ownership.without_ray:
            await self._restart_ray(run, dead)
        # A rerun starts no kernels: they may have been freed on purpose, and the next cell starts them anyway.
        if not state.launched:
            if not self._kernels.jobs_hold_devices:
                await self._kernels.ready(run, members)
            run.say(m.Progress("Starting Ray"))
            await self._ownership.ray_is_up()
            await self._ownership.hold(self._ownership.kernels_exist)
            state.launched = True
            self._journal.save()

    async def _restart_ray(self, run: Run, dead: list[Member]) -> None:
        state, head = self._journal.state, self._fleet.members[0]
        if head.status.ray_lives and self._ownership.ray and self._ownership.ray.busy:
            run.say(m.Notice("Ray is not started again while it runs tasks. Rerun this when they have ended."))
            return
        run.say(m.Progress("Starting Ray again"))
        if head in dead and self._ownership.heads_ray:  # a new port, so that no node joins what is left of the old
            state.ray_port = (await run.everywhere(m.PickPort("ray"), [head]))[head].number
            self._journal.save()
        elif not head.status.ray_lives:
            await self._ownership.ray_has_noticed(len(dead))
        await run.everywhere(m.StartRay(state.ray_port, again=True), dead)
        await self._ownership.ray_is_up()
        run.say(
            m.Notice(
                f"Ray was started again on {named(dead)}, without the actors and objects that it had there. A kernel "
                "there that has called ray.init() needs ray.shutdown() and ray.init()."
            )
        )

    async def _execute(self, run: Run, execute: m.Execute) -> None:
        members, total = run.members, len(self._fleet.members)
        in_doubt = self._check.in_doubt()
        if len(members) == total and (error := self._check.error()) and self._ownership.kernels_exist:
            raise error
        await self._kernels.ready(run, members)
        if outdated := [member for member in members if member.rank in self._journal.state.missed_sync]:
            raise LinkError(f"The link to {named(outdated)} came back too late for its files.", "run the cell again.")
        numbers = sorted(member.number for member in members)
        if len(members) < total:
            execute = msgspec.structs.replace(execute, partners="" if in_doubt else format_hosts(numbers))
        elif in_doubt and self._check.in_doubt() and (error := self._check.error()):  # it has only now come to rest
            raise error
        step = run.begin(execute, members)
        run.say(m.Started(numbers, total))
        cell = Cell(run, step, self._fleet)
        known_before = self._check.error()
        try:
            await cell.see_through()
        finally:
            self._check.judge(run.id, orderly=len(members) == total and not (step.troubled or step.waiting))

        outcome = run.outcome
        outcome.failures = {
            member.number: done.failure
            for member, done in step.done.items()
            if done.failure and not (done.failure.ename == "KeyboardInterrupt" and member in cell.signalled)
        }
        outcome.interrupted = run.interrupts > 0
        problem: AccError | None = step.error(total) or (None if known_before else self._check.error())
        if problem := problem or (still_running(step.waiting) if step.waiting else None):
            raise problem

    async def _collect(self, run: Run, collect: m.Collect) -> None:
        owners = self._fleet.numbered(collect.hosts)
        await self._kernels.ready(run, owners, idle=False)
        members = [member for member in self._fleet.members if member.state in ("ready", "busy")]
        if self._check.in_doubt() or any(member.state != "ready" for member in self._fleet.members):
            collect = msgspec.structs.replace(collect, suspect=self._journal.state.suspect)
        step = run.begin(collect, members)
        while step.waiting and not step.troubled:
            await step.news(10)
            if collect.suspect is not None and step.waiting:
                answers = await self._fleet.ask(step.waiting, m.Probe(), timeout=10)
                if stuck := [member for member in step.waiting if isinstance(answers.get(member), AccError)]:
                    raise still_running(stuck)
        if error := step.error(len(self._fleet.members)):
            for done in step.done.values():
                if done.parcel and done.parcel.stream:
                    self._relay.call_off(done.parcel.stream)
            raise error
        self._hand_over(run, step.done)
