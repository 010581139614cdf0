"""Shell jobs, and the `acc` command."""

import functools
import ipaddress
import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest

from acc_jupyter import state
from acc_jupyter.remote import processes
from tests.support import ACC, acc, runtime_processes, wait_for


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


def test_ctrl_c_has_a_status_of_its_own(nb):
    code = "import time; print('in'); time.sleep(600)"
    # Tests that run in the background have it ignored, and so would their children.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*ACC, "run", code], stdout=subprocess.PIPE, text=True, preexec_fn=heed) as command:
        assert command.stdout.readline() == "[hosts 0-1] in\n"
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130


def test_a_shell_on_a_host(nb):
    done = acc("ssh", "--host", "0", "two", "sleep 600 & echo $ACC_RANK; exit 7", check=False, stdin=subprocess.DEVNULL)
    assert (done.stdout, done.returncode) == ("1\n", 7)
    near, far = pty.openpty()
    shell = subprocess.Popen([*ACC, "ssh", "two"], stdin=far, stdout=far)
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


def test_each_host_of_a_tpu_slice_is_a_node_and_each_job_has_its_own_id(nb):
    script = 'echo $SKYPILOT_NUM_NODES $(echo "$SKYPILOT_NODE_IPS" | wc -l) $SKYPILOT_TASK_ID'
    first, second = (acc("submit", "--free", script).stdout for _ in range(2))
    assert first.startswith("[hosts 0-1] 2 2 ") and first != second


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
    acc("exec", "-d", "two", "trap '' TERM; setsid sleep 7654321 & sleep 7654321")
    wait_for(lambda: len(runtime_processes(nb.cluster, "7654321")) == 4)
    acc("cancel", "two", len(states()))
    assert states()[-1] == ("cancelled", 130)
    assert runtime_processes(nb.cluster, "7654321") == []


def test_exec_and_launch_on_a_running_cluster_take_skypilots_flags(nb, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    (task := tmp_path / "task.yaml").write_text("gpus: H100\nsetup: exit 1\nrun: echo $WHO ${#TOKEN} $TOKEN")
    done = acc("exec", "two", task, "--gpus", "v4-16", "--env", "WHO=me", "--secret", "TOKEN")
    assert done.stdout.startswith("[hosts 0-1] me 7 ") and "hunter2" not in done.stdout
    assert "Only acc launch applies setup." in done.stderr
    assert "runs on all of two" in acc("exec", "-c", "two", "--num-nodes", 2, "true", check=False).stderr
    assert acc("launch", "-c", "two", "echo a.yaml").stdout == "[hosts 0-1] a.yaml\n"


def test_cancel_all(nb):
    for _ in range(2):
        nb.cluster.submit("sleep 777")
    acc("cancel", "two", "--all")
    last = json.loads(acc("queue", "two", "--json").stdout)[-2:]
    assert [job["state"] for job in last] == ["cancelled", "cancelled"]


def test_scripts_get_skypilots_variables_and_a_neuron_job_asks_ray_for_no_gpu(acc_home, tmp_path):
    (tmp_path / "note.py").write_text(
        "import json, os, sys\n"
        "seen = {name.removeprefix('SKYPILOT_'): value for name, value in os.environ.items()}\n"
        f"json.dump(seen, open(f'{tmp_path}/{{sys.argv[1]}}.json', 'w'))"
    )
    held = "import ray; ray.init(); print('held', [list(g['bundles'].values()) for g in ray.util.placement_group_table().values() if g['state'] == 'CREATED'], ray.cluster_resources().get('GPU'))"
    task = {
        "resources": {"infra": "sim", "accelerators": "Inferentia2:3"},
        "num_nodes": 2,
        "setup": f"python {tmp_path}/note.py setup$SKYPILOT_SETUP_NODE_RANK",
        "run": f'python {tmp_path}/note.py run$SKYPILOT_NODE_RANK\n[ $SKYPILOT_NODE_RANK = 1 ] || python -c "{held}"',
    }
    (tmp_path / "task.yaml").write_text(json.dumps(task))
    done = acc("launch", "-c", "neuron", tmp_path / "task.yaml")
    assert "held [[{'neuron_cores': 6.0}, {'neuron_cores': 6.0}]] None" in done.stdout
    seen = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert seen.keys() == {"setup0", "setup1", "run0", "run1"}
    addresses = seen["run0"]["NODE_IPS"]
    assert len([ipaddress.ip_address(line) for line in addresses.split("\n")]) == 2
    for script, variables in seen.items():
        prefix = "SETUP_" if script.startswith("setup") else ""
        found = [variables[name] for name in (f"{prefix}NODE_IPS", f"{prefix}NUM_GPUS_PER_NODE", "NUM_NODES")]
        assert found == [addresses, "3", "2"]
    assert seen["run0"]["TASK_ID"] == seen["run1"]["TASK_ID"] != ""
    assert "no cluster called slip" in acc("down", "slip", "neuron", check=False).stderr
    assert state.names() == []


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
