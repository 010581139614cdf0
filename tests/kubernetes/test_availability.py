"""What `%acc_avail` counts, on made-up nodes in a real API server."""

import contextlib

import pytest

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes import api, mirror, provider
from tests.kubernetes.gateway import SILENCE, Gateway, answer
from tests.kubernetes.nodes import CORES, GKE, GPU, NEURON, TPU, container, taint
from tests.support import wait_for

TYPE = "node.kubernetes.io/instance-type"


def counts(stock):
    return {name: (row.total, row.free) for name, row in stock.items()}


def test_slices_count_whole(user, fleet):
    fleet.slice("tpu-v6e-slice", "4x4", "free", 4)
    fleet.slice("tpu-v6e-slice", "4x4", "sick", 4, ready=False)
    fleet.slice("tpu-v6e-slice", "4x4", "short", 3)
    fleet.slice("tpu-v6e-slice", "4x4", "chipped", 4, allocatable={TPU: "3"})
    fleet.hold(fleet.slice("tpu-v6e-slice", "4x4", "shared", 4)[0], {TPU: 4})
    fleet.slice("tpu-v5-lite-podslice", "2x2", "singles", 3)
    fleet.slice("tpu-v5p-slice", "2x2x2", "v5p", 2)
    stock = user.stock()
    assert counts(stock) == {"tpu-v6e-16": (5, 1), "tpu-v5e-4": (3, 3), "tpu-v5p-16": (1, 1)}
    assert {row.unit for row in stock.values()} == {"slice"}
    assert (stock["tpu-v6e-16"].largest, stock["tpu-v5e-4"].largest) == ("tpu-v6e-16", "tpu-v5e-4, num_nodes: 3")
    for reason in ("a host is not ready", "only 3 of its 4 hosts", "short of healthy devices", "partly in use"):
        assert reason in stock["tpu-v6e-16"].note


def test_gpus_on_nodes_that_are_not_ready_are_not_free(user, fleet):
    for index in range(8):
        fleet.h100(ready=index >= 2)
    row = user.stock()["H100"]
    assert (row.unit, row.total, row.free, row.largest, row.note) == ("device", 64, 48, "H100:8", "2 nodes not ready")


def test_each_node_says_who_holds_it_or_why_nobody_can(user, fleet, namespace):
    fleet.hold(fleet.h100(name="a"), {GPU: 3}, name="bob")
    fleet.h100(name="b", cordoned=True)
    fleet.h100(name="c", allocatable={GPU: "6"})
    fleet.h100(name="d", taints=[taint("team", "vision")])
    fleet.hold(fleet.h100(name="e"), {"cpu": 96})
    inventory = user.provider.inventory("test")
    assert [(row.node, row.total, row.free, row.holders, row.note) for row in inventory.nodes] == [
        ("a", 8, 5, (f"{namespace}/bob",), ""),
        ("b", 8, 0, (), "cordoned"),
        ("c", 8, 6, (), "2 unhealthy"),
        ("d", 8, 0, (), "tainted team=vision:NoSchedule"),
        ("e", 8, 8, (), ""),
    ]
    assert inventory.stock[0].largest == "H100:6"


def test_pods_count_by_their_effective_requests(user, fleet, admin, namespace):
    sidecar = container("sidecar", {GPU: 1}, restartPolicy="Always")
    fleet.hold(fleet.h100(name="a"), {GPU: 1}, initContainers=[container("init", {GPU: 4})])
    fleet.hold(fleet.h100(name="b"), {GPU: 2}, initContainers=[sidecar])
    fleet.hold(fleet.h100(name="c"), {GPU: 1}, initContainers=[sidecar, container("init", {GPU: 4})])
    fleet.hold(fleet.h100(name="d"), {GPU: 1}, initContainers=[container("init", {GPU: 4}), sidecar])
    admin.patch("Pod", fleet.hold(fleet.h100(name="e"), {GPU: 8}), namespace, status={"phase": "Succeeded"})
    assert [row.free for row in user.provider.inventory("test").nodes] == [4, 5, 3, 4, 8]


def test_every_platforms_labels_give_the_canonical_name(user, fleet):
    karpenter = "karpenter.k8s.aws/instance-"
    fleet.add({GKE + "gke-accelerator": "nvidia-l4"}, {GPU: 2})
    fleet.add({f"{GPU}.product": "Tesla-T4"}, {GPU: 1})
    fleet.add({karpenter + "gpu-name": "a100", karpenter + "gpu-memory": "81920"}, {GPU: 8})
    fleet.add({karpenter + "gpu-name": "a10g", karpenter + "gpu-memory": "22888"}, {GPU: 4})
    fleet.add({TYPE: "g6e.12xlarge"}, {GPU: 4})
    fleet.add({"gpu.nvidia.com/class": "H100_NVLINK_80GB"}, {GPU: 8})
    fleet.add({}, {GPU: 3})
    assert {name: row.total for name, row in user.stock().items()} == {
        "L4": 2, "T4": 1, "A100-80GB": 8, "A10G": 4, "L40S": 4, "H100": 8, "GPU": 3,
    }  # fmt: skip


def test_mig_instances_and_time_slices_are_not_taken_for_cards(user, fleet):
    fleet.add({f"{GPU}.product": "A100-SXM4-40GB-MIG-1g.5gb"}, {GPU: 7})
    fleet.add({GKE + "gke-accelerator": "nvidia-tesla-a100", GKE + "gke-gpu-partition-size": "1g.5gb"}, {GPU: 14})
    fleet.add({f"{GPU}.product": "NVIDIA-H100-80GB-HBM3"}, {GPU: 1, "nvidia.com/mig-3g.40gb": 2})
    fleet.hold(fleet.add({f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": "4"}, {GPU: 8}), {GPU: 1})
    fleet.add({GKE + "gke-accelerator": "nvidia-l4", GKE + "gke-max-shared-clients-per-gpu": "3"}, {GPU: 3})
    stock = user.stock()
    assert counts(stock) == {
        "A100-MIG-1g.5gb": (21, 21), "H100": (1, 1), "H100-MIG-3g.40gb": (2, 2), "T4": (2, 1), "L4": (1, 1),
    }  # fmt: skip
    assert (stock["T4"].largest, stock["T4"].note) == ("T4:1", "2 time-sliced into 8 shares, 7 of them free")


def test_neuron_devices_and_cores_are_the_same_chips(user, fleet):
    node = fleet.add({TYPE: "inf2.24xlarge"}, {NEURON: 6, CORES: 12})
    fleet.hold(node, {NEURON: 1})
    fleet.hold(node, {CORES: 3})
    fleet.add({"karpenter.k8s.aws/instance-accelerator-name": "trainium"}, {CORES: 32})
    stock = user.stock()
    assert counts(stock) == {"Inferentia2": (6, 3), "Trainium": (16, 16)}
    assert stock["Inferentia2"].note == "2 cores each"


def test_a_tpu_node_that_cannot_be_asked_for_is_shown_with_the_reason(user, fleet):
    fleet.add({GKE + "gke-tpu-accelerator": "tpu7x"}, {TPU: 4})
    row = user.stock()["tpu7x"]
    assert (row.total, row.free) == (4, 0)
    assert "gke-tpu-topology" in row.note


def test_a_long_list_is_kept_current_by_a_watch(user, fleet, gateway, admin, namespace, monkeypatch):
    monkeypatch.setattr(mirror, "WORTH_WATCHING", 1)
    node = fleet.h100()
    first = fleet.hold(node, {GPU: 1})
    assert user.stock()["H100"].free == 7
    fleet.hold(node, {GPU: 2})
    wait_for(lambda: user.stock()["H100"].free == 5)
    admin.patch("Pod", first, namespace, status={"phase": "Failed"})
    wait_for(lambda: user.stock()["H100"].free == 6)
    assert sum("/pods?" in line and "watch" not in line for line in gateway.requests) == 1

    gateway.rule = lambda head: answer(200, {"type": "ERROR", "object": {"code": 410}}) if "watch=" in head else None
    gateway.cut()
    for free in (5, 4):
        fleet.hold(node, {GPU: 1})
        wait_for(lambda free=free: user.stock()["H100"].free == free)


def test_an_expired_page_restarts_the_list_and_throttling_is_waited_out(user, fleet, gateway, monkeypatch):
    monkeypatch.setattr(api, "_PAGE", 2)
    for _ in range(5):
        fleet.h100()
    assert user.stock()["H100"].total == 40
    throttled = [answer(429, "slow down", "Retry-After: 1")]

    def rule(head):
        if "/nodes" in head and throttled:
            return throttled.pop()
        return answer(410, "too old") if "continue=" in head else None

    gateway.rule = rule
    assert user.stock()["H100"].total == 40
    assert not throttled


def test_lasting_throttling_is_named(user, gateway):
    gateway.rule = lambda head: answer(429, "slow down", "Retry-After: 600")
    with pytest.raises(InfraError, match="k8s/test is throttling requests"):
        user.stock()


def test_a_silent_context_is_named_and_holds_up_no_other(user, fleet, admin, namespace, tmp_path, monkeypatch):
    fleet.h100()
    with contextlib.closing(Gateway(admin)) as silent:
        silent.rule = lambda head: SILENCE
        admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, dead=silent.url)
        monkeypatch.setattr(api, "READ_SECONDS", 3600)
        monkeypatch.setattr(provider, "_STRAGGLER_SECONDS", 0)
        inventory = user.provider.inventory("")
        assert [(row.infra, row.free) for row in inventory.stock] == [("k8s/test", 8)]
        assert "k8s/dead did not answer" in inventory.notes[0]


def test_a_silent_server_times_out_the_table_and_the_launch(user, gateway, monkeypatch):
    gateway.rule = lambda head: SILENCE
    monkeypatch.setattr(api, "READ_SECONDS", 0.3)
    for ask in (user.stock, user.offer):
        with pytest.raises(InfraError, match="k8s/test did not answer"):
            ask()
