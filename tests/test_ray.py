"""Ray is started through private entry points, without some of its processes. Nothing that a user sees is lost."""

import subprocess
import sys

import pytest

from acc_jupyter import api, state
from acc_jupyter.protocol.site import MARKER
from tests.notebook import Notebook
from tests.support import runtime_processes, wait_for

ON = """import os, ray
def on(rank, function, **options):
    return ray.get(ray.remote(label_selector={'acc-rank': str(rank)}, **options)(function).remote(), timeout=60)"""
RERUN = "Next: rerun the launch cell"


@pytest.fixture
def nb(two_hosts):
    two_hosts.run(ON)
    return two_hosts


def agents(nb):
    return {name: len(runtime_processes(nb.cluster, name)) for name in ("ray_agent", "RuntimeEnvAgent", "Dashboard")}


def test_what_a_task_prints_reaches_the_notebook(nb):
    cells = [nb.run("on(1, lambda: print('from a task'))")]
    # Ray prints from a thread of its own, so the text may come with any cell.
    wait_for(lambda: cells.append(nb.run("pass")) or any("from a task" in cell.stdout for cell in cells))
    assert not runtime_processes(nb.cluster, "log_monitor")


def test_a_nodes_agent_starts_with_its_first_runtime_env(nb):
    assert agents(nb) == {"ray_agent": 2, "RuntimeEnvAgent": 0, "Dashboard": 0}
    for value in ("first", "second"):
        task = f"on(0, lambda: os.environ['GIVEN'], runtime_env={{'env_vars': {{'GIVEN': '{value}'}}}})"
        assert nb.value(task) == value
    assert agents(nb) == {"ray_agent": 1, "RuntimeEnvAgent": 1, "Dashboard": 0}


def test_a_placement_group_spans_the_nodes(nb):
    nb.run("group = ray.util.placement_group([{'CPU': 1}] * 2, 'STRICT_SPREAD')")
    assert nb.value("group.wait(60)")
    nb.run("ray.util.remove_placement_group(group)")


def test_the_agents_end_with_their_raylet_and_drivers_hear_why(nb):
    (raylet,) = [each for each in runtime_processes(nb.cluster, "raylet") if each.environ()["ACC_RANK"] == "1"]
    children = raylet.children()
    raylet.kill()
    a_drivers_log = state.folder("hosts") / nb.cluster.record.id / "0" / "arbiter.log"
    wait_for(lambda: "Raylet is terminated" in a_drivers_log.read_text())
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


@pytest.fixture
def mortal(acc_home, tmp_path):
    """A slice whose Ray gives up on a lost node or control plane in seconds, and not in a minute."""
    envs = {"gcs_rpc_server_reconnect_timeout_s": 5, "health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    listed = ", ".join(f"RAY_{name}: '{value}'" for name, value in envs.items())
    with Notebook(tmp_path) as notebook:
        notebook.launch_cell = (
            f"%%acc_launch mortal\ninfra: sim\naccelerators: v4-16\nframework: none\nenvs: {{{listed}}}"
        )
        notebook.run(notebook.launch_cell)
        notebook.run(ON)
        notebook.cluster = api.get("mortal")
        yield notebook


def kill(nb, name, rank):
    (process,) = [
        each
        for each in runtime_processes(nb.cluster, name)
        if (each.name(), each.environ()["ACC_RANK"]) == (name, str(rank))
    ]
    process.kill()
    nb.until(lambda: f"Ray has died on host {rank}" in nb.all_stderr and RERUN in nb.all_stderr, 30)


@pytest.fixture
def other(mortal, tmp_path):
    with Notebook(tmp_path) as notebook:
        notebook.run(f"%acc_attach mortal\n{ON}")
        yield notebook


def test_a_rerun_replaces_a_lost_control_plane_and_keeps_the_variables(mortal, other):
    mortal.remote("import ray; ray.init(); n = 5")
    (driver,) = runtime_processes(mortal.cluster, "arbiter")
    kill(mortal, "gcs_server", 0)
    wait_for(lambda: not driver.is_running() and not runtime_processes(mortal.cluster, "ray_node"))  # Ray ends these
    assert "Ray was started again on hosts 0-1" in mortal.run(mortal.launch_cell).stderr
    assert mortal.value("on(1, lambda: os.environ['ACC_RANK'])") == "1"
    other.run("%acc_attach mortal")
    assert other.value("on(1, lambda: os.environ['ACC_RANK'])") == "1"
    mortal.remote("ray.shutdown(); ray.init(); n += len(ray.nodes())")
    assert mortal.pulled("n", "--hosts all") == [7, 7]


def test_a_job_runs_without_a_dead_node_and_a_rerun_replaces_only_that(mortal):
    mortal.run("%acc_free\nkept = ray.put(5)")
    kill(mortal, "raylet", 1)
    wait_for(lambda: mortal.cluster.describe().ray.nodes == 1)
    job = mortal.cluster.submit("true").id
    wait_for(lambda: mortal.cluster.jobs()[0].state == "succeeded", 30)
    assert RERUN in mortal.run(f"%acc_logs {job}").stderr
    assert "Ray was started again on host 1," in mortal.run(mortal.launch_cell).stderr
    assert mortal.value("[on(1, lambda: os.environ['ACC_RANK'], resources={'TPU': 4}), ray.get(kept)]") == ["1", 5]


def test_work_that_outlives_the_client_server_keeps_its_devices_and_survives_a_rerun(mortal, tmp_path, capsys):
    work = f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)"
    (script := tmp_path / "work.py").write_text(
        f"import os, ray, time\n@ray.remote(resources={{'TPU': 4}})\ndef work():\n    {work}\nray.get(work.remote())"
    )
    mortal.run("%acc_free")
    (server,) = [each for each in runtime_processes(mortal.cluster, "ray_node") if each.environ()["ACC_RANK"] == "0"]
    variables = server.environ() | {"RAY_ADDRESS": f"127.0.0.1:{server.cmdline()[-2]}", MARKER: ""}
    with subprocess.Popen([sys.executable, script], env=variables) as driver:
        try:
            wait_for(lambda: mortal.cluster.describe().ray.busy)
            server.kill()
            mortal.until(lambda: RERUN in mortal.all_stderr, 30)
            assert "not started again while it runs tasks" in mortal.run(mortal.launch_cell).stderr
            job = mortal.cluster.submit("true").id
            wait_for(lambda: mortal.cluster.logs(job, follow=False) or "Waiting for the acc" in capsys.readouterr().err)
        finally:
            (tmp_path / "go").touch()
    assert driver.returncode == 0
    wait_for(lambda: mortal.cluster.jobs()[0].state == "succeeded")
