"""The fit check: every "no" says why, and what would fit."""

from datetime import UTC, datetime, timedelta

import pytest

from acc_jupyter.errors import SpecError
from tests.kubernetes.gateway import answer
from tests.kubernetes.nodes import GKE, GPU, TPU, taint


def refusal(offer, supply):
    assert offer.supply == supply, offer
    return offer.detail


def test_three_spellings_find_one_slice(user, fleet):
    fleet.slice("tpu-v5-lite-podslice", "2x2", "pool", 1)
    offers = [user.offer(accelerators=name) for name in ("v5e-4", "tpu-v5litepod-4", "tpu-v5-lite-podslice:4")]
    assert {(offer.supply, offer.shape.name, offer.infra) for offer in offers} == {("free", "tpu-v5e-4", "k8s/test")}


def test_fewer_chips_than_a_host_has_are_refused_with_what_would_fit(user, fleet):
    fleet.slice("tpu-v5-lite-podslice", "2x4", "pool", 1, chips=8)
    assert refusal(user.offer(accelerators="v5e-4"), "none") == "No node has tpu-v5e-4. Free now: tpu-v5e-8."


def test_eight_chips_come_as_the_nodes_have_them_unless_the_spec_chooses(user, fleet):
    fleet.slice("tpu-v6e-slice", "2x4", "pool", 2)
    assert user.offer(accelerators="v6e-8").shape.hosts == 2
    assert user.offer(accelerators="v6e-8", accelerator_args={"multi_host": False}).supply == "none"


def test_every_host_of_every_slice_must_be_free(user, fleet):
    fleet.slice("tpu-v6e-slice", "4x4", "a", 4)
    fleet.hold(fleet.slice("tpu-v6e-slice", "4x4", "b", 4)[2], {TPU: 4})
    assert user.offer(accelerators="v6e-16").supply == "free"
    assert refusal(user.offer(accelerators="v6e-16", num_nodes=2), "busy") == (
        "tpu-v6e-16 needs 2 slices, and there is room for 1: 1 slice where a host is in use. Free now: tpu-v6e-16."
    )
    assert user.offer(accelerators="v6e-16", num_nodes=3).supply == "none"


def test_gpus_spread_over_nodes_do_not_add_up(user, fleet):
    for _ in range(2):
        fleet.hold(fleet.h100(), {GPU: 4})
    assert "2 nodes in use. Free now: H100:4." in refusal(user.offer(accelerators="H100:8"), "busy")
    assert user.offer(accelerators="H100:2", num_nodes=4).supply == "free"
    assert user.offer(accelerators="H100:2", num_nodes=5).supply == "busy"


def test_cpu_and_memory_count(user, fleet):
    fleet.hold(fleet.h100(), {"cpu": 90})
    assert "short of cpu, with 6 left" in refusal(user.offer(accelerators="H100", cpus=8), "busy")
    assert "too small, with 384 GiB of memory" in refusal(user.offer(accelerators="H100", memory=500), "none")


def test_taints_and_selectors_count_with_those_of_pod_config(user, fleet):
    fleet.h100(taints=[taint("team", "vision")])
    assert "tainted team=vision:NoSchedule" in refusal(user.offer(accelerators="H100"), "none")
    pod = {"tolerations": [{"key": "team", "value": "vision"}]}
    assert user.offer(accelerators="H100", kubernetes={"pod_config": {"spec": pod}}).supply == "free"
    pod["nodeSelector"] = {"zone": "b"}
    assert "ruled out by zone" in user.offer(accelerators="H100", kubernetes={"pod_config": {"spec": pod}}).detail


def test_spot_and_reserved_nodes_are_used_only_when_named(user, fleet):
    fleet.h100(labels={GKE + "gke-spot": "true"})
    assert "needs use_spot: true" in refusal(user.offer(accelerators="H100"), "none")
    assert user.offer(accelerators="H100", use_spot=True).supply == "free"
    fleet.h100()
    assert "ruled out by" in refusal(user.offer(accelerators="H100", reservation="mine"), "none")


def test_a_time_sliced_card_is_announced_and_never_counted_twice(user, fleet):
    fleet.add({f"{GPU}.product": "Tesla-T4-SHARED", f"{GPU}.replicas": "4"}, {GPU: 8})
    assert "time-sliced" in refusal(user.offer(accelerators="T4"), "free")
    assert "time-sliced" in refusal(user.offer(accelerators="T4:2"), "none")


def test_the_namespaces_quota_counts_all_hosts(user, fleet, admin, namespace):
    fleet.slice("tpu-v6e-slice", "4x4", "pool", 4)
    admin.create("ResourceQuota", "team", namespace, spec={"hard": {f"requests.{TPU}": "8"}})
    assert refusal(user.offer(accelerators="v6e-16"), "no quota") == (
        f"This needs 16 of requests.google.com/tpu, and quota team in namespace {namespace} has 8 of 8 left."
    )


@pytest.mark.parametrize(("minutes_old", "supply"), [(0, "scalable"), (30, "none")])
def test_a_live_autoscaler_may_supply_what_no_node_has(user, gateway, minutes_old, supply):
    stamp = f"{datetime.now(UTC) - timedelta(minutes=minutes_old):%F %T.%f123} +0000 UTC"
    status = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/last-updated": stamp}}}
    gateway.rule = lambda head: answer(200, status) if "cluster-autoscaler-status" in head else None
    assert user.offer(accelerators="v5p-32").supply == supply


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"volumes": {"/data": "absent"}}, "no volume claim 'absent'"),
        ({"volumes": {"/data": "disk"}, "num_nodes": 2}, "2 hosts cannot share it"),
        ({"kubernetes": {"priority": "high"}}, "names none"),
        ({"kubernetes": {"pod_config": {"spec": {"restartPolicy": "Always"}}}}, "outlive autostop"),
        ({"kubernetes": {"pod_config": {"spec": {"containers": [{"command": ["x"]}]}}}}, "cannot set command"),
        ({"kubernetes": {"pod_config": {"tolerations": []}}}, "cannot hold 'tolerations'"),
        ({"kubernetes": {"pod_config": {"spec": {"containers": "mine"}}}}, "layout of a Pod"),
        ({"kubernetes": {"pod_config": {"spec": {"volumes": "mine"}}}}, "layout of a Pod"),
        ({"kubernetes": {"pod_config": {"spec": {"nodeSelector": {"fast": True}}}}}, "needs quotes"),
        (
            {"kubernetes": {"pod_config": {"spec": {"containers": [{"resources": {"requests": {"cpu": "x"}}}]}}}},
            "not a valid",
        ),
        (
            {
                "accelerators": "H100",
                "kubernetes": {"pod_config": {"spec": {"containers": [{"resources": {"limits": {GPU: 8}}}]}}},
            },
            "changes the number",
        ),
    ],
)
def test_a_spec_that_cannot_work_is_refused_before_anything_is_made(user, fleet, admin, namespace, spec, cause):
    fleet.h100()
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    admin.create("PersistentVolumeClaim", "disk", namespace, spec=disk)
    with pytest.raises(SpecError, match=cause):
        user.offer(**spec)
    assert admin.ours(namespace) == []
