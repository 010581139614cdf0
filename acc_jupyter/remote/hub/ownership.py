"""The accelerators have one owner at a time: the kernels, a job or Ray's tasks. Ray's accounting is the arbiter."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from acc_jupyter.errors import DevicesBusy, LaunchError, LinkError
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub.feed import Feed
from acc_jupyter.remote.hub.fleet import Fleet, Member, named
from acc_jupyter.remote.hub.run import Run
from acc_jupyter.remote.peer import Peer

_RAY_START_S = 180


class Ownership:
    def __init__(self, host: Host, fleet: Fleet, feed: Feed) -> None:
        self._fleet, self._feed = fleet, feed
        self.heads_ray = host.heads_ray
        """Under KubeRay, the control plane is on none of our hosts."""
        self.has_devices = host.site.shape.kind != "cpu"
        self._arbiter: Peer | None = None
        self.ray: m.RayStatus | None = None
        self._claims = 0
        self._told = False
        self._mourners: set[str] = set()
        self.give_way: Callable[[], None] = lambda: None

    def connection(self) -> Peer:
        def heard(status: m.Wire) -> None:
            assert isinstance(status, m.RayStatus)
            self.ray = status
            self._arbitrate(status)

        def opened(peer: Peer) -> None:
            self._arbiter = peer

        def closed(peer: Peer) -> None:
            if self._arbiter is peer:
                self._arbiter = self.ray = None

        return Peer(heard, opened, closed)

    @property
    def kernels_exist(self) -> bool:
        return any(member.status.kernel != "none" for member in self._fleet.members)

    @property
    def kernels_used(self) -> bool:
        return any(member.status.used for member in self._fleet.members)

    @property
    def _failed(self) -> list[Member]:
        return [member for member in self._fleet.members if member.status.ray_failure]

    @property
    def without_ray(self) -> list[Member]:
        """The hosts whose nodes have died. The others' are of no use without the head's."""
        members, failed = self._fleet.members, self._failed
        return members if self.heads_ray and members[0] in failed else failed

    def tell_if_ray_died(self, request: str) -> None:
        """Once to each request, or with none to every client."""
        if not (failed := self._failed):
            self._mourners.clear()
        elif request not in self._mourners:
            self._mourners.add(request)
            self._feed.notice(
                request,
                f"Ray has died on {named(failed)}, so what needs it there fails or waits. "
                f"{failed[0].status.ray_failure}\n"
                "Next: rerun the launch cell, which starts Ray again and keeps the kernels' variables.",
            )

    async def ray_has_noticed(self, deaths: int) -> None:
        """Or it would count a dead node for the one that replaces it."""
        deadline = time.monotonic() + _RAY_START_S
        while self.ray and self.ray.nodes > len(self._fleet.members) - deaths and time.monotonic() < deadline:
            await asyncio.sleep(0.1)

    def _arbitrate(self, ray: m.RayStatus) -> None:
        if not (self.has_devices and self._arbiter and all(member.peer for member in self._fleet.members)):
            return
        needed = self.kernels_exist or self._claims > 0
        if ray.held != needed:
            self._arbiter.tell(m.Hold(needed))
        if not (ray.wanted and needed):
            self._told = False
        elif not (self.kernels_used or self._claims):
            self.give_way()
        elif not self._told:
            self._told = True
            holder = (
                "the kernels hold them. %acc_free ends the kernels and discards their variables."
                if self.kernels_exist
                else "a job holds them. See %acc_jobs and %acc_cancel."
            )
            self._feed.notice("", f"A Ray task or actor is waiting for the accelerators, and {holder}")

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps what `acquire` gets, while no kernel exists to keep it."""
        self._claims += 1
        try:
            yield
        finally:
            self._claims -= 1

    async def hold(self, wanted: bool) -> bool:
        """With Ray gone, there is nobody to share with."""
        head = self._fleet.members[0].status
        with contextlib.suppress(LinkError):
            if self._arbiter and (head.ray_lives or not head.ray_failure):
                return bool(await self._arbiter.ask(m.Hold(wanted), timeout=15))
        return True

    async def acquire(self, run: Run, patience_s: float) -> None:
        deadline, told = time.monotonic() + patience_s, False
        self.tell_if_ray_died(run.id)
        while not await self.hold(True):
            dead = any(not member.status.ray_lives for member in self._failed)
            if dead and not (self.ray and self.ray.busy):  # it cannot grant a dead node's devices
                return
            if time.monotonic() > deadline:
                raise DevicesBusy(
                    "Ray tasks or actors hold the accelerators.",
                    "wait for them, or end them with ray.cancel or ray.kill.",
                )
            if not told:
                told = True
                run.say(m.Notice("Waiting for the accelerators, which Ray tasks or actors hold."))

    async def ray_is_up(self) -> None:
        members = self._fleet.members
        deadline = time.monotonic() + _RAY_START_S + 2 * len(members)
        while not (self.ray and self.ray.client_port and self.ray.nodes >= len(members)):
            if failed := self._failed:
                raise LaunchError(
                    f"On {named(failed)}: {failed[0].status.ray_failure}",
                    "check that `pip` and `setup` leave Ray's packages as they are.",
                )
            if time.monotonic() > deadline:
                raise LaunchError(
                    f"Only {self.ray.nodes if self.ray else 0} of {len(members)} Ray nodes came up.",
                    "check that the hosts can reach each other on every port.",
                )
            await asyncio.sleep(0.02)
