"""The `acc` command."""

import atexit
import contextlib
import os
import sys

from acc_jupyter.errors import AccError, RemoteError
from acc_jupyter.remote import garbage


def _run() -> int:
    with garbage.not_collected():
        from acc_jupyter.cli.verbs import program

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
