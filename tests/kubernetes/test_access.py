"""Kubeconfigs, credentials and permissions."""

import re
import sys
import time

import pytest
import yaml

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes import contexts
from acc_jupyter.providers.kubernetes.provider import Kubernetes
from acc_jupyter.spec import Config
from tests.kubernetes.gateway import answer

PLUGIN = """
import datetime, json, time
until = time.time() + 2
stamp = datetime.datetime.fromtimestamp(until, datetime.UTC).isoformat()
print(json.dumps({"status": {"token": f"until-{until}", **({"expirationTimestamp": stamp} if %s else {})}}))
"""


def plugin(*arguments, command=sys.executable):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": list(arguments)}}


@pytest.fixture
def sign_in(admin, namespace, tmp_path):
    return lambda who, **servers: admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, who, **servers)


@pytest.mark.parametrize("states_expiry", [True, False])
def test_a_token_that_expires_is_renewed(user, gateway, sign_in, admin, namespace, states_expiry):
    expiries = []

    def rule(head):
        expiries.append(float(re.search(r"until-([0-9.]+)", head)[1]))
        return answer(401, "expired") if expiries[-1] < time.time() else None

    gateway.rule = rule
    sign_in(plugin("-c", PLUGIN % states_expiry), test=gateway.url)
    record = user.create()
    time.sleep(max(0, max(expiries) - time.time()))
    user.provider.release(record)
    assert admin.ours(namespace) == []
    assert 1 < len(set(expiries)) < len(expiries)


@pytest.mark.parametrize(
    ("who", "cause"),
    [
        (plugin(command="absent-auth-plugin"), "absent-auth-plugin, is not installed"),
        (plugin("-c", "raise SystemExit('your login has lapsed')"), "failed: your login has lapsed"),
        (plugin("-c", "print('hello')"), "printed no credential"),
        ({"token": "wrong"}, "rejected your credentials"),
    ],
)
def test_check_gives_the_cause_when_credentials_fail(user, sign_in, who, cause):
    sign_in(who)
    (check,) = user.provider.check()
    assert (check.infra, check.usable) == ("k8s/test", False)
    assert cause in check.detail


def test_without_leave_to_list_pods_free_is_unknown(user, fleet, sign_in, admin, namespace):
    fleet.h100()
    nodes_only = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    sign_in(admin.account(namespace, lambda kind, rules: nodes_only if kind == "ClusterRole" else rules))
    inventory = user.provider.inventory("test")
    assert [(row.total, row.free, row.largest) for row in inventory.stock] == [(8, None, None)]
    assert inventory.notes == ["k8s/test: what is free is unknown without `list` on `pods` cluster-wide."]
    assert (user.offer(accelerators="H100:8").supply, user.offer(accelerators="L4").supply) == ("unknown", "none")


def test_the_four_needed_rules_are_enough_to_launch_list_and_release(user, sign_in, admin, namespace):
    sign_in(admin.account(namespace, lambda kind, rules: [] if kind == "ClusterRole" else rules[:4]))
    assert "`list` on `nodes`" in user.provider.inventory("test").notes[0]
    record = user.create(cpus=0.1)
    user.until(record, "running")
    user.provider.connect(record).close()
    assert user.provider.clusters("", "ada") == [record]
    user.provider.release(record)
    assert admin.ours(namespace) == []


def test_two_people_with_one_login_name_never_meet(user, sign_in, admin, namespace):
    first = user.create(cpus=0.1)
    sign_in(admin.account(namespace))
    assert user.provider.clusters("", "ada") == []
    second = user.create(cpus=0.1)
    assert user.provider.clusters("", "ada") == [second]
    sign_in(None)
    assert user.provider.clusters("", "ada") == [first]


def test_unseen_nodes_are_tried_only_with_a_selector_that_names_the_card(user, sign_in, admin, namespace):
    sign_in(admin.account(namespace, lambda kind, rules: [] if kind == "ClusterRole" else rules))
    selectors = [{"team": "vision"}, {"nvidia.com/gpu.product": "Tesla-T4"}, {"nvidia.com/gpu.product": "NVIDIA-L4"}]
    offers = [
        user.offer(accelerators="L4", kubernetes={"pod_config": {"spec": {"nodeSelector": one}}}) for one in selectors
    ]
    assert [offer.supply for offer in offers] == ["none", "none", "unknown"]


def test_nothing_is_launched_that_could_not_be_deleted(user, sign_in, admin, namespace):
    sign_in(
        admin.account(namespace, lambda kind, rules: [rule | {"verbs": ["create", "get", "list"]} for rule in rules])
    )
    with pytest.raises(InfraError, match="you lack `delete` on `pods`"):
        user.offer()


def test_the_first_kubeconfig_decides_the_current_context(tmp_path, monkeypatch):
    for name in ("dev", "prod"):
        config = {"current-context": name, "contexts": [{"name": name, "context": {}}]}
        (tmp_path / name).write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/dev:{tmp_path}/absent:{tmp_path}/prod")
    assert Kubernetes(Config()).default_places() == ["dev"]
    with pytest.raises(InfraError, match="Did you mean 'prod'"):
        contexts.named("prdo")


@pytest.mark.parametrize(
    ("content", "cause"), [("", "no Kubernetes context"), ("token: s3cret: x", "not a valid kubeconfig")]
)
def test_a_missing_or_broken_kubeconfig_is_explained(tmp_path, monkeypatch, content, cause):
    (tmp_path / "config").write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (check,) = Kubernetes(Config()).check()
    assert not check.usable
    assert cause in check.detail
    assert "s3cret" not in check.detail
