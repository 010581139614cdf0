"""The `acc` command."""

import atexit
import contextlib
import gc
import os
import sys

from acc_jupyter.errors import AccError, RemoteError


def _run() -> int:
    # Imports make no garbage, and looking for it among them takes a tenth of a short command.
    gc.disable()
    from acc_jupyter.cli.verbs import program

    gc.freeze()
    gc.enable()
    try:
        program()
    except SystemExit as ending:
        return int(ending.code or 0)
    except AccError as error:
        lines = error._render_traceback_() if isinstance(error, RemoteError) else [f"acc: {error}"]
        print(*lines, sep="\n", file=sys.stderr)
    return 1


def _leave(statuses: list[int]) -> None:
    """Skips the teardown, which is slow, and in which OpenSSL can crash if a thread ends just then."""
    with contextlib.suppress(OSError):  # Python then reports it in its own way
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        if statuses:
            os._exit(statuses[0])


def main() -> None:
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # the first, so it comes after every other handler and every thread
    statuses.append(_run())
    sys.exit(statuses[0])
