"""Owns a kernel's process and its file descriptors, so that it can be interrupted, inspected and outlived."""

import asyncio
import contextlib
import functools
import itertools
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from typing import Any, Literal

from acc_jupyter.errors import LinkError
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from acc_jupyter.remote.environment import Environment
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.peer import Peer, spawn
from acc_jupyter.remote.supervisor.masking import Masker
from acc_jupyter.remote.supervisor.pipes import Chatter, TextPipe
from acc_jupyter.remote.supervisor.uplink import Uplink

_LAST_WORDS = 2000
_FLOOD_LINES = 100


class KernelProcess:
    def __init__(self, host: Host, uplink: Uplink, masker: Masker, on_done: Callable[[m.Done], None]) -> None:
        self._host, self._uplink, self._masker, self._on_done = host, uplink, masker, on_done
        self.request = ""
        """Whose output this is. Between cells it is still the last one's, and before the first it is nobody's."""
        self.prompting = False
        self._last_words = ""
        self._lines, self._counted_since = 0, 0.0

    async def start(self, environment: Environment, variables: dict[str, str], coordinator: str) -> None:
        site = self._host.site
        variables = variables | {processes.ROLE: "kernel"}
        joint = site.hosts > 1 and environment.workload.framework == "jax"
        if joint and self._host.is_head:
            command = self._host.command("coordinator", coordinator, site.hosts, python=environment.python)
            spawn(asyncio.to_thread(subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL).wait))
        pipe = functools.partial(TextPipe, self._masker, self._uplink.has_room)
        stdout, stderr = pipe(functools.partial(self._text, "stdout")), pipe(functools.partial(self._text, "stderr"))
        self._pipes, native = [stdout, stderr], stdout
        if joint and variables.get("JAX_PLATFORMS") == "cpu":
            # Gloo writes to descriptor 1 at any moment, so Python's own lines go round it.
            chatter = Chatter()
            native = pipe(lambda text: self._text("stdout", chatter.without(text)))
            self._pipes.insert(0, native)
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        descriptors = [end.fileno() for end in theirs]
        python_stdout = 1 if native is stdout else stdout.write_end
        self._process = subprocess.Popen(
            self._host.command(
                "kernel.main", environment.workload.framework, python_stdout, *descriptors, python=environment.python
            ),
            env=variables,
            cwd=self._host.work,
            stdin=subprocess.DEVNULL,
            stdout=native.write_end,
            stderr=stderr.write_end,
            pass_fds=[*descriptors, *([] if native is stdout else [python_stdout])],
            process_group=0,
        )
        for end in theirs:
            end.close()
        for each in self._pipes:
            each.start()
        self._work, self.queries, self._output = [await Peer(self._heard).adopt(end) for end in ours]

    def _text(self, name: Literal["stdout", "stderr"], text: str) -> None:
        if not text:
            return
        self._last_words = (self._last_words + text[-_LAST_WORDS:])[-_LAST_WORDS:]
        if not self.request:
            print(text, end="", flush=True)
            return
        self._uplink.say(self.request, m.Text(name, text))
        if (now := time.monotonic()) - self._counted_since > 0.05:
            self._lines, self._counted_since = 0, now
        before, self._lines = self._lines, self._lines + text.count("\n")
        if before < _FLOOD_LINES <= self._lines:
            self.queries.tell(m.Throttle())

    def _heard(self, message: m.Wire) -> None:
        for pipe in self._pipes:
            pipe.drain(final=True)
        if isinstance(message, m.Done):
            self.prompting = False
            self._on_done(message)
        elif isinstance(message, m.Said):
            self.prompting = isinstance(message.body, m.Prompt)
            self._uplink.say(self.request, self._masker.within(message.body))
            spawn(self._acknowledge())

    async def _acknowledge(self) -> None:
        await self._uplink.has_room.wait()
        self._output.write(b".")

    def perform(self, do: m.Do) -> None:
        if isinstance(do.action, m.Execute | m.Comm):
            self.request = do.request
        (self.queries if isinstance(do.action, m.Collect) else self._work).send(do)

    def interrupt(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # a Mac gives that for zombies
            os.killpg(self._process.pid, signal.SIGINT)

    async def stack(self) -> Any:
        try:
            return await self.queries.ask(m.Stack(), timeout=1)
        except LinkError:  # native code holds the GIL
            self._process.send_signal(signal.SIGUSR1)
            await asyncio.sleep(0.3)
            return self._dumped_stack()

    def _dumped_stack(self) -> list[str]:
        """What `faulthandler` has written since the last call, innermost frame last."""
        with (self._host.folder / "stack").open("a+", errors="replace") as dump:
            dump.seek(0)
            frames = [line.strip() for line in dump if line.startswith("  File")]
            dump.truncate(0)
        return list(itertools.takewhile(lambda frame: "interactiveshell.py" not in frame, frames))[::-1]

    async def death(self) -> str:
        """Waits for the process to end, and says how it did."""
        while self._process.poll() is None:
            # A forked child may keep the socket open, so its closing is only a hint.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._work.closed.wait(), 1)
            await asyncio.sleep(0.02)
        for pipe in self._pipes:
            pipe.drain(final=True)
        for peer in (self._work, self.queries, self._output):
            peer.close()
        status = self._process.returncode
        how = f"exited with status {status}" if status >= 0 else f"was killed by {signal.Signals(-status).name}"
        if status == -signal.SIGKILL:
            how += ", as happens when memory runs out"
        where = "".join(f"\n  {frame}" for frame in self._dumped_stack()[-5:])
        words = self._last_words.strip()
        return f"{how}.{where}" + (f"\nIts last output:\n{words}" if words else "")

    async def stop(self) -> None:
        """Returns once it and all that it started are gone, and the devices with them."""
        await asyncio.to_thread(processes.end, os.environ[MARKER], "kernel")
