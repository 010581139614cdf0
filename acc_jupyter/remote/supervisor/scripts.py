"""Runs a command of the user's to its end: pip, `setup`, a hook or a job."""

import asyncio
import collections
import contextlib
import functools
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from acc_jupyter.protocol.messages import Text
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from acc_jupyter.remote.supervisor.masking import Masker
from acc_jupyter.remote.supervisor.pipes import TextPipe
from acc_jupyter.remote.supervisor.uplink import Uplink

_TAIL = 1500
_GRACE_S = 5
_cancelled: collections.deque[str] = collections.deque(maxlen=64)
"""A request may be cancelled between its commands, as while a bucket is being mounted."""


def shell_program() -> str:
    return shutil.which("bash") or "sh"


def exit_status(returncode: int) -> int:
    """As a shell would give it."""
    return returncode if returncode >= 0 else 128 - returncode


def shell_command(script: str, file: Path) -> list[str]:
    """In a file, since anyone may read a command line."""
    file.write_text(script)
    return [shell_program(), str(file)]


async def cancel(request: str) -> None:
    _cancelled.append(request)
    await asyncio.to_thread(processes.end, os.environ[MARKER], request, grace_s=_GRACE_S)


class Scripts:
    def __init__(self, uplink: Uplink, masker: Masker) -> None:
        self._uplink, self._masker = uplink, masker

    async def run(
        self, request: str, command: Sequence[str], variables: dict[str, str], folder: Path, *, shown: bool = True
    ) -> tuple[int, str]:
        """Returns the exit status and the end of the output."""
        if request in _cancelled:
            return exit_status(-signal.SIGTERM), ""
        tail = ""

        def heard(name: Literal["stdout", "stderr"], text: str) -> None:
            nonlocal tail
            tail = (tail + text)[-_TAIL:]
            if shown:
                self._uplink.say(request, Text(name, text))

        stdout, stderr = (
            TextPipe(self._masker, self._uplink.has_room, functools.partial(heard, name))
            for name in ("stdout", "stderr")
        )
        with contextlib.ExitStack() as started:
            started.callback(stdout.start)
            started.callback(stderr.start)
            process = subprocess.Popen(
                ["sh", "-c", f"{shlex.join(command)}; exit", processes.tag(os.environ[MARKER], request)],
                env={"PYTHONUNBUFFERED": "1", **variables, processes.ROLE: request},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout.write_end,
                stderr=stderr.write_end,
                start_new_session=True,
            )
        status = await asyncio.to_thread(process.wait)
        stdout.drain(final=True)
        stderr.drain(final=True)
        return exit_status(status), tail.strip()
