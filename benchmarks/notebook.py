"""Cells, output, transfers, sync and launches, each beside its peer in the same run: interleaved, by median.

Both sides are timed inside real Jupyter kernels. `scripts/benchmark [ROW...]` sets up the peers and runs this.
"""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from acc_jupyter import api
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.remote import processes
from tests import support
from tests.notebook import Notebook

PEER_PYTHON = str(Path(sys.argv[1]).absolute())
SHAPES = {1: "v6e-4", 4: "v6e-16", 8: "v6e-32", 16: "v6e-64", 32: "v6e-128"}
MIB = 2**20
TIMER = """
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


def timed(notebook, expression, repeats=1):
    notebook.run(f"seconds = timed(lambda: {expression}, {repeats})")
    return notebook.value("seconds")


def compare(work, target, peer, ours, rounds=6):
    """`peer` and each of `ours`, by interface, return seconds."""
    sides = {"peer": peer, **ours}
    # Each takes its turn at going first, since what ran before decides how quickly memory is to be had.
    orders = itertools.islice(itertools.cycle(itertools.permutations(sides)), rounds)
    samples = [{name: sides[name]() for name in order} for order in orders]
    median = {name: statistics.median(sample[name] for sample in samples) for name in sides}
    for name in ours:
        figures = (
            f"{median['peer'] * 1e3:,.2f} ms | {median[name] * 1e3:,.2f} ms | {median['peer'] / median[name]:.2f}x"
        )
        print(f"| {work} | {name} | {figures} | {target} |", flush=True)


@contextlib.contextmanager
def our_notebook(hosts, spec="", folder=None):
    with tempfile.TemporaryDirectory() as scratch, Notebook(folder or scratch) as notebook:
        notebook.run(TIMER)
        notebook.launch_cell = f"infra: sim\naccelerators: {SHAPES[hosts]}\n{spec}"
        notebook.run(f"%%acc_launch bench{hosts}\n{notebook.launch_cell}")
        notebook.run("import acc_jupyter, numpy as np\ncluster = acc_jupyter.current()")
        try:
            yield notebook
        finally:
            api.down(f"bench{hosts}")


@contextlib.contextmanager
def peer_notebook(engines, folder=None):
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Notebook(folder or scratch, PEER_PYTHON, **{MARKER: "peer"}) as notebook,
        ):
            notebook.run(f"{TIMER}\nimport ipyparallel, numpy as np")
            notebook.run(
                f"client = ipyparallel.Cluster(n={engines}).start_and_connect_sync()\nview = client[:]\nview.activate()"
            )
            yield notebook
    finally:
        processes.end("peer")


def cells():
    for hosts in (1, 4):
        with our_notebook(hosts) as ours, peer_notebook(hosts) as peer:
            compare(
                f"Empty cell, {hosts} host(s)",
                "3x",
                lambda: timed(peer, "magic('px', '--block', 'pass')", 200),
                {
                    "magic": lambda: timed(ours, "magic('acc_run', '', 'pass')", 200),
                    "Python": lambda: timed(ours, "cluster.run('pass')", 200),
                },
            )
            for lines in (100_000, 1_000_000):
                code = f"for i in range({lines}): print(i)"
                compare(
                    f"{lines:,} printed lines, {hosts} host(s)",
                    "2x",
                    lambda code=code: timed(peer, f"magic('px', '--block --no-stream', {code!r})"),
                    {"magic": lambda code=code: timed(ours, f"magic('acc_run', '', {code!r})")},
                    rounds=3,
                )


def transfers():
    for hosts, mib in ((1, 256), (4, 256), (1, 25)):
        with our_notebook(hosts) as ours, peer_notebook(hosts) as peer:
            for notebook in (ours, peer):
                notebook.run(f"x = np.random.default_rng(0).integers(0, 255, {mib * MIB}, 'uint8')")
            (hub,) = support.runtime_processes(api.get(f"bench{hosts}"), "hub.main")
            before = peak_mib(hub.pid), peak_mib(ours.manager.provisioner.pid)
            compare(
                f"Push {mib} MiB, {hosts} host(s)",
                "3x",
                lambda: timed(peer, "view.push({'x': x}, block=True)"),
                {
                    "magic": lambda: timed(ours, "line('acc_push', 'x')"),
                    "Python": lambda: timed(ours, "cluster.push(x=x)"),
                },
            )
            pushed = peak_mib(ours.manager.provisioner.pid)
            compare(
                f"Pull {mib} MiB, {hosts} host(s)",
                "2x",
                lambda: timed(peer, "(client[0].pull('x', block=True), client.results.clear())"),
                {
                    "magic": lambda: timed(ours, "line('acc_pull', 'x')"),
                    "Python": lambda: timed(ours, "cluster.pull('x')"),
                },
            )
            print(
                f"Growth of peak memory: hub {peak_mib(hub.pid) - before[0]:.0f} MiB, notebook {pushed - before[1]:.0f} MiB "
                f"pushing and {peak_mib(ours.manager.provisioner.pid) - pushed:.0f} MiB pulling"
            )


def peak_mib(pid):
    return next(int(row.split()[1]) for row in Path(f"/proc/{pid}/status").open() if row.startswith("VmHWM")) / 1024


def sync():
    for files in (500, 5000):
        with tempfile.TemporaryDirectory() as here, tempfile.TemporaryDirectory() as there:
            for index in range(files):
                (path := Path(here, f"pkg{index // 50}", f"module{index}.py")).parent.mkdir(exist_ok=True)
                path.write_text(f"def f(): return {index}\n" + "# filler\n" * 200)
            rsync = f"__import__('subprocess').run(['rsync', '-a', '{here}/', '{there}/'], check=True)"
            with our_notebook(1, "workdir: .", here) as ours, peer_notebook(1, there) as peer:
                timed(peer, rsync)
                peer.run("%%px --block\n%load_ext autoreload\n%autoreload 2\nimport pkg0.module0 as m")
                ours.remote("import pkg0.module0 as m")
                time.sleep(2)

                def after_an_edit(notebook, expression, here=here):
                    value = time.time_ns()
                    time.sleep(1.1)  # rsync and autoreload go by whole seconds
                    Path(here, "pkg0", "module0.py").write_text(f"def f(): return {value}")
                    return timed(notebook, expression.format(f"'assert m.f() == {value}'"))

                compare(
                    f"Edit one file of {files:,}, then a cell",
                    "3x",
                    lambda rsync=rsync: after_an_edit(peer, f"({rsync}, magic('px', '--block', {{}}))"),
                    {"magic": lambda: after_an_edit(ours, "magic('acc_run', '', {})")},
                )


def launch_by_hand():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            MARKER: "peer",
            "HOME": home,
            "RAY_TMPDIR": home,
            "SPT_NOENV": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
        }
        variables |= {"RAY_AUTH_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
        try:
            script = Path(__file__).with_name("by_hand.py")
            return float(
                subprocess.check_output([PEER_PYTHON, script], env=os.environ | variables, timeout=180).split()[-1]
            )
        finally:
            processes.end("peer")


def launches():
    spec, first_sum = "infra: sim\naccelerators: v6e-16", f"{support.GLOBAL_SUM}assert total == 120"
    reruns = []

    def in_a_notebook(expression):
        with tempfile.TemporaryDirectory() as folder, Notebook(folder) as notebook:
            notebook.run(f"{TIMER}import acc_jupyter")
            seconds = timed(notebook, expression)
            reruns.append((seconds, timed(notebook, f"magic('acc_launch', 'bench', {spec!r})", 5)))
        api.down("bench")
        return seconds

    def on_the_command_line():
        began = time.perf_counter()
        support.acc("launch", "-c", "bench", "--infra", "sim", "--gpus", "v6e-16")
        support.acc("run", "-c", "bench", first_sum)
        seconds = time.perf_counter() - began
        api.down("bench")
        return seconds

    ours = {
        "magic": lambda: in_a_notebook(
            f"(magic('acc_launch', 'bench', {spec!r}), magic('acc_run', '', {first_sum!r}))"
        ),
        "Python": lambda: in_a_notebook(f"acc_jupyter.launch({spec!r}, name='bench').run({first_sum!r})"),
        "command line": on_the_command_line,
    }
    compare("Launch to the first sharded sum, 4 hosts", "2x", launch_by_hand, ours, rounds=3)
    cold, again = map(statistics.median, zip(*reruns, strict=True))
    compare("Rerun of a launch cell, against our cold launch", "20x", lambda: cold, {"magic": lambda: again}, rounds=1)


def loading():
    def fresh(python, expression):
        with tempfile.TemporaryDirectory() as folder, Notebook(folder, python) as notebook:
            notebook.run(TIMER)
            return timed(notebook, expression)

    ours = {"magic": lambda: fresh(sys.executable, "line('load_ext', 'acc_jupyter')")}
    compare("`%load_ext`", "1x", lambda: fresh(PEER_PYTHON, "__import__('ipyparallel')"), ours)


def scaling():
    for hosts in (4, 8, 16, 32):
        with our_notebook(hosts, "framework: none") as ours:
            seconds = timed(ours, "magic('acc_run', '', 'pass')", 500)
            (hub,) = support.runtime_processes(api.get(f"bench{hosts}"), "hub.main")
            began = sum(hub.cpu_times()[:2])
            timed(ours, "cluster.run('pass')", 500)
            hub_us = (sum(hub.cpu_times()[:2]) - began) / 500 * 1e6
            print(
                f"Empty cell, {hosts} hosts: {seconds * 1e3:.2f} ms; the hub uses {hub_us:.0f} µs and {hub.memory_info().rss / MIB:.0f} MiB"
            )


STEPS = """
import jax, time
step = jax.jit(lambda w, x: w - 1e-3 * jax.grad(lambda w: (jax.numpy.tanh(x @ w) ** 2).mean())(w))
w, x = jax.numpy.ones((256, 256)), jax.numpy.ones((256, 256))
step(w, x).block_until_ready()
began = time.perf_counter()
for _ in range(2000):
    w = step(w, x)
w.block_until_ready()
print((time.perf_counter() - began) / 2000)
"""


def training():
    with our_notebook(1) as ours:
        script = [PEER_PYTHON, "-c", STEPS]
        compare(
            "A training step, 1 host",
            "0.98x",
            lambda: float(subprocess.check_output(script, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})),
            {"magic": lambda: float(ours.remote(STEPS).stdout)},
            rounds=6,
        )


ROWS = {row.__name__: row for row in (cells, transfers, sync, launches, loading, scaling, training)}

if __name__ == "__main__":
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if not name.startswith("lo")):
        sys.exit(
            "The peers call out, so run this in a network namespace with only loopback: scripts/benchmark, as root."
        )
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ACC_HOME=home, IPYTHONDIR=f"{home}/ipython", KUBECONFIG=f"{home}/none")
        print("| Work | Through | Peer | Ours | Ratio | Target |\n|---|---|---|---|---|---|")
        try:
            for name in sys.argv[2:] or ROWS:
                ROWS[name]()
        finally:
            support.release_everything()
