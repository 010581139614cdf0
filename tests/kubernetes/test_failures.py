"""Pods that fail on real kubelets: each gives its true cause, and leaves nothing."""

import pytest

from acc_jupyter.errors import InfraError
from acc_jupyter.providers import boot
from acc_jupyter.providers.kubernetes import condition
from tests.kubernetes.gateway import answer
from tests.support import wait_for


@pytest.fixture
def run(user, admin, namespace, monkeypatch):
    """Creates hosts that run a shell script in the runtime's place, and checks that releasing them leaves nothing."""
    records = []

    def create(script="sleep 600", pod=None, **spec):
        monkeypatch.setattr(boot, "boot_command", lambda folder: ["sh", "-c", script, folder])
        records.append(user.create(cpus=0.1, memory=0.1, kubernetes={"pod_config": {"spec": pod or {}}}, **spec))
        return records[-1]

    yield create
    for record in records:
        user.provider.release(record)
    assert admin.ours(namespace) == []


def test_an_image_that_cannot_be_pulled_is_named_and_its_name_is_free_again(user, run):
    record = run(image_id="docker:127.0.0.1:1/absent:1")
    user.until(record, "failed", "The image 127.0.0.1:1/absent:1 cannot be pulled")
    user.provider.release(record)
    user.until(run(), "running")


def test_a_failed_mount_is_shown_while_waiting_and_the_wait_ends(user, run, monkeypatch):
    mount = {"name": "settings", "mountPath": "/settings"}
    record = run(
        pod={
            "volumes": [{"name": "settings", "configMap": {"name": "absent"}}],
            "containers": [{"volumeMounts": [mount]}],
        }
    )
    monkeypatch.setitem(condition.PATIENCE, "absent mount", 600)
    user.until(record, "pending", 'configmap "absent" not found')
    monkeypatch.setitem(condition.PATIENCE, "absent mount", 0)
    user.until(record, "failed", "cannot be mounted")


def test_running_out_of_memory(user, run):
    record = run("python -c 'b\"x\" * 2**30'", pod={"containers": [{"resources": {"limits": {"memory": "128Mi"}}}]})
    user.until(record, "gone", "ran out of memory")


def test_an_evicted_pod_is_told_from_a_deleted_one(user, run, admin, namespace):
    evicted, deleted = (run(name=name, num_nodes=2) for name in "ab")
    for record in (evicted, deleted):
        user.until(record, "running")
    names = [pod["metadata"]["name"] for pod in admin.pods(namespace)]
    admin.patch("Pod", names[1], namespace, metadata={"finalizers": ["acc-test/slow-to-go"]})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": names[1]}}
    admin.request("POST", f"/api/v1/namespaces/{namespace}/pods/{names[1]}/eviction", body=eviction)
    user.until(evicted, "failed", f"Pod {names[1]} was evicted (EvictionByEvictionAPI)")
    admin.patch("Pod", names[1], namespace, metadata={"finalizers": None})
    admin.delete("Pod", names[3], namespace)
    user.until(deleted, "failed", f"Pod {names[3]} was deleted")


def test_once_connected_there_is_no_deadline_and_the_head_owns_everything(user, run, admin, namespace):
    record = run(num_nodes=2)
    user.until(record, "running")
    assert admin.items("Job", namespace)
    user.provider.connect(record).close()
    assert admin.items("Job", namespace) == []
    assert "ownerReferences" not in admin.pods(namespace)[0]["metadata"]
    admin.delete("Pod", admin.pods(namespace)[0]["metadata"]["name"], namespace)
    wait_for(lambda: not admin.ours(namespace))
    assert user.provider.inspect(record).state == "gone"


def test_a_broken_boot_ends_with_its_lease_and_gives_up_its_name(user, run, monkeypatch):
    monkeypatch.setattr(boot, "BOOT_SECONDS", 1)
    ended = run()
    user.until(ended, "gone", "The lease ran out")
    again = run()
    assert user.provider.clusters("", "ada") == [again]


def test_a_host_is_unprivileged_and_its_last_words_are_kept(user, run):
    script = 'touch ~/a /dev/shm/a && echo "$(id -u) $(stat -c %a "$0") $PIP_X" >"$0/x"; mv "$0/x" "$0/ended"'
    record = run(script, envs={"PIP_X": "$(HOME) $$"})
    assert user.until(record, "gone").detail == "1000 700 $(HOME) $$"


def test_a_release_that_the_server_refuses_is_no_success(user, gateway, run):
    record = run()
    gateway.rule = lambda head: answer(500, "etcd is down", "Retry-After: 600")
    for call in (user.provider.release, user.provider.inspect):
        with pytest.raises(InfraError, match="etcd is down"):
            call(record)
    gateway.rule = lambda head: None


def test_a_context_that_now_leads_elsewhere_does_not_mean_gone(user):
    record, _, _ = user.prepare()
    record.place["server"] = "https://the-old-one"
    for call in (user.provider.release, user.provider.inspect):
        with pytest.raises(InfraError, match="was launched at https://the-old-one"):
            call(record)
