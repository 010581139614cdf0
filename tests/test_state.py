"""Records, and this machine's own accelerators."""

import errno
import json
import os
import subprocess

import pytest

from acc_jupyter import api, hardware, planner, state
from acc_jupyter.errors import AccError
from acc_jupyter.providers import local_devices
from acc_jupyter.providers.local_devices import LocalDevice
from acc_jupyter.remote import processes
from tests.support import wait_for

VERSION_1 = {
    "version": 1,
    "site": {
        "id": "0123456789ab", "name": "old", "num_nodes": 1, "simulate": True, "port": 20001, "one_machine": True,
        "idle_s": 3600.0, "time_limit_s": None,
        "shape": {"kind": "tpu", "name": "tpu-v6e-16", "family": "v6e", "hosts": 4, "chips_per_host": 4, "devices_per_chip": 1, "topology": "4x4", "memory_gib": 32.0},
    },
    "owner": "me", "infra": "sim", "place": {}, "created": 1798880000.0, "price": 0.0, "key": "00ff", "workdir": None, "hardware": {},
}  # fmt: skip


def store(content):
    (path := state.folder("clusters") / "old.json").write_text(content)
    return path


def test_a_version_1_record_opens_whole(acc_home):
    store(json.dumps(VERSION_1))
    record = state.load("old")
    assert (record.site.shape, record.id, record.key) == (hardware.resolve("v6e-16"), "0123456789ab", "00ff")
    assert "00ff" not in repr(record)
    assert "old has ended. Its processes are gone" in repr(api.clusters())


@pytest.mark.parametrize(("content", "cause"), [('{"version": 2}', "newer"), ('{"version": 1, "si', "damaged")])
def test_a_record_that_cannot_be_read_is_named_and_never_replaced(acc_home, content, cause):
    path = store(content)
    with pytest.raises(AccError, match=cause):
        api.launch(name="old", infra="sim")
    assert cause in repr(api.clusters())
    assert path.read_text() == content
    path.unlink()


def test_with_a_full_disk_nothing_is_created(acc_home, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(AccError, match="No space left"):
        api.launch(infra="sim")
    assert [*state.folder("hosts").iterdir(), *state.folder("clusters").iterdir()] == []


def test_tpus_and_neuron_devices_are_read_from_sysfs(tmp_path):
    def put(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    for slot, kind in enumerate(["0x0062"] * 4 + ["0x0042"]):  # the last is Google's network card
        for name, text in (("vendor", "0x1ae0"), ("device", kind), ("subsystem_device", "0x0001")):
            put(f"bus/pci/devices/0000:00:0{slot}.0/{name}", text)
    put("devices/virtual/neuron_device/neuron1/info/architecture/device_name", "Inferentia2")
    assert local_devices.detect(tmp_path)[-2:] == [LocalDevice("tpu-v5p-8", "tpu"), LocalDevice("Inferentia2", "1")]


def test_local_offers_only_gpus_that_nobody_uses(acc_home, monkeypatch):
    cards = [LocalDevice("H100", "GPU-a", (4242,)), LocalDevice("H100", "GPU-b")]
    monkeypatch.setattr(local_devices, "detect", lambda: cards)
    (row,) = api.availability("gpu", infra="local")
    assert (row.total, row.free, row.largest) == (2, 1, "H100:1")
    assert planner.options(api.specs.load({"accelerators": "H100"}))[0].place == {"devices": "GPU-b"}
    with pytest.raises(AccError, match="1 of 2 free; in use by pid 4242"):
        api.launch(accelerators="H100:2")


def test_a_cluster_on_another_machine_with_the_same_home_is_left_alone(acc_home):
    path = store(json.dumps(VERSION_1))
    (head := state.folder("hosts") / "0123456789ab" / "0").mkdir(parents=True)
    (head / "machine").write_text("another-node")
    (head / "lease").touch()
    assert api.clusters()[0].state == "unknown"
    with pytest.raises(AccError, match="runs on another-node"):
        api.down("old")
    assert path.exists()
    os.utime(head / "lease", (0, 0))
    assert len(api.clusters()) == 0


def test_a_shell_whose_environment_is_hidden_is_still_ended_with_its_children():
    shell = subprocess.Popen(["/bin/sh", "-c", "sleep 600; exit", processes.tag("hidden/0", "job")], env={})
    wait_for(lambda: len(processes.find("hidden", "job")) == 2)
    assert processes.find("hidden/1") == processes.find("hid") == processes.find("hidden", "kernel") == []
    processes.end("hidden/0")
    assert shell.wait() == -9


def test_two_people_with_a_shared_login_name_are_two_owners_in_a_cloud(tmp_path, monkeypatch):
    def owner(login, home):
        monkeypatch.setenv("LOGNAME", login)
        monkeypatch.setenv("ACC_HOME", str(tmp_path / home))
        return planner.provider("aws").owner()

    monkeypatch.delenv("ACC_OWNER", raising=False)
    monkeypatch.delenv("JUPYTERHUB_USER", raising=False)
    assert owner("ubuntu", "one") == owner("ubuntu", "one") != owner("ubuntu", "two")
    assert owner("ada", "one") == owner("ada", "two") == "ada"
