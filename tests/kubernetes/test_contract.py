"""The provider contract on real kubelets, as a user who has only the documented permissions."""

import pytest

from tests.contract import ProviderContract, Rig
from tests.kubernetes.rig import IMAGE


class TestKubernetes(ProviderContract):
    @pytest.fixture
    def rig(self, admin, namespace, tmp_path):
        admin.write_kubeconfig(tmp_path / "kubeconfig", namespace, admin.account(namespace))
        return Rig({"infra": "k8s", "image_id": IMAGE}, 1, lambda: admin.ours(namespace))
