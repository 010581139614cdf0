"""A Ray node without the processes and pauses that our clusters have no use for. These entry points are private."""

import contextlib
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import psutil
from ray import _raylet
from ray._private import log_monitor, node, parameter, ray_constants, services, utils
from ray.core.generated.gcs_pb2 import GcsNodeInfo

from acc_jupyter.remote.host import Host

_OBJECT_STORE_SHARE = 0.2
_LARGEST_STORE = ray_constants.MAC_DEGRADED_PERF_MMAP_SIZE_LIMIT if sys.platform == "darwin" else sys.maxsize
"""Ray refuses a larger one on a Mac."""
_POLL_S = 0.02
"""Ray's own retries are one or two seconds apart."""
_DASHBOARD_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
)


def _listens(address: str) -> bool:
    name, _, port = address.rpartition(":")
    with contextlib.suppress(OSError), socket.create_connection((name, int(port)), timeout=5):
        return True
    return False


def wait_for_node(address: str, wanted: Callable[[Any], bool]) -> None:
    while not _listens(address):
        time.sleep(_POLL_S)
    gcs = _raylet.GcsClient(address=address)
    while not any(map(wanted, gcs.get_all_node_info(state_filter=GcsNodeInfo.ALIVE).values())):
        time.sleep(_POLL_S)


class Node(node.Node):  # type: ignore[misc]
    def start_api_server(self, **_: Any) -> None:
        """With the dashboard off, its process does nothing but probe metadata addresses and report usage."""

    def start_gcs_server(self) -> None:
        super().start_gcs_server()
        (server,) = self.all_processes[ray_constants.PROCESS_TYPE_GCS_SERVER]
        while server.process.poll() is None and not _listens(self.gcs_address):
            time.sleep(_POLL_S)

    def _agent_command(self, agent: str, session_dir: str) -> list[str]:
        """What comes before an agent's script. A raylet dies with either agent, and their input ends with it."""
        if agent == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT:  # it has no work with the dashboard off
            return ["sh", "-c", "exec cat"]
        port_file = Path(session_dir, _raylet.get_port_filename(self.node_id, _raylet.RUNTIME_ENV_AGENT_PORT_NAME))
        return [sys.executable, "-uP", str(Path(__file__).with_name("ray_agent.py")), str(port_file)]

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        services._build_python_executable_command_memory_profileable = self._agent_command
        utils.get_dashboard_dependency_error = lambda: ImportError("the dashboard is off")  # or it imports them all
        for name in _DASHBOARD_PORTS:
            _raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        super().start_raylet(*arguments, **options)

    def publish_logs(self) -> None:
        """Carries what tasks and actors print to their drivers, for as long as Ray runs."""
        log_monitor.logger.setLevel(logging.WARNING)  # Ray Client shows what this process logs
        gcs = _raylet.GcsClient(address=self.gcs_address)
        log_monitor.LogMonitor(self.node_ip_address, self.get_logs_dir_path(), gcs, log_monitor.is_proc_alive).run()


def _parameters(host: Host, port: int) -> dict[str, Any]:
    site = host.site
    resources = dict(site.shape.ray_resources)
    store = min(int(psutil.virtual_memory().total * _OBJECT_STORE_SHARE / site.hosts), _LARGEST_STORE)
    return {
        "node_ip_address": host.address(),
        "num_gpus": resources.pop("GPU", 0),
        "resources": resources,
        "labels": {"acc-rank": str(host.rank)},
        "object_store_memory": store if site.one_machine else None,
        "dashboard_agent_listen_port": 0,
        "no_monitor": True,
        # Nodes that start at once on one machine would pick the same names.
        "raylet_socket_name": str(site.ray_folder / f"raylet-{host.rank}-{port}"),
        "plasma_store_socket_name": str(site.ray_folder / f"store-{host.rank}-{port}"),
        "include_log_monitor": False,  # `publish_logs` does its work, in a process that has already imported Ray
        **({"gcs_server_port": port} if host.heads_ray else {"gcs_address": host.ray_address(port)}),
    }


def start_node(host: Host, port: int) -> Node:
    """Not `ray start`, which refuses a second node on loopback."""
    folder = host.claim_ray_folder()
    if not host.heads_ray:
        wait_for_node(host.ray_address(port), lambda found: found.is_head_node)
    parameters = parameter.RayParams(**_parameters(host, port))
    # On one machine they take turns, or with many hosts on few cores each runs into Ray's deadlines.
    turn = host.rank % (2 * (os.cpu_count() or 1)) if host.site.one_machine else host.rank
    with filelock.FileLock(folder / f"turn-{turn}"):
        return Node(parameters, head=host.heads_ray, shutdown_at_exit=False, spawn_reaper=False)
