"""Kueue itself is not here. Its objects are real ones in the API server, and the test plays its controller."""

import pytest

from acc_jupyter.errors import SpecError
from tests.kubernetes.gateway import answer
from tests.kubernetes.nodes import TPU
from tests.kubernetes.rig import definition

GROUP = "kueue.x-k8s.io"


@pytest.fixture(scope="module")
def kueue(admin):
    kinds = {"LocalQueue": "Namespaced", "Workload": "Namespaced", "ClusterQueue": "Cluster"}
    with admin.extension(*(definition(GROUP, "v1beta2", *pair) for pair in kinds.items())):
        flavor = {
            "name": "v6e",
            "resources": [{"name": "cpu", "nominalQuota": 99}, {"name": TPU, "nominalQuota": "32"}],
        }
        status = {
            "pendingWorkloads": 3,
            "flavorsReservation": [{"name": "v6e", "resources": [{"name": TPU, "total": "20"}]}],
        }
        admin.create("ClusterQueue", "shared", spec={"resourceGroups": [{"flavors": [flavor]}]}, status=status)
        yield


@pytest.fixture
def queue(kueue, admin, namespace):
    admin.create("LocalQueue", "research", namespace, spec={"clusterQueue": "shared"})


def test_availability_has_the_queues_quota(user, queue, admin, namespace, tmp_path):
    admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, admin.account(namespace))
    assert user.provider.inventory("test").notes == [
        "k8s/test: queue research: 12 of 32 google.com/tpu free in v6e; 3 waiting."
    ]


def test_a_queue_that_does_not_exist_is_refused(user, queue):
    with pytest.raises(SpecError, match="Did you mean 'research'"):
        user.offer(kubernetes={"queue": "reserch"})


def test_a_busy_slice_is_waited_for_in_line(user, queue, fleet, gateway, admin, namespace):
    fleet.hold(fleet.slice("tpu-v6e-slice", "2x4", "pool", 2)[0], {TPU: 4})
    gate = {"spec": {"schedulingGates": [{"name": f"{GROUP}/admission"}]}}  # as Kueue's webhook adds it
    record = user.create(accelerators="v6e-8", kubernetes={"queue": "research", "priority": "high", "pod_config": gate})
    group, pods = f"acc-train-{record.id}", admin.pods(namespace)
    assert len(pods) == 2
    for pod in pods:
        written = pod["metadata"]["labels"] | pod["metadata"]["annotations"]
        assert {key.removeprefix(f"{GROUP}/"): value for key, value in written.items() if GROUP in key} == {
            "queue-name": "research",
            "priority-class": "high",
            "pod-group-name": group,
            "pod-group-total-count": "2",
            "retriable-in-group": "false",
        }

    short = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for google.com/tpu"}
    admin.create("Workload", group, namespace, status={"conditions": [short]})
    line = {"items": [{"metadata": {"name": name}, "positionInClusterQueue": n} for n, name in enumerate(["x", group])]}
    gateway.rule = lambda head: answer(200, line) if "/localqueues/research/pendingworkloads" in head else None
    waiting = user.provider.inspect(record)
    assert (waiting.state, waiting.patient) == ("pending", True)
    assert waiting.detail == f"Waiting in queue research, number 2 in line: {short['message']}"

    user.provider.release(record)
    assert admin.items("Workload", namespace) == admin.ours(namespace) == []
