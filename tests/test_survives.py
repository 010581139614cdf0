"""Faults of the link, the notebook, the hub and Ray lose no variable, no line and no cell."""

import pytest

from acc_jupyter import state
from tests.notebook import Notebook
from tests.proxy import Proxy
from tests.support import GLOBAL_SUM, runtime_processes, wait_for

COUNT = "%%acc_run\nimport time\nn += 1\nfor i in range(20):\n    print(i)\n    time.sleep(0.1)"


@pytest.fixture(scope="module")
def far(two_hosts, tmp_path_factory):
    """A second notebook, which reaches the cluster through a proxy."""
    proxy = Proxy(two_hosts.cluster.record.site.port)
    folder = tmp_path_factory.mktemp("far")
    with Notebook(folder, ACC_HOME=proxy.home(state.home() / "clusters" / "two.json", folder / "home")) as notebook:
        notebook.run("%acc_attach two\nimport numpy as np, ray")
        notebook.proxy = proxy
        yield notebook
    proxy.close()


def lines(cell):
    """Each host's own lines, however they were grouped."""
    found = [line.split("] ") for line in cell.stdout.splitlines()]
    return [[text for hosts, text in found if str(host) in hosts] for host in (0, 1)]


def ray_sum(notebook):
    return notebook.value("ray.get(ray.remote(lambda: 1 + 1).remote())")


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_cell_runs_once_and_each_line_shows_once_when_the_link_fails(far, fault):
    far.remote("n = 0")
    far.run("kept = ray.put('still here')")
    cell = far.start(COUNT)
    far.until(lambda: "3\n" in cell.stdout)
    getattr(far.proxy, fault)()
    assert lines(far.finish(cell)) == [[str(i) for i in range(20)]] * 2
    assert far.pulled("n", "--hosts all") == [1, 1]
    assert far.value("ray.get(kept)") == "still here"


def test_a_request_whose_fate_is_unknown_runs_exactly_once(far):
    far.remote("n = 0")
    for lost_after in (0, 10, 60, 100):
        far.proxy.cut_after_bytes = lost_after
        far.remote("n += 1")
    assert far.pulled("n", "--hosts all") == [4, 4]


def test_after_a_long_outage_ray_reconnects_and_says_what_it_lost(far):
    far.remote("n = 0")
    cell = far.start(COUNT + "\nprint('end')")
    far.until(lambda: "1\n" in cell.stdout)
    far.proxy.refusing = True
    far.proxy.cut()
    far.listen(27)
    far.proxy.refusing = False
    assert lines(far.finish(cell)) == [[*map(str, range(20)), "end"]] * 2
    assert "The link is down" in cell.stderr
    far.until(lambda: "object references and actors have expired" in far.all_stderr)
    assert ray_sum(far) == 2


def test_a_link_that_drops_when_quiet_is_never_quiet(far):
    far.remote("x = 1")
    far.proxy.idle_limit_s = 3
    far.listen(5)
    before, far.proxy.refusing = far.proxy.bytes_up, True
    try:
        assert far.pulled("x") == 1
    finally:
        far.proxy.refusing, far.proxy.idle_limit_s = False, None
    assert far.proxy.bytes_up > before


def test_a_cut_transfer_is_repeated_and_a_push_crosses_the_link_once(far):
    far.run("big = np.arange(2**23)")
    far.proxy.cut_after_bytes = 2**24
    far.run("%acc_push big")
    assert far.remote("print(big.sum())").stdout == f"[hosts 0-1] {2**22 * (2**23 - 1)}\n"
    far.proxy.cut_after_bytes = 2**24
    far.run("mine = big\n%acc_pull big")
    assert far.value("big is not mine and bool((big == mine).all())")
    before = far.proxy.bytes_up
    far.run("%acc_push big")
    assert 2**26 < far.proxy.bytes_up - before < 2**26 * 1.05


def test_a_small_cell_with_an_edit_and_values_takes_one_round_trip(far, two_hosts):
    far.run("ray.shutdown()\nsmall = 20")
    far.remote("pass")
    (two_hosts.folder / "factor.py").write_text("FACTOR = 2")
    far.proxy.delay_s, far.proxy.turns = 0.025, 0
    try:
        far.remote("import factor\ndoubled = small * factor.FACTOR", "--in small --out doubled")
        assert far.proxy.turns == 1
    finally:
        far.proxy.delay_s = 0
    assert far.value("doubled") == 40


def test_two_notebooks_queue_and_each_gets_its_own_output(far, two_hosts):
    first = two_hosts.start("%%acc_run\nimport time\nprint('first')\ntime.sleep(1)\norder = ['first']")
    two_hosts.until(lambda: first.stdout)
    assert far.remote("order.append('second')\nprint(order)").stdout == "[hosts 0-1] ['first', 'second']\n"
    assert two_hosts.finish(first).stdout == "[hosts 0-1] first\n"


def test_a_file_that_another_notebook_has_synced_meanwhile_is_sent_again(far, two_hosts):
    for notebook, rate in ((far, 1), (two_hosts, 2), (far, 1)):
        (two_hosts.folder / "rate.txt").write_text(str(rate))
        assert notebook.remote("print(open('rate.txt').read())").stdout == f"[hosts 0-1] {rate}\n"


def test_a_rerun_changes_the_limits_while_a_cell_runs_and_a_queued_push_keeps_its_values(two_hosts, tmp_path):
    two_hosts.remote(f"import os, time\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.02)", "--background")
    two_hosts.run(f"{two_hosts.launch_cell}\ntime_limit: 5h\n")
    assert two_hosts.cluster.status().time_left_s > 4 * 3600
    two_hosts.run("import numpy as np\nvalues = np.ones(10**6)")
    two_hosts.remote("seen = values.max()", "--background --in values")
    two_hosts.run("values[:] = 7")
    (tmp_path / "go").touch()
    assert two_hosts.pulled("seen") == 1


def test_killing_the_hub_loses_no_variable_and_no_line(two_hosts):
    two_hosts.remote("n = 0")
    cell = two_hosts.start(COUNT)
    for line in ("3\n", "12\n"):
        two_hosts.until(lambda line=line: line in cell.stdout)
        (hub,) = wait_for(lambda: runtime_processes(two_hosts.cluster, "hub.main"))
        hub.kill()
    assert lines(two_hosts.finish(cell)) == [[str(i) for i in range(20)]] * 2
    assert two_hosts.pulled("n", "--hosts all") == [1, 1]


def test_after_a_kernel_restart_the_cell_has_run_on_and_the_launch_cell_attaches(two_hosts):
    two_hosts.remote("n = 0")
    cell = two_hosts.start(COUNT.replace("0.1", "0.25"))
    two_hosts.until(lambda: "3\n" in cell.stdout)
    before = {process.pid for process in runtime_processes(two_hosts.cluster, "main")}
    two_hosts.restart()
    two_hosts.run("%acc_attach two")
    assert lines(two_hosts.run("%acc_logs")) == [[str(i) for i in range(20)]] * 2
    two_hosts.restart()
    two_hosts.run(two_hosts.launch_cell)
    assert {process.pid for process in runtime_processes(two_hosts.cluster, "main")} == before
    assert two_hosts.pulled("n", "--hosts all") == [1, 1]
    two_hosts.run("import ray")
    assert ray_sum(two_hosts) == 2


def test_cells_outlive_ray(two_hosts):
    two_hosts.remote("n = 5")
    for process in runtime_processes(two_hosts.cluster, "gcs_server") + runtime_processes(two_hosts.cluster, "raylet"):
        process.kill()
    assert two_hosts.remote(f"{GLOBAL_SUM}print(n, total)").stdout == "[hosts 0-1] 5 28.0\n"
    two_hosts.run("%acc_restart")


def test_a_lost_host_is_named_and_the_rest_do_not_run(two_hosts):
    two_hosts.remote("n = 0")
    (worker,) = [p for p in runtime_processes(two_hosts.cluster, "supervisor.main") if p.environ()["ACC_RANK"] == "1"]
    worker.kill()
    wait_for(lambda: two_hosts.cluster.status().state == "failed")
    assert "Lost host 0" in two_hosts.fail("%%acc_run\nn += 1").error
    runtime_processes(two_hosts.cluster, "hub.main")[0].kill()  # a dropped link is no reason to release the rest
    assert two_hosts.pulled("n", "--hosts 1") == [0]
    assert "had ended, and its variables with it" in two_hosts.run(two_hosts.launch_cell).stderr
    assert two_hosts.remote(f"{GLOBAL_SUM}print(total)").stdout == "[hosts 0-1] 28.0\n"
