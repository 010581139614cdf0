"""Small things that many tests need."""

import contextlib
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from acc_jupyter import api, state
from acc_jupyter.remote import processes

ACC = [sys.executable, "-c", "from acc_jupyter.cli import main; main()"]
GLOBAL_SUM = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
mesh = Mesh(np.array(jax.devices()), ("x",))
def spread(values):
    values = np.asarray(values)
    return jax.make_array_from_callback(values.shape, NamedSharding(mesh, P("x")), lambda index: values[index])
total = float(spread(np.arange(jax.device_count(), dtype="float32")).sum())
"""


def need(available, reason):
    """Skip without it, or in CI fail."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need_program(name):
    need(shutil.which(name), f"needs {name}")


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.1)
    return result


def release_everything():
    for name in state.names():
        api.down(name)


def acc(*arguments, check=True, **options):
    """The command line, in a process of its own."""
    command = [*ACC, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def command_lines(cluster):
    """Of a simulated cluster's processes, some of which live only a moment."""
    found = {}
    for process in processes.find(cluster.record.id):
        with contextlib.suppress(psutil.Error):
            found[process] = process.cmdline()
    return found


def runtime_processes(cluster, part):
    """Those that run a part of the runtime, such as `hub.main`."""
    return [process for process, words in command_lines(cluster).items() if any(part in word for word in words[:4])]
