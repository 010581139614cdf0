"""Ray is started through private entry points, without some of its processes. Nothing that a user sees is lost."""

import pytest

from acc_jupyter import state
from tests.support import runtime_processes, wait_for


@pytest.fixture
def nb(two_hosts):
    two_hosts.run(
        "import os, ray\n"
        "def on(rank, function, **options):\n"
        "    return ray.get(ray.remote(label_selector={'acc-rank': str(rank)}, **options)(function).remote())"
    )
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
