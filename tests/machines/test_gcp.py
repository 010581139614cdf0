import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from google.api_core import exceptions as refusals
from google.cloud import tpu_v2

import acc_jupyter as acc
from acc_jupyter import planner, state
from acc_jupyter.errors import InfraError, LaunchError, QuotaExceeded, SpecError, Unavailable
from acc_jupyter.providers import provider
from acc_jupyter.providers.gcp import api, understudy
from acc_jupyter.providers.machines import cloud
from acc_jupyter.spec import Config
from tests.machines.by_hand import Order
from tests.machines.google_cloud import HIERARCHY, NUMBER, PROJECT
from tests.machines.tpu_service import NO_CAPACITY
from tests.support import wait_for

ZONE = "gcp/us-east5/us-east5-b"
QUEUED = {"gcp_queued_resource": True}


def tpu(accelerators="v6e-1", infra=ZONE, **keys):
    return Order(accelerators=accelerators, infra=infra, **keys)


def only(resources: dict):
    (resource,) = resources.values()
    return resource


def test_offers_come_from_the_api_with_dated_prices_and_no_claim_of_stock(google):
    offers = tpu("v6e-4", "gcp", num_nodes=2).offers()
    assert [(offer.infra.rpartition("/")[2], offer.price) for offer in offers] == [
        ("us-east5-b", 21.6),
        ("us-east5-a", 21.6),
        ("us-east1-d", 21.6),
        ("europe-west4-a", None),
    ]
    assert {offer.supply for offer in offers} == {"unknown"}
    assert tpu(use_spot=True).offers()[0].price is None
    inventory = tpu().provider.inventory("us-east5")
    assert ("gcp/us-east5/us-east5-a", "tpu-v5p-8", 16.8) in [
        (r.infra, r.accelerator, r.price) for r in inventory.stock
    ]
    assert {(row.total, row.free) for row in inventory.stock} == {(None, None)}


@pytest.mark.parametrize(
    ("accelerators", "reason"), [("tpu7x-8", "GKE"), ("H100:8", "only TPUs"), ("v4-8", "us-central2-b")]
)
def test_what_cannot_be_had_says_where_to_go(google, accelerators, reason):
    (offer,) = tpu(accelerators).offers()
    assert offer.supply == "none" and reason in offer.detail


@pytest.mark.parametrize(
    "keys",
    [
        {"labels": {"team": "A.B"}},
        {"use_spot": True, "reservation": "r"},
        {"gcp": {"connect": "vpn"}},
        {"gcp": {"project": "a/b"}},
        {"infra": "gcp/us-east5/us-west4-a"},
        {"existing": "../x"},
        {"existing": "x", "use_spot": True},
    ],
)
def test_a_senseless_request_is_refused_before_any_call(google, wiretap, keys):
    with pytest.raises(SpecError):
        tpu(**keys).offers()
    assert wiretap.calls == []


@pytest.mark.parametrize("spelling", ["v5e-4", "tpu-v5litepod-4", "tpu-v5-lite-podslice:4"])
def test_every_spelling_asks_for_the_same_type_and_runtime(google, spelling):
    google.tpus.provisioned.clear()
    tpu(spelling, "gcp").create()
    node = only(google.tpus.nodes)
    assert (node.accelerator_type, node.runtime_version) == ("v5litepod-4", "v2-alpha-tpuv5-lite")


def test_the_request_carries_the_spec_and_no_secret(google):
    google.tpus.provisioned.clear()
    settings = {"service_account": "sa@example.com", "network": "n", "subnetwork": "s", "connect": "internal"}
    order = tpu(gcp=settings, use_spot=True, labels={"team": "a"}, envs={"PIP_INDEX_URL": "https://me:hunter2@mirror"})
    order.create().create()
    node = only(google.tpus.nodes)
    assert (node.service_account.email, node.network_config.subnetwork) == ("sa@example.com", "s")
    assert node.scheduling_config.spot and not node.network_config.enable_external_ips
    assert node.labels["team"] == "a"
    assert order.record.key not in str(node) and "hunter2" not in str(node)
    assert not order.provider.can_stop(order.record)
    with pytest.raises(SpecError, match="already called"):
        tpu().create()


def test_slices_are_ranked_in_order_and_any_host_ends_them_all(google, network):
    order = tpu("v4-16", "gcp", num_nodes=2).up()
    variables = [order.variables(vm) for vm in network.vms]
    assert [(each["ACC_RANK"], each["MEGASCALE_SLICE_ID"]) for each in variables] == list(
        zip("0123", "0011", strict=True)
    )
    assert {each["ACC_HEAD"] for each in variables} == {network.vms[0].address}
    assert [(found.id, found.key) for found in order.listed()] == [(order.record.id, order.record.key)]
    order.tell_lease(network.vms[3], 0, keep_disk=True)
    wait_for(lambda: not google.tpus.queued)
    assert not google.tpus.nodes and order.inspect().state == "gone"


def test_a_failed_start_leaves_it_stopped(google):
    order = tpu().up()
    order.provider.stop(order.record)
    google.tpus.shortages["us-east5-b"] = NO_CAPACITY
    order.provider.start(order.record)
    assert isinstance(order.until("stopped", "failed").error, Unavailable)
    assert order.inspect().state == "stopped"


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("refusal", "kind", "covers"),
    [
        (NO_CAPACITY, Unavailable, None),
        (refusals.InternalServerError("an internal error has occurred"), Unavailable, None),
        (refusals.FailedPrecondition("Insufficient reserved capacity."), Unavailable, None),
        (refusals.ResourceExhausted("Quota 'TPUV6EPerProjectPerZoneForTPUAPI' exhausted in zone z"), QuotaExceeded, ""),
        (refusals.ResourceExhausted("Quota 'XForTPUAPI' exhausted in region r"), QuotaExceeded, "gcp/us-east5/"),
        (refusals.PermissionDenied("Permission 'tpu.nodes.create' denied"), InfraError, None),
        (refusals.InvalidArgument("The subnetwork was not found"), LaunchError, None),
    ],
)
def test_failures_are_typed_whether_they_come_at_once_or_later(google, late, refusal, kind, covers):
    (google.tpus.shortages if late else google.tpus.refusals)["us-east5-b"] = refusal
    with pytest.raises(kind) as caught:
        raise tpu().create().until("failed").error
    assert type(caught.value) is kind and getattr(caught.value, "covers", None) == covers
    assert refusal.message in caught.value.cause


def test_waiting_and_failed_queued_resources_do_not_pile_up(google):
    google.tpus.capacity.clear()
    waiting = tpu(name="waiting", accelerator_args=QUEUED).create()
    assert waiting.inspect().patient
    assert only(google.tpus.queued).queueing_policy.valid_until_duration
    assert [found.id for found in waiting.listed()] == [waiting.record.id]
    waiting.release()

    google.tpus.shortages["us-east5-b"] = NO_CAPACITY
    google.tpus.capacity.set()
    failing = tpu(accelerator_args=QUEUED).create()
    assert isinstance(failing.until("failed").error, Unavailable)
    failing.release()
    assert not google.tpus.queued and not google.tpus.nodes


@pytest.mark.parametrize("keys", [{}, {"accelerator_args": QUEUED}])
def test_a_release_outlasts_provisioning(google, wiretap, keys):
    google.tpus.provisioned.clear()
    order = tpu(**keys).create()
    wait_for(lambda: google.tpus.nodes)
    release = threading.Thread(target=order.release)
    release.start()
    wait_for(lambda: any(call.startswith("Delete") for call in wiretap.calls))
    google.tpus.provisioned.set()
    release.join()
    assert not google.tpus.queued and not google.tpus.nodes


def test_a_node_deleted_from_outside_is_released_but_an_outage_is_not_taken_for_that(google):
    order = tpu(accelerator_args=QUEUED).up()
    google.tpus.DeleteNode(tpu_v2.DeleteNodeRequest(name=only(google.tpus.nodes).name))
    assert "deleted from outside" in order.inspect().detail
    google.faults["*"] = refusals.InternalServerError("backend error")
    for call in (order.inspect, order.listed, order.release):
        with pytest.raises(InfraError, match="backend error"):
            call()
    google.faults.clear()
    order.release()
    order.release()
    assert not google.tpus.queued


def test_a_listing_reads_every_page_and_admits_to_a_missing_zone(google):
    google.tpus.provisioned.clear()
    orders = [tpu(name=name).create() for name in "abc"]
    assert {found.name for found in orders[0].listed()} == set("abc")
    google.tpus.unreachable = ["us-east5-a"]
    with pytest.raises(InfraError, match="us-east5-a"):
        tpu(infra="gcp").listed()


def test_a_rejected_reservation_is_never_replaced_by_on_demand(google):
    google.tpus.capacity.clear()
    order = tpu(reservation="mine").create()
    assert only(google.tpus.queued).reservation_name == f"projects/{PROJECT}/locations/us-east5-b/reservations/mine"
    order.release()
    google.tpus.refusals["us-east5-b"] = refusals.NotFound("Reservation mine was not found")
    with pytest.raises(LaunchError, match="Reservation mine was not found"):
        tpu(reservation="mine").create()
    assert not google.tpus.queued and not google.tpus.made


def test_os_login_takes_the_place_of_metadata_keys(google, network):
    google.tpus.os_login_keys = []
    assert tpu().up().variables(network.vms[0])["USER"] == "ada_example_com"


def test_a_private_tpu_is_reached_through_iap(google, network, tmp_path, monkeypatch):
    gcloud = tmp_path / "bin" / "gcloud"
    gcloud.parent.mkdir()
    # Only the name in the guest attributes leads to the VM.
    relay = 'exec 3<>/dev/tcp/$(cat "$0.$3")/$4; cat <&3 & trap "kill $!" EXIT; cat >&3'
    gcloud.write_text(f'#!/bin/bash\n[ "$2" = start-iap-tunnel ] || exit 1\necho "$@" >"$0.arguments"\n{relay}\n')
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", str(gcloud.parent), prepend=":")
    google.prepare = lambda vm: gcloud.with_name(f"gcloud.{vm.name}").write_text(vm.address)

    assert tpu(gcp={"connect": "iap"}).up().answers()
    assert not only(google.tpus.nodes).network_config.enable_external_ips
    assert f"--listen-on-stdin --project={PROJECT} --zone=us-east5-b" in gcloud.with_suffix(".arguments").read_text()


@pytest.mark.skipif(not Path("/dev/loop-control").exists(), reason="a stand-in disk is a loop device")
def test_a_data_disk_is_mounted_and_never_formatted(google, network, tmp_path):
    (tmp_path / "content").mkdir()
    (tmp_path / "content" / "weights").write_text("precious")
    image = tmp_path / "disk.img"
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-d", tmp_path / "content", image, "4M"], check=True, capture_output=True)

    def attach(vm):
        by_id = vm.disk / "dev/disk/by-id"
        by_id.mkdir(parents=True)
        (by_id / "google-persistent-disk-1").write_bytes(image.read_bytes())
        subprocess.run(["cp", "-a", *Path("/dev").glob("loop*"), vm.disk / "dev"], check=True)

    google.prepare = attach
    tpu(volumes={"/my data": "weights"}).up()
    assert network.vms[0].run("cat '/my data/weights'") == "precious"
    assert only(google.tpus.nodes).data_disks[0].source_disk == f"projects/{PROJECT}/zones/us-east5-b/disks/weights"
    image.write_bytes(bytes(4096))
    with pytest.raises(LaunchError, match="never formatted"):
        tpu(name="blank", volumes={"/data": "blank"}).up()


def test_an_existing_tpu_is_used_and_never_stopped_or_deleted(google, network):
    theirs = {"accelerator_type": "v4-16", "runtime_version": "tpu-ubuntu2204-base"}
    theirs |= {"metadata": {"note": "theirs"}, "network_config": {"enable_external_ips": True}}
    parent = f"projects/{PROJECT}/locations/us-central2-b"
    google.tpus.CreateNode(tpu_v2.CreateNodeRequest(parent=parent, node_id="theirs", node=theirs))
    google.tpus.settle()
    assert "is a tpu-v4-16" in tpu("v4-8", "gcp", existing="theirs").offers()[0].detail
    with pytest.raises(SpecError, match="no TPUs called other"):
        Order(infra="gcp", existing="other").offers()

    order = Order(infra="gcp", existing="theirs").up()
    assert order.record.site.hosts == 2 and order.answers() and not order.provider.can_stop(order.record)
    with pytest.raises(Unavailable, match="holds the devices"):
        Order(name="second", infra="gcp", existing="theirs").create()
    order.tell_lease(network.vms[0], 0, keep_disk=True)
    order.until("failed")
    order.release()
    node = only(google.tpus.nodes)
    assert (node.state.name, node.metadata["note"]) == ("READY", "theirs")
    wait_for(lambda: not any(vm.processes_of("acc") for vm in network.vms))


def test_a_start_up_script_that_never_ran_fails_the_launch(google, monkeypatch):
    monkeypatch.setattr(cloud, "REACH_SECONDS", 1)
    google.prepare = lambda vm: vm.write("/etc/vm/every-boot", "#!/bin/sh")
    with pytest.raises(InfraError, match="could not end itself"):
        tpu().up()


OWN = f"serviceAccount:{NUMBER}-compute@developer.gserviceaccount.com"
NOT_ENOUGH = {"roles/tpu.viewer": [OWN, "group:all@example.com"], "roles/tpu.admin": ["user:ada@example.com"]}


def test_an_account_that_certainly_may_not_delete_is_refused_before_anything_is_made(google):
    google.policies = dict.fromkeys(HIERARCHY, NOT_ENOUGH)
    with pytest.raises(LaunchError, match=f"(?s)could not end itself.*--member {OWN} "):
        tpu().create()
    google.policies[HIERARCHY[0]] = {"roles/tpu.admin": [OWN]}
    with pytest.raises(LaunchError, match=r"serviceAccount:other@example\.com"):
        tpu(gcp={"service_account": "other@example.com"}, accelerator_args=QUEUED).create()
    assert not google.billable()


@pytest.mark.parametrize(
    ("level", "policy"),
    [
        (0, {"roles/tpu.admin": [OWN]}),
        (2, {"organizations/1/roles/reaper": [OWN]}),
        (1, {"roles/tpu.admin": ["group:robots@example.com"]}),
        (0, {"organizations/1/roles/unreadable": [OWN]}),
        (2, None),
    ],
)
def test_an_account_that_may_have_the_right_is_not_refused(google, level, policy):
    google.tpus.capacity.clear()
    policies = dict.fromkeys(HIERARCHY, NOT_ENOUGH) | {HIERARCHY[level]: policy}
    google.policies = {name: readable for name, readable in policies.items() if readable}
    order = tpu(accelerator_args=QUEUED).create()
    assert google.billable()
    order.release()


DIES_AFTER_ASKING = f"""
import os, signal, acc_jupyter
from acc_jupyter.providers.gcp import api, understudy
understudy.PAUSE_SECONDS, ask_for = 1, api.Api.ask_for
def ask_and_die(*words, **keys):
    ask_for(*words, **keys)
    if child := os.fork():
        os.setpgid(child, child)
        os.killpg(0, signal.SIGKILL)
    os.read(0, 1)  # it outlives the launch
    os._exit(0)
api.Api.ask_for = ask_and_die
acc_jupyter.launch(name="train", infra="{ZONE}", accelerators="v6e-1", accelerator_args={QUEUED}, ray=False)
"""


def understudies(record):
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if {understudy.__name__, record.id} <= {*(each.info["cmdline"] or ())}
    ]


@pytest.mark.parametrize("may_delete", [False, True])
def test_a_tpu_whose_launch_died_is_deleted_only_if_it_could_not_end_itself(google, wiretap, acc_home, may_delete):
    google.hosts_may_delete = may_delete
    google.tpus.capacity.clear()
    with subprocess.Popen(
        [sys.executable, "-c", DIES_AFTER_ASKING], stdin=subprocess.PIPE, start_new_session=True
    ) as died:
        assert died.wait() == -signal.SIGKILL
        record = state.load("train")
        assert google.billable() and understudies(record)
        wiretap.reset()
        wait_for(lambda: "GetQueuedResource" in wiretap.calls)
    google.tpus.capacity.set()
    wait_for(lambda: not understudies(record))
    assert google.tpus.made == 1 and bool(google.billable()) == state.holds(record) == may_delete
    assert may_delete or "may not delete or stop TPUs" in state.endings()[0].reason


def test_whoever_finds_that_a_new_tpu_could_leak_deletes_it(google):
    google.hosts_may_delete = False
    with pytest.raises(LaunchError, match="could not end itself"):
        tpu().up()
    assert google.tpus.made == 1 and not google.billable()


def test_a_tpu_that_a_launch_has_booted_is_left_alone(google, network, without_hub, acc_home):
    record = acc.launch(name="train", infra=ZONE, accelerators="v6e-1", ray=False).record
    assert not understudies(record)
    google.hosts_may_delete = False
    understudy.main(record.name, record.id, "0")  # as one from an earlier attempt would
    assert google.billable()
    network.vms[0].run(f"chown root {cloud.folder(record)}")  # as if another account had booted it
    assert planner.provider_of(record).vet(record) == "safe"
    network.vms[0].run(f"chown acc {cloud.folder(record)}")
    planner.provider_of(record).stop(record)
    planner.provider_of(record).start(record)
    with pytest.raises(LaunchError, match="could not end itself"):
        acc.launch(name="train", infra=ZONE, accelerators="v6e-1", ray=False)
    assert google.billable()  # its disk may hold work


def check():
    (result,) = provider("gcp", Config()).check()
    assert not result.usable
    return f"{result.detail} {result.fix}"


def test_no_credentials_means_no_connection_at_all(google, monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.setattr("acc_jupyter.remote.files.credentials._FIRMWARE_FOLDER", Path("/nonexistent"))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It made a connection."))
    assert "gcloud auth application-default login" in check()


def test_expired_credentials_work_again_after_a_new_login(google):
    google.key_file.touch()
    google.grant_is_valid = False
    assert "invalid_grant" in check() and "gcloud auth application-default login" in check()
    google.grant_is_valid = True
    assert tpu().offers()


@pytest.mark.parametrize(
    ("refusal", "fix"),
    [
        (refusals.Unauthenticated("invalid credentials"), "gcloud auth application-default login"),
        (refusals.PermissionDenied("Permission 'tpu.nodes.list' denied"), "--role roles/tpu.admin"),
        (refusals.PermissionDenied("API has not been used before or it is disabled"), "services enable tpu"),
    ],
)
def test_a_refusal_names_the_command_that_mends_it(google, refusal, fix):
    google.faults["*"] = refusal
    assert fix in check()


def test_an_api_that_never_answers_is_given_up_on(google, monkeypatch):
    monkeypatch.setattr(api, "CALL_SECONDS", 0.5)
    google.answering.clear()
    assert f"did not answer for project {PROJECT}" in check()
