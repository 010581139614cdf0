"""The fault campaign on real kubelets."""

import os

import pytest

from tests import campaign
from tests.kubernetes import nodes, rig
from tests.support import wait_for


@pytest.mark.timeout(400 + 20 * int(os.environ.get("ACC_FAULTS", 0)))
@pytest.mark.skipif("ACC_TEST_KUBECONFIG" in os.environ, reason="it kills the pods' processes, so they must be here")
def test_nothing_is_lost_repeated_wrong_or_left(admin, namespace, acc_home, tmp_path):
    spec = {"infra": "k8s", "accelerators": "tpu-v5e-8", "simulate": True, "image_id": rig.IMAGE}
    with nodes.real_slice(admin):
        campaign.run(spec, tmp_path, faults=15)
    wait_for(lambda: admin.ours(namespace) == [])
