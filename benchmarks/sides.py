"""Our notebook and the peer's, each a real Jupyter kernel, and their counterparts on the command line."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from acc_jupyter import api
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from tests.notebook import Notebook

BUILD = Path(os.environ.get("ACC_BENCHMARK_PEERS", Path(__file__).parents[1] / "build")).absolute()
PEER_PYTHON = str(BUILD / "peers" / "bin" / "python")
SKYPILOT_PYTHON = BUILD / "skypilot" / "bin" / "python"
ACC = Path(sys.executable).with_name("acc")
NAME = "bench"
MIB = 2**20
QUIET_RAY = {
    "RAY_AUTH_MODE": "disabled",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}
_TIMER = """
import statistics, time
def timed(action, repeats):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
magic, line = get_ipython().run_cell_magic, get_ipython().run_line_magic
"""


def slice_of(hosts):
    return f"infra: sim\naccelerators: tpu-v6e-{4 * hosts}\n"


def time_command(*command, **options):
    began = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def acc(*arguments):
    return time_command(ACC, *arguments)


class TimedNotebook(Notebook):
    def __init__(self, *arguments, **variables):
        super().__init__(*arguments, **variables)
        self.run(_TIMER)

    def time(self, expression, repeats=1):
        """The median, as the kernel's own clock has it."""
        self.run(f"seconds = timed(lambda: {expression}, {repeats})")
        self._cells.clear()
        return self.value("seconds")


class PeerNotebook(TimedNotebook):
    def start_engines(self, count):
        self.run(f"import ipyparallel, numpy as np\nclient = ipyparallel.Cluster(n={count}).start_and_connect_sync()")
        self.run("view = client[:]\nview.activate()")
        self._connect = f"client = ipyparallel.Client(cluster_id={self.value('client.cluster.cluster_id')!r})"

    def time_script(self, code):
        """What stands against `acc`: a script that connects to the running engines."""
        return time_command(PEER_PYTHON, "-c", f"import ipyparallel\n{self._connect}\nview = client[:]\n{code}")


@contextlib.contextmanager
def fresh_notebook(python=None, folder=None, **variables):
    with tempfile.TemporaryDirectory() as scratch, TimedNotebook(folder or scratch, python, **variables) as notebook:
        yield notebook


@contextlib.contextmanager
def our_notebook(spec, folder=None):
    with fresh_notebook(folder=folder) as notebook:
        try:
            notebook.run(f"%%acc_launch {NAME}\n{spec}")
            notebook.run("import acc_jupyter, numpy as np\ncluster = acc_jupyter.current()")
            notebook.cluster = api.get(NAME)
            yield notebook
        finally:
            api.down(NAME)


@contextlib.contextmanager
def peer_processes():
    """The variables by which whatever a peer starts is found, and ended by id."""
    marker = f"peer-{os.getpid()}"
    try:
        yield {MARKER: marker, "SPT_NOENV": "1"}
    finally:
        processes.end(marker)


@contextlib.contextmanager
def peer_notebook(engines, folder=None):
    with (
        peer_processes() as marked,
        tempfile.TemporaryDirectory() as scratch,
        PeerNotebook(folder or scratch, PEER_PYTHON, **marked) as notebook,
    ):
        notebook.start_engines(engines)
        yield notebook
