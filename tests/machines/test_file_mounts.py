"""`file_mounts` on stand-in machines, with a real S3 server and a real FUSE client."""

import pytest

import acc_jupyter as acc
from tests import storage, support, task_cycle
from tests.machines import vms
from tests.machines.pool import USER

QUICK = {"framework": "none", "ray": False, "name": "files"}
# Mountpoint has no package here. This takes the options that it documents, and has rclone do the work.
_MOUNTPOINT = f"""#!/bin/sh
for word; do
  case $word in
  --foreground | --allow-delete | --allow-overwrite | --force-path-style) ;;
  --prefix=*/) prefix=${{word#*=}} ;;
  -*) echo "unexpected argument $word" >&2; exit 2 ;;
  /*) folder=$word ;;
  *) bucket=$word ;;
  esac
done
echo "$bucket" >>/tmp/mountpoint-calls
exec {storage.RCLONE} mount ":s3:$bucket/$prefix" "$folder"
"""


@pytest.fixture(scope="module")
def s3(bridge, tmp_path_factory):
    with storage.s3_server(tmp_path_factory.mktemp("s3"), vms.GATEWAY) as server:
        yield server


@pytest.fixture(autouse=True)
def _real_runtime(network, wiretap, tmp_path, monkeypatch):
    network.runtime = None
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a").write_text("1")


def job(cluster, script):
    return cluster.logs(cluster.submit(script).id)


def leftovers(pool):
    return [trace for trace in pool.leftovers() if not trace.startswith(f"/home/{USER}/.cache")]


@pytest.mark.timeout(600)
def test_skypilots_tpu_example_runs_over_ssh_without_root(s3, pool, tmp_path, monkeypatch):
    storage.forget_own_accounts(monkeypatch, tmp_path)
    vm = pool.add("a")

    def nobody_else_sees_it():
        vm.run("! test -L /results && ! grep fuse.rclone /proc/mounts")

    task_cycle.run_example(s3, ["--infra", "ssh/a"], devices=8, while_up=nobody_else_sees_it)
    support.wait_for(lambda: leftovers(pool) == [])


def test_a_shared_host_keeps_its_own_files_and_is_left_as_it_was(s3, pool):
    vm, bucket, home = pool.add("a"), s3.bucket({"kept": "2"}), f"/home/{USER}"
    vm.run(f"su {USER} -c 'mkdir ~/own && echo mine >~/own/notes'; cp {storage.RCLONE} /usr/bin")
    before = pool.leftovers()
    keys = QUICK | {"infra": "ssh/a", "envs": s3.variables}
    placed = {"~/own": "data", "~/new/out": {"source": f"s3://{bucket}"}}
    cluster = acc.launch(**keys, file_mounts=placed)
    assert job(cluster, "cd ~/sky_workdir && cat ~/own/a ~/own/notes >~/new/out/both") == 0
    for target in ("~/own/notes", "~/own"):
        with pytest.raises(acc.LaunchError, match="exists already, and has been left as it is"):
            acc.launch(**keys, file_mounts={target: "data/a" if "notes" in target else placed["~/new/out"]})
    cluster = acc.launch(**keys, file_mounts=placed)

    # Even the folder under a mount that someone has removed takes no writes.
    supervisor = vm.run(f"cat {home}/.acc_jupyter/*/*/runtime.pid").strip()
    (supervisor,) = vm.run(f"cat /proc/{supervisor}/task/*/children").split()
    vm.run(f"kill -STOP {supervisor}; umount -l $(grep -o '/home/[^ ]*' /proc/mounts)")
    vm.run(f"test -d {home}/new/out/ && ! su {USER} -c 'echo >~/new/out/lost'")
    vm.run(f"kill -CONT {supervisor}")
    assert job(cluster, "mkdir ../theirs; cat ~/new/out/kept") == 0

    jobs = f"{home}/.acc_jupyter/*/*/jobs/theirs"
    vm.run(f"mount --bind {home}/own {jobs}")
    with pytest.raises(acc.AccError, match="still mounted"):
        cluster.down()
    vm.run(f"umount {jobs}")
    cluster.down()
    support.wait_for(lambda: pool.leftovers() == before)
    assert vm.run(f"cat {home}/own/notes; grep fuse.rclone /proc/mounts || true") == "mine\n"
    assert s3.contents(bucket) == {"kept": "2", "both": "1mine\n"}


def test_a_vm_mounts_its_bucket_again_after_a_stop(s3, amazon, network, acc_home):
    bucket, keys = s3.bucket(), QUICK | {"infra": "aws", "envs": s3.variables}
    acc.launch(**keys)
    (vm,) = network.vms
    vm.run(f"cat >/usr/bin/mount-s3 <<'END'\n{_MOUNTPOINT}END\nchmod +x /usr/bin/mount-s3; echo old >/etc/a.conf")
    placed = {"/mnt/deep/out": {"source": f"s3://{bucket}/run"}, "/data": "data", "/etc/a.conf": "data/a"}
    cluster = acc.launch(**keys, file_mounts=placed)
    assert job(cluster, "echo 2 >/data/b && cat /data/a /etc/a.conf >/mnt/deep/out/before") == 0
    cluster.stop()
    support.wait_for(lambda: amazon.instances("stopped"))
    cluster.start()
    assert job(cluster, "cat /data/b /mnt/deep/out/before >/mnt/deep/out/after") == 0
    assert s3.contents(bucket) == {"run/before": "11", "run/after": "2\n11"}
    assert vm.run("cat /tmp/mountpoint-calls").split() == [bucket] * 2
