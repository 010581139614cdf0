"""The peer of a launch: a Ray node for each host, Ray Client, an actor on each and jax.distributed, up to one sharded sum.

It prints the seconds that took. The caller gives it a private HOME, and ends what it leaves running.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

HOSTS, GCS, CLIENT, COORDINATOR = int(sys.argv[1]), 6399, 10099, "127.0.0.1:8499"
DEVICES = 4 * HOSTS


class Host:
    def first_sum(self, index):
        import jax
        import numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_num_cpu_devices", 4)
        jax.distributed.initialize(COORDINATOR, HOSTS, index, cluster_detection_method="deactivate")
        sharding = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
        return float(jax.make_array_from_callback((DEVICES,), sharding, np.arange(1.0 * DEVICES).__getitem__).sum())


def start_node(index, *options):
    folder = os.environ["RAY_TMPDIR"]
    command = [Path(sys.executable).with_name("ray"), "start", "--disable-usage-stats", *options]
    command += [f'--resources={{"host-{index}": 1}}', "--object-store-memory=1000000000"]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    command += [f"--temp-dir={folder}/{index}"]  # nodes that start at once in one folder pick the same sockets
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main():
    began = time.perf_counter()
    head = start_node(0, "--head", f"--port={GCS}", f"--ray-client-server-port={CLIENT}", "--include-dashboard=false")
    import ray

    assert head.wait() == 0
    workers = [start_node(index, f"--address=127.0.0.1:{GCS}") for index in range(1, HOSTS)]
    if HOSTS > 4:  # Ray Client's proxy gives up on a machine that is busy starting so many nodes
        assert all(worker.wait() == 0 for worker in workers)
    ray.init(f"ray://127.0.0.1:{CLIENT}", log_to_driver=False)
    actors = [ray.remote(resources={f"host-{index}": 1})(Host).remote() for index in range(HOSTS)]
    sums = ray.get([actor.first_sum.remote(index) for index, actor in enumerate(actors)])
    assert sums == [sum(range(DEVICES))] * HOSTS
    print(time.perf_counter() - began, flush=True)
    assert all(worker.wait() == 0 for worker in workers)


if __name__ == "__main__":
    main()
