"""The sim and local providers."""

import os

import psutil
import pytest

from acc_jupyter import api, launcher, lifecycle, planner, spec, state, threads
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError
from acc_jupyter.protocol.site import MARKER
from acc_jupyter.providers import boot
from acc_jupyter.providers.sim import Sim
from acc_jupyter.remote import processes
from acc_jupyter.remote.files import removal
from tests.contract import ProviderContract, Rig


def running_hosts():
    found = set()
    for process in psutil.process_iter(["environ"]):
        variables = process.info["environ"] or {}
        if variables.get("ACC_HOME") == os.environ["ACC_HOME"]:
            found.add(variables.get(MARKER))
    return sorted(found - {None})


class TestSim(ProviderContract):
    @pytest.fixture
    def rig(self):
        return Rig({"infra": "sim", "accelerators": "tpu-v4-16"}, 8, running_hosts)


class TestLocal(ProviderContract):
    @pytest.fixture
    def rig(self):
        return Rig({"infra": "local"}, 1, running_hosts)


def test_a_release_that_is_half_done_is_not_taken_for_a_preemption(acc_home, monkeypatch):
    record = api.launch(name="train", infra="sim", framework="none", ray=False).record
    provider, seen = planner.provider_of(record), []
    with monkeypatch.context() as patch:
        patch.setattr(removal, "remove", lambda folder: seen.append(provider.inspect(record)))
        provider.release(record)
    assert {(found.state, lifecycle.was_taken(found)) for found in seen} == {("gone", False)}


@pytest.mark.timeout(60)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_host_that_dies_before_its_first_lease_fails_the_launch(acc_home, monkeypatch, rank):
    create, command = Sim.create, boot.boot_command

    def create_and_kill(provider, record, *rest):
        create(provider, record, *rest)
        processes.end(f"{record.id}/{rank}")

    monkeypatch.setattr(Sim, "create", create_and_kill)
    monkeypatch.setattr(boot, "boot_command", lambda at: ["sleep", "600"] if at.endswith(str(rank)) else command(at))
    with pytest.raises(AccError, match=f"Rank {rank}: all its processes are gone"):
        api.launch(name="train", infra="sim", num_nodes=2, framework="none", ray=False)
    assert state.names() == list((acc_home / "hosts").iterdir()) == []


@pytest.mark.parametrize(("creating", "expected"), [(True, "pending"), (False, "gone")])
def test_a_cluster_that_another_process_is_clearing_away_is_not_called_new(acc_home, monkeypatch, creating, expected):
    monkeypatch.setattr(lifecycle, "_CLEARING_S", 0.1)
    monkeypatch.setattr(Sim, "create", lambda *_: None)
    record = launcher.Launch(spec.load("infra: sim"), "train", Stages(""), None, False).reserve(wait=False)
    state.remove(record)
    record.creating = creating
    state.add(record)
    with state.launch_lock("train"):
        assert threads.start(lifecycle.condition, record).result().state == expected
    assert state.names() == ["train"]
    assert lifecycle.condition(record).state == "gone" and state.names() == []
