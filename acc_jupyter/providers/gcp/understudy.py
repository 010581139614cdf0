"""A process that outlives a launch, to check in its place that the TPU can end itself, and to delete it if not."""

import contextlib
import os
import subprocess
import sys
import time

from acc_jupyter import state
from acc_jupyter.errors import LaunchError
from acc_jupyter.providers.gcp import orders
from acc_jupyter.providers.machines import cloud
from acc_jupyter.records import Record
from acc_jupyter.spec import Config

PAUSE_SECONDS = 60
"""Before each look. By the first, a request that was on its way when the launch died has arrived."""
_waiting: dict[str, subprocess.Popen[bytes]] = {}


def _leave_to_parent() -> None:
    """A forked child, such as a data loader, would hold the pipes open after the launch has died."""
    while _waiting:
        if pipe := _waiting.popitem()[1].stdin:
            pipe.close()


os.register_at_fork(after_in_child=_leave_to_parent)


def engage(record: Record) -> None:
    """It is only a shell that waits, until this process ends without having dismissed it."""
    if record.id not in _waiting and state.holds(record):
        command = [sys.executable, "-Pm", __name__, record.name, record.id, str(PAUSE_SECONDS)]
        _waiting[record.id] = subprocess.Popen(
            ["sh", "-c", 'read -r _ || exec "$@"', "sh", *command],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Jupyter ends a kernel's whole group
        )


def dismiss(record: Record) -> None:
    if process := _waiting.pop(record.id, None):
        process.communicate(b"\n")


def _held_after_pause(record: Record, seconds: int) -> bool:
    for _ in range(seconds):
        if not state.holds(record):
            break
        time.sleep(1)
    return state.holds(record)


def main(name: str, id: str, pause: str) -> None:
    if (record := state.load(name)) is None or record.id != id:
        return
    unleased_s, deadline = 0, time.monotonic() + 2 * orders.QUEUE_SECONDS
    while time.monotonic() < deadline and _held_after_pause(record, int(pause)):
        from acc_jupyter.providers.gcp.provider import Gcp  # which imports this module

        provider = Gcp(Config())
        with contextlib.suppress(Exception):  # a look that fails is no reason to delete, nor to give up
            try:
                verdict = provider.vet(record)
                if verdict == "safe":
                    return
                unleased_s += int(pause) * (verdict == "unleased")
                if unleased_s > cloud.REACH_SECONDS:
                    raise LaunchError(
                        "Its start-up script did not run, so it could not end itself.", "change its image."
                    )
            except LaunchError as error:
                provider.release(record)
                state.remove(record, f"Its launch was cut off, and it was deleted. {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
