"""The contract suite on real infra, which costs real money. Only `scripts/contract SPEC` runs it."""

import os
from pathlib import Path

import pytest
import yaml

from acc_jupyter import state
from acc_jupyter.spec import load
from tests.contract import ProviderContract, Rig

pytestmark = pytest.mark.timeout(3600)

# Taken before any fixture hides them.
_ENVIRONMENT = dict(os.environ)
_CONFIG = yaml.safe_load(state.config_file().read_text()) if state.config_file().exists() else None
_HIDDEN = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK")


class TestOwnAccount(ProviderContract):
    @pytest.fixture
    def rig(self, monkeypatch, acc_home):
        for name in _HIDDEN:
            monkeypatch.delenv(name, raising=False)
            if name in _ENVIRONMENT:
                monkeypatch.setenv(name, _ENVIRONMENT[name])
        monkeypatch.setenv("ACC_OWNER", f"{state.owner()}-contract")  # The user's own clusters are out of its sight.
        settings = {key: value for key, value in (_CONFIG or {}).items() if key != "infra"}
        acc_home.mkdir()
        (acc_home / "config.yaml").write_text(yaml.safe_dump(settings) if settings else "")

        spec = yaml.safe_load(Path(_ENVIRONMENT["ACC_CONTRACT_SPEC"]).read_text())
        loaded = load(spec)
        rig = Rig(spec, loaded.alternatives[0].shape.devices * loaded.num_nodes, list)
        provider, place = self.provider(rig)
        rig.billable = lambda: [record.id for record in provider.clusters(place, state.owner())]
        return rig
