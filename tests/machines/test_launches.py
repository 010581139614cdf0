"""The launcher over the clouds: choice, failover, and a cluster's life."""

import contextlib
import os
import subprocess
import sys

import pytest
from google.api_core import exceptions as refusals
from google.cloud import tpu_v2

import acc_jupyter as acc
from acc_jupyter import launcher, state
from tests import support
from tests.machines.amazon_cloud import Refusal
from tests.machines.google_cloud import PROJECT
from tests.machines.tpu_service import NO_CAPACITY


def launch(**keys):
    return acc.launch(name="train", ray=False, **keys)


def test_a_stock_out_moves_to_the_next_zone(google, without_hub, acc_home):
    google.tpus.shortages["us-east5-b"] = google.tpus.refusals["us-east5-a"] = NO_CAPACITY
    assert launch(infra="gcp", accelerators="v6e-1").record.infra == "gcp/us-east1/us-east1-d"
    assert len(google.billable()) == 1


def test_a_quota_skips_what_it_covers_and_the_error_lists_every_attempt(google, amazon, wiretap, acc_home):
    google.tpus.refusals["us-east5-b"] = refusals.ResourceExhausted("Quota 'XForTPUAPI' exhausted in region us-east5")
    amazon.faults["RunInstances"] = Refusal("VcpuLimitExceeded", "You have requested more vCPU capacity")
    choices = [{"infra": "gcp/us-east5", "accelerators": "v6e-1"}, {"infra": "aws", "accelerators": "Inferentia2"}]
    with pytest.raises(acc.Unavailable) as caught:
        launch(ordered=choices)
    attempts = caught.value.cause.splitlines()[1:]
    assert [line.split(",")[0].strip() for line in attempts] == [row.infra for row in acc.plan(ordered=choices)]
    assert "skipped" in attempts[1] and "more vCPU capacity" in attempts[2]
    assert [call for call in wiretap.calls if call in ("CreateNode", "RunInstances")] == ["CreateNode", "RunInstances"]
    assert not google.billable() and not amazon.billable() and not state.names()


def test_a_permission_error_stops_at_once(amazon, acc_home):
    amazon.faults["RunInstances"] = Refusal("UnauthorizedOperation", "You are not authorized")
    with pytest.raises(acc.InfraError, match="ec2:RunInstances"):
        launch(infra="aws", accelerators="L4")
    assert len(amazon.asked("RunInstances")) == 1 and not amazon.billable()


def test_any_of_takes_the_cheapest_and_a_budget_needs_a_price(google, amazon, without_hub, acc_home):
    with pytest.raises(acc.AccError, match="price is not known"):
        launch(infra="gcp", accelerators="v6e-1", use_spot=True, budget=10)
    choices = [{"infra": "gcp", "accelerators": "v6e-1"}, {"infra": "aws", "accelerators": "L4"}]
    record = launch(any_of=choices).record
    assert (record.kind, record.price) == ("aws", 0.8) and not google.tpus.made


def test_retry_until_up_outlasts_a_stock_out(google, without_hub, acc_home, monkeypatch):
    class Once(dict):
        def get(self, zone):
            return self.pop(zone, None)

    monkeypatch.setattr(launcher, "_RETRY_S", 0)
    google.tpus.shortages = Once({"us-east1-d": NO_CAPACITY})
    launch(infra="gcp/us-east1", accelerators="v6e-1", retry_until_up=True)
    assert not google.tpus.shortages and len(google.billable()) == 1


def test_a_tpu_that_could_not_end_itself_is_not_kept(google, acc_home):
    google.hosts_may_delete = False
    with pytest.raises(acc.LaunchError, match=r"(?s)could not end itself.*serviceAccount:sa@example.com"):
        launch(infra="gcp", accelerators="v6e-1", gcp={"service_account": "sa@example.com"})
    assert google.tpus.made == 1 and not google.billable()


def test_an_interrupt_withdraws_a_queued_request(google, acc_home, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    google.tpus.capacity.clear()
    monkeypatch.setattr("acc_jupyter.display.stages.Stages.pause", interrupt)
    with pytest.raises(KeyboardInterrupt):
        launch(infra="gcp", accelerators="v2-32", num_nodes=2)
    assert not google.billable() and not state.names()


def test_a_launch_starts_a_stopped_tpu_and_a_stock_out_does_not_cost_its_disk(google, without_hub, acc_home):
    keys = {"infra": "gcp/us-east1", "accelerators": "v6e-1"}
    launch(**keys).stop()
    google.tpus.shortages["us-east1-d"] = NO_CAPACITY
    with pytest.raises(acc.Unavailable):
        launch(**keys)
    assert [row.state for row in acc.clusters()] == ["stopped"]
    google.tpus.shortages.clear()
    launch(**keys)
    assert [node.state.name for node in google.tpus.nodes.values()] == ["READY"] and google.tpus.made == 1


def test_a_rerun_attaches_when_the_accelerator_was_only_implied(google, amazon, without_hub, acc_home):
    theirs = {"accelerator_type": "v6e-1", "runtime_version": "v2-alpha-tpuv6e"}
    theirs["network_config"] = {"enable_external_ips": True}
    parent = f"projects/{PROJECT}/locations/us-east1-d"
    google.tpus.CreateNode(tpu_v2.CreateNodeRequest(parent=parent, node_id="theirs", node=theirs))
    google.tpus.settle()
    for keys in ({"infra": "gcp", "existing": "theirs"}, {"infra": "aws", "instance_type": "g6.xlarge"}):
        assert launch(**keys).record.id == launch(**keys).record.id
        acc.down("train")


def test_a_preempted_tpu_is_reported_by_the_cell_and_replaced_by_the_launch(google, network, acc_home):
    network.runtime = None
    keys = {"infra": "gcp", "accelerators": "v6e-1", "use_spot": True, "framework": "none"}
    cluster = launch(**keys)
    google.tpus.preempt()
    with pytest.raises(acc.AccError, match="preempted"):
        cluster.run("1")
    assert launch(**keys).run("x = 6 * 7", pull=["x"]).values == {"x": 42}
    assert len(google.billable()) == 1


def test_inf1_runs_without_jax_and_a_limit_stops_it_with_its_disk_kept(amazon, network, acc_home, capsys):
    network.runtime = None
    keys = {"infra": "aws", "accelerators": "Inferentia"}
    cluster = launch(**keys)
    assert "has no JAX" in "".join(capsys.readouterr())
    cluster.run("_ = open('checkpoint', 'w').write('kept')")
    with contextlib.suppress(acc.NoCluster):  # a limit that is already spent may end it before the launch returns
        launch(**keys, time_limit="1s")
    support.wait_for(lambda: amazon.instances("stopped"), timeout=120)
    (row,) = acc.clusters()
    assert row.state == "stopped" and "`time_limit` ran out" in row.detail and "still billed" in row.detail

    cluster = launch(**keys, autostop={"down": True})
    assert cluster.run("text = open('checkpoint').read()", pull=["text"]).values == {"text": "kept"}
    assert amazon.instances()[0].instance_initiated_shutdown_behavior == "terminate"


def test_the_suite_for_a_users_own_account_runs_there(pool, tmp_path):
    pool.add("a")
    (tmp_path / "spec.yaml").write_text("infra: ssh/lab")
    state.folder("").joinpath("config.yaml").write_text("ssh: {lab: [a]}")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/own_account.py", "-k", "looking"]
    done = subprocess.run(
        command, env=os.environ | {"ACC_CONTRACT_SPEC": str(tmp_path / "spec.yaml")}, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout
