"""`recover: true` brings a lost cluster back, once, and never one that was ended on purpose."""

import json
import subprocess
import time

import pytest

import acc_jupyter
from acc_jupyter import api, kits, lifecycle, state
from acc_jupyter.errors import Unavailable
from acc_jupyter.protocol.recipes import SetupCell
from acc_jupyter.providers.base import Offer
from acc_jupyter.providers.sim import Sim
from acc_jupyter.recovery import procedure
from acc_jupyter.remote import processes
from acc_jupyter.remote.hub.keeper import without_repeat
from tests.notebook import Notebook
from tests.support import ACC, acc, runtime_processes, wait_for

SMALL = {"infra": "sim", "framework": "none", "recover": True, "ray": False}


def lose_worker(record):
    supervisors = runtime_processes(cluster := acc_jupyter.Cluster(record), "supervisor.main")
    assert cluster.standing().absent == []
    next(each for each in supervisors if each.environ()["ACC_RANK"] == "1").kill()
    wait_for(lambda: cluster.standing().absent)
    cluster.disconnect()


def preempt(record):
    processes.end(record.id)


def release_at_once(name):
    """`down` would wait ten seconds for word from a watcher that has just exited."""
    kits.Kit(name).drop()
    lifecycle.release(state.load(name))


def nothing_is_left():
    return state.names() == [] and kits.orphans() == {} and list((state.home() / "hosts").glob("*/*/key")) == []


def test_files_setup_cells_and_ray_come_back_and_the_rest_is_said_to_be_lost(acc_home, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "model.py").write_text("SIZE = 3")
    (tmp_path / "extra.txt").write_text("uploaded")
    with Notebook(tmp_path, TOKEN="hunter2-hunter2") as nb:
        launch = "%%acc_launch r\n{infra: sim, num_nodes: 2, framework: none, recover: true, workdir: work,"
        launch += " secrets: [TOKEN], setup: echo made >made.txt, time_limit: 1h}"
        nb.run(launch)
        nb.run("%acc_upload extra.txt\n%acc_extend 1h\nimport ray, numpy as np\ndata = np.arange(10**6)")
        for _ in range(2):
            nb.remote("import model, os\norder = ['first']", "--setup --in data")
            nb.remote("order.append(model.SIZE)", "--setup")
        nb.run("data[:] = 0")
        nb.fail("%%acc_run --setup\n1 / 0")
        nb.remote("scratch = 1")
        first, used_s = state.load("r"), api.get("r").describe().used_s

        lose_worker(first)
        cell = nb.remote(
            "print(order, data[-1], open('made.txt').read().strip(), open('extra.txt').read(), "
            "len(os.environ['TOKEN']), 'scratch' in globals())"
        )
        assert cell.stdout == "[hosts 0-1] ['first', 3] 999999 made uploaded 15 False\n"
        assert "Restored: `workdir`; `setup`; uploads; 2 set-up cells.\nLost: every variable" in cell.stderr
        assert processes.find(first.id) == [] and nb.remote("pass").stderr == ""
        assert nb.value("ray.get(ray.remote(lambda: 2).remote())") == 2

        running = nb.start(
            "%%acc_run\nprint('begun')\nopen('../../../begun', 'a').write('.')\n__import__('time').sleep(600)"
        )
        nb.until(lambda: running.stdout)
        preempt(state.load("r"))
        assert "was lost while this ran" in nb.finish(running).error
        assert nb.pulled("order") == ["first", 3]
        assert (acc_home / "hosts" / "begun").read_text() == ".."

        nb.run(launch)
        assert nb.pulled("order") == ["first", 3]
        hub = acc_jupyter.Cluster(state.load("r")).describe()
        assert hub.used_s > used_s and hub.time_left_s == pytest.approx(7200 - hub.used_s, abs=2)
        assert not any(b"hunter2" in path.read_bytes() for path in acc_home.rglob("*") if path.is_file())
        nb.run("%acc_down")
    assert nothing_is_left()


def test_a_followed_job_restarts_with_its_id_and_its_own_files(acc_home, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "version").write_text("submitted")
    script = f"""echo begun; sleep 0.2; echo "$SKYPILOT_TASK_ID $(cat version)" >>{tmp_path}/runs-$SKYPILOT_NODE_RANK
until [ -e {tmp_path}/go ]; do [ ! -e {tmp_path}/peer-lost ] || {{ rm {tmp_path}/peer-lost; exit 1; }}; sleep 0.1; done; exit 7"""
    task = {"infra": "sim", "num_nodes": 2, "framework": "none", "recover": True, "workdir": str(work), "run": script}
    (tmp_path / "task.yaml").write_text(json.dumps(task))
    command = [*ACC, "launch", "-c", "j", "task.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as following:
        try:
            wait_for((tmp_path / "runs-1").exists)
            assert acc("logs", "--no-follow", "--hosts", "0").stdout == "[host 0] begun\n"
            (work / "version").write_text("edited")
            acc("submit", "-d", f"cat version >{tmp_path}/second")
            (tmp_path / "peer-lost").touch()  # the job fails on a host before the loss is known
            lose_worker(state.load("j"))
            wait_for(lambda: len((tmp_path / "runs-1").read_text().splitlines()) == 2, timeout=180)
            (tmp_path / "go").touch()
            assert "jobs 1, 2, from the start" in following.communicate(timeout=60)[1]
        finally:
            following.kill()
    assert following.returncode == 7
    assert (tmp_path / "runs-1").read_text() == f"j-{state.load('j').lineage}-1 submitted\n" * 2
    assert acc("logs", "2").returncode == 0 and (tmp_path / "second").read_text() == "edited"
    assert "Job 3 " in acc("submit", "true").stderr
    release_at_once("j")


def test_a_watcher_elsewhere_recovers_it_once_and_a_release_from_here_ends_both(acc_home, tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    (work / "note").write_text("from the laptop")
    cluster = api.launch(name="w", workdir=work, **SMALL)
    cluster.run("note = open('note').read()", setup=True)
    (server := tmp_path / "server").mkdir()
    (server / "hosts").symlink_to(acc_home / "hosts")  # one infra, and nothing else in common
    command = [*ACC, "watch", "w"]
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("ACC_HOME", str(server))
        watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with watcher:
        try:
            wait_for(lambda: cluster.take_note().recoverer != kits.this_machine())
            (work / "note").write_text("edited")
            preempt(first := cluster.record)
            wait_for(lambda: cluster.record.id != first.id, timeout=180)
            assert cluster.run("print(note, open('note').read())").stdout == ["from the laptop edited\n"]
            assert len(list((acc_home / "hosts").iterdir())) == 1
            acc_jupyter.Cluster(first).down()  # as from a machine that has not heard of the recovery
            assert "w has ended" in watcher.communicate(timeout=60)[0]
        finally:
            watcher.kill()
    assert watcher.returncode == 0 and nothing_is_left()


@pytest.mark.parametrize("limit", [{"autostop": "3s"}, {"time_limit": "20s"}, {"autostop": 0, "run": "exit 1"}])
def test_a_limit_is_never_recovered_from(acc_home, limit):
    cluster = api.launch(name="l", **SMALL, **limit)
    wait_for(lambda: not processes.find(cluster.record.id))
    with pytest.raises(acc_jupyter.NoCluster):
        cluster.run("pass")
    assert nothing_is_left()


def test_a_stock_out_is_waited_out_and_the_budget_goes_on_at_the_new_price(acc_home, monkeypatch):
    prices = iter([36.0, None, 3.6])

    def offers(self, spec, resources, place):
        if (price := next(prices, None)) is None:
            raise Unavailable("None is free.", "wait.")
        return [Offer("sim", resources, "free", price=price)]

    monkeypatch.setattr(Sim, "offers", offers)
    monkeypatch.setattr(procedure, "RETRY_S", 0.1)
    cluster = api.launch(name="b", budget=10, **SMALL)
    preempt(cluster.record)
    wait_for(lambda: cluster.record.price == 3.6, timeout=120)
    spent = cluster.record.site.past.used_s / 100
    status = cluster.status()
    assert 0 < spent < status.cost and status.cost + status.time_left_s / 1000 == pytest.approx(10)

    preempt(cluster.record)
    wait_for(lambda: "b" in kits.orphans())
    assert "b waits to be recovered" in acc("status").stdout
    assert acc("down", "--all").stdout == "Released b.\n"
    time.sleep(1)
    with pytest.raises(acc_jupyter.NoCluster):
        cluster.run("pass")
    assert nothing_is_left()


def test_a_cluster_that_keeps_being_lost_is_given_up(acc_home, monkeypatch):
    monkeypatch.setattr(procedure, "MOST_LOSSES_AN_HOUR", 0)
    cluster = api.launch(name="g", run="sleep 600", **SMALL)
    preempt(cluster.record)
    wait_for(nothing_is_left)
    with pytest.raises(acc_jupyter.LaunchError, match="could not be recovered, nor job 1: it has been recovered"):
        cluster.run("pass")
    assert "could not be recovered" in api.clusters().notes[0]


def test_without_recover_the_next_cell_reports_the_loss_and_the_rest_soon_ends(acc_home):
    cluster = api.launch(name="n", num_nodes=2, autostop=False, **SMALL | {"recover": False})
    lose_worker(cluster.record)
    wait_for(lambda: cluster.status().state == "failed")
    with pytest.raises(acc_jupyter.KernelDied, match=r"(?s)Lost host 1.*What is left ends after 5m idle"):
        cluster.run("pass")
    assert cluster.describe().idle_left_s <= 300


@pytest.mark.parametrize(
    ("run", "kept"), [("aa", "a"), ("abab", "ab"), ("zabab", "zab"), ("aba", "aba"), ("abc", "abc")]
)
def test_only_an_immediate_repeat_of_set_up_cells_is_dropped(run, kept):
    cells = [SetupCell(key, str(turn), None, "") for turn, key in enumerate(run)]
    left = without_repeat(cells)
    assert "".join(cell.key for cell in left) == kept and left[-1] is cells[-1]


def test_a_recovery_whose_process_dies_is_finished_by_the_next(acc_home, tmp_path):
    setup = f"echo >>{tmp_path}/setups; [ $(wc -l <{tmp_path}/setups) != 2 ] || sleep 600"
    run = f"[ $(wc -l <{tmp_path}/setups) = 3 ] || sleep 600"
    (tmp_path / "task.yaml").write_text(
        json.dumps({"infra": "sim", "framework": "none", "recover": True, "setup": setup, "run": run})
    )
    with subprocess.Popen([*ACC, "launch", "-c", "d", tmp_path / "task.yaml"]) as following:
        try:
            wait_for(lambda: (seen := kits.Kit("d").sighting()) and seen.standing.unfinished)
            preempt(state.load("d"))
            wait_for(lambda: (tmp_path / "setups").read_text() == "\n\n")
        finally:
            following.kill()
    half_made = state.load("d")
    assert "job 1, from the start" in acc("logs", "d", "1").stderr
    assert processes.find(half_made.id) == []
    release_at_once("d")


def test_a_jobs_own_secret_comes_back_with_it_even_after_the_launch_cell_is_rerun(acc_home, tmp_path):
    cluster = api.launch(name="s", **SMALL)
    seen = tmp_path / "seen"
    cluster.submit(f'echo "$LATE" | rev >>{seen}; sleep 600', secrets={"LATE": "hunter2-hunter2"})
    wait_for(seen.exists)
    api.launch(name="s", **SMALL)
    preempt(cluster.record)
    wait_for(lambda: seen.read_text().count("\n") == 2)
    assert seen.read_text() == "2retnuh-2retnuh\n" * 2
    assert not any(b"hunter2" in path.read_bytes() for path in acc_home.rglob("*") if path.is_file())


def test_a_secret_that_the_spec_has_dropped_is_needed_only_until_its_jobs_end(acc_home):
    cluster = api.launch(name="s", secrets={"OLD": "hunter2-hunter2"}, **SMALL)
    job = cluster.submit("sleep 600").id
    api.launch(name="s", **SMALL)
    assert cluster.standing().recipe.secret_names == ["OLD"]
    cluster.cancel(job)
    wait_for(lambda: cluster.standing().recipe.secret_names == [])
