"""The contract suite, with real Ray and JAX in the stand-in machines."""

import pytest

from tests.contract import ProviderContract, Rig


@pytest.fixture(autouse=True)
def _real_runtime(network):
    network.runtime = None


class TestSsh(ProviderContract):
    @pytest.fixture
    def rig(self, pool):
        pool.add("a")
        return Rig({"infra": "ssh/a", "accelerators": "H100:2", "simulate": True}, 2, pool.in_use)


class TestGcp(ProviderContract):
    @pytest.fixture
    def rig(self, google):
        return Rig({"infra": "gcp", "accelerators": "tpu-v4-16", "simulate": True}, 8, google.billable)


class TestAws(ProviderContract):
    @pytest.fixture
    def rig(self, amazon):
        return Rig({"infra": "aws", "accelerators": "Inferentia2", "simulate": True}, 2, amazon.billable)
