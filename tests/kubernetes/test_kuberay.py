"""`kuberay: true`, with the operator's part played by the test."""

import os
from pathlib import Path

import pytest
import ray
import yaml

import acc_jupyter as acc
from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes import condition
from tests import support
from tests.kubernetes import kuberay_operator, nodes, rig
from tests.support import wait_for

SCHEMA = Path(
    os.environ.get("ACC_TEST_RAYCLUSTER_CRD") or Path(__file__).parents[3] / "shared/data/ray.io_rayclusters.yaml"
)
KUBERAY = {"kubernetes": {"kuberay": True}}


@pytest.fixture(scope="module", autouse=True)
def _definition(admin):
    real = SCHEMA.exists() and yaml.load(SCHEMA.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    with admin.extension(real or rig.definition("ray.io", "v1", "RayCluster", "Namespaced")):
        yield


@pytest.mark.skipif(not SCHEMA.exists(), reason="needs KubeRay's schema: set ACC_TEST_RAYCLUSTER_CRD")
def test_kuberays_schema_takes_every_field(user, fleet, gateway, admin, namespace, monkeypatch):
    for name in "ab":
        fleet.slice("tpu-v6e-slice", "4x4", name, 4)
    gateway.rewrite = lambda line: line.replace("/rayclusters ", "/rayclusters?fieldValidation=Strict ")
    record = user.create(accelerators="v6e-16", num_nodes=2, **KUBERAY)
    (cluster,) = admin.items("RayCluster", namespace)
    assert cluster["spec"]["authOptions"]["mode"] == "token"
    assert [(group["replicas"], group["numOfHosts"]) for group in cluster["spec"]["workerGroupSpecs"]] == [(1, 4)] * 2
    (role,) = admin.items("Role", namespace)
    assert [(rule["verbs"], rule["resourceNames"]) for rule in role["rules"]] == [
        (["delete"], [cluster["metadata"]["name"]])
    ]

    user.until(record, "pending", "Waiting for the KubeRay operator")
    monkeypatch.setitem(condition.PATIENCE, "operator", 0)
    user.until(record, "failed", "has not created every pod")
    user.provider.release(record)
    assert admin.ours(namespace) == admin.items("RayCluster", namespace) == []


def test_it_is_refused_where_it_could_not_delete_itself(user, admin, namespace, tmp_path):
    who = admin.account(namespace, lambda kind, rules: [rule for rule in rules if "roles" not in rule["resources"]])
    admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, who)
    with pytest.raises(InfraError, match=r"`roles`.*lets it delete itself"):
        user.offer(**KUBERAY)


def test_its_templates_run_a_slice_that_deletes_itself_when_idle(admin, namespace, tmp_path, acc_home):
    admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, admin.account(namespace))
    spec = {"infra": "k8s", "accelerators": "tpu-v5e-8", "simulate": True, "image_id": rig.IMAGE, **KUBERAY}
    with nodes.real_slice(admin):
        cluster = acc.launch(spec, wait=False)
        kuberay_operator.create_pods(admin, admin.items("RayCluster", namespace)[0])
        assert cluster.run(support.GLOBAL_SUM, pull=["total"]).values == {"total": 28}
        assert sorted(node["Resources"].get("TPU", 0) for node in ray.nodes()) == [0, 4, 4]
        assert ray.get(ray.remote(lambda: os.environ["ACC_RANK"]).remote()) in "01"
        acc.launch(spec, autostop="2s", ray=False).disconnect()
        wait_for(lambda: not admin.items("RayCluster", namespace) and not admin.ours(namespace))
