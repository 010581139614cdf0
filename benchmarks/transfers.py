"""An array up to the hosts and back: the time, the memory, and the floor that bare sockets set."""

import contextlib
import random
import socket
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.report import duration, hosts_label, medians
from benchmarks.sides import MIB, acc, our_notebook, peer_notebook, slice_of
from tests.support import runtime_processes

OURS = {
    "magic": ("line('acc_push', 'x')", "line('acc_pull', 'x')"),
    "python": ("cluster.push(x=x)", "globals().update(x=cluster.pull('x'))"),
}
_PEER = (
    "(view.push({'x': x}, block=True), client.purge_local_results('all'))",
    "(globals().update(x=client[0].pull('x', block=True)), client.purge_local_results('all'))",
)


class Payload:
    """Random numbers in a file. A side holds them only during its turn, so that the largest fit in memory."""

    def __init__(self, folder, mib, repeats):
        array = np.random.default_rng(random.getrandbits(64)).integers(0, 2**63, mib * MIB // 8)
        self.file, self.back, self.repeats = Path(folder, "x.npy"), Path(folder, "back.npy"), repeats
        self.sum = int(array.sum())
        np.save(self.file, array)

    def in_notebook(self, notebook, push, pull, forget="cluster.run('del x')"):
        notebook.run(f"x = np.load({str(self.file)!r})")
        seconds = {"Push": notebook.time(push, self.repeats)}
        notebook.run("del x")
        seconds["Pull"] = notebook.time(pull, self.repeats)
        assert notebook.value("int(x.sum())") == self.sum
        notebook.run(f"del x\n{forget}")
        return seconds

    def check_file(self):
        assert int(np.load(self.back, "r").sum()) == self.sum
        self.back.unlink()

    def in_commands(self, push, pull, forget):
        seconds = {"Push": push(), "Pull": pull()}
        self.check_file()
        forget()
        return seconds

    def with_acc(self, notebook):
        return self.in_commands(
            lambda: acc("push", f"x={self.file}"),
            lambda: acc("pull", f"x={self.back}"),
            lambda: notebook.remote("del x"),
        )


def receive(sock, size):
    array = np.empty(size, np.uint8)
    for start in range(0, size, 1 << 30):  # one call takes no more than 2 GiB
        sock.recv_into(array[start : start + (1 << 30)].data, 0, socket.MSG_WAITALL)
    return array


def _bare_sockets(payload, hosts):
    """Straight to each receiver, into a new array, with no hub between."""
    array, seconds = np.load(payload.file), []
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        senders = [stack.enter_context(socket.create_connection(server.getsockname())) for _ in range(hosts)]
        receivers = [stack.enter_context(server.accept()[0]) for _ in range(hosts)]
        pool = stack.enter_context(ThreadPoolExecutor(2 * hosts))
        for _ in range(payload.repeats):
            began = time.perf_counter()
            pool.map(lambda sock: sock.sendall(array.data), senders)
            kept = list(pool.map(lambda sock: receive(sock, array.nbytes), receivers))
            seconds.append(time.perf_counter() - began)
    del kept
    return {"Push": statistics.median(seconds)}


def _growth_of_peak(pids, action):
    def peak(pid):
        return next(int(row.split()[1]) for row in Path(f"/proc/{pid}/status").open() if row.startswith("VmHWM")) / 1024

    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from here
    before = {name: peak(pid) for name, pid in pids.items()}
    action()
    return ", ".join(f"{name} {max(0, peak(pid) - before[name]):,.0f} MiB" for name, pid in pids.items())


def _note_memory(report, ours, payload, label):
    pids = {
        "notebook": ours.manager.provisioner.pid,
        "hub": runtime_processes(ours.cluster, "hub.main")[0].pid,
        "kernel": runtime_processes(ours.cluster, "kernel.main")[0].pid,
    }
    ours.run(f"x = np.load({str(payload.file)!r})")
    report.note(f"Growth of peak memory in a push of {label}", _growth_of_peak(pids, lambda: ours.run("%acc_push x")))
    ours.run("del x")
    report.note(f"Growth of peak memory in a pull of {label}", _growth_of_peak(pids, lambda: ours.run("%acc_pull x")))


def _compare(report, hosts, mib, rounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        our_notebook(slice_of(hosts)) as ours,
        peer_notebook(hosts) as peer,
    ):
        payload, forget = Payload(folder, mib, repeats=3), "view.execute('del x', block=True)"
        sides = {
            "peer": lambda: payload.in_notebook(peer, *_PEER, forget),
            **{name: lambda pair=pair: payload.in_notebook(ours, *pair) for name, pair in OURS.items()},
            "floor": lambda: _bare_sockets(payload, hosts),
            "script": lambda: payload.in_commands(
                lambda: peer.time_script(f"import numpy; view.push({{'x': numpy.load('{payload.file}')}}, block=True)"),
                lambda: peer.time_script(
                    f"import numpy; numpy.save('{payload.back}', client[0].pull('x', block=True))"
                ),
                lambda: peer.run(forget),
            ),
            "acc": lambda: payload.with_acc(ours),
        }
        figures, label = medians(sides, rounds), f"{mib:,} MiB, {hosts_label(hosts)}"
        report.row(f"Push {label}", figures["Push"], 3, rounds)
        report.row(f"Pull {label}", figures["Pull"], 2, rounds)
        report.note(f"Bare sockets into new arrays, {label}", duration(figures["Push"]["floor"]))
        if hosts == 1:
            _note_memory(report, ours, payload, f"{mib:,} MiB")


def run(report):
    # Four hosts' copies of the large array, and the peer's buffers for them, would need over 24 GiB.
    for hosts, mib, rounds in report.sizes([(1, 256, 3), (4, 256, 3)], [(1, 2560, 1)]):
        _compare(report, hosts, mib, rounds)
