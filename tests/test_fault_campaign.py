"""The fault campaign on `sim`."""

import os

import pytest

from tests import campaign


@pytest.mark.timeout(300 + 10 * int(os.environ.get("ACC_FAULTS", 0)))
def test_nothing_is_lost_repeated_wrong_or_left(acc_home, tmp_path):
    campaign.run({"infra": "sim", "accelerators": "v4-16"}, tmp_path, faults=30)
    assert list((acc_home / "hosts").iterdir()) == []
