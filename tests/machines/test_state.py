"""A cloud's cluster is found and released whatever has happened to the state folder."""

import pytest

import acc_jupyter as acc
from acc_jupyter import state
from acc_jupyter.providers.machines import cloud
from tests.disk import small_disk


@pytest.mark.parametrize("fault", ["empty", "newer", "full disk"])
def test_in_a_cloud_that_the_config_does_not_list(amazon, without_hub, tmp_path, monkeypatch, fault):
    with small_disk(tmp_path / "disk") as disk:
        monkeypatch.setenv("ACC_HOME", str(disk.folder))
        monkeypatch.setenv("LOGNAME", "ubuntu")
        acc.launch(name="train", infra="aws", ray=False)
        monkeypatch.setattr(cloud, "_hosts_by_cluster", {})  # as in a new process
        if fault == "full disk":
            disk.fill()
        elif fault == "empty":
            for name in ("clusters/train.json", "owner.json"):
                (disk.folder / name).write_text("")
        else:
            for path in (disk.folder / "clusters").iterdir():
                path.write_text(path.read_text().replace('"version": 1', '"version": 99'))
        assert [row.name for row in acc.clusters()] == ["train"]
        acc.down("train")
        assert amazon.billable() == state.names() == []
