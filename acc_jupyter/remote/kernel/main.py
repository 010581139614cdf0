"""Cells and pushes run on the main thread. Queries and pulls are served beside it, so they work while it is stuck."""

import builtins
import contextlib
import faulthandler
import getpass
import os
import queue
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.core.completer import provisionalcompleter, rectify_completions
from IPython.core.error import StdinNotImplementedError

from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol import streams
from acc_jupyter.protocol.values import Packed
from acc_jupyter.protocol.wire import Channel
from acc_jupyter.remote import garbage
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.kernel import interrupts, reloading, sharding_picture, shell, staleness, variables
from acc_jupyter.remote.kernel.brake import GATE_NAME, Brake
from acc_jupyter.remote.kernel.evidence import Evidence
from acc_jupyter.remote.kernel.outlet import Outlet

if TYPE_CHECKING:
    from acc_jupyter.remote.kernel.launches import Launches


class Kernel:
    def __init__(self, host: Host, outlet: Outlet, framework: str) -> None:
        self._host, self._outlet, self._with_jax = host, outlet, framework == "jax"
        self._shell = shell.start(outlet)
        self._namespace: dict[str, Any] = self._shell.user_ns
        self._number = host.rank
        self._brake = Brake()
        self._launches: Launches | None = None
        self._evidence: Evidence | None = None
        self._cell: tuple[str, m.Execute] | None = None
        self._staged: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._senders: list[threading.Thread] = []
        self._replies: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._info: m.KernelInfo | None = None
        builtins.input = lambda prompt="": self._ask_user(str(prompt), password=False)
        getpass.getpass = lambda prompt="Password: ", stream=None: self._ask_user(prompt, password=True)
        sharding_picture.register(self._shell)
        if host.site.hosts > 1:
            setattr(builtins, GATE_NAME, self._brake.gate)
            self._shell.ast_transformers.append(self._brake)

    def _start(self, coordinator: str) -> None:
        if self._with_jax:
            with garbage.not_collected():
                from acc_jupyter.remote.kernel import devices, launches

            self._number = devices.start(self._host, coordinator)
            if self._host.site.hosts > 1:
                self._launches = launches.Launches(self._brake, self._keep_evidence)
        watched = self._launches is None or self._launches.watch()
        self._info = m.KernelInfo(self._number, os.getpid(), [], watched)
        sys.path[0] = str(self._host.work)  # only now, so that the user's files cannot hide ours

    def _describe(self) -> m.KernelInfo | None:
        if self._info and self._with_jax:
            from acc_jupyter.remote.kernel import devices

            self._info.devices = devices.describe()
        return self._info

    @property
    def _ledger(self) -> m.Ledger:
        return self._launches.ledger.copy() if self._launches else {}

    def _among(self, partners: str | None) -> contextlib.AbstractContextManager[None]:
        return self._launches.cell(partners) if self._launches else contextlib.nullcontext()

    def _keep_evidence(self) -> None:
        if self._cell:
            hidden = self._shell.user_ns_hidden
            own = {
                name: value for name, value in self._namespace.copy().items() if hidden.get(name, hidden) is not value
            }
            self._evidence = Evidence(self._cell[0], self._shell.history_manager.input_hist_parsed[-1], own)

    def _ask_user(self, prompt: str, password: bool) -> str:
        if not (self._cell and self._cell[1].interactive):
            raise StdinNotImplementedError("input() was called, but nobody can answer it in this cell.")
        self._replies = queue.SimpleQueue()
        self._outlet.send(m.Prompt(prompt, password))
        if (reply := self._replies.get()) is None:
            raise EOFError
        return reply

    @interrupts.interruptible
    def _run(self, code: str) -> BaseException | None:
        if self._changed:
            reloading.refresh(self._changed, self._host.work, self._namespace)
        result = self._shell.run_cell(code, store_history=True)
        error: BaseException | None = result.error_before_exec or result.error_in_exec
        return error

    def _execute(self, request: str, cell: m.Execute) -> m.Done:
        self._brake.reset()
        self._cell = request, cell
        settings = staleness.read_once() if self._with_jax and "env" in cell.code else None
        try:
            with self._among(cell.partners):
                error = self._run(cell.code)
        except BaseException as outside_the_cell:
            error = outside_the_cell
            self._shell.showtraceback(running_compiled_code=True)
        self._cell = None
        self._brake.reset()
        if settings is not None and (late := sorted(dict(staleness.read_once().items() - settings.items()))):
            advice = "put it under `envs` in the launch cell, run that, and %acc_restart"
            self._outlet.send(m.Notice(f"JAX has already started and cannot see {', '.join(late)}: {advice}."))
        return m.Done(failure=None if error is None else self._shell.failure(error))

    def _receive(self, parcel: m.Parcel) -> None:
        with streams.opened(self._host.dial, parcel) as file:
            packed = Packed.read(file)
        if self._changed:
            reloading.refresh(self._changed, self._host.work, self._namespace)
        self._staged = packed.load("")

    def _work(self, do: m.Do) -> m.Done:
        while self._senders:  # a pull reads the variables' own memory
            self._senders.pop().join()
        staged, self._staged = self._staged, {}
        done = m.Done()
        try:
            match do.action:
                case m.Execute():
                    done = self._execute(do.request, do.action)
                case m.StartKernel(coordinator):
                    self._start(coordinator)
                case m.Push(parcel):
                    self._receive(parcel)
                case m.Commit():
                    self._namespace.update(staged)
                case m.Comm():
                    with self._among(""):
                        self._shell.deliver(do.action)
        finally:
            self._shell.flush_traceback()
            self._outlet.flush()
        return done

    def _collect(self, do: m.Do) -> m.Done:
        assert isinstance(do.action, m.Collect)
        packed = variables.collect(do.action, self._number, self._namespace, self._evidence)
        parcel, sender = streams.offer(self._host.dial, packed.write, packed.size)
        if sender:
            self._senders.append(sender)
        return m.Done(parcel=parcel)

    def _report(self, channel: Channel, do: m.Do, perform: Callable[[m.Do], m.Done]) -> None:
        try:
            done = perform(do)
        except BaseException as error:  # a module that calls `sys.exit` must not take the variables with it
            done = m.Done(problem=m.Problem.of(error))
        done.request, done.step, done.ledger = do.request, do.step, self._ledger
        channel.send(done)

    def _stack(self) -> list[str]:
        frames = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        labels = [self._shell.compile.format_code_name(frame.filename) for frame in frames]
        first = next((index for index, label in enumerate(labels) if label), len(frames))
        return [
            f"{' '.join(label) if label else frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}"
            for label, frame in zip(labels[first:], frames[first:], strict=True)
        ]

    def _apply(self, changed: m.Changed) -> list[str]:
        """Returns what loaded code cannot see of the change."""
        self._changed.update(changed.files)
        return staleness.apply(changed, self._with_jax) if changed.envs or changed.packages else []

    def _answer(self, query: m.Query) -> Any:
        match query:
            case m.Probe(pause):
                if pause:
                    self._brake.pause()
                return m.Position(self._ledger, self._cell is not None, self._brake.counts(), self._brake.stops())
            case m.StopAt(gate, count):
                self._brake.stop_at(gate, count)
            case m.Throttle():
                self._outlet.throttle()
            case m.Reply(text):
                self._replies.put(text)
            case m.Changed():
                return self._apply(query)
            case m.Memory():
                return self._describe()
            case m.Stack():
                return self._stack()
            case m.Complete(code, cursor):
                with provisionalcompleter():
                    found = list(rectify_completions(code, self._shell.Completer.completions(code, cursor)))
                return [(cursor - match.start, match.text, match.type) for match in found]
            case m.Inspect(name, detail):
                return self._shell.object_inspect_mime(name, detail) if self._shell._object_find(name).found else {}
        return None

    def serve_queries(self, channel: Channel) -> None:
        try:
            for message in channel:
                if isinstance(message, m.Do):
                    threading.Thread(target=self._report, args=(channel, message, self._collect), daemon=True).start()
                elif isinstance(message, m.Ask):
                    try:
                        channel.send(m.Answer(message.number, self._answer(message.query)))
                    except Exception as error:
                        channel.send(m.Answer(message.number, problem=m.Problem.of(error)))
        finally:
            os._exit(1)  # the supervisor is gone, and JAX would wait for its peers at exit

    def serve_work(self, channel: Channel) -> None:
        for message in channel:
            assert isinstance(message, m.Do)
            self._report(channel, message, self._work)


def main(folder: str, framework: str, stdout: str, *descriptors: str) -> None:
    host = Host(folder)
    work, queries, output = (socket.socket(fileno=int(fd)) for fd in descriptors)
    for sock in (work, queries, output):
        sock.set_inheritable(False)
    interrupts.install()
    stack = (host.folder / "stack").open("a")
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
    # JAX warns of every fork, and `!command` forks only to run another program.
    warnings.filterwarnings("ignore", "os.fork", RuntimeWarning, "pty")
    sys.argv = [""]
    kernel = Kernel(host, Outlet(output, int(stdout)), framework)
    threading.Thread(target=kernel.serve_queries, args=(Channel(queries),), daemon=True).start()
    kernel.serve_work(Channel(work))
