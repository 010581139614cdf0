"""Availability on 1,000 nodes and 5,000 pods in a real API server, against SkyPilot in the same run.

As root, in a network namespace with only loopback, with SkyPilot in an environment of its own:

    python -m benchmarks.availability PEERS/bin/python
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.kubernetes import nodes, rig
from tests.support import wait_for

NODES, PODS_PER_NODE, HELD_PER_NODE = 1000, 5, 3
FREE = NODES * (8 - HELD_PER_NODE)
SKYPILOT_PORT = 46580

# Both import libraries at their first call, so that call is timed twice: as it is, and with these loaded before.
LIBRARIES = {"ours": "import kubernetes.client.rest", "SkyPilot": "import pandas, kubernetes.client.api.core_v1_api"}
OURS = """
from acc_jupyter.providers.kubernetes.provider import Kubernetes
from acc_jupyter.spec import Config
free = lambda: sum(row.free for row in Kubernetes(Config()).inventory("test").stock)
"""
SKYPILOT = """
from sky.catalog.kubernetes_catalog import list_accelerators_realtime
from sky.utils import annotations
def free():
    annotations.clear_request_level_cache()  # As its server does for each request, or the answer would be stale.
    return sum(list_accelerators_realtime(True, None, "test", None)[2].values())
"""
MEASURE = """
import json, time
seconds, answers = [], set()
for _ in range(4):
    began = time.perf_counter()
    answers.add(free())
    seconds.append(time.perf_counter() - began)
    if len(seconds) == 1:
        peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"first": seconds[0], "repeat": sorted(seconds[1:])[1], "mib": peak / 1024, "free": list(answers)}))
"""


def populate(admin: rig.Admin) -> None:
    admin.create("ServiceAccount", "default", "default")

    def add(index: int) -> None:
        name = f"node-{index}"
        labels = {nodes.GKE + "gke-accelerator": "nvidia-h100-80gb", nodes.GKE + "gke-nodepool": f"pool-{index // 50}"}
        admin.request("POST", "/api/v1/nodes", nodes.node(name, labels, {nodes.GPU: 8}))
        for slot in range(PODS_PER_NODE):
            limits = {"cpu": "2", "memory": "8Gi"} | ({nodes.GPU: 1} if slot < HELD_PER_NODE else {})
            pod = {
                "metadata": {"name": f"pod-{index}-{slot}", "labels": {"app": "training"}},
                "spec": {"nodeName": name, "containers": [nodes.container("main", limits)]},
            }
            admin.request("POST", "/api/v1/namespaces/default/pods", pod)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(NODES)))


def output(command: list, variables: dict[str, str]) -> str:
    return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def in_process(python: Path | str, setup: str, variables: dict[str, str]) -> dict[str, float]:
    result = json.loads(output([python, "-c", setup + MEASURE], variables).splitlines()[-1])
    assert result.pop("free") == [FREE], "the count is wrong"
    return result


def on_command_line(command: list, variables: dict[str, str]) -> float:
    began = time.perf_counter()
    text = output(command, variables)
    assert str(FREE) in text.replace(",", ""), text
    return time.perf_counter() - began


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
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the Python that has skypilot[kubernetes]")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sky = arguments.peer.with_name("sky")
    with tempfile.TemporaryDirectory() as home, rig.started(Path(home), nodes=0) as kubeconfig:
        populate(rig.Admin(kubeconfig))
        variables = os.environ | {"HOME": home, "ACC_HOME": home, "KUBECONFIG": str(kubeconfig)}
        variables |= {
            "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
            "PATH": f"{os.environ['PATH']}:{rig.TOOLS}/tools/conda/bin",
        }
        tools = {
            "ours": (sys.executable, OURS, [Path(sys.executable).with_name("acc"), "avail", "--infra", "k8s/test"]),
            "SkyPilot": (arguments.peer, SKYPILOT, [sky, "gpus", "list", "--infra", "k8s/test"]),
        }
        rounds: dict[str, list[dict[str, float]]] = {name: [] for name in tools}
        with skypilot_server(sky, variables):
            for _ in range(arguments.rounds + 1):
                for name, (python, setup, command) in tools.items():
                    figures = in_process(python, setup, variables)
                    figures["loaded"] = in_process(python, LIBRARIES[name] + setup, variables)["first"]
                    rounds[name].append(figures | {"command": on_command_line(command, variables)})
    print("| Median | acc_jupyter | SkyPilot | Ratio |\n|---|---|---|---|")
    titles = {
        "first": "First call, s",
        "loaded": "First call, libraries loaded, s",
        "repeat": "Repeated, s",
        "command": "Command line, s",
        "mib": "Peak MiB",
    }
    for key, title in titles.items():
        ours, theirs = (statistics.median(one[key] for one in rounds[name][1:]) for name in tools)  # one warms up
        print(f"| {title} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
