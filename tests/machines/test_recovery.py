"""Recovery behind the clouds' real clients, and in a pool of SSH hosts."""

import acc_jupyter as acc
from acc_jupyter import state
from acc_jupyter.recovery import losses
from tests.machines.tpu_service import NO_CAPACITY
from tests.support import wait_for


def lose_and_recover(lose, **keys):
    cluster = acc.launch(name="spot", ray=False, framework="none", recover=True, **keys)
    cluster.run("y = x + 1", push={"x": 41}, setup=True)
    lost = cluster.record
    lose()
    wait_for(lambda: cluster.record.succeeds(lost), timeout=240)
    assert cluster.pull("y") == 42
    return cluster, lost


def test_a_preempted_tpu_comes_back_in_another_zone(google, network, acc_home):
    def preempt_and_sell_out():
        google.tpus.shortages[state.load("spot").place["zone"]] = NO_CAPACITY
        google.tpus.preempt()

    network.runtime = None
    cluster, lost = lose_and_recover(preempt_and_sell_out, infra="gcp", accelerators="v6e-1", use_spot=True)
    assert cluster.record.infra != lost.infra and len(google.billable()) == 1
    cluster.down()
    assert not google.billable()


def test_a_preempted_spot_instance_is_replaced(amazon, network, acc_home):
    network.runtime = None
    cluster, _ = lose_and_recover(lambda: amazon.preempt(amazon.instances()[0]), infra="aws", use_spot=True)
    assert len(amazon.instances("running")) == 1
    cluster.down()
    assert not amazon.billable()


def test_a_worker_that_is_switched_off_is_replaced_from_the_pool(pool, network, acc_home, monkeypatch):
    monkeypatch.setattr(losses, "CUT_OFF_S", 1)
    network.runtime = None
    for name in "abc":
        pool.add(name)
    state.folder("").joinpath("config.yaml").write_text("ssh: {lab: [a, b, c]}")
    cluster, _ = lose_and_recover(lambda: pool.hosts.pop("b").power_off(), infra="ssh/lab", num_nodes=2)
    assert pool.in_use() == ["a", "c"]
    pool.hosts.pop("c").power_off()
    cluster.guard = None
    assert "is forgotten" in acc.down("spot", forget=True).notes[0]
    assert state.names() == [] and pool.in_use() == []
