"""Shell jobs, and the `acc` command."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from acc_jupyter.remote import processes
from tests.support import acc, runtime_processes, wait_for


@pytest.fixture
def nb(two_hosts):
    return two_hosts


def states(name="two"):
    return [(job["state"], job["exit_code"]) for job in json.loads(acc("jobs", name, "--json").stdout)]


def test_cells_and_values_from_the_command_line(nb, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    acc("push", f"x={tmp_path}/x.npy")
    assert acc("run", "y = {'twice': x * 2}; print(x.sum())").stdout == "[hosts 0-1] 3\n"
    acc("pull", f"y={tmp_path}/y.json")
    assert json.loads((tmp_path / "y.json").read_text()) == {"twice": [0, 2, 4]}
    failed = acc("run", "-", input="1 / 0", check=False)
    assert failed.returncode == 1 and "ZeroDivisionError" in failed.stderr
    (row,) = json.loads(acc("status", "--json").stdout)
    assert (row["name"], row["infra"], row["accelerator"], row["state"]) == ("two", "sim", "tpu-v4-16", "running")
    row = json.loads(acc("avail", "v6e-16", "--infra", "sim", "--json").stdout)[0]
    assert (row["infra"], row["accelerator"], row["unit"]) == ("sim", "tpu-v6e-16", "slice") and row["free"] == row[
        "total"
    ] > 0
    assert (
        acc("stop", check=False).stderr
        == "acc: two on sim cannot be stopped with its disk kept.\nNext: %acc_down releases it.\n"
    )


def test_a_shell_on_a_host(nb):
    done = acc("ssh", "--host", "0", "two", "sleep 600 & echo $ACC_RANK; exit 7", check=False, stdin=subprocess.DEVNULL)
    assert (done.stdout, done.returncode) == ("1\n", 7)
    near, far = pty.openpty()
    shell = subprocess.Popen(
        [sys.executable, "-c", "from acc_jupyter.cli import main; main()", "ssh", "two"], stdin=far, stdout=far
    )
    assert os.read(near, 1)  # its prompt
    os.write(near, b"test -t 0 && exit 9\n")
    assert shell.wait(60) == 9


def test_jobs_queue_own_the_devices_and_run_from_a_snapshot(nb, tmp_path):
    nb.remote("precious = 1")
    assert "submit with --free" in nb.fail("%%acc_submit\ntrue").error
    assert nb.pulled("precious") == 1
    (nb.folder / "message.txt").write_text("as submitted")
    nb.run(f"%%acc_submit --free\nuntil [ -e {tmp_path}/go ]; do sleep 0.05; done\necho $SKYPILOT_NODE_RANK > rank.txt")
    nb.run("%%acc_submit\necho $(cat message.txt rank.txt) of $SKYPILOT_NUM_NODES")
    (nb.folder / "message.txt").write_text("edited later")
    nb.run("%%acc_submit\necho never")
    nb.run("%acc_cancel 3")
    wait_for(lambda: states() == [("running", None), ("queued", None), ("cancelled", 130)])
    assert "Job 1 holds the accelerators" in nb.fail("%%acc_run\n1").error
    wait_for(lambda: "TPU" not in nb.value("__import__('ray').available_resources()"))
    runtime_processes(nb.cluster, "hub.main")[0].kill()
    (tmp_path / "go").touch()
    assert nb.run("%acc_logs 2").stdout == "[host 0] as submitted1 of 2\n[host 1] as submitted0 of 2\n"
    assert states() == [("succeeded", 0), ("succeeded", 0), ("cancelled", 130)]
    assert nb.remote("!cat message.txt rank.txt", "--hosts 0").stdout == "[host 0] edited later1\n"


def test_a_job_can_rotate_the_checkpoints_of_an_earlier_one(nb):
    acc("submit", "--free", "mkdir out && echo old > out/model && touch out/stale")
    acc("submit", "mv out/model out/backup && echo new > out/model && rm out/stale")
    assert acc("submit", "echo $(ls out) $(cat out/*)").stdout == "[hosts 0-1] backup model old new\n"


def test_one_hosts_failure_ends_the_job_everywhere_and_is_the_exit_status(nb):
    done = acc(
        "submit",
        "--free",
        "if [ $SKYPILOT_NODE_RANK = 1 ]; then exit 42; fi; setsid sleep 777 & sleep 777",
        check=False,
    )
    assert done.returncode == 42 and "failed on host 0" in done.stderr
    assert processes.find(nb.cluster.record.id, "any") == [*processes.find(nb.cluster.record.id, "shell")]


def test_cancel_ends_the_whole_process_tree(nb):
    acc("exec", "-d", "two", "trap '' TERM; setsid sleep 777 & sleep 777")
    wait_for(lambda: len(runtime_processes(nb.cluster, "777")) == 4)
    acc("cancel", "two", len(states()))
    assert states()[-1] == ("cancelled", 130)
    assert runtime_processes(nb.cluster, "777") == []


def test_a_task_file_runs_and_down_releases_when_it_ends(acc_home, tmp_path):
    task = "resources:\r\n  accelerators: tpu-v2-8\r\nenvs:\r\n  WHO: file\r\nsetup: echo ready > made\r\nrun: |\r\n  cat made\r\n  echo $WHO\r\n  exit 3\r\n"
    (tmp_path / "task.yaml").write_text("\ufeff" + task)
    done = acc(
        "launch",
        tmp_path / "task.yaml",
        "-c",
        "task",
        "--infra",
        "sim",
        "--gpus",
        "Inferentia2",
        "--env",
        "WHO=flag",
        "--down",
        "-y",
        check=False,
    )
    assert done.returncode == 3 and done.stdout.endswith("ready\nflag\n") and "Inferentia2:1" in done.stdout
    assert "Job 1: failed, exit code 3." in wait_for(lambda: "has ended" in (text := acc("status").stdout) and text)
