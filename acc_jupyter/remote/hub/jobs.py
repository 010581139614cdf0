"""Shell jobs: one at a time, on every host, with the accelerators to themselves."""

import asyncio
import math
import time
from collections.abc import Callable

import msgspec

from acc_jupyter.errors import AccError, DevicesBusy
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import Site
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet, Member, named
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.remote.hub.keeper import Keeper
from acc_jupyter.remote.hub.kernels import Kernels
from acc_jupyter.remote.hub.ownership import Ownership
from acc_jupyter.remote.hub.run import Run

_JOBS_REMEMBERED = 200
_CANCELLED = 130
_CLOUDS = {"gcp": "GCP", "aws": "AWS", "k8s": "Kubernetes", "ssh": "SSH"}
_LAST_BREATH_S = 2
"""A host that is shutting down may outlive its job by this much."""


def peers(site: Site, fleet: Fleet, prefix: str, job: int = 1) -> dict[str, str]:
    """SkyPilot's variables, but for the rank."""
    accelerators = site.shape.chips_per_host
    cloud, _, place = site.infra.partition("/")
    region, _, zone = place.partition("/") if cloud in ("gcp", "aws") else (place, "", "")
    about = {"cluster_name": site.name, "cloud": _CLOUDS.get(cloud, cloud), "region": region, "zone": zone or None}
    return {
        f"{prefix}NODE_IPS": "\n".join(member.status.address for member in fleet.members),
        f"{prefix}NUM_NODES": str(site.hosts),
        f"{prefix}NUM_GPUS_PER_NODE": str(accelerators),
        "SKYPILOT_NUM_NODES": str(site.hosts),
        "SKYPILOT_TASK_ID": f"{site.name}-{site.lineage}-{job}",
        "SKYPILOT_CLUSTER_INFO": msgspec.json.encode(about).decode(),
        "SKYPILOT_USER": site.owner,
    }


class Jobs:
    def __init__(
        self,
        site: Site,
        fleet: Fleet,
        journal: Journal,
        feed: Feed,
        ownership: Ownership,
        kernels: Kernels,
        keeper: Keeper,
    ) -> None:
        self._site, self._fleet, self._journal, self._feed = site, fleet, journal, feed
        self._ownership, self._kernels, self._keeper = ownership, kernels, keeper
        self._queued = asyncio.Event()
        self.current: Run | None = None
        self.lost_at: dict[Member, float] = {}
        """Hosts whose absence has ended the current job. They count as lost even if they come back."""
        self._waiting: asyncio.Task[None] | None = None
        self.on_last: Callable[[str], None] = lambda reason: None

    @property
    def last(self) -> int:
        return max([self._site.past.last_job, *(view.id for view in self._journal.state.jobs)])

    async def submit(self, run: Run, job: m.Job) -> None:
        state, request = self._journal.state, f"job-{run.id}"
        if known := next((view for view in state.jobs if view.request == request), None):
            run.outcome.number = known.id
            return
        await self._fleet.require(self._fleet.members)
        if self._ownership.has_devices and self._ownership.kernels_exist:
            if self._ownership.kernels_used and not job.free:
                raise DevicesBusy(
                    "The kernels hold the accelerators, and ending them would discard their variables.",
                    "%acc_pull what you need, then submit with --free.",
                )
            await self._kernels.stop(run)
            self._keeper.drop_cells()
        await run.everywhere(m.Snapshot(request), self._fleet.members)
        number = run.outcome.number = job.number or self.last + 1
        await self._keeper.add_job(number, job)
        title = next((line.strip() for line in job.script.splitlines() if line.strip()), "")[:80]
        kept = [view for view in state.jobs if view.id > number - _JOBS_REMEMBERED or view.id in state.unfinished_jobs]
        state.jobs = [*kept, m.JobView(number, request, state.event + 1, title)]
        state.unfinished_jobs[number] = job
        self._journal.save()
        self._queued.set()

    def cancel(self, message: m.Interrupt) -> None:
        if self.current and self.current.id == message.request:
            self.current.interrupt(message)
            if self._waiting:
                self._waiting.cancel()
        elif view := next((view for view in self._journal.state.jobs if view.request == message.request), None):
            self._finish(view, m.Finished(interrupted=True, number=_CANCELLED))

    def abandon(self, error: AccError) -> None:
        if self.current:
            self.cancel(m.Interrupt(self.current.id))
        for view in self._journal.state.jobs:
            self._finish(view, m.Finished(m.Problem.of(error), number=1))

    def _finish(self, view: m.JobView, outcome: m.Finished) -> None:
        state = self._journal.state
        if (job := state.unfinished_jobs.pop(view.id, None)) is None:
            return
        view.state = "cancelled" if outcome.interrupted else "failed" if outcome.number else "succeeded"
        view.exit_code, view.ended = outcome.number, time.time()
        self._feed.end_floods(view.request)
        self._feed.publish(view.request, outcome)
        self._journal.save()
        self._keeper.drop_finished_jobs()
        if job.down and not state.unfinished_jobs and state.launched:
            self.on_last("Its jobs have ended, and --down was given.")

    async def _carry_out(self, run: Run, view: m.JobView, job: m.Job) -> None:
        fleet = self._fleet
        await fleet.require(fleet.members)
        if not run.interrupts:
            self._waiting = asyncio.create_task(self._ownership.acquire(run, math.inf))
            await asyncio.wait([self._waiting])
        if run.interrupts and view.state == "queued":  # one that an earlier hub began must still be ended
            return
        view.state, view.started = "running", view.started or time.time()
        self._journal.save()
        run.say(m.Started(sorted(member.number for member in fleet.members), len(fleet.members)))
        variables = peers(self._site, fleet, "SKYPILOT_", view.id) | {"SKYPILOT_INTERNAL_JOB_ID": str(view.id)}
        step = run.begin(msgspec.structs.replace(job, variables=variables), fleet.members)
        while step.waiting and not (step.troubled or run.interrupts):
            await step.news(60)
        failed = {member: done for member, done in step.done.items() if done.number}
        if failed and step.waiting:
            run.say(m.Notice(f"The job failed on {named(failed)}, so it is being ended on {named(step.waiting)}."))
        await fleet.ask(step.waiting, m.Signal(run.id), timeout=60)
        await step.settle(60)
        first = next(iter(failed.values()), None) or step.done.get(fleet.members[0]) or m.Done()
        run.outcome.number, view.last_lines = first.number, first.tail
        if error := step.error(len(fleet.members)):
            raise error

    async def _stay_unfinished_if_a_host_is_lost(self, run: Run) -> None:
        """The job often fails on the other hosts before the loss is known, and a recovery must still restart it."""
        self.lost_at, run.step = dict.fromkeys(run.step.lost if run.step else (), time.monotonic()), None
        while self._keeper.on and not run.interrupts:
            await asyncio.sleep(_LAST_BREATH_S)
            answers = await self._fleet.ask(self._fleet.members, m.Signal(run.id), timeout=30)
            if not (self.lost_at or any(isinstance(answer, AccError) for answer in answers.values())):
                break
        self.lost_at = {}

    async def run(self) -> None:
        while True:
            state = self._journal.state
            if not state.unfinished_jobs:
                await self._queued.wait()
                self._queued.clear()
                continue
            view = next(view for view in state.jobs if view.id in state.unfinished_jobs)
            run = self.current = Run(view.request, None, self._fleet, self._feed, self._journal)
            try:
                with self._ownership.claim():
                    await self._carry_out(run, view, state.unfinished_jobs[view.id])
            except AccError as error:
                run.outcome.problem, run.outcome.number = m.Problem.of(error), run.outcome.number or 1
            if run.outcome.number:
                await self._stay_unfinished_if_a_host_is_lost(run)
            if run.interrupts:
                run.outcome.interrupted, run.outcome.number = True, _CANCELLED
            self.current = None
            self._fleet.forget(run.id)
            self._finish(view, run.outcome)
