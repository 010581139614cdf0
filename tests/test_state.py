"""Records, and this machine's own accelerators."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from acc_jupyter import api, launcher, planner, state
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError
from acc_jupyter.providers import local_devices
from acc_jupyter.providers.local_devices import LocalDevice
from acc_jupyter.records import Record
from acc_jupyter.remote import processes
from acc_jupyter.remote.hub import journal
from tests import support
from tests.disk import small_disk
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


def test_a_cluster_whose_processes_are_gone_has_ended(acc_home):
    store(json.dumps(VERSION_1))
    assert "old has ended. Its processes are gone" in repr(api.clusters())


@pytest.mark.parametrize(("content", "cause"), [('{"version": 2}', "newer"), ('{"version": 1, "si', "damaged")])
def test_a_record_that_cannot_be_read_is_named_and_never_replaced(acc_home, content, cause):
    path = store(content)
    with pytest.raises(AccError, match=cause):
        api.launch(name="old", infra="sim")
    assert cause in repr(api.clusters())
    assert path.read_text() == content
    path.unlink()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The state folder is on it."""
    with small_disk(tmp_path / "disk") as made:
        monkeypatch.setenv("ACC_HOME", str(made.folder))
        yield made
        made.empty()
        support.release_everything()


def listed():
    return {row["name"]: row["state"] for row in json.loads(support.acc("status", "--json").stdout)}


def test_with_a_full_disk_nothing_is_created_and_what_runs_is_used_listed_and_released(disk):
    cluster = api.launch(name="train", infra="sim", framework="none", ray=False)
    lease = disk.folder / "hosts" / cluster.record.id / "0" / "lease"
    disk.fill()
    with pytest.raises(AccError, match="No space left"):
        api.launch(name="another", infra="sim")
    with pytest.raises(AccError, match="No space left"):
        state.update(msgspec.structs.replace(cluster.record, workdir="/elsewhere"))
    assert (state.names(), state.load("train"), len(list(lease.parents[2].iterdir()))) == (["train"], cluster.record, 1)

    cluster.run("x = 'a' * 50_000; print(x)", quiet=True)
    before = int(lease.read_text().split()[0])
    cluster.extend("2h")
    wait_for(lambda: int(lease.read_text().split()[0]) > before + 3600)
    assert cluster.run("print(len(x))", quiet=True).stdout == ["50000\n"]
    assert listed() == {"train": "running"}
    support.acc("down", "train")
    assert processes.find(cluster.record.id) == state.names() == []


def reserve(name):
    """Hosts that run, with nothing set up on them."""
    spec = api.specs.load({"infra": "sim", "framework": "none"})
    return launcher.Launch(spec, name, Stages(""), None, False).reserve(wait=True)


@pytest.mark.parametrize("spoil", [lambda text: "", lambda text: text.replace('"version": 1', '"version": 99'), None])
def test_with_no_readable_record_and_a_full_disk_the_listing_finds_it(disk, spoil):
    record = reserve("train")
    for path in list((disk.folder / "clusters").iterdir()):
        path.write_text(spoil(path.read_text())) if spoil else path.unlink()
    lease = disk.folder / "hosts" / record.id / "0" / "lease"
    wait_for(lambda: lease.exists() and lease.read_text())
    disk.fill()
    assert listed() == {"train": "starting"}
    support.acc("down", "train")
    assert processes.find(record.id) == list((disk.folder / "clusters").iterdir()) == []


def test_the_lease_runs_out_on_a_full_disk(disk):
    disk.fill()
    command = ["sh", Path(processes.__file__).with_name("lease.sh"), disk.folder, "1"]
    assert subprocess.run(command, timeout=60, capture_output=True).returncode == 0


def test_a_hub_that_restarts_on_a_full_disk_keeps_its_state(disk):
    folder = disk.folder / "journal"
    journal.Journal(folder, journal.State(extension_s=7))
    disk.fill()
    for _ in range(3):
        log = journal.Journal(folder, journal.State())
    disk.empty()
    log.append(journal.Clock(9))
    assert journal.Journal(folder, journal.State()).state == journal.State(extension_s=7, used_s=9)


def test_a_cluster_that_has_ended_is_cleared_from_a_full_disk(disk):
    store(json.dumps(VERSION_1))
    state.update(record := state.load("old"))
    disk.fill()
    state.remove(record, "A reason that needs more room than the record has left. " * 1000)
    assert state.names() == state.endings() == []


@pytest.mark.parametrize("damage", [b"", b"\0" * 500, b'{"version": 1, "si', b"\xff\xfe", b"[]"], ids=len)
def test_a_damaged_record_is_read_from_its_spare(acc_home, damage):
    record = msgspec.convert(VERSION_1, Record)
    state.add(record)
    (acc_home / "clusters" / "old.json").write_bytes(damage)
    assert state.load("old") == record
    api.down("old")
    assert list((acc_home / "clusters").iterdir()) == []


def test_a_damaged_or_lost_owner_is_read_from_the_records(acc_home, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ubuntu")
    for name in ("ACC_OWNER", "JUPYTERHUB_USER"):
        monkeypatch.delenv(name, raising=False)
    owner = state.owner(alone=True)
    (file := acc_home / "owner.json").write_text("")
    with pytest.raises(AccError, match="says which clusters are yours"):
        state.owner(alone=True)
    store(json.dumps(VERSION_1 | {"owner": owner}))
    assert state.owner(alone=True) == owner
    file.unlink()
    assert state.owner(alone=True) == owner


WRITER = """
import itertools, json, sys, msgspec
from acc_jupyter import state
def record(number, id=sys.argv[2], **changes):
    fields = json.loads(sys.argv[1])
    return msgspec.convert(fields | changes | {"site": fields["site"] | {"name": f"c{number}", "id": id}}, state.Record)
input("ready\\n")
print(json.dumps([f"c{number}" for number in range(40) if state.add(record(number))]), flush=True)
for turn in itertools.count():
    state.update(record(turn % 40, workdir="/" * (turn % 9000)))
    state.remove(record(turn % 40, id="an earlier one"))
"""


def test_writers_that_race_and_are_killed_leave_each_record_whole_and_with_whoever_claimed_it(acc_home):
    with contextlib.ExitStack() as stack:
        writers = {}
        for id in ("a", "b", "c"):
            command = [sys.executable, "-c", WRITER, json.dumps(VERSION_1), id]
            writers[id] = stack.enter_context(subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1))
            stack.callback(writers[id].kill)
        assert [writer.stdout.readline() for writer in writers.values()] == ["ready\n"] * 3
        for writer in writers.values():
            print(file=writer.stdin)
        claims = sorted((name, id) for id, writer in writers.items() for name in json.loads(writer.stdout.readline()))
        assert len(claims) == 40
        for writer in writers.values():
            for _ in range(50):
                assert [(name, state._read(state._path(name)).id) for name in state.names()] == claims
            assert writer.poll() is None
            writer.kill()
    assert [(name, state.load(name).id) for name in state.names()] == claims
    shutil.rmtree(acc_home / "clusters")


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


def test_a_slip_in_the_config_file_does_not_block_a_release(acc_home):
    record = api.launch(name="held", infra="sim", framework="none", ray=False).record
    (acc_home / "config.yaml").write_text("infra: [sim")
    assert [row.state for row in api.clusters()] == ["running"]
    assert list(api.down(all=True)) == ["held"] and processes.find(record.id) == []
