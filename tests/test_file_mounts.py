"""`file_mounts` and the scripts' programs on this machine, with a real S3 server and real FUSE clients."""

import contextlib
import io
import json
import os
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import acc_jupyter as acc
from acc_jupyter import mounts, planner, spec, state
from acc_jupyter.cluster import Cluster, uploads
from acc_jupyter.display.stages import Stages
from acc_jupyter.protocol import archives
from acc_jupyter.protocol import messages as m
from acc_jupyter.providers import buckets
from acc_jupyter.remote import processes
from acc_jupyter.remote.files import removal
from acc_jupyter.remote.supervisor.work_folder import WorkFolder
from tests import storage, support, task_cycle

QUICK = {"infra": "local", "framework": "none", "ray": False, "name": "files"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with storage.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def home(acc_home, tmp_path, monkeypatch):
    storage.forget_own_accounts(monkeypatch, tmp_path)
    monkeypatch.setenv("HOME", str(home := write(tmp_path / "home", {"own/notes": "mine"})))
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def signed_in(s3, monkeypatch):
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(storage.RCLONE.parent), prepend=os.pathsep)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def listing(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def shell(cluster, script):
    code = f"import subprocess; said = subprocess.getoutput({script!r})"
    return cluster.run(code, pull=["said"]).values["said"]


def job(cluster, script):
    return cluster.logs(cluster.submit(script).id)


def clients(cluster):
    programs = {process: Path(words[0]).name for process, words in support.command_lines(cluster).items() if words}
    return [process for process, name in programs.items() if name in ("rclone", "gcsfuse")]


@pytest.mark.timeout(600)
def test_skypilots_tpu_example_runs_unchanged_and_leaves_the_machine_as_it_was(s3, home, tmp_path, monkeypatch):
    write(home, {".conda/envs/digits/conda-meta/history": "the user's own", ".condarc": "envs_dirs: [~/own]"})
    monkeypatch.setenv("CONDA_PREFIX", str(home / ".conda/envs/digits"))
    before, root = listing(home), set(Path("/").iterdir())

    def nothing_shows():
        assert set(Path("/").iterdir()) == root and not removal.mounts_under(tmp_path)

    task_cycle.run_example(s3, ["--infra", "sim"], devices=8, while_up=nothing_shows)
    assert {name: text for name, text in listing(home).items() if name.startswith((".conda", "own"))} == before


def test_copies_reach_every_host_and_a_rerun_applies_changes(home, tmp_path, capsys):
    top, before = f"/acc-test-{secrets.token_hex(4)}", listing(home)
    write(tmp_path, {"data/a": "1", "data/big.log": "", "data/.gitignore": "*.log", "conf": "2", "work/lib/own": "3"})
    placed = {f"{top}/it's `x`": "data", "~/own": "data", "~/new/": "conf", "lib": "data", "~/own/deep/conf": "conf"}
    keys = QUICK | {"infra": "sim", "num_nodes": 2, "workdir": "work", "setup": "cat ~/sky_workdir/lib/a >seen"}
    cluster = acc.launch(**keys, file_mounts=placed)
    assert "leaves out big.log" in "".join(capsys.readouterr())
    everything = f"{top}/*/a ~/own/a ~/new/conf lib/a lib/own ~/own/deep/conf seen"
    assert job(cluster, f"[ $(cat {everything}) = 1121321 ] && echo $SKYPILOT_NODE_RANK >~/own/notes") == 0
    cluster.run("import pathlib; notes = pathlib.Path('~/own/notes').expanduser().read_text()")
    assert sorted(cluster.pull("notes", hosts="all")) == ["0\n", "1\n"]
    assert listing(home) == before and not os.path.lexists(top)

    loaded = spec.load({"file_mounts": placed})
    assert mounts.shipment(loaded, state.load("files"))[1] == []
    write(tmp_path, {"data/a": "new"})
    del placed["~/new/"]
    cluster = acc.launch(**keys, file_mounts=placed | {f"{top}/more": "conf"})
    assert (
        shell(cluster, f"cat ~/own/a lib/a ~/own/deep/conf {top}/more; test -e ~/new/conf && echo left") == "newnew22"
    )
    cluster.down()
    assert listing(home) == before and listing(state.folder("hosts")) == {}


def test_a_cluster_that_cannot_hide_a_path_refuses_it(home, tmp_path, monkeypatch):
    write(tmp_path, {"conf": "2"})
    acc.launch(**QUICK, file_mounts={"conf": "conf"})
    with pytest.raises(acc.LaunchError, match=r"(?s)on your own machine.*%acc_down and launch again"):
        acc.launch(**QUICK, file_mounts={"~/own/notes": "conf"})
    assert listing(home) == {"own": False, "own/notes": "mine"}

    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        assert "only Linux can hide it" in acc.plan(infra="sim", file_mounts={"/data": "conf"})[0].detail
        assert acc.plan(infra="sim", file_mounts={"data": "conf"})[0].availability == "free"


def test_results_reach_the_bucket_or_fail_whatever_becomes_of_its_client(s3, signed_in, tmp_path, capsys):
    write(tmp_path, {"seed/a": "1", "seed/.git/config": "", "work/train.py": ""})
    corpus, out, other = s3.bucket({"v1/x": "2", "v1/deep/y": "3", "z": "4"}), s3.new_name(), s3.bucket()
    placed = {
        "out": {"name": out, "source": "seed", "persistent": False},
        "cached": {"source": f"s3://{corpus}/v1", "mode": "MOUNT_CACHED"},
        "copy": f"s3://{corpus}/v1",
        "one": f"s3://{corpus}/z",
    }
    cluster = acc.launch(**QUICK, workdir="work", file_mounts=placed)
    assert "1 file went to it. The bucket is kept when the cluster ends, despite" in "".join(capsys.readouterr())
    assert shell(cluster, "cat out/a cached/x copy/deep/y one") == "1234"
    assert job(cluster, "echo 5 >out/b; mkdir cached/t; echo 6 >cached/t/c; echo 7 >>cached/t/c; mv cached/{t,u}") == 0
    assert s3.contents(out) == {"a": "1", "b": "5\n"} and s3.contents(corpus)["v1/u/c"] == "6\n7\n"
    assert all(s3.secret not in " ".join(words) for words in support.command_lines(cluster).values())

    (supervisor,) = support.runtime_processes(cluster, "supervisor.main")
    for how in (signal.SIGKILL, signal.SIGTERM):
        folder = Path(cluster.run("import os; here = os.getcwd()", pull=["here"]).values["here"])
        supervisor.suspend()
        try:
            for client in (dying := clients(cluster)):
                client.send_signal(how)
            support.wait_for(lambda dying=dying: all(one.status() == psutil.STATUS_ZOMBIE for one in dying))
            with pytest.raises(OSError, match=r"not connected|connection abort"):  # the second while it still closes
                (folder / "out" / "lost").write_text("")
        finally:
            supervisor.resume()
        assert job(cluster, f"echo again >out/{how.name}") == 0 and how.name in s3.contents(out)

    # Neither a sync nor a job's clean-up reaches through the mount.
    write(tmp_path, {"work/out/a": "local"})
    assert job(cluster, "rm -rf out; mkdir out; echo 8 >out/c") == 0
    (tmp_path / "work/out/a").unlink()
    assert job(cluster, "true") == 0 and s3.contents(out).items() >= {"a": "1", "c": "8\n"}.items()
    shell(cluster, "rm out; mkdir out")
    assert job(cluster, "true") == 1 and "out was replaced" in "".join(capsys.readouterr())
    shell(cluster, "rmdir out")

    assert job(cluster, "echo result >out/a") == 0
    acc.launch(**QUICK, workdir="work", file_mounts=placed)
    assert "It has a newer a, so yours was not sent" in "".join(capsys.readouterr())
    assert (kept := s3.contents(out))["a"] == "result\n"
    cluster = acc.launch(**QUICK, workdir="work", file_mounts={"out": {"source": f"s3://{other}"}})
    assert shell(cluster, "echo 9 >out/d; ls") == "out\ntrain.py" and len(clients(cluster)) == 1
    cluster.down()
    assert (s3.contents(out), s3.contents(other)) == (kept, {"d": "9\n"})
    assert not removal.mounts_under(tmp_path) and listing(state.folder("hosts")) == {}


def test_a_bucket_that_cannot_be_had_fails_the_launch(s3, signed_in, tmp_path, monkeypatch, capsys):
    private, public = s3.bucket({"a": "1"}), s3.bucket({"a": "2"})
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    rule["Resource"] = [f"arn:aws:s3:::{public}", f"arn:aws:s3:::{public}/*"]
    s3.client.put_bucket_policy(Bucket=public, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    with pytest.raises(acc.LaunchError, match=r"s3://absent cannot be mounted at out: .*no such bucket"):
        acc.launch(**QUICK, file_mounts={"out": {"source": "s3://absent"}})
    assert state.names() == [] and not removal.mounts_under(tmp_path)

    wrong = {"secrets": {"AWS_SECRET_ACCESS_KEY": "not-the-key"}}
    cluster = acc.launch(**QUICK, **wrong, file_mounts={"in": {"source": f"s3://{public}", "mode": "mount_cached"}})
    assert "in is read-only" in "".join(capsys.readouterr())
    assert shell(cluster, "cat in/a") == "2" and "Read-only" in shell(cluster, "echo >in/b")
    with pytest.raises(acc.LaunchError, match=r"(?s)SignatureDoesNotMatch.*under `secrets`"):
        acc.launch(**QUICK, **wrong, file_mounts={"out": {"source": f"s3://{private}"}})
    assert "File exists" in shell(cluster, "mkdir -p out/run")
    with pytest.raises(acc.LaunchError, match="nothing under that name"):
        acc.launch(**QUICK, file_mounts={"in": f"s3://{private}/typo"})
    shell(cluster, "mkdir out; echo >out/result")
    with pytest.raises(acc.LaunchError, match="out exists already"):
        acc.launch(**QUICK, file_mounts={"out": {"source": f"s3://{private}"}})

    doomed = f"s3://{(name := s3.bucket())}"
    cluster = acc.launch(
        **QUICK, file_mounts={"now": {"source": doomed}, "later": {"source": doomed, "mode": "mount_cached"}}
    )
    s3.client.delete_bucket(Bucket=name)
    assert "Input/output error" in shell(cluster, "echo 1 | cp /dev/stdin now/result")
    assert job(cluster, "echo 1 >later/result") == 1
    assert "result in later has not reached" in "".join(capsys.readouterr())
    s3.client.create_bucket(Bucket=name)
    cluster.down()
    assert s3.contents(name) == {"result": "1\n"}

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(acc.SpecError, match="neither S3 nor GCS"):
        mounts.check(spec.load({"infra": "sim", "file_mounts": {"out": {"name": "new"}}}))
    with pytest.raises(acc.InfraError, match="Unable to locate credentials"):
        mounts.check(spec.load({"infra": "sim", "file_mounts": {"out": {"name": "new", "store": "s3"}}}))
    with pytest.raises(acc.SpecError, match="The instances would have no credentials"):
        mounts.check(spec.load({"infra": "aws", "file_mounts": {"out": {"name": "new"}}}))


def test_cloud_storage_through_gcsfuse_and_programs_that_the_machine_lacks(tmp_path, monkeypatch):
    storage.need_tools()
    without = tmp_path / "bin"
    without.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("git", "sudo", "uv", "gcsfuse"):
            (without / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", f"{without}:{storage.RCLONE.parent}")
    write(tmp_path, {"seed/deep/a": "1"})
    with storage.gcs_emulator(tmp_path) as address:
        # gcsfuse asks whether it is on Google's cloud, and the emulator's 'not found' must be what answers.
        envs = storage.MIRRORS | {
            "STORAGE_EMULATOR_HOST": address,
            "GCE_METADATA_HOST": address.removeprefix("http://"),
        }
        placed = {"out": {"name": "results", "store": "gcs", "source": "seed"}, "copy": "gs://results/deep"}
        cluster = acc.launch(**QUICK, envs=envs, file_mounts=placed)
        assert [client.name() for client in clients(cluster)] == ["gcsfuse"]
        assert job(cluster, "set -e; git init -q code; uv --version; sudo -E cat out/deep/a copy/a >out/b") == 0
        cluster.down()
        read = subprocess.check_output(["curl", "-fs", f"{address}/download/storage/v1/b/results/o/b?alt=media"])
        assert read == b"11"


def test_clean_up_spares_whatever_is_mounted_in_our_folders(tmp_path):
    support.need(os.geteuid() == 0, "needs root")
    write(tmp_path, {"theirs/precious": "", "ours/work/junk": "", "ours/work/a b/hidden": ""})
    remove = "from pathlib import Path; from acc_jupyter.remote.files.removal import remove; remove(Path('ours'))"
    script = 'mount --bind theirs "ours/work/a b" && exec "$0" -c "$1"'
    subprocess.run(["unshare", "--mount", "sh", "-c", script, sys.executable, remove], check=True)
    assert (tmp_path / "theirs/precious").exists() and not (tmp_path / "ours/work/junk").exists()


@pytest.mark.parametrize(
    ("placed", "complaint"),
    [
        ({"../up": "."}, "Nothing can be placed"),
        ({"~bob/x": "."}, "Nothing can be placed"),
        ({"~": {"name": "b"}}, "cannot be replaced"),
        ({"data/": ".", "~/sky_workdir/data": "."}, "given twice"),
        ({"/out": {"name": "b"}, "/out/in": "."}, "lies in the bucket"),
        ({"/out": {"name": "s3://b"}}, "cannot name a bucket"),
        ({"/out": "s3://--flag"}, "or one bucket"),
        ({"/out": {"name": "a", "source": "s3://b"}}, "name says otherwise"),
    ],
)
def test_entries_that_cannot_work_are_refused(placed, complaint):
    with pytest.raises(acc.SpecError, match=complaint):
        spec.load({"file_mounts": placed})


def test_a_job_ends_despite_an_open_file_and_is_told_when_it_replaces_a_bucket(s3, signed_in, tmp_path, capsys):
    name = s3.bucket()
    cluster = acc.launch(**QUICK, file_mounts={"out": {"source": f"s3://{name}", "mode": "mount_cached"}})
    cluster.run("log = open('out/log', 'w'); print('begun', file=log, flush=True)")
    assert job(cluster, "echo 1 >out/result") == 0 and s3.contents(name) == {"result": "1\n"}
    assert job(cluster, "rm out; mkdir out; sleep 3") == 0
    assert "out was replaced" in "".join(capsys.readouterr())


@pytest.fixture
def cached(s3, signed_in):
    """A cluster with a cached folder of a bucket at `out`, and the bucket's name."""
    name = s3.bucket({"run/1/seed": ""})
    yield acc.launch(**QUICK, file_mounts={"out": {"source": f"s3://{name}/run/1", "mode": "mount_cached"}}), name
    s3.thaw()


def leave_unsent(cluster, s3, name):
    cluster.run(f"file = open('out/{name}', 'w'); file.write('1'); file.flush()")
    s3.freeze()
    cluster.run("file.close()")


def on_waiting(monkeypatch, action):
    monkeypatch.setattr(Stages, "begin", lambda _, stage, detail: stage == "Uploading to buckets" and action())


def test_a_stop_and_a_release_wait_for_the_cache_and_an_interrupt_keeps_the_cluster(cached, s3, monkeypatch, capsys):
    cluster, bucket = cached
    acc.launch(**QUICK | {"name": "other"})
    leave_unsent(cluster, s3, "first")
    on_waiting(monkeypatch, lambda: signal.default_int_handler(signal.SIGINT, None))
    for down in (cluster.down, lambda: acc.down(all=True)):
        with pytest.raises(KeyboardInterrupt):
            down()
        assert "files was not released" in capsys.readouterr().err
    assert state.names() == ["files", "other"]
    acc.down("other")

    on_waiting(monkeypatch, s3.thaw)
    with monkeypatch.context() as stoppable:
        provider = type(planner.provider_of(cluster.record))
        stoppable.setattr(provider, "can_stop", lambda *_: True)
        stoppable.setattr(provider, "stop", lambda *_: s3.freeze())
        cluster.stop()
    for client in clients(cluster):  # or it would send the file while the test looks
        client.suspend()
    s3.thaw()
    assert s3.contents(bucket).get("run/1/first") == "1"
    for client in clients(cluster):
        client.resume()

    cluster.run("import os; os.mkdir('out/logs'); log = open('out/logs/open', 'w'); print(1, file=log, flush=True)")
    leave_unsent(cluster, s3, "second")
    cluster.disconnect()
    Cluster(state.load("files")).down()  # as another process would
    s3.thaw()
    assert s3.contents(bucket).get("run/1/second") == "1" and state.names() == []
    assert f"lost.\nlogs/open in out did not reach s3://{bucket}/run/1: still open" in capsys.readouterr().err


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("silent", "result in out did not .*does not answer"),
        ("refusal", "in out did not .*StatusCode: 400"),
        ("hub", "not known"),
    ],
)
def test_what_cannot_be_sent_is_named_and_holds_no_release_up(cached, s3, fault, complaint, monkeypatch, capsys):
    cluster, _ = cached
    monkeypatch.setattr(uploads, "_PATIENCE_S", 2)
    if fault == "refusal":  # MinIO takes no key with this name, though the bucket answers
        shell(cluster, "echo >'out/.. '")
    else:
        leave_unsent(cluster, s3, "result")
    if fault == "hub":
        support.runtime_processes(cluster, "hub.main")[0].suspend()
    cluster.down()
    assert re.search(complaint, capsys.readouterr().err) and not processes.find(cluster.record.id)


def test_a_closed_pipe_holds_no_release_up(cached, s3, monkeypatch):
    cluster, _ = cached
    monkeypatch.setattr(uploads, "_PATIENCE_S", 1)
    leave_unsent(cluster, s3, "result")
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as pipe, contextlib.redirect_stderr(pipe):
        cluster.down()
    assert not processes.find(cluster.record.id)


def test_a_limit_waits_for_the_cache_and_says_what_it_lost(cached, s3):
    cluster, bucket = cached
    cluster.run("log = open('out/log', 'w'); print(1, file=log, flush=True)")
    leave_unsent(cluster, s3, "result")
    cluster.session.link.ask(m.Limit(m.Limits(time_s=0)))
    # The bucket stays silent until a host asks whether it is still there, or the cluster has ended.
    support.wait_for(lambda: support.runtime_processes(cluster, "lsf") or not clients(cluster))
    s3.thaw()
    reason = cluster.await_end()
    assert s3.contents(bucket).get("run/1/result") == "1"
    assert re.search(r"`time_limit` ran out.*\nlog in out did not reach", reason)


def test_a_release_without_a_cache_does_not_call_the_hub(monkeypatch):
    acc.launch(**QUICK).disconnect()
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "connect", lambda _: pytest.fail("It connected."))
        Cluster(state.load("files")).down()


def test_a_local_file_that_differs_from_a_newer_object_of_its_size_is_named(s3, signed_in, tmp_path, capsys):
    large = "x" * (9 << 20)  # it goes in parts
    for version in "12":
        write(tmp_path, {f"v{version}/same": "s", f"v{version}/large": large, f"v{version}/shard": version})
        for path in (tmp_path / f"v{version}").iterdir():
            os.utime(path, (1, 1))
    name, sent = s3.new_name(), []
    for version in "12":
        loaded = spec.load({"infra": "sim", "file_mounts": {"in": {"name": name, "source": f"v{version}"}}})
        (mount,) = buckets.described(loaded, "s3")
        buckets.reach(loaded, "s3", name).ensure("")
        sent.append(buckets.upload(loaded, mount, archives.tree(tmp_path / f"v{version}")))
    assert sent == [(3, []), (0, ["shard"])]


def test_what_a_job_changes_from_file_to_folder_or_back_is_all_kept(tmp_path):
    files = WorkFolder(write(tmp_path / "host" / "work", {"was-file": "", "was-folder/old": ""}))
    files.snapshot(snapshot := tmp_path / "host" / "job-1")
    files.lend(snapshot)
    script = "rm -r was-*; mkdir was-file; echo 1 >was-file/a; echo 2 >was-folder; echo 3 >last"
    subprocess.run(script, shell=True, cwd=snapshot, check=True)
    assert files.take_back(snapshot) == ["job-1/was-folder"]
    kept = {name: text for name, text in listing(files.root).items() if text}
    assert kept == {"was-file/a": "1\n", "job-1/was-folder": "2\n", "last": "3\n"}


def test_a_bucket_needs_its_store_where_a_recovery_could_change_clouds(acc_home):
    state.folder("").joinpath("config.yaml").write_text("infra: [gcp, aws]")
    with pytest.raises(acc.SpecError, match="has no `store`, and the spec may run on several infra"):
        mounts.check(spec.load({"recover": True, "file_mounts": {"out": {"name": "new"}}}))
