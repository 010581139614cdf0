"""The sim and local providers."""

import os

import psutil
import pytest

from acc_jupyter import api, lifecycle, planner
from acc_jupyter.protocol.site import MARKER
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
