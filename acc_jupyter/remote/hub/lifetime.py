"""Ends the cluster when it is idle or out of time. The lease on each host is the backstop if this cannot."""

import asyncio
import time

from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub import uploads
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet
from acc_jupyter.remote.hub.journal import Clock, Journal
from acc_jupyter.remote.hub.keeper import Keeper
from acc_jupyter.remote.peer import spawn
from acc_jupyter.units import format_duration

_LEASE_MARGIN_S = 60
_LEASE_WITHOUT_LIMITS_S = 24 * 3600
_SETTLING_S = 60
"""A cluster is given at least this long for its client to arrive and finish the launch."""
_HOOK_S = 10 * 60
_UPLOADS_S = 10 * 60
_WARNING_S = 5 * 60
_SAVE_EVERY_S = 10


class Lifetime:
    def __init__(self, fleet: Fleet, journal: Journal, feed: Feed, keeper: Keeper) -> None:
        self._fleet, self._journal, self._feed, self._keeper = fleet, journal, feed, keeper
        self._ticked = self._saved = self._active = time.monotonic()
        self._active += max(0, journal.state.extended_until_s - journal.state.used_s)
        self._warned: set[str] = set()
        self._ending = False
        self._spared_until = 0.0
        self._set_lease()

    def touch(self) -> None:
        self._active = max(self._active, time.monotonic())

    def spare(self) -> None:
        """Lets the client of a restarted cluster arrive with new limits, before the spent ones end it again."""
        self._spared_until = time.monotonic() + _SETTLING_S

    def resume(self, idle_left_s: float | None) -> None:
        """After a recovery, which must not keep a forgotten cluster for ever."""
        if idle_left_s is not None and (left := self.idle_left_s) is not None:
            self._active += max(idle_left_s, _SETTLING_S) - left

    def extend(self, seconds: float) -> None:
        self._active += seconds
        state = self._journal.state
        state.extension_s += seconds
        state.extended_until_s = state.used_s + self._active - time.monotonic()
        self._journal.save()

    @property
    def idle_left_s(self) -> float | None:
        idle_s = self._journal.state.limits.idle_s
        if idle_s is None:
            return None
        least = 0 if self._journal.state.launched else _SETTLING_S
        return self._active + max(idle_s, least) - time.monotonic()

    def _caps(self) -> dict[str, float]:
        """The time left under each hard limit."""
        state = self._journal.state
        time_s, budget_s = state.limits.time_s, state.limits.budget_s
        caps = {"time_limit": None if time_s is None else time_s + state.extension_s, "budget": budget_s}
        return {name: cap - state.used_s for name, cap in caps.items() if cap is not None}

    @property
    def time_left_s(self) -> float | None:
        return min(self._caps().values(), default=None)

    def _set_lease(self) -> None:
        left = [seconds for seconds in (self.idle_left_s, self.time_left_s) if seconds is not None]
        self._fleet.lease_s = int(max(0, min(left, default=_LEASE_WITHOUT_LIMITS_S))) + _LEASE_MARGIN_S

    def _warn(self, limit: str, left: float, whole: float, advice: str) -> None:
        if left > min(_WARNING_S, whole / 4):
            self._warned.discard(limit)
        elif limit not in self._warned:
            self._warned.add(limit)
            self._feed.notice("", f"`{limit}` ends this cluster in {format_duration(left)}. {advice}")

    def tick(self, active: bool) -> None:
        state, now = self._journal.state, time.monotonic()
        state.used_s, self._ticked = state.used_s + now - self._ticked, now
        if now - self._saved > _SAVE_EVERY_S:
            self._saved = now
            self._journal.append(Clock(state.used_s))
        if active:
            self.touch()
        if self._ending:
            return None
        self._set_lease()
        if (now < self._spared_until and not state.launched) or not any(each.peer for each in self._fleet.members):
            return None
        for limit, left in self._caps().items():
            if left <= 0:
                return self.end(f"Its `{limit}` ran out after {format_duration(state.used_s)}.", state.limits.keep_disk)
            advice = (
                "%acc_extend moves that." if limit == "time_limit" else "Raise it and rerun the launch cell to go on."
            )
            self._warn(limit, left, left + state.used_s, advice)
        if state.limits.idle_s is not None and (idle_left := self.idle_left_s) is not None:
            if idle_left <= 0 and not active:
                reason = f"`autostop` ended it after {format_duration(state.limits.idle_s)} idle."
                return self.end(reason, state.limits.keep_disk, state.limits.hook)
            self._warn("autostop", idle_left, state.limits.idle_s, "Run a cell, or %acc_extend, to keep it.")
        return None

    def end(self, reason: str, keep_disk: bool = False, hook: str = "") -> None:
        if not self._ending:
            self._ending = True
            spawn(self._end(reason, keep_disk, hook))

    async def _await_uploads(self) -> list[str]:
        """Returns what could not be sent."""
        self._fleet.lease_s, deadline = _UPLOADS_S + _LEASE_MARGIN_S, time.monotonic() + _UPLOADS_S
        query = m.Drain(f"end-{deadline}")
        while (backlog := await uploads.backlog(self._fleet, query)).files and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
        return backlog.losses

    async def _end(self, reason: str, keep_disk: bool, hook: str) -> None:
        fleet = self._fleet
        await self._keeper.retire()
        if hook:
            fleet.lease_s = _HOOK_S + _LEASE_MARGIN_S
            await (step := fleet.begin(m.Do("hook", "", m.Hook(hook)), fleet.members)).settle(_HOOK_S)
            reason += f"\n{error.cause}" if (error := step.error(len(fleet.members))) else ""
        workload = self._journal.state.workload
        if workload and any(mount.mode == "mount_cached" for mount in workload.mounts):
            reason = "\n".join([reason, *await self._await_uploads()])
        jobs = self._journal.state.jobs[-5:]
        endings = [
            f"Job {job.id}: {job.state}" + ("." if job.exit_code is None else f", exit code {job.exit_code}.")
            for job in jobs
        ]
        message = m.End("\n".join(filter(None, [reason, *endings, jobs[-1].last_lines if jobs else ""])), keep_disk)
        self._journal.save()
        self._feed.notice("", f"This cluster is ending. {reason}")
        fleet.lease_s = 0
        while True:  # for a host that is reconnecting just now
            for member in reversed(fleet.members):
                if member.peer:
                    member.peer.send(message)
            await asyncio.sleep(0.2)
