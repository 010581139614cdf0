"""Push and pull 256 MiB through the Kubernetes tunnel, against Ray Client and bare bytes over `kubectl port-forward`.

As root, in a network namespace with only loopback:

    python -m benchmarks.k8s_tunnel
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import acc_jupyter as acc
from acc_jupyter.providers.kubernetes import contexts, tunnel
from acc_jupyter.providers.kubernetes.api import api_for
from tests.kubernetes import rig
from tests.support import wait_for

SIZE = 256 * 2**20
BARE_PORT, RAY_PORT = 9000, 10001
QUIET_RAY = {"RAY_AUTH_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
QUIET_RAY |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GRPC_ENABLE_FORK_SUPPORT": "0"}
BARE_SERVER = f"""
import socket
server, buffer = socket.create_server(("127.0.0.1", {BARE_PORT})), bytearray({SIZE})
while True:
    with server.accept()[0] as peer:
        if peer.recv(1) == b"u":
            peer.recv_into(buffer, 0, socket.MSG_WAITALL)
            peer.sendall(buffer[-1:])
            peer.recv(1)
            peer.sendall(buffer)
            peer.recv(1)
"""
PEER_POD = f"""
echo '{{}}' >~/ray_bootstrap_config.yaml  # or Ray looks for a cloud's metadata server
ray start --head --include-dashboard=false --ray-client-server-port={RAY_PORT} || exit
touch /tmp/ready && exec python -c "$0"
"""
# In a process of its own, since a process has one Ray token.
RAY_CLIENT = f"""
import sys, time, numpy as np, ray
ray.init("ray://127.0.0.1:{RAY_PORT}")
array = np.random.default_rng(0).integers(0, 256, {SIZE}, np.uint8)
for _ in sys.stdin:
    began = time.perf_counter()
    there = ray.put(array)
    middle = time.perf_counter()
    back = ray.get(there)
    print(middle - began, time.perf_counter() - middle, flush=True)
    assert np.array_equal(back, array)
    del there
"""

Transfer = Callable[[], tuple[float, float]]


def timed(push: Callable[[], object], pull: Callable[[], object], array: np.ndarray) -> tuple[float, float]:
    began = time.perf_counter()
    push()
    middle = time.perf_counter()
    back = pull()
    ended = time.perf_counter()
    assert np.array_equal(back, array)
    return middle - began, ended - middle


def bare(connect: Callable[[], socket.socket], array: np.ndarray) -> tuple[float, float]:
    def push() -> None:
        peer.sendall(b"u")
        peer.sendall(array.data)
        peer.recv(1)

    def pull() -> np.ndarray:
        peer.sendall(b"d")
        back = np.empty_like(array)
        peer.recv_into(back.data, 0, socket.MSG_WAITALL)
        return back

    with connect() as peer:
        return timed(push, pull, array)


@contextlib.contextmanager
def running(command: list) -> Iterator[subprocess.Popen]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | QUIET_RAY, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def start_peer(admin: rig.Admin) -> None:
    container = {
        "name": "peer",
        "image": rig.IMAGE,
        "command": ["sh", "-c", PEER_POD, BARE_SERVER],
        "env": [{"name": name, "value": value} for name, value in QUIET_RAY.items()],
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "readinessProbe": {
            "exec": {"command": ["test", "-e", "/tmp/ready"]},
            "periodSeconds": 1,
            "failureThreshold": 99,
        },
    }
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    admin.create("Pod", "peer", "default", spec={"containers": [container], "volumes": volumes})
    wait_for(lambda: admin.items("Pod", "default")[0]["status"].get("containerStatuses", [{}])[0].get("ready"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    array = np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kubeconfig = stack.enter_context(rig.started(home, nodes=1))
        os.environ |= {"KUBECONFIG": str(kubeconfig), "ACC_HOME": str(home)}
        start_peer(rig.Admin(kubeconfig))
        cluster = stack.enter_context(acc.launch(name="bench", infra="k8s", image_id=rig.IMAGE, framework="none"))
        kubectl = [
            rig.TOOLS / "tools/conda/bin/kubectl",
            "--cache-dir",
            home,
            "port-forward",
            "peer",
            str(BARE_PORT),
            str(RAY_PORT),
        ]
        stack.enter_context(running(kubectl)).stdout.readline()
        ray_client = stack.enter_context(running([sys.executable, "-c", RAY_CLIENT]))

        def through_ray() -> tuple[float, float]:
            print(file=ray_client.stdin, flush=True)
            push, pull = map(float, ray_client.stdout.readline().split())
            return push, pull

        api = api_for(contexts.named(""))
        ways: dict[str, Transfer] = {
            "`%acc_push`, `%acc_pull`": lambda: timed(lambda: cluster.push(x=array), lambda: cluster.pull("x"), array),
            "Ray Client over `kubectl port-forward`": through_ray,
            "Bare bytes over our tunnel": lambda: bare(
                lambda: tunnel.forward(api, "default", "peer", BARE_PORT), array
            ),
            "Bare bytes over `kubectl port-forward`": lambda: bare(
                lambda: socket.create_connection(("127.0.0.1", BARE_PORT)), array
            ),
        }
        seconds = defaultdict(list)
        for _ in range(rounds + 1):
            for name, transfer in ways.items():
                seconds[name].append(transfer())
    print("| Median MB/s | Up | Down |\n|---|---|---|")
    for name, pairs in seconds.items():
        up, down = (SIZE / 1e6 / statistics.median(column) for column in zip(*pairs[1:], strict=True))  # one warms up
        print(f"| {name} | {up:.0f} | {down:.0f} |")


if __name__ == "__main__":
    main()
