"""Finds a cluster's own processes by the marker that they inherit, and ends them by id."""

import contextlib
import os
import time
from collections.abc import Iterable

import psutil

from acc_jupyter.protocol.site import MARKER

_TAG = "acc-host="
ROLE = "ACC_ROLE"
"""Set for the user's own processes: `kernel`, or a script's request."""


def tag(marker: str, role: str = "") -> str:
    """For the end of a system shell's command line, since macOS hides such a process's environment."""
    return f"{_TAG}{marker} {role}"


def _marked(process: psutil.Process, marker: str, role: str | None) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        variables = process.environ()
        host, own_role = variables.get(MARKER), variables.get(ROLE)
        if not variables and (last := "".join(process.cmdline()[-1:])).startswith(_TAG):
            host, _, own_role = last.removeprefix(_TAG).partition(" ")
        return f"{host}/".startswith(f"{marker}/") and (role is None or (bool(own_role) and role in ("any", own_role)))
    return False


def find(marker: str, role: str | None = None) -> list[psutil.Process]:
    """The processes of a cluster (`id`) or of a host (`id/rank`), with children that have cleared their variables."""
    everyone = [process for process in psutil.process_iter(["ppid"]) if process.pid != os.getpid()]
    found = {process.pid: process for process in everyone if _marked(process, marker, role)}
    while children := {p.pid: p for p in everyone if p.info["ppid"] in found and p.pid not in found}:
        found |= children
    return list(found.values())


def alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        # A zombie leader's other threads may still be closing the devices.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    return False


def _wait(processes: Iterable[psutil.Process], seconds: float) -> None:
    # Not `psutil.wait_procs`, which would take the exit status from whoever started the process.
    deadline = time.monotonic() + seconds
    for process in processes:
        while alive(process) and time.monotonic() < deadline:
            time.sleep(0.01)


def end(marker: str, role: str | None = None, *, grace_s: float = 0) -> list[psutil.Process]:
    """Returns those that outlived SIGKILL, which JAX makes necessary by catching SIGTERM."""
    if grace_s:
        asked = find(marker, role)
        for process in asked:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        _wait(asked, grace_s)
    for _ in range(5):  # one may have started another in the meantime
        if not (left := [process for process in find(marker, role) if alive(process)]):
            return []
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        _wait(left, 6)
    return [process for process in left if alive(process)]
