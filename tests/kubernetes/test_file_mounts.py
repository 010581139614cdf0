"""`file_mounts` on real kubelets, whose CSI drivers are stand-ins in front of a real S3 server."""

import contextlib
import json
import os
from pathlib import Path

import pytest

import acc_jupyter as acc
from acc_jupyter.providers.kubernetes import condition
from acc_jupyter.providers.kubernetes.storage import DRIVERS
from tests import storage, support, task_cycle
from tests.kubernetes import nodes, rig

QUICK = {"infra": "k8s", "image_id": rig.IMAGE, "framework": "none", "ray": False, "name": "files"}
_THIS_END = "10.200.0.2"


@pytest.fixture(scope="module")
def s3(admin, tmp_path_factory):
    if "ACC_TEST_KUBECONFIG" in os.environ:
        pytest.skip("the nodes must reach this machine's programs and S3 server")
    with storage.s3_server(tmp_path_factory.mktemp("s3"), _THIS_END) as server:
        yield server


@pytest.fixture(scope="module")
def _plugins(admin, s3):
    settings = {"PROVIDER": "Other", "ENDPOINT": s3.endpoint} | {name[4:]: value for name, value in s3.keys.items()}
    container = {
        "name": "driver",
        "image": rig.IMAGE,
        "command": ["python", "-c", Path(__file__).with_name("csi_driver.py").read_text(), str(storage.RCLONE)],
        "env": [{"name": f"RCLONE_S3_{name}", "value": value} for name, value in settings.items()],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "kubelet", "mountPath": "/var/lib/kubelet", "mountPropagation": "Bidirectional"}],
    }
    pod = {"hostNetwork": True, "containers": [container]}
    pod["volumes"] = [{"name": "kubelet", "hostPath": {"path": "/var/lib/kubelet"}}]
    with admin.namespace() as namespace:
        for name in ("node-1", "node-2"):
            admin.create("Pod", name, namespace, spec=pod | {"nodeName": name})
            path = f"/apis/storage.k8s.io/v1/csinodes/{name}"
            support.wait_for(lambda path=path: len(admin.request("GET", path)["spec"]["drivers"] or ()) == 2)
        yield


@contextlib.contextmanager
def driver(admin, store):
    modes = ["Persistent", "Ephemeral"] if store == "gcs" else ["Persistent"]
    admin.create("CSIDriver", DRIVERS[store], spec={"attachRequired": False, "volumeLifecycleModes": modes})
    try:
        yield
    finally:
        admin.delete("CSIDriver", DRIVERS[store])


@pytest.fixture(autouse=True)
def _own_folder(namespace, acc_home, tmp_path, monkeypatch):
    storage.forget_own_accounts(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.timeout(600)
def test_skypilots_tpu_example_runs_on_other_tpus_than_it_names(admin, namespace, s3, _plugins, tmp_path):
    def as_asked():
        (pod,), (volume,) = admin.pods(namespace), admin.items("PersistentVolume")
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {nodes.TPU: "4"}
        assert pod["spec"]["securityContext"]["runAsNonRoot"] and s3.secret not in json.dumps([pod, volume])

    flags = ["--infra", "k8s", "--gpus", "tpu-v5-lite-podslice:4", "--image-id", rig.IMAGE]
    with driver(admin, "s3"), nodes.real_slice(admin, hosts=1):
        task_cycle.run_example(s3, flags, devices=4, while_up=as_asked)
    support.wait_for(lambda: not admin.items("PersistentVolume") + admin.items("PersistentVolumeClaim", namespace))
    assert admin.ours(namespace) == []


def test_files_and_buckets_reach_pods_that_are_not_root(admin, namespace, s3, _plugins, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a").write_text("1")
    (tmp_path / "data" / "results").mkdir()
    (tmp_path / "data" / "results" / "b").write_text("an old copy, which must not replace the bucket's")
    bucket = s3.bucket({"in/b": "2"})
    placed = {"/data": "data", "/etc/a.conf": "data/a", "~/.netrc": "data/a", "/tmp/x/y": "data"}
    placed |= {"~/in": {"source": f"gs://{bucket}/in"}, "out": {"source": f"s3://{bucket}/out"}}
    placed["/data/results"] = {"source": f"s3://{bucket}/in"}
    with driver(admin, "gcs"), driver(admin, "s3"):
        cluster = acc.launch(**QUICK, num_nodes=2, file_mounts=placed)
        script = "cd ~/sky_workdir; cat /data/a /etc/a.conf ~/.netrc /tmp/x/y/a ~/in/b >out/$SKYPILOT_NODE_RANK"
        assert cluster.logs(cluster.submit(script).id) == 0
        assert s3.contents(bucket) == {"in/b": "2", "out/0": "11112", "out/1": "11112"}
        assert admin.pods(namespace)[0]["metadata"]["annotations"]["gke-gcsfuse/volumes"] == "true"

        with pytest.raises(acc.SpecError, match="at out, which cannot change"):
            acc.launch(**QUICK, num_nodes=2, file_mounts=placed | {"out": "data"})
        with pytest.raises(acc.SpecError, match="cannot be added to the running pods"):
            acc.launch(**QUICK, num_nodes=2, file_mounts=placed | {"more": {"source": f"s3://{bucket}"}})
        with pytest.raises(acc.LaunchError, match=r"(?s)/ is not writable.*%acc_down"):
            acc.launch(**QUICK, num_nodes=2, file_mounts=placed | {"/late": "data"})
        cluster.down()


def test_a_bucket_that_cannot_be_mounted_fails_the_launch(admin, namespace, s3, _plugins, tmp_path, monkeypatch):
    placed = {"/out": {"source": "s3://absent"}}
    with pytest.raises(acc.InfraError, match=r"does not have the CSI driver s3.csi.aws.com"):
        acc.launch(**QUICK, file_mounts=placed)
    monkeypatch.setitem(condition.PATIENCE, "absent mount", 0)
    with driver(admin, "s3"):
        with pytest.raises(acc.LaunchError, match=r"cannot be mounted.*the bucket does not exist"):
            acc.launch(**QUICK, file_mounts=placed)
        admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, admin.account(namespace))
        with pytest.raises(acc.InfraError, match="you lack `create` on `persistentvolumes` cluster-wide"):
            acc.launch(**QUICK, file_mounts=placed)
    assert admin.ours(namespace) == []
    support.wait_for(lambda: not admin.items("PersistentVolume"))


def test_a_privileged_pod_mounts_for_itself_and_sudo_asks_for_root(admin, namespace, s3, user):
    bucket = s3.bucket()
    powers = {"hostNetwork": True, "containers": [{"securityContext": {"privileged": True}}]}
    keys = {"envs": storage.MIRRORS | s3.variables, "kubernetes": {"pod_config": {"spec": powers}}}
    placed = {"/out": {"source": f"s3://{bucket}"}}
    acc.launch(**QUICK, **keys, file_mounts=placed, setup="id -u >/out/id").down()
    assert s3.contents(bucket) == {"id": "0\n"}

    for name, setup, uid in (("plain", "# sudo make\necho sudo x", 1000), ("root", "true && sudo apt update", 0)):
        record = user.create(name, setup=setup)
        assert admin.pods(namespace)[0]["spec"]["securityContext"]["runAsUser"] == uid
        user.provider.release(record)
