"""More and more hosts: the time of a cell, and what each host costs the hub."""

import contextlib
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import duration, table
from benchmarks.sides import MIB, our_notebook
from tests.support import runtime_processes

_CELLS, _IDLE_S, _PUSH_MIB = 200, 4, 16
_FORESEEN = (256, 1024)
_BARE_SHELL = """
import os, IPython, traitlets.config
shell = IPython.InteractiveShell.instance(config=traitlets.config.Config({"HistoryManager": {"enabled": False}}))
while os.read(0, 1):
    shell.run_cell("pass", store_history=True)
    os.write(1, b".")
"""


def _processor_seconds(processes):
    """To the nanosecond, from the threads that are alive."""
    files = [file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def _bytes_moved(port):
    listing = subprocess.check_output(["ss", "-Htin", "state", "established", f"sport = :{port}"], text=True)
    return sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", listing)))


def _during_pushes(ours, hub):
    ours.run(f"x = np.random.default_rng().integers(0, 256, {_PUSH_MIB * MIB}, 'uint8')")
    before, descriptors = sum(hub.cpu_times()[:2]), 0
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(ours.time, "cluster.push(x=x)", 5)
        while not pushing.done():
            descriptors = max(descriptors, hub.num_fds())
            time.sleep(0.002)
        pushing.result()
    return (sum(hub.cpu_times()[:2]) - before) / 5, descriptors


def _bare_shells(count):
    """An empty cell in as many IPython shells at the ends of pipes, with none of our code."""
    pipes, seconds = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}, []
    with contextlib.ExitStack() as stack:
        shells = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", _BARE_SHELL], **pipes)) for _ in range(count)
        ]
        for _ in range(_CELLS):
            began = time.perf_counter()
            for shell in shells:
                shell.stdin.write(b".")
            assert all(shell.stdout.read(1) for shell in shells)
            seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def _measure(hosts):
    with our_notebook(f"infra: sim\naccelerators: H100:1\nnum_nodes: {hosts}\nframework: none") as ours:
        (hub,) = runtime_processes(ours.cluster, "hub.main")
        on_hosts = runtime_processes(ours.cluster, "kernel.main") + runtime_processes(ours.cluster, "supervisor.main")

        def cost(action, count):
            def counters():
                return (
                    _processor_seconds([hub]),
                    _bytes_moved(ours.cluster.record.site.port),
                    _processor_seconds(on_hosts),
                )

            before, result = counters(), action()
            return result, *((after - earlier) / count for earlier, after in zip(before, counters(), strict=True))

        ours.time("cluster.run('pass')", 20)
        cell = cost(lambda: ours.time("magic('acc_run', '', 'pass')", _CELLS), _CELLS)
        python = ours.time("cluster.run('pass')", _CELLS)
        printing = cost(lambda: ours.time("cluster.run('print(0.123)', quiet=True)", _CELLS), _CELLS)
        idle = cost(lambda: time.sleep(_IDLE_S), _IDLE_S)
        at_rest = hub.memory_info().rss, hub.num_fds()
        push = _during_pushes(ours, hub)
    size, count = (lambda n: f"{n / 1e3:,.2f} kB"), (lambda n: f"{n:,.0f}")
    return {
        "Empty cell, magic": (cell[0], duration),
        "Empty cell, Python": (python, duration),
        "Its processor time on all hosts": (cell[3], duration),
        "Empty cell in bare IPython shells": (_bare_shells(hosts), duration),
        "Hub: processor time of an empty cell": (cell[1], duration),
        "Hub: bytes of an empty cell": (cell[2], size),
        "Hub: processor time of a cell that prints a line": (printing[1], duration),
        "Hub: bytes of a cell that prints a line": (printing[2], size),
        "Hub: processor time of a second's heartbeats": (idle[1], duration),
        "Hub: bytes of a second's heartbeats": (idle[2], size),
        f"Hub: processor time of a push of {_PUSH_MIB} MiB": (push[0], duration),
        "Hub: memory": (at_rest[0], lambda n: f"{n / MIB:.1f} MiB" if abs(n) > MIB else size(n)),
        "Hub: descriptors": (at_rest[1], count),
        "Hub: descriptors in a push": (push[1], count),
    }


def run(report):
    counts = report.sizes([4, 8, 16, 32], [4, 40])
    found = {hosts: _measure(hosts) for hosts in sorted(set(counts))}
    rows = []
    for name, (_, show) in found[4].items():
        figures = [each[name][0] for each in found.values()]
        slope, fixed = statistics.linear_regression(list(found), figures)
        # The hosts share this machine, so only the hub's costs say anything about real ones.
        foreseen = [slope, *(fixed + slope * hosts for hosts in _FORESEEN)]
        rows.append([name, *map(show, figures), *(show(each) * name.startswith("Hub") for each in foreseen)])
    head = ["Hosts", *found, "Each host", *(f"{hosts:,}, worked out" for hosts in _FORESEEN)]
    report.tables.append(table(head, rows))
