"""Long use leaves nothing behind at either end. ACC_SOAK_CELLS sets the size, with a transfer for every ten cells."""

import os

import psutil
import pytest

from acc_jupyter import state
from acc_jupyter.remote.hub import journal
from tests.support import runtime_processes

CELLS = int(os.environ.get("ACC_SOAK_CELLS", 3000))
WARM_UP = 1200
"""Enough to fill every cache that is bounded, such as a kernel's last 1,000 cells."""

WORK = r"""
import gc, os, sys, numpy as np
shell, magic = get_ipython(), get_ipython().run_line_magic
for size, count in (("small", 100), ("large", 100_000)):
    np.arange(count).tofile(size)
    globals()[size] = np.arange(count)
shell.run_cell_magic("acc_run", "--in small,large", "small_there, large_there = small, large")
TRANSFERS = [
    (name, line.format(size))
    for size in ("small", "large")
    for name, line in [("acc_push", "{}"), ("acc_pull", "{}_there --hosts all"), ("acc_upload", "{0} {0}.sent"), ("acc_download", "{0}.sent {0}.got")]
]
KINDS = ["x = {0}", "x = [{0}]", "def f(): return {0}", "print({0})", "{0}", "display({0})", "x = f()"]

def work(first, count):
    for i in range(first, first + count):
        try:
            shell.run_cell_magic("acc_run", "", (KINDS[i % 7] if i % 97 else "raise ValueError({0})").format(i))
        except Exception as error:
            assert f"ValueError: {i}" in str(error), error
        if i % 10 == 0:
            magic(*TRANSFERS[i // 10 % 8])
    shell.history_manager.outputs.clear()  # the notebook's IPython keeps whatever any cell shows, remote or not
"""
OBJECTS = "import gc, sys; gc.collect(); sys._clear_type_cache(); objects = sys.getallocatedblocks()"


def size_of(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.parent.name != "journal"]
    return sum(4096 + path.lstat().st_size for path in files)


def measure(notebook):
    cluster, found = notebook.cluster, {}
    parts = {"notebook": [psutil.Process(notebook.value("os.getpid()"))]}
    parts |= {part: runtime_processes(cluster, f"{part}.main") for part in ("hub", "supervisor", "kernel")}
    assert [len(processes) for processes in parts.values()] == [1, 1, 2, 2]
    notebook.remote(OBJECTS)
    found["kernel", "objects"] = max(cluster.pull("objects", hosts="all"))
    notebook.run(OBJECTS)
    found["notebook", "objects"] = notebook.value("objects")
    for part, processes in parts.items():
        found[part, "bytes"] = max(process.memory_info().rss for process in processes)
        found[part, "threads"] = max(process.num_threads() for process in processes)
        found[part, "descriptors"] = max(process.num_fds() for process in processes)
    found["disk", "bytes"] = size_of(state.home(), notebook.folder)
    return found


@pytest.mark.timeout(300 + CELLS // 10)
def test_memory_threads_descriptors_and_disk_stay_flat(two_hosts):
    def work(first, count):
        for start in range(first, first + count, 200):
            two_hosts.run(f"work({start}, 200)")

    two_hosts.run(WORK)
    two_hosts.remote("def early():\n    raise KeyError('as ' + 'written')")
    work(0, WARM_UP)
    before = measure(two_hosts)
    work(WARM_UP, CELLS)
    after = measure(two_hosts)
    print(*(f"{' '.join(key)}: {before[key]:,} to {after[key]:,}" for key in before), sep="\n")

    allowed = {"objects": CELLS * 3 // 4, "bytes": 6 << 20, "threads": 2, "descriptors": 2}
    tighter = {("hub", "bytes"): 1 << 20, ("supervisor", "bytes"): 4 << 20, ("disk", "bytes"): 16 << 10}
    growth = {key: after[key] - before[key] for key in before}
    assert {key: grown for key, grown in growth.items() if grown > tighter.get(key, allowed[key[1]])} == {}
    assert "raise KeyError('as ' + 'written')" in two_hosts.fail("%%acc_run\nearly()").error
    kept = sum(path.stat().st_size for path in state.home().glob("hosts/*/0/journal/*"))
    assert 0 < kept < (journal.SEGMENTS + 1) * journal.SEGMENT_BYTES
