import base64
from pathlib import Path

import pytest

from acc_jupyter.errors import InfraError, LaunchError, QuotaExceeded, SpecError, Unavailable
from acc_jupyter.providers import provider
from acc_jupyter.providers.aws import api
from acc_jupyter.spec import Config
from tests.machines.amazon_cloud import Refusal
from tests.machines.by_hand import Order

ZONE = "aws/us-east-1/us-east-1a"


def ec2(accelerators="L4", infra=ZONE, **keys):
    return Order(accelerators=accelerators, infra=infra, **keys)


@pytest.mark.parametrize(
    ("keys", "instance_type", "label"),
    [
        ({"accelerators": "Inferentia2"}, "inf2.xlarge", "Inferentia2:1"),
        ({"accelerators": "Inferentia2", "cpus": 8}, "inf2.8xlarge", "Inferentia2:1"),
        ({"accelerators": "Trainium"}, "trn1.2xlarge", "Trainium:1"),
        ({"accelerators": "L4:4"}, "g6.12xlarge", "L4:4"),
        ({"accelerators": "A100:8"}, "p4d.24xlarge", "A100:8"),
        ({"accelerators": "A100-80GB:8"}, "p4de.24xlarge", "A100-80GB:8"),
        ({"accelerators": "H100:8"}, "p5.48xlarge", "H100:8"),
        ({"instance_type": "g5.12xlarge"}, "g5.12xlarge", "A10G:4"),
        ({"accelerators": "H100:8", "simulate": True}, "m6i.large", "H100:8"),
        ({}, "m6i.large", "CPU"),
    ],
)
def test_the_instance_type_follows_from_the_accelerator(amazon, keys, instance_type, label):
    offer = Order(infra="aws", **keys).offers()[0]
    assert (offer.place["type"], offer.shape.label, offer.supply) == (instance_type, label, "unknown")


@pytest.mark.parametrize(
    ("keys", "supply", "words"),
    [
        ({"accelerators": "Inferentia"}, "unknown", "has no JAX"),
        ({"accelerators": "A100"}, "none", "A100:8"),
        ({"accelerators": "v6e-4"}, "none", "no TPUs"),
        ({"accelerators": "L4", "instance_type": "g5.xlarge"}, "none", "g5.xlarge has A10G:1"),
        ({"accelerators": "Trainium", "num_nodes": 2}, "no quota", "--quota-code L-2C3B7624 --desired-value 16"),
    ],
)
def test_an_offer_says_what_stands_in_its_way(amazon, keys, supply, words):
    amazon.quotas["L-2C3B7624"] = 8
    offer = Order(infra="aws", **keys).offers()[0]
    assert offer.supply == supply and words in offer.detail


def test_prices_and_quota_are_live_or_unknown_and_stock_is_never_claimed(amazon):
    amazon.quotas["L-1945791B"] = 0
    assert ec2(num_nodes=2).offers()[0].price == 1.6
    assert 0 < ec2(use_spot=True).offers()[0].price < 0.8
    rows = {row.accelerator: row for row in ec2().provider.inventory("").stock}
    assert rows["Inferentia2"].price == 0.75 and "quota 0 vCPUs" in rows["Inferentia2"].note
    assert rows["H100"].price is None
    assert {(row.total, row.free) for row in rows.values()} == {(None, None)}
    amazon.faults["GetProducts"] = amazon.faults["GetServiceQuota"] = Refusal("AccessDeniedException", "no")
    assert (ec2().offers()[0].price, ec2().offers()[0].supply) == (None, "unknown")


def test_instances_are_locked_down_ranked_and_made_all_at_once(amazon, network):
    order = ec2("Inferentia2", "aws", num_nodes=2, disk_size=300, labels={"team": "a b"}).up().create()
    (request,) = amazon.asked("RunInstances")
    assert (request["MinCount"], request["MaxCount"], request["MetadataOptions.HttpTokens"]) == ("2", "2", "required")
    disk = {key.rpartition(".")[2]: value for key, value in request.items() if "Mapping.1.Ebs" in key}
    assert disk == {"VolumeSize": "300", "VolumeType": "gp3", "Encrypted": "true", "DeleteOnTermination": "true"}
    assert "/neuron/" in amazon.asked("GetParameter")[0]["Name"]
    assert order.record.key not in f"{request} {base64.b64decode(request['UserData'])}"
    (group,) = amazon.groups()
    assert [(rule.from_port, rule.to_port) for rule in group.ingress_rules if rule.ip_range] == [(22, 22)]
    assert [order.variables(vm)["ACC_RANK"] for vm in network.vms] == ["0", "1"]

    second = ec2()
    with pytest.raises(SpecError, match="already called"):
        second.create()
    second.release()
    assert order.inspect().state == "running"
    order.release()
    order.release()
    assert not amazon.instances("running", "stopped") and not amazon.groups()


def test_a_preempted_spot_instance_is_named_and_takes_the_rest_with_it(amazon):
    order = ec2(num_nodes=2, use_spot=True).create()
    assert amazon.asked("RunInstances")[0]["InstanceMarketOptions.SpotOptions.SpotInstanceType"] == "one-time"
    assert not order.provider.can_stop(order.record)
    amazon.preempt(amazon.instances()[1])
    condition = order.inspect()
    assert "preempted" in condition.detail and isinstance(condition.error, Unavailable)
    order.release()
    assert not amazon.instances("running")


def test_a_reservation_fixes_the_type_and_zone_and_is_never_dropped(amazon):
    amazon.reservations["cr-1"] = ("g6.2xlarge", "us-east-1b")
    order = ec2(infra="aws", reservation="cr-1")
    assert [(offer.infra, offer.place["type"]) for offer in order.offers()] == [
        ("aws/us-east-1/us-east-1b", "g6.2xlarge")
    ]
    amazon.shortages["us-east-1b"] = Refusal("ReservationCapacityExceeded", "It is full")
    with pytest.raises(Unavailable, match="It is full"):
        order.create()
    target = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
    assert [request[target] for request in amazon.asked("RunInstances")] == ["cr-1"]
    with pytest.raises(InfraError, match="cr-2 was not found"):
        ec2(reservation="cr-2").offers()


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("Unsupported", Unavailable),
        ("VcpuLimitExceeded", QuotaExceeded),
        ("UnauthorizedOperation", InfraError),
        ("InvalidParameterValue", LaunchError),
    ],
)
def test_failures_are_typed_and_leave_nothing(amazon, code, kind):
    amazon.shortages["us-east-1a"] = Refusal(code, "the reason")
    order = ec2()
    with pytest.raises(kind, match="the reason") as caught:
        order.create()
    assert isinstance(caught.value, Unavailable) == issubclass(kind, Unavailable)
    order.release()
    assert not amazon.groups()


def test_a_release_finds_an_instance_that_is_not_listed_yet(amazon):
    order = ec2().create()
    amazon.unlisted_for = 2
    order.release()
    assert not amazon.instances("running")


def test_an_instance_that_ends_itself_says_why_and_frees_its_name(amazon, network):
    order = ec2().up()
    order.tell_lease(network.vms[0], 0)
    assert "lease ran out" in order.until("gone").detail
    assert ec2().up().answers()
    assert len(amazon.groups()) == len(amazon.instances("running", "stopped")) == 1


def test_a_host_key_other_than_the_consoles_is_refused(amazon, network):
    other = network.vm().host_key
    amazon.prepare = lambda vm: vm.write("/var/log/console", f"-----BEGIN SSH HOST KEY KEYS-----\n{other} root\n")
    with pytest.raises(OSError, match="not the one on record"):
        ec2().create().answers()


def check():
    (result,) = provider("aws", Config()).check()
    assert not result.usable
    return f"{result.detail} {result.fix}"


def test_no_credentials_means_no_connection_at_all(amazon, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("acc_jupyter.remote.files.credentials._FIRMWARE_FOLDER", Path("/nonexistent"))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It made a connection."))
    assert "aws configure" in check()
    with pytest.raises(InfraError, match="aws sso login --profile work"):
        ec2(aws={"profile": "work"}).offers()


@pytest.mark.parametrize(
    ("code", "words"), [("RequestExpired", "aws sso login"), ("UnauthorizedOperation", "ec2:DescribeInstances")]
)
def test_a_refusal_names_what_mends_it(amazon, code, words):
    amazon.faults["*"] = Refusal(code, "no")
    assert words in check()


def test_an_api_that_never_answers_is_given_up_on(amazon, monkeypatch):
    monkeypatch.setattr(api, "CALL_SECONDS", 0.2)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "for-a-new-client")
    amazon.answering.clear()
    assert "did not answer in us-east-1" in check()
