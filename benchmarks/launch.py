"""From nothing to a first sharded sum, the rerun of a launch cell, and the loading of the extension."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tenacity

from acc_jupyter import api
from benchmarks.report import medians
from benchmarks.sides import NAME, PEER_PYTHON, QUIET_RAY, acc, fresh_notebook, peer_processes, slice_of
from tests.support import GLOBAL_SUM

_FIRST_SUM = f"{GLOBAL_SUM}assert total == sum(range(jax.device_count()))"
# Ray starts no worker that the actors will not use, and gathers no metrics.
_QUICK_RAY = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_QUICK_RAY |= {"RAY_enable_metrics_collection": "0"}
_HEAVY = {"ray", "jax", "kubernetes", "boto3", "google.cloud"}


@tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)  # a failed start does not count against the peer
def _by_hand(hosts):
    with tempfile.TemporaryDirectory(dir="/tmp") as home, peer_processes() as marked:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray looks for a cloud's metadata server
        variables = os.environ | marked | QUIET_RAY | _QUICK_RAY | {"HOME": home, "RAY_TMPDIR": home}
        command = [PEER_PYTHON, Path(__file__).with_name("by_hand.py"), str(hosts)]
        return {"cold": float(subprocess.check_output(command, env=variables, timeout=180).split()[-1])}


def _in_a_notebook(launch, run):
    with fresh_notebook() as notebook:
        notebook.run("import acc_jupyter")
        seconds = {"cold": notebook.time(f"({launch}, {run})"), "again": notebook.time(launch, 5)}
        assert notebook.value("acc_jupyter.current().ray is not None"), "Ray Client is not attached"
        notebook.run("%acc_down")
    return seconds


def _with_acc(hosts):
    launch = ("launch", "-c", NAME, "--infra", "sim", "--gpus", f"tpu-v6e-{4 * hosts}")
    seconds = {"cold": acc(*launch) + acc("run", _FIRST_SUM), "again": acc(*launch)}
    api.down(NAME)
    return seconds


def _compare(report, hosts, rounds):
    spec = slice_of(hosts)
    sides = {
        "peer": lambda: _by_hand(hosts),
        "magic": lambda: _in_a_notebook(
            f"magic('acc_launch', {NAME!r}, {spec!r})", f"magic('acc_run', '', {_FIRST_SUM!r})"
        ),
        "python": lambda: _in_a_notebook(
            f"acc_jupyter.launch({spec!r}, name={NAME!r})", f"acc_jupyter.current().run({_FIRST_SUM!r})"
        ),
        "acc": lambda: _with_acc(hosts),
    }
    figures = medians(sides, rounds)
    cold, again = figures["cold"], figures["again"]
    report.row(f"Launch to a first sharded sum, {hosts} hosts", cold | {"script": cold["peer"]}, 2, rounds)
    first = {"peer": min(cold["magic"], cold["python"]), "script": cold["acc"]}
    report.row(f"Rerun of that launch, {hosts} hosts", again | first, 20, rounds)


def run(report):
    # Forty of the peer's nodes would not fit in 24 GiB.
    for hosts, rounds in report.sizes([(4, 3)], [(16, 1)]):
        _compare(report, hosts, rounds)


def loading(report):
    def first(python, expression):
        with fresh_notebook(python) as notebook:
            seconds = notebook.time(expression)
            assert not notebook.value(f"{_HEAVY} & set(__import__('sys').modules)")
            return seconds

    for rounds in report.sizes([5], []):
        report.compare(
            "`%load_ext`, or `import`",
            target=1,
            rounds=rounds,
            peer=lambda: first(PEER_PYTHON, "__import__('ipyparallel')"),
            magic=lambda: first(sys.executable, "line('load_ext', 'acc_jupyter')"),
            python=lambda: first(sys.executable, "__import__('acc_jupyter')"),
        )
