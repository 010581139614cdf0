"""A handle on one cluster."""

import contextlib
import contextvars
import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import msgspec

from acc_jupyter import cells, lifecycle, planner, state
from acc_jupyter.display import screen, views
from acc_jupyter.display.stages import Stages
from acc_jupyter.display.table import Table, View
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.errors import AccError, LaunchError, LinkError, NoCluster, RemoteError, SpecError
from acc_jupyter.link import terminal
from acc_jupyter.link.connection import REACH_S, Call, Link
from acc_jupyter.link.forwarding import Forward
from acc_jupyter.link.ray_client import RAY
from acc_jupyter.protocol import archives
from acc_jupyter.protocol import messages as m
from acc_jupyter.providers.boot import BOOT_SECONDS
from acc_jupyter.records import Record
from acc_jupyter.session import Cargo, Session
from acc_jupyter.units import format_hosts, parse_duration, parse_hosts

Hosts = str | int | Iterable[int] | None


class Cluster(View):
    """One named reservation: its hosts, the Ray cluster on them, and a kernel on each."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.just_created = False
        """Whether the latest `launch` made it, rather than found it."""
        self._owned_by_with: list[bool] = []
        self.released = False
        self._launching: tuple[threading.Thread, list[Exception]] | None = None
        self.job: views.Job | None = None
        """The job that the spec's `run` began."""
        self._session: Session | None = None
        self._forwards: dict[tuple[int, int], Forward] = {}
        self._failed_hosts: list[int] = []
        self._ray_note = ""
        self._summary = self._summarise("pending", "", None)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def ray(self) -> Any:
        """Ray Client's context, while this is the current cluster."""
        return RAY.context(self._session.link) if self._session else None

    # The connection

    def _link(self, follow: tuple[str, int] | None = None) -> Link:
        record = self.record
        connect = functools.partial(planner.provider(record.kind).connect, record)
        return Link(connect, record.key.encode(), self._ended, follow)

    def _ended(self) -> AccError | None:
        found = lifecycle.condition(self.record)
        if found.state == "failed" and self._summary.state == "running":  # with no head, what is left only costs money
            lifecycle.release(self.record, found.detail)
        if error := lifecycle.ended(self.record, found):
            self._let_go()
        return error

    @property
    def connected(self) -> bool:
        return bool(self._session and not self._session.link.closed and not self._session.link.down_for)

    @property
    def session(self) -> Session:
        if self._launching and (thread := self._launching[0]) is not threading.current_thread():
            thread.join()
            failures, self._launching = self._launching[1], None
            if failures:
                raise failures[0]
        return self.connect()

    def launch_in_background(self, finish: Callable[[], None]) -> None:
        """The first call that needs the cluster waits for this, and raises what it did."""
        failures: list[Exception] = []

        def carry_on() -> None:
            try:
                finish()
            except Exception as error:
                failures.append(error)
                if not self.released:
                    screen.notice(f"The launch of {self.name} failed. {error}")

        self._launching = (
            threading.Thread(target=contextvars.copy_context().run, args=(carry_on,), daemon=True),
            failures,
        )
        self._launching[0].start()

    def connect(self) -> Session:
        if self.released:
            raise NoCluster(f"{self.name} was released.", "run the launch cell again.")
        if self._session is None or self._session.link.closed:
            if error := lifecycle.ended(self.record, lifecycle.condition(self.record)) if self._session else None:
                raise error
            self._session = Session(self._link(), self.record.site.hosts)
            self._session.link.on_reconnect = self._reconnected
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
        try:
            if not (ray := self.describe().ray):
                raise AccError("Ray is not running on the cluster. Cells work without it.", "launch again to have it.")
            RAY.connect(self.connect().link, self.record.key.encode(), ray.client_port)
            self._ray_note = ""
        except AccError as error:
            self._ray_note = f"not attached. {error.cause} Next: {error.next_step}"
            screen.notice(f"Ray Client is {self._ray_note}")

    def _let_go(self) -> None:
        if self._session:
            RAY.disconnect(self._session.link)
        while self._forwards:
            self._forwards.popitem()[1].close()

    def disconnect(self, reason: str = "was disconnected") -> None:
        """Close this process's connections. The cluster runs on, and the next call connects again."""
        self._let_go()
        if self._session:
            self._session.link.close(NoCluster(f"{self.name} {reason}.", "run the launch cell again."))

    # Setting up

    def configure(
        self, configure: m.Configure, secrets: dict[str, str], stages: Stages, deadline: float | None = None
    ) -> None:
        """Bring booted hosts to what a spec asks for. It is quick where they already are."""
        session, deadline = self.connect(), deadline or time.monotonic() + BOOT_SECONDS
        while not session.link.wait_until_up(0.25):
            stages.draw()
            if time.monotonic() > deadline:
                raise LaunchError(
                    f"{self.name} did not come up. {session.link.unreachable().cause}", "allow longer with --timeout."
                )
        while late := [host.rank for host in self.describe().hosts if host.state == "unreachable"]:
            stages.begin("Booting", f"waiting for rank {format_hosts(late)}")
            stages.pause(0.05)
            if time.monotonic() > deadline or (found := lifecycle.condition(self.record)).state in ("failed", "gone"):
                cause = "They did not reach the head in time." if time.monotonic() > deadline else found.detail
                raise LaunchError(
                    f"Rank {format_hosts(late)} of {self.name} did not join. {cause}", "%acc_down, and launch again."
                )
        self.keep_secrets(secrets, only=True)
        session.keep_in_step(Path(self.record.workdir) if self.record.workdir else None)
        session.perform([configure], session.transcript(stages=stages), sync=True)

    def keep_secrets(self, values: dict[str, str], *, only: bool = False) -> None:
        """They go to the supervisors' memory, and never through the journal."""
        self.connect().link.ask(m.Secrets(values, only))

    # Looking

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
            cost=None if record.price is None or used_s is None else record.price * used_s / 3600,
            idle_s=hub.limits.idle_s if hub else None,
            idle_left_s=hub.idle_left_s if hub else None,
            time_left_s=hub.time_left_s if hub else None,
            keeps_disk=bool(hub and hub.limits.keep_disk),
            busy=bool(hub and hub.busy),
            ray="attached" if self.ray else self._ray_note,
            can_stop=bool(hub and planner.provider(record.kind).can_stop(record)),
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

    def devices(self) -> views.Devices:
        """One entry for each JAX device."""
        fresh = msgspec.convert(self.session.link.ask(m.Memory()), dict[int, m.KernelInfo])
        hub, site = self.describe(), self.record.site
        rows = [
            views.Device(host=host.number, rank=host.rank, **msgspec.structs.asdict(device))
            for host in hub.hosts
            if (info := fresh.get(host.number) or host.info)
            for device in info.devices
        ]
        notes = []
        if hub.workload and hub.workload.framework == "none":
            notes.append("With `framework: none`, the kernels do not open the devices.")
        elif silent := [host.number for host in hub.hosts if host.number not in fresh]:
            notes.append(f"No kernel answers on host {format_hosts(silent)}, so those are as last seen.")
        return views.Devices(rows, self._summary.hardware, site.shape.topology, notes)

    def stacks(self) -> str:
        """Where every host is now, with hosts in the same place together."""
        return str(self.session.link.ask(m.Stack()))

    # Cells and values

    def _hosts(self, hosts: Hosts) -> list[int] | None:
        if hosts is None:
            return None
        text = str(hosts) if isinstance(hosts, str | int) else ",".join(map(str, hosts))
        return parse_hosts(text, self.record.site.hosts)

    def run(
        self,
        code: str,
        *,
        hosts: Hosts = None,
        push: Mapping[str, object] | None = None,
        pull: Sequence[str] = (),
        quiet: bool = False,
        namespace: dict[str, Any] | None = None,
        submitted: Callable[[Call], None] | None = None,
    ) -> cells.Result:
        """Run a cell on the hosts, showing its output unless `quiet`. Raises `RemoteError` if it does.

        With a `namespace`, pulled values are assigned there, and the last line's value is the notebook cell's result.
        """
        if len(code) > cells.LONGEST_CELL:
            raise SpecError(f"A cell may be at most {cells.LONGEST_CELL >> 20} MiB long.", "push data as variables.")
        cells.check_names(pull)
        session, chosen, calls = self.session, self._hosts(hosts), []
        attended = not (quiet or submitted)
        transcript = session.transcript(quiet=quiet, as_result=attended and namespace is not None)
        collect = m.Collect(list(pull), chosen[:1] if chosen else [0])
        steps: list[m.Operation | Cargo] = [cells.cargo(push)] if push else []
        steps += [m.Execute(code, interactive=attended), *([collect] if pull else [])]

        def note(call: Call) -> None:
            calls.append(call)
            if submitted:
                submitted(call)

        try:
            outcome = session.perform(steps, transcript, chosen, sync=True, submitted=note)
        except RemoteError as error:
            self._failed_hosts = list(error.failures)
            raise
        values = {name: found[0] for name, found in cells.pull(session, collect, outcome).items()} if pull else {}
        if namespace is not None:
            namespace.update(values)
        return cells.Result(
            transcript, values, lambda: self._replay((calls[-1].id, transcript.first_event), quiet=True)[0]
        )

    def run_in_background(self, code: str, **options: Any) -> None:
        """As `run`, but returns once the cell has its place in the queue. `logs` follows it."""
        cells.in_background(lambda submitted: self.run(code, submitted=submitted, **options))

    def push(self, /, **values: object) -> None:
        """Assign variables on every host. They cross the link once."""
        self.session.perform([cells.cargo(values)], sync=True)

    def pull_all(self, names: Sequence[str], hosts: Hosts = None) -> dict[str, Any]:
        cells.check_names(names)
        chosen = self._hosts(hosts)
        found = cells.pull(self.session, m.Collect(list(names), chosen or [0]))
        return found if chosen else {name: values[0] for name, values in found.items()}

    def pull(self, name: str, *more: str, hosts: Hosts = None) -> Any:
        """Process 0's value, or with `hosts` a list by host. Several names give a tuple. Arrays arrive as NumPy."""
        found = self.pull_all([name, *more], hosts)
        return tuple(found[each] for each in (name, *more)) if more else found[name]

    def debug(self, host: int | None = None) -> None:
        """The post-mortem debugger, on the host that last raised."""
        self.run("%debug", hosts=[*self._failed_hosts, 0][0] if host is None else host)

    def complete(self, code: str, cursor: int) -> list[tuple[int, str, str]]:
        """For each completion: how many characters before the cursor it replaces, its text and its type."""
        return [tuple(match) for match in self.connect().link.ask(m.Complete(code, cursor), [0], timeout=1)[0]]

    def inspect(self, name: str, detail: int = 0) -> dict[str, str]:
        return dict(self.connect().link.ask(m.Inspect(name, detail), [0], timeout=2)[0])

    def restart(self) -> None:
        """Fresh kernels on the same hardware."""
        with Stages(f"Restarting {self.name}") as stages:
            self.session.perform([m.Restart()], self.session.transcript(stages=stages))

    def free(self) -> None:
        """End the kernels, so that jobs and Ray tasks get the devices. The next cell starts new ones."""
        self.session.perform([m.Free()])

    # Files and ports

    def upload(self, source: str | os.PathLike[str], destination: str = "") -> None:
        """Copy a file or folder to every host. A relative destination starts at the work folder."""
        path = Path(source).expanduser().absolute()
        entries = archives.tree(path)
        upload = m.Upload(m.Parcel(), path.resolve().name if path.name in ("", "..") else path.name, destination)
        self.session.perform([Cargo(upload, functools.partial(archives.write, entries), archives.size_of(entries))])

    def download(self, source: str, destination: str | os.PathLike[str] = "", *, hosts: Hosts = None) -> list[Path]:
        """Copy a file or folder from process 0, or with `hosts` into a folder `host-N` for each."""
        chosen, session = self._hosts(hosts), self.session
        into = bool(chosen) or not destination or str(destination).endswith("/")
        places = []
        for host in chosen or [0]:  # one at a time, since a host waits only so long for its stream to be taken
            parcel = session.perform([m.Download(source)], hosts=[host]).parcels[host]
            target = Path(destination).expanduser() / (f"host-{host}" if chosen else "")
            try:
                with session.opened(parcel) as file:
                    places.append(archives.unpack(file, Path(source).name or "work", target, into=into))
            except OSError as error:
                raise AccError(f"{target} cannot be written: {error.strerror}.", "name another destination.") from None
        return places

    def forward(self, port: int, host: int = 0) -> views.Address:
        """An address on this machine's loopback for a server on a host."""
        if not 0 < port < 65536:
            raise SpecError(f"{port} is not a port.", "give a number from 1 to 65535.")
        if (host, port) not in self._forwards:
            forward = Forward(self.session.link, self._hosts(host) or [], port)
            with contextlib.ExitStack() as undo:
                undo.callback(forward.close)
                forward.open_stream().close()
                undo.pop_all()
            self._forwards[host, port] = forward
        return views.Address(f"http://127.0.0.1:{self._forwards[host, port].port}/", f"port {port} on host {host}")

    def shell(self, command: str = "", host: int | None = None) -> int:
        """A shell on the head or on a host, on this process's terminal. Returns its exit status."""
        return terminal.shell(self.session.link, self._hosts(host) or [], command)

    # Jobs and logs

    def submit(
        self, script: str, *, free: bool = False, envs: Mapping[str, str] | None = None, down: bool = False
    ) -> views.Job:
        """Queue a shell script to run on every host, from the work folder as it is now."""
        if not script.strip():
            raise SpecError("The job is empty.", "give the shell commands to run.")
        job = m.Job(script.replace("\r\n", "\n"), dict(envs or {}), free, down)
        number = self.session.perform([job], sync=True).number
        return next(job for job in self.jobs() if job.id == number)

    def jobs(self) -> views.Jobs:
        def view(job: m.JobView) -> views.Job:
            duration = None if job.started is None else max(0, (job.ended or time.time()) - job.started)
            return views.Job(job.id, job.title, job.state, job.exit_code, duration)

        return views.Jobs(map(view, self.describe().jobs))

    def _job(self, number: int) -> m.JobView:
        if not (found := next((job for job in self.describe().jobs if job.id == number), None)):
            raise SpecError(f"{self.name} has no job {number}.", "%acc_jobs lists them.")
        return found

    def cancel(self, job: int) -> None:
        """End a job and all its processes, and wait until they are gone."""
        found = self._job(job)
        if found.exit_code is None:
            self.session.link.interrupt(Call(found.request))
            self._replay((found.request, found.first_event), quiet=True)

    def _replay(
        self, request: tuple[str, int], *, quiet: bool, hosts: list[int] | None = None
    ) -> tuple[Transcript, m.Finished]:
        link, transcript = self._link(follow=request), self.session.transcript(quiet=quiet)
        transcript.replay(hosts)
        try:
            return transcript, self.session.follow(link.followed, transcript, link=link)
        finally:
            link.close(LinkError("The log was closed.", "ask for it again."))

    def logs(self, job: int | None = None, *, hosts: Hosts = None) -> int:
        """Replay all the output of a job, or of the last cell, and follow it. Returns a job's exit code.

        An interrupt ends the following of a job, and leaves the job running. A cell is interrupted with it.
        """
        if job is not None:
            found = self._job(job)
            outcome = self._replay((found.request, found.first_event), quiet=False, hosts=self._hosts(hosts))[1]
            if outcome.problem:
                screen.notice(outcome.problem.cause)
            return outcome.number
        if not (last := self.describe().last_cell):
            raise AccError(f"No cell has run on {self.name}.", "%acc_jobs lists the jobs, and %acc_logs JOB shows one.")
        try:
            outcome = self._replay(last, quiet=False, hosts=self._hosts(hosts))[1]
        except KeyboardInterrupt:
            self.session.link.interrupt(Call(last[0]))
            raise
        self.session.raise_for(outcome)
        return 0

    # Lifetime

    def extend(self, duration: str) -> views.Summary:
        """Move `autostop` and `time_limit` later. A `budget` stays as it is."""
        hub = msgspec.convert(self.session.link.ask(m.Extend(parse_duration(duration))), m.Description)
        self._summary = self._summarise("running", "", hub)
        return self._summary

    def stop(self) -> None:
        """Stop the hosts and keep their disks. Variables are lost."""
        provider = planner.provider(self.record.kind)
        if not provider.can_stop(self.record):
            raise AccError(
                f"{self.name} on {self.record.infra} cannot be stopped with its disk kept.", "%acc_down releases it."
            )
        provider.stop(self.record)
        self.disconnect("is stopped")
        self._summary = self._summarise("stopped", "", None)

    def start(self) -> None:
        """Start a stopped cluster, with the settings that it had. Secrets are read from this process's environment."""
        with Stages(f"Starting {self.name}") as stages:
            found = lifecycle.condition(self.record)
            if found.state == "stopped":
                stages.begin("Starting the hosts")
                planner.provider(self.record.kind).start(self.record)
                self._session = None
            elif error := lifecycle.ended(self.record, found):
                raise error
            lifecycle.wait_until_running(self.record, stages, None)
            self.connect().link.wait_until_up(BOOT_SECONDS)
            if (hub := self.describe()).workload and (found.state == "stopped" or not hub.launched):
                if missing := [name for name in hub.workload.secret_names if name not in os.environ]:
                    raise SpecError(f"The secret {', '.join(missing)} is not set here.", "set it, and start again.")
                secrets = {name: os.environ[name] for name in hub.workload.secret_names}
                self.configure(m.Configure(hub.workload, hub.limits), secrets, stages)
        self.refresh()

    def down(self) -> None:
        """Give the hardware back. Safe to repeat."""
        self.disconnect("was released")
        lifecycle.release(self.record)
        state.forget_ending(self.name)
        self.released = True
        self._summary = self._summarise("released", "", None)

    def __enter__(self) -> Self:
        self._owned_by_with.append(self.just_created)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._owned_by_with.pop():
            self.down()
