"""An array through the Kubernetes tunnel, against Ray Client and bare bytes over `kubectl port-forward`."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import sides
from benchmarks.report import duration, medians
from benchmarks.transfers import OURS, Payload, receive
from tests.kubernetes import rig
from tests.support import wait_for

BARE_PORT, RAY_PORT = 9000, 10001
QUIET_RAY = sides.QUIET_RAY | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
BARE_SERVER = f"""
import socket, numpy as np
server = socket.create_server(("127.0.0.1", {BARE_PORT}))
while True:
    with server.accept()[0] as peer:
        if size := int.from_bytes(peer.recv(8, socket.MSG_WAITALL)):
            view = memoryview(np.empty(size, np.uint8))
            rest = view
            while rest := rest[peer.recv_into(rest[: 1 << 30], 0, socket.MSG_WAITALL) :]:
                pass
            peer.sendall(b".")
            peer.recv(1)
            peer.sendall(view)
            peer.recv(1)
            del view, rest
"""
PEER_POD = f"""
echo '{{}}' >~/ray_bootstrap_config.yaml  # or Ray looks for a cloud's metadata server
ray start --head --include-dashboard=false --ray-client-server-port={RAY_PORT} || exit
touch /tmp/ready && exec python -c "$0"
"""
# An object goes with the client that put it, so one script does both ways. It can put no more than 2 GiB at once.
RAY_CLIENT = f"""
import sys, time, numpy as np, ray
ray.init("ray://127.0.0.1:{RAY_PORT}")
ray.get(ray.put(np.zeros(1 << 17)))
marks = [time.time()]
array = np.load(sys.argv[1])
marks.append(time.time())
there = [ray.put(piece) for piece in np.split(array, array.nbytes >> 28)]
marks.append(time.time())
del array
back = [ray.get(piece) for piece in there]
marks.append(time.time())
np.save(sys.argv[2], back if len(back) > 1 else back[0])
print(*marks, time.time())
"""


def _bare(payload):
    array = np.load(payload.file)
    with socket.create_connection(("127.0.0.1", BARE_PORT)) as peer:
        began, size = time.perf_counter(), array.nbytes
        peer.sendall(size.to_bytes(8))
        peer.sendall(array.data)
        peer.recv(1)
        middle = time.perf_counter()
        peer.sendall(b".")
        back = receive(peer, size)
        seconds = {"Push": middle - began, "Pull": time.perf_counter() - middle}
    assert np.array_equal(back.view(array.dtype), array)
    return seconds


def _ray_client(payload):
    """As a script, each way also pays for the start and for its file."""
    began, command = time.time(), [sides.PEER_PYTHON, "-c", RAY_CLIENT, payload.file, payload.back]
    printed = subprocess.check_output(command, env=os.environ | QUIET_RAY)
    connected, loaded, put, got, saved = map(float, printed.split()[-5:])
    payload.check_file()
    as_script = {"Push, script": put - began, "Pull, script": connected - began + saved - put}
    return {"Push": put - loaded, "Pull": got - put} | as_script


@contextlib.contextmanager
def _port_forward(home: Path) -> Iterator[None]:
    kubectl = [rig.TOOLS / "tools/conda/bin/kubectl", "--cache-dir", home]
    command = [*kubectl, "port-forward", "peer", str(BARE_PORT), str(RAY_PORT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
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


def _compare(report, ours, payload, mib, rounds):
    figures = medians(
        {
            "peer": lambda: _ray_client(payload),
            **{name: lambda pair=pair: payload.in_notebook(ours, *pair) for name, pair in OURS.items()},
            "floor": lambda: _bare(payload),
            "acc": lambda: payload.with_acc(ours),
        },
        rounds,
    )
    for way in ("Push", "Pull"):
        times = figures[way] | {"script": figures[f"{way}, script"]["peer"]}
        report.row(f"{way} {mib:,} MiB through a Kubernetes tunnel", times, 2, rounds)
        share = times["floor"] / max(times["magic"], times["python"])
        report.note(
            f"{way} {mib:,} MiB of bare bytes over `kubectl port-forward`",
            f"{duration(times['floor'])}; we reach {share:.0%} of that speed, for a target of 70%",
        )


def run(report):
    assert not rig.lacking(), rig.lacking()
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kubeconfig = stack.enter_context(rig.started(home, nodes=1))
        os.environ["KUBECONFIG"] = str(kubeconfig)
        start_peer(rig.Admin(kubeconfig))
        stack.enter_context(_port_forward(home))
        ours = stack.enter_context(sides.our_notebook(f"infra: k8s\nimage_id: {rig.IMAGE}\nframework: none"))
        for mib, rounds in report.sizes([(256, 3)], [(2560, 1)]):
            _compare(report, ours, Payload(home, mib, repeats=1), mib, rounds)
