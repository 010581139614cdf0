"""A training loop in a cell, against the same loop as a plain script on each host."""

import os
import random
import subprocess

from acc_jupyter.remote.host import free_port
from benchmarks.report import hosts_label, median_times
from benchmarks.sides import ACC, PEER_PYTHON, our_notebook

_STEPS = """
import time, jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
def placed(rows, axes):
    whole = np.random.default_rng({seed}).normal(size=(rows, 256)).astype("float32") / 16
    return jax.make_array_from_callback(whole.shape, NamedSharding(mesh, axes), lambda index: whole[index])
w, x = placed(256, P()), placed({batch}, P("batch"))
step = jax.jit(lambda w, x: w - 1e-3 * jax.grad(lambda w: (jax.numpy.tanh(x @ w) ** 2).mean())(w))
step(w, x).block_until_ready()
times = []
for _ in range({steps}):
    began = time.perf_counter()
    w = step(w, x).block_until_ready()
    times.append(time.perf_counter() - began)
if jax.process_index() == 0:
    print("seconds", np.median(times))
"""
_JOIN = "import jax; jax.distributed.initialize('127.0.0.1:{}', {}, {}, cluster_detection_method='deactivate')"


def _seconds(printed):
    return float(printed.rpartition("seconds ")[2].split()[0])


def _plain_script(code, hosts):
    port, variables = free_port(), os.environ | {"JAX_PLATFORMS": "cpu"}
    scripts = [_JOIN.format(port, hosts, index) * (hosts > 1) + code for index in range(hosts)]
    running = [subprocess.Popen([PEER_PYTHON, "-c", each], env=variables, stdout=subprocess.PIPE) for each in scripts]
    return _seconds(b"".join(process.communicate()[0] for process in running).decode())


def _compare(report, ours, hosts, batch, rounds):
    code = _STEPS.format(seed=random.getrandbits(32), batch=batch, steps=128_000 // batch)
    sides = {
        "peer": lambda: _plain_script(code, hosts),
        "magic": lambda: _seconds(ours.remote(code).stdout),
        "python": lambda: _seconds(ours.cluster.run(code, quiet=True).stdout[0]),
        "acc": lambda: _seconds(subprocess.check_output([ACC, "run", code], text=True)),
    }
    figures = median_times(sides, rounds)
    work = f"A training step of {batch:,} rows, {hosts_label(hosts)}"
    report.row(work, figures | {"script": figures["peer"]}, 0.98, rounds)


def run(report):
    # Only with several hosts are launches counted and loops gated.
    for hosts in (1, 2):
        with our_notebook(f"infra: sim\naccelerators: H100:1\nnum_nodes: {hosts}") as ours:
            for batch, rounds in report.sizes([(512, 5)], [(5120, 3)]):
                _compare(report, ours, hosts, batch, rounds)
