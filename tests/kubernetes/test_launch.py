"""Whole launches of a two-host slice on real kubelets."""

import json
import re
import subprocess
import sys
import threading
import zipfile
from importlib.metadata import requires

import pytest

import acc_jupyter as acc
from acc_jupyter import state
from acc_jupyter.errors import KernelDied
from tests import support
from tests.kubernetes import nodes, rig
from tests.support import wait_for

SLICE = {"infra": "k8s", "accelerators": "tpu-v5e-8", "simulate": True, "image_id": rig.IMAGE}


@pytest.fixture(scope="module", autouse=True)
def _slice(admin):
    with nodes.real_slice(admin):
        yield


def test_a_slice_works_through_a_tunnel_that_breaks(admin, namespace, gateway, acc_home):
    cluster = acc.launch(
        SLICE, name="train", envs={"A": "$(b)"}, secrets={"HF_TOKEN": "hf_s3cret"}, setup="touch ~/set"
    )
    assert [(row["accelerator"], row["total"], row["free"]) for row in acc.availability(infra="k8s").to_dicts()] == [
        ("tpu-v5e-8", 1, 0)
    ]
    assert cluster.run(support.GLOBAL_SUM, pull=["total"]).values == {"total": 28}
    cluster.run(
        "import os, socket\n"
        "peers = [socket.gethostbyname(name) for name in os.environ['TPU_WORKER_HOSTNAMES'].split(',')]\n"
        "open('/tmp/tpu_logs/log', 'w').close()\n"
        "was_set_up = os.path.exists(os.path.expanduser('~/set'))\n"
        "seen = peers, os.getuid(), os.environ['A'], os.environ['HF_TOKEN'], was_set_up"
    )
    pods = admin.pods(namespace)
    assert (
        cluster.pull("seen", hosts="all")
        == [([pod["status"]["podIP"] for pod in pods], 1000, "$(b)", "hf_s3cret", True)] * 2
    )
    assert "hf_s3cret" not in json.dumps(pods)

    def cut_once_the_cell_runs():
        wait_for(lambda: cluster.describe().busy)
        gateway.cut()

    tunnels = sum("portforward" in line for line in gateway.requests)
    cluster.run("n = 0")
    (cutter := threading.Thread(target=cut_once_the_cell_runs)).start()
    result = cluster.run("import time\nfor i in range(20):\n    print(i); time.sleep(0.15)\nn += 1")
    cutter.join()
    assert result.stdout == ["".join(f"{i}\n" for i in range(20))] * 2
    assert cluster.pull("n", hosts="all") == [1, 1]
    assert sum("portforward" in line for line in gateway.requests) > tunnels

    assert acc.launch(SLICE, name="train").pull("n") == 1

    admin.delete("Pod", pods[1]["metadata"]["name"], namespace)
    with pytest.raises(KernelDied, match=f"Pod {pods[1]['metadata']['name']} was deleted"):
        cluster.run("import time; time.sleep(600)")
    assert cluster.status().state == "failed"
    cluster.down()
    assert admin.ours(namespace) == []


def test_without_simulate_the_launch_fails_for_want_of_devices(admin, namespace, acc_home, tmp_path):
    # An empty libtpu satisfies pip. The real one would ask a cloud's metadata server for its chips.
    version = next(re.match(r"libtpu==([0-9.]*[0-9])", line)[1] for line in requires("jax") if "libtpu==" in line)
    (wheel := tmp_path / "work" / f"libtpu-{version}-py3-none-any.whl").parent.mkdir()
    contents = {
        "METADATA": f"Metadata-Version: 2.1\nName: libtpu\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in contents.items():
            archive.writestr(f"libtpu-{version}.dist-info/{name}", text)
    with pytest.raises(acc.LaunchError, match="Unable to initialize backend 'tpu'") as failure:
        acc.launch(SLICE, simulate=False, workdir=str(wheel.parent), pip=[f"./{wheel.name}"], envs=rig.offline())
    print(failure.value)
    assert admin.ours(namespace) == state.names() == []


def test_the_time_limit_frees_a_slice_with_the_notebook_killed_during_the_launch(admin, namespace, acc_home):
    launch = f"import acc_jupyter as acc; acc.launch({SLICE | {'time_limit': '15s', 'name': 'orphan'}})"
    with subprocess.Popen([sys.executable, "-c", launch]) as notebook:
        wait_for(lambda: len(admin.pods(namespace)) == 2)
        notebook.kill()
    wait_for(lambda: {pod["status"]["phase"] for pod in admin.pods(namespace)} == {"Succeeded"})
    assert acc.availability(infra="k8s")[0].free == 1
    assert "orphan has ended. Its `time_limit` ran out" in repr(acc.clusters())
    assert admin.ours(namespace) == []
