"""A simulated tpu-v6e-16, from a notebook: its devices, its output, its values and Ray."""

import json

import pytest

from acc_jupyter.protocol.site import ray_token
from acc_jupyter.remote import processes
from tests.support import GLOBAL_SUM, acc, runtime_processes, wait_for


@pytest.fixture
def nb(four_hosts):
    return four_hosts


def test_the_slice_is_in_ray_as_a_real_one_would_be(nb):
    nb.run("import ray")
    resources = nb.value("ray.cluster_resources()")
    assert (resources["TPU"], resources["TPU-v6e-16-head"], resources["four"]) == (16, 1, 4)
    assert "GPU" not in resources
    assert "TPU" not in nb.value("ray.available_resources()")
    assert nb.value("__import__('acc_jupyter').current().ray is not None")


def test_kernels_that_have_run_no_cell_give_way_to_a_ray_task(nb):
    nb.run("import ray, os\non_a_host = ray.remote(resources={'TPU': 4})(lambda: os.environ['TPU_NAME'])")
    assert nb.value("ray.get(on_a_host.remote())") == "four"


def test_whoever_waits_for_the_devices_is_told_who_has_them(nb):
    nb.remote("kept = 1")
    waiting = nb.start("answer = ray.get(ray.remote(resources={'TPU': 4})(lambda: 'ran').remote())")
    nb.until(lambda: "%acc_free" in waiting.stderr)
    assert nb.cluster.pull("kept") == 1
    nb.cluster.free()
    nb.finish(waiting)
    assert nb.value("answer") == "ran"

    nb.run(
        "actor = ray.remote(resources={'TPU': 4})(type('A', (), {'f': lambda self: 1})).remote()\nray.get(actor.f.remote())"
    )
    cell = nb.interrupt_when("%%acc_run\n1", lambda cell: "Ray tasks or actors hold" in cell.stderr)
    assert cell.error.startswith("KeyboardInterrupt")
    nb.run("ray.kill(actor)")
    assert nb.remote("'kept' in globals()").result == "False"


def test_the_device_list_agrees_with_the_labels_and_process_0_is_not_the_head(nb):
    listing = nb.run("%acc_devices").of("execute_result")[0]["data"]
    assert all("simulated" in listing[form] and "16 devices" in listing[form] for form in ("text/plain", "text/html"))
    ranks = {device["host"]: device["rank"] for device in json.loads(acc("devices", "four", "--json").stdout)}
    assert ranks[0] != 0
    cell = nb.remote(
        "import jax, os\njax.distributed.initialize()\nprint(jax.process_index(), os.environ['TPU_WORKER_ID'])"
    )
    assert cell.stdout == "".join(f"[host {host}] {host} {ranks[host]}\n" for host in range(4))


def test_what_is_the_same_shows_once_and_gloo_not_at_all(nb):
    code = f"print('before')\n{GLOBAL_SUM}if jax.process_index() == 0: print('saved')\nprint(total)\nprint(jax.process_index() > 0)"
    cell = nb.remote(code)
    assert cell.stdout == "[hosts 0-3] before\n[host 0] saved\n[hosts 0-3] 120.0\n[host 0] False\n[hosts 1-3] True\n"
    assert cell.stderr == ""


def test_a_figure_and_a_progress_bar_show_once(nb):
    cell = nb.remote(
        "import matplotlib.pyplot as plt, tqdm, time\nfor _ in tqdm.trange(5, mininterval=0): time.sleep(0.02)\nplt.plot([1]);"
    )
    assert len([display for display in cell.of("display_data") if "image/png" in display["data"]]) == 1
    assert cell.stderr.count("\n") == 1
    assert "100%" in cell.stderr.rpartition("\r")[2]


def test_one_answer_serves_every_host(nb):
    assert nb.remote("print(input('Size? '))", answers=["8"]).stdout == "[hosts 0-3] 8\n"


def test_a_sharded_array_shows_its_sharding_and_arrives_whole(nb):
    picture = nb.remote(
        f"{GLOBAL_SUM}grid = Mesh(np.array(jax.devices()).reshape(4, 4), ('a', 'b'))\n"
        "whole = np.arange(2**18, dtype='float32').reshape(512, 512)\n"
        "def on_grid(*axes): return jax.make_array_from_callback(whole.shape, NamedSharding(grid, P(*axes)), lambda i: whole[i])\n"
        "tree = {'both': on_grid('a', 'b'), 'columns': on_grid(None, 'a'), 'copies': on_grid(), 'negated': -on_grid('a', 'b')}\n"
        "if jax.process_index() % 2: tree = dict(reversed(tree.items()))\ntree['both']"
    ).of("execute_result")[0]["data"]
    assert picture["text/html"].count("<td") == 16 and "[128:256, 384:512] host 1" in picture["text/html"]
    nb.run("%acc_pull tree\nimport numpy as np\nwhole = np.arange(2**18).reshape(512, 512)")
    assert nb.value("{k: type(v) is np.ndarray and int((v / whole)[1:].mean()) for k, v in tree.items()}") == {
        "both": 1, "columns": 1, "copies": 1, "negated": -1
    }  # fmt: skip
    assert nb.value("bool((tree['both'] == whole).all() and (tree['columns'] == whole).all())")


def test_sharded_training_matches_training_on_one_device(nb):
    nb.remote(
        f"""{GLOBAL_SUM}
import flax.linen as nn, optax
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
x, y = x[:1024].astype("float32") / 16, y[:1024]
model, sgd = nn.Sequential([nn.Dense(32), nn.tanh, nn.Dense(10)]), optax.sgd(0.5)
@jax.jit
def step(params, x, y):
    grads = jax.grad(lambda p: optax.softmax_cross_entropy_with_integer_labels(model.apply(p, x), y).mean())(params)
    return optax.apply_updates(params, sgd.update(grads, sgd.init(params))[0])
start = alone = together = jax.tree.map(np.asarray, model.init(jax.random.key(0), x[:1]))
for rows in np.split(np.arange(1024), 8):
    alone = step(alone, x[rows], y[rows])
    together = jax.block_until_ready(step(together, spread(x[rows]), spread(y[rows])))
devices = [len(jax.tree.leaves(params)[0].sharding.device_set) for params in (alone, together)]
start, alone, together = map(jax.tree.leaves, (start, alone, together))"""
    )
    devices, start, alone, together = nb.cluster.pull("devices", "start", "alone", "together")
    assert devices == [1, 16]
    for before, one, many in zip(start, alone, together, strict=True):
        assert many == pytest.approx(one, abs=1e-5)
        assert abs(one - before).max() > 1e-2


def test_a_driver_in_a_cell_joins_the_cluster(nb):
    assert (
        nb.remote(
            "import ray\nray.init(logging_level='ERROR')\nprint(ray.cluster_resources()['TPU'])\nray.shutdown()",
            "--hosts 1",
        ).stdout
        == "[host 1] 16.0\n"
    )


def test_everything_listens_and_calls_on_loopback_alone_and_no_key_is_on_a_command_line(nb):
    record, sockets = nb.cluster.record, 0
    for process in processes.find(record.id):
        try:
            connections, command = process.net_connections(), " ".join(process.cmdline())
        except processes.psutil.NoSuchProcess:
            continue
        for connection in connections:
            sockets += 1
            assert {end.ip for end in (connection.laddr, connection.raddr) if end} <= {
                "127.0.0.1",
                "::ffff:127.0.0.1",
                "::1",
            }, command
        assert record.key not in command and ray_token(record.key.encode()) not in command
        assert "dashboard.py" not in command  # the process that probes metadata addresses
    assert sockets > 20


def test_down_leaves_nothing(nb):
    record = nb.cluster.record
    nb.remote("import subprocess\nsubprocess.Popen('setsid sleep 9876543 &', shell=True);")
    wait_for(lambda: runtime_processes(nb.cluster, "9876543"))
    nb.run("%acc_down\n%acc_down")
    assert processes.find(record.id) == [] and not record.site.ray_folder.exists()
    assert json.loads(acc("status", "--json").stdout) == []
    assert nb.value("__import__('ray').is_initialized()") is False
    assert "no current cluster" in nb.fail("%%acc_run\n1").error
