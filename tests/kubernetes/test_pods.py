"""What a launch creates, as the real API server and scheduler take it, on made-up nodes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from acc_jupyter.errors import LaunchError, QuotaExceeded, Unavailable
from acc_jupyter.providers.kubernetes import condition, lifecycle
from tests.kubernetes import rig
from tests.kubernetes.gateway import answer
from tests.kubernetes.nodes import CORES, GKE, GPU, NEURON, TPU, taint
from tests.kubernetes.user import User
from tests.support import wait_for


def placed(admin, namespace, count):
    def pods():
        found = [pod for pod in admin.pods(namespace) if pod["spec"].get("nodeName")]
        return len(found) == count and found

    return wait_for(pods)


def variables(pod, *prefixes):
    return {
        one["name"]: one["value"] for one in pod["spec"]["containers"][0]["env"] if one["name"].startswith(prefixes)
    }


def pool(pod):
    return pod["spec"]["nodeName"].rpartition("-")[0]


def on_gke(head):
    if "cluster-autoscaler-status" in head:
        return answer(403, "forbidden")
    return answer(200, {"gitVersion": "v1.34.1-gke.100"}) if head.startswith("GET /version") else None


@pytest.mark.parametrize(
    ("accelerator", "label", "topology", "hosts", "chips"),
    [
        ("v3-8", "tpu-v3-device", "2x2", 1, 4),
        ("v3-32", "tpu-v3-slice", "4x4", 4, 4),
        ("v4-16", "tpu-v4-podslice", "2x2x2", 2, 4),
        ("v5e-1", "tpu-v5-lite-podslice", "1x1", 1, 1),
        ("v5e-8", "tpu-v5-lite-device", "2x4", 1, 8),
        ("v5p-16", "tpu-v5p-slice", "2x2x2", 2, 4),
        ("v6e-16", "tpu-v6e-slice", "4x4", 4, 4),
        ("tpu7x-16", "tpu7x", "2x2x2", 2, 4),
    ],
)
def test_every_generation_lands_on_one_whole_slice(
    user, fleet, admin, namespace, accelerator, label, topology, hosts, chips
):
    fleet.hold(fleet.slice(label, topology, "taken", hosts, chips)[0], {TPU: chips})
    fleet.slice(label, topology, "free", hosts, chips)
    user.create(accelerators=accelerator)
    for rank, pod in enumerate(placed(admin, namespace, hosts)):
        assert pool(pod) == "free"
        assert pod["spec"]["nodeSelector"] == {GKE + "gke-tpu-accelerator": label, GKE + "gke-tpu-topology": topology}
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {TPU: str(chips)}
        assert variables(pod, "TPU_WORKER_ID") == {"TPU_WORKER_ID": str(rank)}
        assert bool(variables(pod, "TPU_PROCESS_ADDRESSES")) == (label == "tpu7x")


def test_the_exact_environment_of_two_slices(user, fleet, admin, namespace):
    for name in "abc":
        fleet.slice("tpu-v5p-slice", "2x2x2", name, 2)
    record = user.create(accelerators="v5p-16", num_nodes=2)
    pods, service = placed(admin, namespace, 4), f"acc-train-{record.id}"
    assert pool(pods[0]) == pool(pods[1]) != pool(pods[2]) == pool(pods[3])
    assert [(pod["spec"]["hostname"], pod["spec"]["subdomain"]) for pod in pods] == [
        (f"host-{n}", service) for n in range(4)
    ]
    assert [variables(pod, "TPU", "MEGASCALE", "ACC_RANK") for pod in pods] == [
        {
            "ACC_RANK": rank,
            "TPU_NAME": f"train-{index}",
            "TPU_WORKER_ID": worker,
            "TPU_WORKER_HOSTNAMES": f"host-{first}.{service},host-{second}.{service}",
            "MEGASCALE_NUM_SLICES": "2",
            "MEGASCALE_SLICE_ID": index,
            "MEGASCALE_COORDINATOR_ADDRESS": f"host-0.{service}",
            "MEGASCALE_PORT": "8081",
        }
        for rank, index, worker, first, second in ("00001", "10101", "21023", "31123")
    ]


def test_one_inferentia_is_one_neuron_device_and_no_gpu(user, fleet, admin, namespace):
    fleet.add({"node.kubernetes.io/instance-type": "inf2.xlarge"}, {NEURON: 1, CORES: 2})
    record = user.create(accelerators="Inferentia2")
    (pod,) = placed(admin, namespace, 1)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {NEURON: "1"}
    assert (record.site.shape.chips, record.site.shape.devices) == (1, 2)


def test_gpus_on_several_spot_nodes(user, fleet, admin, namespace):
    fleet.h100()
    spot = {fleet.h100(labels={GKE + "gke-spot": "true"}, taints=[taint(GKE + "gke-spot", "true")]) for _ in range(2)}
    user.create(accelerators="H100:8", num_nodes=2, use_spot=True)
    assert {pod["spec"]["nodeName"] for pod in placed(admin, namespace, 2)} == spot


def test_pods_meet_the_restricted_standard_and_hold_no_secret(admin, tmp_path, monkeypatch):
    with admin.namespace(**{"pod-security.kubernetes.io/enforce": "restricted"}) as namespace:
        monkeypatch.setenv("KUBECONFIG", str(admin.write_kubeconfig(tmp_path / "kubeconfig", namespace)))
        user = User(rig.IMAGE, owner="Ada L., <ada@example.com>")
        envs = {"PIP_INDEX_URL": "https://me:hunter2@mirror/simple"}
        record = user.create("a.b_c", envs=envs, secrets={"HF_TOKEN": "hf_abc"})
        written = json.dumps(admin.pods(namespace))
        assert "PIP_INDEX_URL" in written
        assert not any(secret in written for secret in ("hunter2", "hf_abc", record.key))
        with pytest.raises(LaunchError, match="violates PodSecurity"):
            user.create("root", kubernetes={"pod_config": {"spec": {"securityContext": {"runAsUser": 0}}}})


def test_pod_config_and_volumes_are_merged(user, admin, namespace):
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    admin.create("PersistentVolumeClaim", "datasets", namespace, spec=claim)
    admin.create("ResourceQuota", "team", namespace, spec={"hard": {"limits.memory": "64Gi"}})
    wait_for(lambda: admin.items("ResourceQuota", namespace)[0]["status"].get("used"))
    helper = {"name": "helper", "image": "helper", "resources": {"limits": {"memory": "1Gi"}}}
    pod_config = {
        "metadata": {"annotations": {"team": "vision"}},
        "spec": {"containers": [{"env": [{"name": "A", "value": "1"}]}, helper], "imagePullSecrets": [{"name": "hub"}]},
    }
    user.create(volumes={"/data": "datasets"}, labels={"cost": "research"}, kubernetes={"pod_config": pod_config})
    (pod,) = admin.pods(namespace)
    (container,) = pod["spec"]["containers"]
    assert (pod["metadata"]["annotations"]["team"], pod["metadata"]["labels"]["cost"]) == ("vision", "research")
    assert {"name": "A", "value": "1"} in container["env"]
    assert [(one["name"], one["restartPolicy"]) for one in pod["spec"]["initContainers"]] == [("helper", "Always")]
    assert container["resources"]["limits"] == {"memory": "2Gi"}
    sources = {volume.pop("name"): volume for volume in pod["spec"]["volumes"]}
    mounts = {mount["mountPath"]: sources[mount["name"]] for mount in container["volumeMounts"]}
    assert mounts["/data"] == {"persistentVolumeClaim": {"claimName": "datasets"}}
    assert mounts["/dev/shm"] == {"emptyDir": {"medium": "Memory"}}


def test_two_who_race_for_a_slice_never_hold_half_each(user, fleet, admin, namespace, monkeypatch):
    fleet.slice("tpu-v6e-slice", "4x4", "only", 4)
    monkeypatch.setitem(condition.PATIENCE, "scheduler", 0)
    with admin.namespace() as elsewhere:
        places = (namespace, elsewhere)
        requests = [user.prepare(accelerators="v6e-16", kubernetes={"namespace": place}) for place in places]
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda request: user.provider.create(*request), requests))

        def held():
            counts = [sum("nodeName" in pod["spec"] for pod in admin.pods(place)) for place in places]
            return sum(counts) == 4 and counts

        counts = wait_for(held)
        assert sorted(counts) == [0, 4]
        assert isinstance(user.until(requests[counts.index(0)][0], "failed").error, Unavailable)


def test_of_two_who_hold_a_node_each_the_younger_gives_way(user, fleet, admin, namespace, monkeypatch):
    monkeypatch.setitem(condition.PATIENCE, "scheduler", 0)
    first, second = fleet.h100(), fleet.h100()
    elder, younger = (user.prepare(name, accelerators="H100:8", num_nodes=2) for name in "ab")
    admin.patch("Node", second, spec={"unschedulable": True})
    user.provider.create(*elder)
    user.provider.create(*younger)
    pods = admin.pods(namespace)
    binding = {"metadata": {"name": pods[2]["metadata"]["name"]}, "target": {"name": second}}
    admin.request("POST", f"/api/v1/namespaces/{namespace}/bindings", body=binding)
    assert [pod["spec"]["nodeName"] for pod in placed(admin, namespace, 2)] == [first, second]
    user.until(younger[0], "failed", "found no node")
    user.until(elder[0], "pending", "No node fits yet")


def test_names_are_per_owner_and_claimed_once(user, admin, namespace):
    other = User(rig.IMAGE, owner="bob")
    request = user.prepare(cpus=0.1)
    for _ in range(2):
        user.provider.create(*request)
    theirs, again = other.create(cpus=0.1), user.prepare(cpus=0.1)
    with pytest.raises(LaunchError, match="already have a cluster called train"):
        user.provider.create(*again)
    user.provider.release(again[0])
    assert len(admin.pods(namespace)) == 2
    assert user.provider.clusters("", "ada") == [request[0]]
    user.provider.release(request[0])
    assert (user.provider.clusters("", "ada"), other.provider.clusters("", "bob")) == ([], [theirs])


def test_a_quota_used_up_after_the_check_leaves_nothing(user, admin, namespace):
    request = user.prepare(num_nodes=2, cpus=0.1)
    admin.create("ResourceQuota", "team", namespace, spec={"hard": {"pods": "1"}})
    wait_for(lambda: admin.items("ResourceQuota", namespace)[0]["status"].get("used"))
    with pytest.raises(QuotaExceeded, match="exceeded quota: team"):
        user.provider.create(*request)
    user.provider.release(request[0])
    assert admin.ours(namespace) == []


def test_pods_that_never_start_are_deleted_with_no_client(user, admin, namespace, monkeypatch):
    monkeypatch.setattr(lifecycle, "START_SECONDS", 3)
    record = user.create(image_id="docker:127.0.0.1:1/absent:1", num_nodes=2, cpus=0.1)
    wait_for(lambda: not admin.ours(namespace))
    assert user.provider.inspect(record).state == "gone"


def test_scale_from_zero_is_followed_until_the_autoscaler_gives_up(user, fleet, gateway, admin, namespace):
    gateway.rule = on_gke
    record = user.create(accelerators="v5p-8", reservation="projects/lab/reservations/ours")
    (pod,) = admin.pods(namespace)
    assert pod["spec"]["nodeSelector"] == {
        GKE + "gke-tpu-accelerator": "tpu-v5p-slice",
        GKE + "gke-tpu-topology": "2x2x1",
        GKE + "reservation-name": "ours",
        GKE + "reservation-project": "lab",
        GKE + "reservation-affinity": "specific",
    }
    assert not user.until(record, "pending", "No node fits yet").patient
    admin.tell(pod, "TriggeredScaleUp", "pod triggered scale-up: [{nap-tpu 0->1}]")
    assert user.until(record, "pending", "nap-tpu 0->1").patient
    admin.tell(pod, "FailedScaleUp", "reservation ours has no room")
    assert isinstance(user.until(record, "failed", "reservation ours has no room").error, Unavailable)


def test_flex_start_waits_for_a_node_that_is_added_later(user, fleet, gateway, admin, namespace):
    gateway.rule = on_gke
    record = user.create(accelerators="H100:8", flex_start=True)
    assert user.until(record, "pending", "Waiting for nodes").patient
    fleet.h100()
    node = fleet.h100(labels={GKE + "gke-flex-start": "true"}, taints=[taint(GKE + "gke-queued", "true")])
    assert placed(admin, namespace, 1)[0]["spec"]["nodeName"] == node


def test_karpenter_is_asked_for_the_instance_types_that_have_the_card(user, fleet, gateway, admin, namespace):
    groups = [
        {"name": name, "preferredVersion": {"groupVersion": f"{name}/v1"}}
        for name in ("karpenter.sh", "karpenter.k8s.aws")
    ]
    gateway.rule = lambda head: answer(200, {"groups": groups}) if head.startswith("GET /apis ") else None
    assert user.offer(accelerators="v6e-4").supply == "none"
    user.create(accelerators="L4")
    fleet.add({"node.kubernetes.io/instance-type": "g5.xlarge"}, {GPU: 1})
    node = fleet.add({"node.kubernetes.io/instance-type": "g6.xlarge"}, {GPU: 1})
    assert placed(admin, namespace, 1)[0]["spec"]["nodeName"] == node


def test_a_node_that_falls_silent_or_refuses_a_pod_is_named(user, fleet, admin, namespace):
    node, record = fleet.h100(), user.create(accelerators="H100")
    name = placed(admin, namespace, 1)[0]["metadata"]["name"]
    conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
    admin.patch("Pod", name, namespace, status={"phase": "Running", "conditions": conditions})
    user.until(record, "running", f"Node {node} has stopped reporting")
    refusal = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}
    admin.patch("Pod", name, namespace, status=refusal)
    assert isinstance(user.until(record, "gone", "no healthy devices").error, Unavailable)


def test_pod_config_can_leave_the_user_to_the_cluster(user, admin, namespace):
    user.create(kubernetes={"pod_config": {"spec": {"securityContext": {"runAsUser": None}}}})
    assert admin.pods(namespace)[0]["spec"]["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
