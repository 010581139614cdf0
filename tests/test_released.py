"""Whatever a release has stored still opens whole. Each folder in `released/` was written by that release's code."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import msgspec
import pytest

from acc_jupyter import api, hardware, kits, planner, state
from acc_jupyter.errors import AccError
from acc_jupyter.protocol import archives
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.recipes import Restartable, Uploaded
from acc_jupyter.protocol.values import Packed
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.hub import journal
from acc_jupyter.remote.supervisor.work_folder import WorkFolder
from acc_jupyter.spec import Spec
from tests.support import runtime_processes


def each_release_with(part):
    """A release's folder holds what that release added or changed."""
    folders = [folder for folder in sorted(Path(__file__).with_name("released").iterdir()) if (folder / part).exists()]
    assert folders

    @pytest.fixture(params=folders, ids=lambda folder: folder.name)
    def copy(request, tmp_path, monkeypatch):
        folder = shutil.copytree(request.param, tmp_path / "stored")
        monkeypatch.setenv("ACC_HOME", str(folder / "state"))
        return folder

    return copy


stored, with_kit = each_release_with("host"), each_release_with("state/recovery")


def is_whole(opened, written):
    """Every value is still there. What has been added since may have its default."""
    if isinstance(written, dict):
        return all(key in opened and is_whole(opened[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(opened) >= len(written) and all(map(is_whole, opened, written))
    return opened == written


def is_all_of(opened, file):
    return is_whole(msgspec.to_builtins(opened), json.loads(file.read_text()))


def test_the_state_folder(stored, monkeypatch):
    record = state.load("train")
    assert is_all_of(record, stored / "state/clusters/train.json")
    assert record.site.shape == hardware.resolve("v4-16") and record.key not in repr(record)

    ended = stored / "state/ended/earlier.json"
    noticed = json.loads(ended.read_text())["noticed"]
    monkeypatch.setattr(time, "time", lambda: noticed + 60)
    (ending,) = state.endings()
    assert is_all_of(ending, ended)

    monkeypatch.setenv("LOGNAME", "ubuntu")
    for name in ("ACC_OWNER", "JUPYTERHUB_USER"):
        monkeypatch.delenv(name, raising=False)
    assert state.owner(alone=True) == f"ubuntu-{json.loads((stored / 'state/owner.json').read_text())['suffix']}"

    config = planner.config()
    assert [*map(str, config.infra), config.ssh] == ["gcp/us-east5", "ssh/lab", {"lab": ("one", "ada@two")}]
    settings = config.kubernetes.namespace, config.kubernetes.queue, config.gcp.project, config.aws.profile
    assert settings == ("research", "shared", "acme-research", "lab")


def test_the_record_and_the_kit_of_a_recovered_cluster(with_kit, tmp_path):
    record, kit, folder = state.load("train"), kits.Kit("train"), with_kit / "state/recovery/train"
    assert is_all_of(record, with_kit / "state/clusters/train.json")
    lost = msgspec.structs.replace(record, site=msgspec.structs.replace(record.site, id=record.lineage))
    assert kit.loss(lost).startswith("Its processes are gone")

    recipe, sighting = kit.recipe(), kit.sighting()
    assert is_all_of(recipe, folder / "recipe.json")
    assert is_all_of(sighting, folder / "sighting.json") and sighting.record == record
    spec = Spec.from_json(recipe.spec)
    assert is_whole(json.loads(spec.to_json()), json.loads(recipe.spec))
    assert (spec.workdir, spec.autostop.idle_s, spec.recover) == (Path("/tmp/fixture/project"), 5400, True)

    # Fields go by position, so one put in the wrong place would take its neighbour's value.
    assert recipe.uploads == [Uploaded(source="/tmp/fixture/extra.txt", destination="extra.txt", size=1033)]
    assert recipe.jobs == [
        Restartable(number=1, script="sleep 600", envs={"SEED": "7"}, down=False, files=recipe.files)
    ]
    (cell,) = recipe.cells
    with kit.blob(cell.values).open("rb") as file:
        assert (cell.code, cell.hosts, Packed.read(file).load("")) == ("y = x + 1", None, {"x": 41})
    with kit.blob(recipe.files).open("rb") as file:
        archives.unpack(file, "", tmp_path / "work", into=False)
    assert (tmp_path / "work/train.py").read_text() == "RATE = 0.1\n"


@pytest.mark.parametrize("part", ["recipe", "sighting"])
def test_a_kit_that_is_still_json_but_has_a_wrong_value_counts_as_damaged(with_kit, part):
    file = with_kit / f"state/recovery/train/{part}.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"jobs": 1, "at": None}))
    assert getattr(kits.Kit("train"), part)() is None


def test_a_hosts_folder(stored, monkeypatch):
    folder = shutil.copytree(stored / "host", state.folder("hosts") / state.load("train").id / "0")
    (folder / "key").touch()
    monkeypatch.setenv("ACC_RANK", "0")
    assert is_all_of(Host(str(folder)).site, folder / "site.json")
    (listed,) = planner.provider("sim").clusters("", "ubuntu")
    assert is_all_of(listed, folder / "record.json")
    assert WorkFolder(folder / "work").manifest() == {"train.py": hashlib.sha256(b"RATE = 0.1\n").digest()}


def test_the_journal(stored):
    (segment,) = (stored / "host/journal").iterdir()
    data, written = segment.read_bytes(), []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        written, data = [*written, msgspec.msgpack.decode(data[4:end])], data[end:]
    with segment.open("rb") as file:
        opened = [msgspec.msgpack.decode(msgspec.msgpack.encode(entry)) for entry in journal._entries(file)]
    assert is_whole(opened, written)

    log = journal.Journal(segment.parent, journal.State())
    # Fields go by position, so one put in the wrong place would take its neighbour's value.
    kept = log.state
    assert (kept.limits.time_s, kept.extension_s, int(kept.used_s), int(kept.extended_until_s)) == (
        28800,
        3600,
        21,
        3615,
    )
    assert (kept.workload.envs, kept.workload.secret_names, kept.syncs) == ({"A": "b"}, ("HF_TOKEN",), 1)
    assert [(job.state, job.exit_code) for job in kept.jobs] == [("failed", 3), ("running", None)]
    assert kept.unfinished_jobs == {2: m.Job("sleep 600")}
    events = [entry.event for entry in log.since(0)]
    assert [event.number for event in events] == list(range(1, 26))
    assert m.Text("stdout", "hello 1\n") in [event.body for event in events]


def test_a_newer_journal_is_refused_and_left_as_it_is(stored, monkeypatch):
    folder = stored / "host/journal"
    with monkeypatch.context() as upgraded:
        upgraded.setattr(journal, "VERSION", journal.VERSION + 1)
        journal.Journal(folder, journal.State())
    before = {path: path.read_bytes() for path in folder.parent.rglob("*") if path.is_file()}
    with pytest.raises(AccError, match="from a newer acc_jupyter"):
        journal.Journal(folder, journal.State())
    assert {path: path.read_bytes() for path in folder.parent.rglob("*") if path.is_file()} == before


def test_a_hub_with_a_newer_journal_tells_its_clients(acc_home):
    cluster = api.launch(infra="sim", framework="none", ray=False)
    (acc_home / "hosts" / cluster.record.id / "0" / "journal-version").write_text(str(journal.VERSION + 1))
    runtime_processes(cluster, "hub.main")[0].kill()
    for call in (cluster.start, lambda: cluster.run("1")):
        with pytest.raises(AccError, match="from a newer acc_jupyter"):
            call()
