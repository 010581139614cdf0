"""Sees a cell through on several hosts: to its end, to an error on some of them, or to an interrupt."""

import time
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from acc_jupyter.errors import AccError, DevicesBusy
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub import step_check
from acc_jupyter.remote.hub.fleet import Fleet, Member, Round, named
from acc_jupyter.remote.hub.run import Run

_LOOK_EVERY_S = 1.0
_STALL_S = 5
_CATCH_UP_S = 30
"""How long a host that is behind one that failed may take to reach the same error."""
_SIGNAL_S = 3
_ANSWER_S = 3


def still_running(members: Iterable[Member]) -> DevicesBusy:
    return DevicesBusy(
        f"A cell is still running on {named(members)}, in code that ignores interrupts.",
        "%acc_stacks shows where. Wait for it, or %acc_pull what you need and %acc_restart.",
    )


async def places(fleet: Fleet, members: Iterable[Member]) -> str:
    """Where the hosts are, with those in the same place together."""
    groups: dict[str, list[Member]] = defaultdict(list)
    for member, stack in (await fleet.ask(members, m.Stack(), timeout=3)).items():
        lines = [stack.cause] if isinstance(stack, AccError) else stack or ["idle"]
        groups["\n  ".join(lines if len(lines) <= 8 else [*lines[:4], "...", *lines[-3:]])].append(member)
    ordered = sorted(groups.items(), key=lambda group: min(member.number for member in group[1]))
    return "\n".join(f"{named(group)}:\n  {stack}" for stack, group in ordered)


class Cell:
    def __init__(self, run: Run, step: Round, fleet: Fleet) -> None:
        self._run, self._step, self._fleet = run, step, fleet
        self.signalled: set[Member] = set()

    async def _probe(self, *, pause: bool = False) -> dict[Member, m.Position]:
        answers = await self._fleet.ask(self._step.waiting, m.Probe(pause), timeout=_ANSWER_S if pause else 1)
        found = {member: msgspec.convert(a, m.Position) for member, a in answers.items() if not isinstance(a, AccError)}
        for member, position in found.items():
            if member in self._step.waiting:
                member.status.ledger = position.ledger
        return found

    async def _signal(self) -> None:
        self.signalled |= self._step.waiting
        await self._probe()  # a host that never answers again is then judged by what it had launched
        await self._fleet.ask(self._step.waiting, m.Signal(self._run.id), timeout=1)
        await self._step.settle(_SIGNAL_S)

    async def _choose_stop(self, attempt: int) -> bool:
        """Pauses the hosts, and names a pass of a gate that none has reached, if there is one."""
        members = len(self._step.waiting) + len(self._step.done)
        positions = (await self._probe(pause=True)).values()
        stops = next((position.stops for position in positions if len(position.stops) > attempt), None)
        if not (stops and sum(position.running for position in positions) == members):
            return False
        gate, period = stops[attempt]
        self._run.set_brake(m.StopAt(gate, max(position.counts.get(gate, 0) for position in positions) + 1), period)
        return True

    async def _brake(self) -> None:
        """Try to stop all hosts at the same gate."""
        run, step = self._run, self._step
        for attempt in range(2):
            chosen = (run.brake and not attempt) or (not step.done and await self._choose_stop(attempt))
            target, period = run.brake or (m.StopAt(None), 0)
            await self._fleet.ask(step.waiting, target, timeout=_ANSWER_S)
            if not chosen:
                break
            if period > 2:
                run.say(m.Notice("Stopping every host at the end of this step. Interrupt again to stop at once."))
            await step.settle(2 * period + 2, lambda: run.interrupts > 1)
            if not step.waiting or run.interrupts > 1:
                return
        if step.done and run.brake:  # some have stopped there, so the others are about to
            await step.settle(_CATCH_UP_S, lambda: run.interrupts > 1)

    async def see_through(self) -> None:
        run, step = self._run, self._step
        started = time.monotonic()
        first_done: float | None = None
        last_behind, told = started, False
        while True:
            if not run.interrupts:
                await step.news(_LOOK_EVERY_S)
            if not step.waiting:
                return
            if run.interrupts:
                if run.brake or (len(step.waiting) > 1 and not step.done):
                    await self._brake()
                break
            if len(step.waiting) + len(step.done) == 1:
                continue
            await self._probe()
            ledgers = {member: member.status.ledger for member in (*step.waiting, *step.done)}
            if any(done.problem for done in step.done.values()) or step_check.difference(ledgers, step.done):
                await step.settle(0.5)
                break
            if not (step.done and step.waiting):
                continue
            first_done = first_done or time.monotonic()
            waited = time.monotonic() - first_done
            failures = {member: done.failure for member, done in step.done.items() if done.failure}
            if failures:
                # Hosts that are only slower will fail alike, and an interrupt now would put them out of step.
                if step_check.behind(ledgers) and waited < _CATCH_UP_S:
                    last_behind = time.monotonic()
                patience = min(2 + (first_done - started) / 4, _CATCH_UP_S)
                if time.monotonic() - max(first_done, last_behind) > patience:
                    break
                if waited > 0.5 and not told:
                    told, first = True, next(iter(failures.values()))
                    run.say(m.Notice(f"{first.ename} on {named(failures)}: {first.evalue[:500]}. Ending the cell."))
            elif waited > _STALL_S and not told and not any(member.status.prompting for member in step.waiting):
                told, where = True, await places(self._fleet, step.waiting)
                run.say(m.Notice(f"Finished on {named(step.done)}, and still running on\n{where}"))
        if step.waiting:
            await self._signal()
        # The others may have failed only because a host is gone, and that is what the user must be told.
        for member in await self._fleet.absent(list(step.waiting)):
            step.lose(member)
