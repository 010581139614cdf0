"""Starts and ends the kernels, and says whether they can take a cell."""

import asyncio
import time
from collections.abc import Sequence

from acc_jupyter.errors import AccError, DevicesBusy, KernelDied, LaunchError
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub.cells import still_running
from acc_jupyter.remote.hub.fleet import Fleet, Member, named
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.remote.hub.ownership import Ownership
from acc_jupyter.remote.hub.run import Run
from acc_jupyter.remote.hub.step_check import StepCheck

_DEVICES_WAIT_S = 60
_WIND_DOWN_S = 2


class Kernels:
    def __init__(self, fleet: Fleet, journal: Journal, ownership: Ownership, check: StepCheck) -> None:
        self._fleet, self._journal, self._ownership, self._check = fleet, journal, ownership, check

    @property
    def jobs_hold_devices(self) -> bool:
        return self._ownership.has_devices and bool(self._journal.state.unfinished_jobs)

    async def start(self, run: Run) -> None:
        members = self._fleet.members
        await self._fleet.require(members)
        if not all(member.status.prepared for member in members):
            raise LaunchError("The launch has not finished setting the hosts up.", "run the launch cell again.")
        if self.jobs_hold_devices:
            raise DevicesBusy(
                f"Job {min(self._journal.state.unfinished_jobs)} holds the accelerators.",
                "wait for it (%acc_jobs), or end it with %acc_cancel.",
            )
        with self._ownership.claim():
            await self._ownership.acquire(run, _DEVICES_WAIT_S)
            run.say(m.Progress("Starting kernels"))
            self._check.reset()
            head = members[0]
            port = (await run.everywhere(m.PickPort("jax"), [head]))[head].number
            try:
                await run.everywhere(m.StartKernel(f"{head.status.address}:{port}"), members)
            except (AccError, asyncio.CancelledError) as error:
                late = list(run.step.waiting) if run.step else []
                self._fleet.begin(m.Do(run.id, "undo", m.Free()), members)
                if isinstance(error, AccError) and late:
                    raise LaunchError(f"{error.cause}\nStill starting then: {named(late)}.", error.next_step) from None
                raise
        if not all(member.status.info and member.status.info.watched for member in members):
            run.say(
                m.Notice("This JAX's launches cannot be counted, so any error or interrupt will need %acc_restart.")
            )

    async def stop(self, run: Run) -> None:
        missing = await self._fleet.absent(self._fleet.members)
        await run.everywhere(m.Free(), [member for member in self._fleet.members if member not in missing])
        self._check.reset()

    async def ready(self, run: Run, members: Sequence[Member], *, idle: bool = True) -> None:
        """Raises unless these hosts can work. It starts kernels where there are none, and never replaces one."""
        if all(member.state == "ready" for member in members):
            return
        await self._fleet.require(members)
        if dead := [member for member in members if member.status.kernel == "dead"]:
            raise KernelDied(
                f"The kernel on {named(dead[:1])} {dead[0].status.death}",
                "%acc_pull --hosts what other hosts still hold, then %acc_restart.",
            )
        if not any(member.status.used for member in self._fleet.members) and any(
            member.status.kernel != "ready" for member in members
        ):
            await self.start(run)
        deadline = time.monotonic() + _WIND_DOWN_S
        while idle and (busy := [member for member in members if member.status.running not in ("", run.id)]):
            if time.monotonic() > deadline:
                raise still_running(busy)
            await asyncio.sleep(0.02)
