"""The connection to one cluster, and what is known of its state."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import msgspec

from acc_jupyter import lifecycle, planner, threads
from acc_jupyter.cluster.guarding import Guarded
from acc_jupyter.display import screen, views
from acc_jupyter.display.table import Table, View
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.errors import AccError, LinkError, NoCluster
from acc_jupyter.link.connection import REACH_S, Link
from acc_jupyter.link.forwarding import Forward
from acc_jupyter.link.ray_client import RAY
from acc_jupyter.protocol import messages as m
from acc_jupyter.records import Record
from acc_jupyter.session import Session
from acc_jupyter.units import format_duration, format_hosts, parse_hosts

_HEAD_LOST_S = 15
Hosts = str | int | Iterable[int] | None
_REPLAY_S = 3600
_SALVAGE_S = 5 * 60


class Handle(View, Guarded):
    def __init__(self, record: Record) -> None:
        self.record = record
        self.just_created = False
        """Whether the latest `launch` made it, rather than found it."""
        self._owned_by_with: list[bool] = []
        self.released = self.setting_up = self.wants_ray = False
        self._launching: Future[None] | None = None
        self._launcher: threading.Thread | None = None
        self.job: views.Job | None = None
        """The job that the spec's `run` began."""
        self._session: Session | None = None
        self._connecting = threading.RLock()
        self._forwards: dict[tuple[int, int], Forward] = {}
        self._ray_note = ""
        self.secrets: dict[str, str] = {}
        """Those that this process has given the hosts, for a recovery."""
        self._summary = self._summarise("pending", "", None)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def ray(self) -> Any:
        """Ray Client's context, while this is the current cluster."""
        return RAY.context(self._session.link) if self._session else None

    def _link(self, follow: tuple[str, int] | None = None) -> Link:
        record = self.record
        connect = functools.partial(planner.provider_of(record).connect, record)
        return Link(connect, record.key.encode(), functools.partial(self._ended, record), follow)

    def _ended(self, record: Record, link: Link) -> AccError | None:
        found = lifecycle.condition(record)
        if found.state == "failed" and not self.setting_up:
            if link.down_for < _HEAD_LOST_S:  # it may be a worker that failed, and the head still has variables
                return None
            # With no head, what is left only costs money.
            lifecycle.release(record, found.detail, lost=link.was_up or lifecycle.was_taken(found))
        if (error := lifecycle.ended(record, found)) and record is self.record:
            self._let_go()
        return error

    def _hardware_trouble(self) -> str:
        """A cluster that has lost a host is kept only long enough to pull what the others hold."""
        with contextlib.suppress(AccError):
            found = planner.provider_of(self.record).inspect(self.record)
            if found.state != "failed" or self.guard or self.setting_up:
                return found.detail
            limits = self.describe().limits
            limits.idle_s = min(limits.idle_s or _SALVAGE_S, _SALVAGE_S)
            self.connect().link.ask(m.Limit(limits))
            return f"{found.detail} What is left ends after {format_duration(limits.idle_s)} idle."
        return ""

    @property
    def connected(self) -> bool:
        return bool(self._session and not self._session.link.closed and not self._session.link.down_for)

    @property
    def session(self) -> Session:
        if (launching := self._launching) and self._launcher is not threading.current_thread():
            failure, self._launching = launching.exception(), None
            if failure:
                raise failure
        return self.connect()

    def launch_in_background(self, finish: Callable[[], None]) -> None:
        """The first call that needs the cluster waits for this, and raises what it did."""

        def carry_on() -> None:
            self._launcher = threading.current_thread()
            try:
                finish()
            except Exception as error:
                if not self.released:
                    screen.notice(f"The launch of {self.name} failed. {error}")
                raise

        self._launching = threads.start(carry_on)

    def connect(self) -> Session:
        with self._connecting:  # a live view asks from its own thread, even during a launch
            return self._connect()

    def refuse_if_released(self) -> None:
        if self.released:
            raise NoCluster(f"{self.name} was released.", "run the launch cell again.")

    def _connect(self) -> Session:
        self.refuse_if_released()
        if self._session is None or self._session.link.closed:
            if error := lifecycle.ended(self.record, lifecycle.condition(self.record)) if self._session else None:
                raise error
            self._session = Session(self._link(), self.record.site.hosts)
            self._session.link.on_reconnect = self._reconnected
            self._session.hardware_trouble = self._hardware_trouble
            self._session.secrets = lambda: filter(None, self.secrets.values())
            if self.record.workdir and (workdir := Path(self.record.workdir)).is_dir():
                self._session.keep_in_step(workdir)
        return self._session

    def listen_for_news(self) -> None:
        self.connect().link.on_news = lambda notice: screen.notice(f"{self.name}: {notice.text}")

    def _reconnected(self, seconds_away: float) -> None:
        for forward in self._forwards.values():
            forward.drop_connections()
        if RAY.after_outage(self.connect().link, seconds_away):
            self.attach_ray()
            screen.notice(
                f"{self.name}: Ray Client has reconnected after {seconds_away:.0f} s. Its object references and actors "
                "have expired, but for detached actors. The variables of remote cells are as they were."
            )

    def attach_ray(self) -> None:
        """A failure is told on the card, and blocks nothing else."""
        self.wants_ray = True
        try:
            if not (ray := self.describe().ray):
                raise AccError("Ray is not running on the cluster. Cells work without it.", "launch again to have it.")
            RAY.connect(self.connect().link, self.record.key.encode(), ray.client_port)
            self._ray_note = ""
        except AccError as error:
            self._ray_note = f"not attached. {error.cause} Next: {error.next_step}"
            screen.notice(f"Ray Client is {self._ray_note}")

    def leave_other_rays(self) -> None:
        RAY.leave_all_but(self._session.link if self._session else None)

    def _let_go(self) -> None:
        if self._session:
            RAY.disconnect(self._session.link)
        while self._forwards:
            self._forwards.popitem()[1].close()

    def disconnect(self, reason: str = "was disconnected", *, hub_refuses: bool = False) -> None:
        """Close this process's connections. The cluster runs on, and the next call connects again."""
        self._let_go()
        if self._session:
            self._session.link.close(
                NoCluster(f"{self.name} {reason}.", "run the launch cell again."), hub_refuses=hub_refuses
            )

    def move_to(self, record: Record) -> None:
        """Stand from now on for the cluster that a recovery or a failover has put in this one's place."""
        with self._connecting:
            self.disconnect("is lost")
            self.record, self._session = record, None

    def describe(self, timeout: float = REACH_S) -> m.Description:
        return msgspec.convert(self.connect().link.ask(m.Describe(), timeout=timeout), m.Description)

    def _summarise(self, condition: str, detail: str, hub: m.Description | None) -> views.Summary:
        record, site = self.record, self.record.site
        used_s = hub.used_s if hub else None
        if hub and not hub.launched:
            condition = "starting"
        if hub and (ailing := [host for host in hub.hosts if host.state in ("unreachable", "dead")]) and hub.launched:
            detail = detail or f"host {format_hosts(host.number for host in ailing)}: kernel {ailing[0].state}"
        return views.Summary(
            name=record.name,
            infra=record.infra,
            accelerator=site.shape.label + (f" x {site.num_nodes}" if site.num_nodes > 1 else ""),
            state=condition,
            simulated=site.simulate,
            hosts=site.hosts,
            devices=site.shape.devices * site.num_nodes,
            detail=detail or (f"out of step: {hub.out_of_step}" if hub and hub.out_of_step else ""),
            price=record.price,
            cost=None if used_s is None else record.cost(used_s),
            idle_s=hub.limits.idle_s if hub else None,
            idle_left_s=hub.idle_left_s if hub else None,
            time_left_s=hub.time_left_s if hub else None,
            keeps_disk=bool(hub and hub.limits.keep_disk),
            busy=bool(hub and hub.busy),
            ray="attached" if self.ray else self._ray_note,
            recovers=bool(hub and hub.recovers),
            can_stop=bool(hub and planner.provider_of(record).can_stop(record)),
        )

    def status(self) -> views.Summary:
        """Asks the provider and the cluster itself. It does not count as activity."""
        try:
            found = lifecycle.condition(self.record)
        except AccError as error:
            self._summary = self._summarise("unknown", error.cause, None)
            return self._summary
        condition, detail, hub = "ended" if found.state == "gone" else str(found.state), found.detail, None
        if found.state == "running":
            try:
                hub = self.describe(timeout=5)
            except AccError as error:
                condition, detail = "unreachable", error.cause
        self._summary = self._summarise(condition, detail, hub)
        return self._summary

    def refresh(self) -> None:
        self._summary = self._summarise("running", "", self.describe())

    def table(self) -> Table:
        return self._summary.table()

    def _hosts(self, hosts: Hosts) -> list[int] | None:
        if hosts is None:
            return None
        text = str(hosts) if isinstance(hosts, str | int) else ",".join(map(str, hosts))
        return parse_hosts(text, self.record.site.hosts)

    def _replay(
        self,
        request: tuple[str, int],
        *,
        quiet: bool,
        hosts: list[int] | None = None,
        follow: bool = True,
        end: bool = False,
    ) -> tuple[Transcript, m.Finished]:
        link, transcript = self._link(follow=request), self.session.transcript(quiet=quiet)
        transcript.replay(hosts)
        try:
            if end:
                link.interrupt(link.followed)
            if not follow and link.wait_until_up(_REPLAY_S):  # it is up once it has caught up
                link.followed.finish(m.Finished())
            return transcript, self.session.follow(link.followed, transcript, link=link)
        finally:
            link.close(LinkError("The log was closed.", "ask for it again."))
