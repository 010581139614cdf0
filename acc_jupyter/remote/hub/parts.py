"""Puts the hub's parts together."""

import time

from acc_jupyter.errors import KernelDied
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub import step_check
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet
from acc_jupyter.remote.hub.jobs import Jobs
from acc_jupyter.remote.hub.journal import Journal, State
from acc_jupyter.remote.hub.keeper import Keeper
from acc_jupyter.remote.hub.kernels import Kernels
from acc_jupyter.remote.hub.lifetime import Lifetime
from acc_jupyter.remote.hub.operations import Operations
from acc_jupyter.remote.hub.ownership import Ownership
from acc_jupyter.remote.hub.relay import Relay
from acc_jupyter.remote.hub.requests import Requests
from acc_jupyter.remote.hub.step_check import StepCheck


class Parts:
    def __init__(self, host: Host) -> None:
        site = host.site
        booted_s = max(0.0, time.time() - (host.folder / "key").stat().st_mtime)
        limits = m.Limits(idle_s=site.idle_s, time_s=site.time_limit_s)
        fresh = State(limits=limits, used_s=site.past.used_s + booted_s, extension_s=site.past.extension_s)
        journal = self.journal = Journal(host.folder / "journal", fresh)
        feed = self.feed = Feed(journal)
        fleet = self.fleet = Fleet(site, journal, feed)
        self.relay = Relay()
        ownership = self.ownership = Ownership(host, fleet, feed)
        check = self.check = StepCheck(fleet, journal)
        kernels = Kernels(fleet, journal, ownership, check)
        keeper = self.keeper = Keeper(host, fleet, journal)
        self.jobs = Jobs(site, fleet, journal, feed, ownership, kernels, keeper)
        operations = Operations(site, fleet, journal, self.relay, ownership, check, kernels, self.jobs)
        self.requests = Requests(fleet, journal, feed, operations)
        self.lifetime = Lifetime(fleet, journal, feed, keeper)
        fleet.on_reboot = self._rebooted
        ownership.give_way = self.requests.give_way
        self.requests.on_fresh_kernels = keeper.drop_cells
        self.requests.on_activity = self.lifetime.touch
        self.jobs.on_last = self.lifetime.end

    def _rebooted(self) -> None:
        """The hosts were stopped and started. What was running then must not run again."""
        error = KernelDied("The hosts were restarted.", "run it again.")
        self.lifetime.spare()
        state = self.journal.state
        state.lives = {rank: life for rank, life in state.lives.items() if self.fleet.members[rank].peer}
        state.launched = False
        self.requests.abandon(error)
        self.jobs.abandon(error)
        self.keeper.drop_cells()

    def _hosts_at_work(self) -> bool:
        members = self.fleet.members
        if self.journal.state.out_of_step:  # a device that waits in a collective looks as busy as one that works
            members = list(step_check.behind({member: member.status.ledger for member in members}))
        return any(member.peer and member.status.active for member in members)

    @property
    def active(self) -> bool:
        ray = self.ownership.ray
        return (
            self.requests.at_work
            or bool(self.jobs.current and self.jobs.current.step)
            or self.relay.busy
            or bool(ray and ray.busy)
            or self._hosts_at_work()
        )
