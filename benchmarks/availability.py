"""Availability on a large cluster in a real API server, against SkyPilot."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import duration, medians
from benchmarks.sides import ACC, SKYPILOT_PYTHON, peer_processes
from tests.kubernetes import nodes, rig
from tests.support import wait_for

PODS_PER_NODE = 5
SKYPILOT_PORT = 46580

# Both import libraries at their first call, so that call is timed twice: as it is, and with these loaded before.
_OUR_LIBRARIES = "import kubernetes.client.rest, acc_jupyter.providers.kubernetes.provider"
_SKYPILOT_LIBRARIES = "import pandas, kubernetes.client.api.core_v1_api"
_PYTHON = """
from acc_jupyter import availability
free = lambda: sum(row["free"] for row in availability(infra="k8s/test").to_dicts())
"""
_MAGIC = """
import acc_jupyter.api, IPython
(line := IPython.InteractiveShell.instance().run_line_magic)("load_ext", "acc_jupyter")
free = lambda: sum(row["free"] for row in line("acc_avail", "--infra k8s/test").to_dicts())
"""
_SKYPILOT = """
from sky.catalog.kubernetes_catalog import list_accelerators_realtime
from sky.utils import annotations
def free():
    annotations.clear_request_level_cache()  # As its server does for each request, or the answer would be stale.
    return sum(list_accelerators_realtime(True, None, "test", None)[2].values())
"""
_MEASURE = """
import json, sys, time
seconds, answers = [], set()
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    answers.add(free())
    seconds.append(time.perf_counter() - began)
    if len(seconds) == 1:
        peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"first": seconds[0], "again": seconds[-1], "mib": peak / 1024, "free": list(answers)}))
"""


def _populate(admin, indices):
    """Returns how many GPUs it has left free."""

    def add(index, held):
        name = f"node-{index}"
        labels = {nodes.GKE + "gke-accelerator": "nvidia-h100-80gb", nodes.GKE + "gke-nodepool": f"pool-{index // 50}"}
        admin.request("POST", "/api/v1/nodes", nodes.node(name, labels, {nodes.GPU: 8}))
        for slot in range(PODS_PER_NODE):
            limits = {"cpu": "2", "memory": "8Gi"} | ({nodes.GPU: 1} if slot < held else {})
            pod = {
                "metadata": {"name": f"pod-{index}-{slot}", "labels": {"app": "training"}},
                "spec": {"nodeName": name, "containers": [nodes.container("main", limits)]},
            }
            admin.request("POST", "/api/v1/namespaces/default/pods", pod)
        return 8 - held

    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(add, indices, [random.randint(0, PODS_PER_NODE) for _ in indices]))


def output(command: list, variables: dict[str, str]) -> str:
    return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def skypilot_server(sky: Path, variables: dict[str, str]) -> Iterator[None]:
    """Already running and warm, which is SkyPilot's best case."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [sky, "api", "start", "--foreground"], env=variables, start_new_session=True, **quiet
    ) as server:
        try:
            wait_for(lambda: f":{SKYPILOT_PORT:04X} " in Path("/proc/net/tcp").read_text())
            output([sky, "check", "kubernetes"], variables)
            output([sky, "gpus", "list", "--infra", "k8s/test"], variables)
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def _bare_list(admin):
    """The server's own time: the pods as they come, neither unzipped nor decoded."""
    settings = admin.client.configuration
    headers = {one["key"]: one["value"] for one in settings.auth_settings().values()} | {"Accept-Encoding": "gzip"}
    began = time.perf_counter()
    pool = admin.client.rest_client.pool_manager
    assert pool.request("GET", f"{settings.host}/api/v1/pods", headers=headers, decode_content=False).status == 200
    return {"loaded": time.perf_counter() - began}


def _compare(report, admin, count, free, variables, rounds):
    def in_process(python, libraries, setup):
        def calls(code, number):
            figures = json.loads(output([python, "-c", code + _MEASURE, str(number)], variables).splitlines()[-1])
            assert figures.pop("free") == [free], "the count is wrong"
            return figures

        return calls(setup, 2) | {"loaded": calls(libraries + setup, 1)["first"]}

    def command(*words):
        began = time.perf_counter()
        text = output([*words, "--infra", "k8s/test"], variables)
        assert str(free) in text.replace(",", ""), text
        return {"first": time.perf_counter() - began}

    sides = {
        "peer": lambda: in_process(SKYPILOT_PYTHON, _SKYPILOT_LIBRARIES, _SKYPILOT),
        "magic": lambda: in_process(sys.executable, _OUR_LIBRARIES, _MAGIC),
        "python": lambda: in_process(sys.executable, _OUR_LIBRARIES, _PYTHON),
        "script": lambda: command(SKYPILOT_PYTHON.with_name("sky"), "gpus", "list"),
        "acc": lambda: command(ACC, "avail"),
        "floor": lambda: _bare_list(admin),
    }
    figures, work = medians(sides, rounds), f"Availability of {count:,} nodes"
    report.row(
        f"{work} and {count * PODS_PER_NODE:,} pods", figures["first"], {"magic": 2, "python": 2, "acc": 3}, rounds
    )
    report.row(f"{work}, libraries already imported", figures["loaded"], 2, rounds)
    report.note(f"The bare list of {count * PODS_PER_NODE:,} pods", duration(figures["loaded"]["floor"]))
    report.row(f"{work}, repeated", figures["again"], 20, rounds)
    report.row(f"{work}, peak memory", figures["mib"], 1, rounds, show=lambda mib: f"{mib:,.0f} MiB")


def run(report):
    assert not rig.lacking(), rig.lacking()
    with tempfile.TemporaryDirectory() as home, rig.started(Path(home), nodes=0) as kubeconfig:
        admin, made, free = rig.Admin(kubeconfig), 0, 0
        admin.create("ServiceAccount", "default", "default")
        variables = os.environ | {"HOME": home, "KUBECONFIG": str(kubeconfig), "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
        variables["PATH"] += f":{rig.TOOLS}/tools/conda/bin"
        # Its commands may start a second server, outside the first one's process group.
        with peer_processes() as marked, skypilot_server(SKYPILOT_PYTHON.with_name("sky"), variables | marked):
            for count, rounds in report.sizes([(1000, 3)], [(10_000, 1)]):
                free, made = free + _populate(admin, range(made, count)), count
                _compare(report, admin, count, free, variables | marked, rounds)
