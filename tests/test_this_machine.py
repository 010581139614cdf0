"""The sim and local providers."""

import os

import psutil
import pytest

from acc_jupyter.protocol.site import MARKER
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
