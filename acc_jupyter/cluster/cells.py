"""A cluster's kernels: cells, variables and devices."""

import contextvars
import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from acc_jupyter.cluster import variables
from acc_jupyter.cluster.guarding import guarded
from acc_jupyter.cluster.handle import Hosts
from acc_jupyter.cluster.recipe import Recipes
from acc_jupyter.display import screen, views
from acc_jupyter.display.stages import Stages
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.errors import AccError, RemoteError, SpecError
from acc_jupyter.link.connection import Call
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.recipes import SetupCell
from acc_jupyter.session import Cargo
from acc_jupyter.units import counted, format_hosts

LONGEST_CELL = 16 << 20


class Result:
    """What a cell printed, by host, and the values that were asked for."""

    def __init__(self, transcript: Transcript, values: dict[str, Any], whole: Callable[[], Transcript]) -> None:
        self.hosts, self.values = transcript.hosts, values
        self._text = None if transcript.cut else dict(transcript.text)
        self._whole = whole

    def _printed(self, name: str) -> list[str]:
        if self._text is None:  # what was too much to show is fetched from the log
            self._text = self._whole().text
        return ["".join(self._text.get((host, name), ())) for host in self.hosts]

    @property
    def stdout(self) -> list[str]:
        return self._printed("stdout")

    @property
    def stderr(self) -> list[str]:
        return self._printed("stderr")

    def __repr__(self) -> str:
        return f"<result from {counted(len(self.hosts), 'host')}: .stdout, .stderr, .values>"


def _in_background(run: Callable[[Callable[[Call], None]], object]) -> None:
    """Returns once the cell has its place in the queue. Its output goes on appearing under the cell that began it."""
    queued = threading.Event()
    early: list[Exception] = []

    def carry_on() -> None:
        try:
            run(lambda call: queued.set())
        except Exception as error:
            if not queued.is_set():
                early.append(error)
            else:
                lines = error._render_traceback_() if isinstance(error, AccError) else [repr(error)]
                screen.notice("\n".join(["The background cell failed.", *lines]))
        finally:
            queued.set()

    threading.Thread(target=contextvars.copy_context().run, args=(carry_on,), daemon=True).start()
    queued.wait()
    if early:
        raise early[0]


class Cells(Recipes):
    _failed_hosts: Sequence[int] = ()

    @guarded
    def run(
        self,
        code: str,
        *,
        hosts: Hosts = None,
        push: Mapping[str, object] | None = None,
        pull: Sequence[str] = (),
        quiet: bool = False,
        setup: bool | str = False,
        namespace: dict[str, Any] | None = None,
        submitted: Callable[[Call], None] | None = None,
    ) -> Result:
        """Run a cell on the hosts, showing its output unless `quiet`. Raises `RemoteError` if it does.

        With a `namespace`, pulled values are assigned there, and the last line's value is the notebook cell's result.
        A recovery replays each `setup` cell. A string there names the cell, so that an edit of it takes its place.
        """
        if len(code) > LONGEST_CELL:
            raise SpecError(f"A cell may be at most {LONGEST_CELL >> 20} MiB long.", "push data as variables.")
        variables.check_names(pull)
        session, chosen, calls = self.session, self._hosts(hosts), []
        attended = not (quiet or submitted)
        transcript = session.transcript(quiet=quiet, as_result=attended and namespace is not None)
        collect = m.Collect(list(pull), chosen[:1] if chosen else [0])
        cargo = variables.cargo(push, copy=submitted is not None) if push else None
        steps: list[m.Operation | Cargo] = [cargo] if cargo else []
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
        if setup and self.recovers:
            blob = self.store(cargo.write) if cargo else ""
            key = setup if isinstance(setup, str) else hashlib.sha256(f"{chosen}{blob}{code}".encode()).hexdigest()
            self.remember(SetupCell(key, code, chosen, blob))
        values = {name: found[0] for name, found in variables.pull(session, collect, outcome).items()} if pull else {}
        if namespace is not None:
            namespace.update(values)
        return Result(transcript, values, lambda: self._replay((calls[-1].id, transcript.first_event), quiet=True)[0])

    def replay(self, cell: SetupCell, values: Cargo | None) -> None:
        steps: list[m.Operation | Cargo] = [*filter(None, [values]), m.Execute(cell.code)]
        self.session.perform(steps, self.session.transcript(quiet=True), cell.hosts, sync=True)
        if values:
            self.store(values.write)
        self.remember(cell)

    def run_in_background(self, code: str, **options: Any) -> None:
        """As `run`, but returns once the cell has its place in the queue. `logs` follows it."""
        _in_background(lambda submitted: self.run(code, submitted=submitted, **options))

    @guarded
    def push(self, /, **values: object) -> None:
        """Assign variables on every host. They cross the link once."""
        self.session.perform([variables.cargo(values)], sync=True)

    @guarded
    def pull_all(self, names: Sequence[str], hosts: Hosts = None) -> dict[str, Any]:
        variables.check_names(names)
        chosen = self._hosts(hosts)
        found = variables.pull(self.session, m.Collect(list(names), chosen or [0]))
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

    @guarded
    def stacks(self) -> str:
        """Where every host is now, with hosts in the same place together."""
        return str(self.session.link.ask(m.Stack()))

    @guarded
    def restart(self) -> None:
        """Fresh kernels on the same hardware."""
        with Stages(f"Restarting {self.name}") as stages:
            self.session.perform([m.Restart()], self.session.transcript(stages=stages))

    @guarded
    def free(self) -> None:
        """End the kernels, so that jobs and Ray tasks get the devices. The next cell starts new ones."""
        self.session.perform([m.Free()])
