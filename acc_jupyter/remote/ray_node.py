"""Starts this host's Ray node. On the head, the process then stays as the Ray Client server."""

import contextlib
import logging
import os
import socket
import threading
import time
from typing import Any

import filelock
import psutil

from acc_jupyter.hardware import tpu
from acc_jupyter.remote.host import LOOPBACK, Host

_OBJECT_STORE_SHARE = 0.2


def variables(host: Host) -> dict[str, str]:
    """What Ray needs in order to trust its peers, and to call nothing outside the cluster."""
    site = host.site
    found = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(host.folder / "ray-token"),
        "RAY_TMPDIR": str(site.ray_folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
        "RAY_raylet_start_wait_time_s": "120",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_metrics_collection": "0",
        "SPT_NOENV": "1",  # or Ray's process titles overwrite the marker by which we know our processes
    }
    if host.loopback_only:
        found["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if site.shape.kind == "tpu":  # Ray asks the metadata server for any of these that is unset
        found |= {
            "TPU_NAME": site.slice_name(host.rank),
            "TPU_WORKER_ID": str(host.rank % site.shape.hosts),
            "TPU_ACCELERATOR_TYPE": tpu.cloud_type(site.shape),
            "TPU_TOPOLOGY": site.shape.topology or "",
        }
    return found


def _parameters(host: Host, port: int) -> dict[str, Any]:
    site = host.site
    resources = dict(site.shape.ray_resources)
    share = _OBJECT_STORE_SHARE / site.hosts
    return {
        "node_ip_address": host.address(),
        "num_gpus": resources.pop("GPU", 0),
        "resources": resources,
        "labels": {"acc-rank": str(host.rank)},
        "object_store_memory": int(psutil.virtual_memory().total * share) if site.one_machine else None,
        "dashboard_agent_listen_port": 0,
        "no_monitor": True,
        # Nodes that start at once on one machine would pick the same names.
        "raylet_socket_name": str(site.ray_folder / f"raylet-{host.rank}-{port}"),
        "plasma_store_socket_name": str(site.ray_folder / f"store-{host.rank}-{port}"),
        # One monitor reads the logs of every node on a machine.
        "include_log_monitor": host.is_head or not site.one_machine,
        **({"gcs_server_port": port} if host.heads_ray else {"gcs_address": host.ray_address(port)}),
    }


def _wait_for(address: str) -> None:
    """Ray's own retries are seconds apart."""
    name, _, port = address.rpartition(":")
    while True:
        with contextlib.suppress(OSError), socket.create_connection((name, int(port)), timeout=5):
            return
        time.sleep(0.05)


def not_about_sigterm(record: logging.LogRecord) -> bool:
    """Ray warns whenever it is started outside the main thread, which is no concern of the user's."""
    return "SIGTERM handler" not in record.getMessage()


def _serve_clients(address: str, port: int) -> None:
    """One server for all clients. Ray's usual proxy forks one for each, which takes seconds and sometimes hangs."""
    from ray.util.client.server import server

    logging.getLogger("ray._private.worker").addFilter(not_about_sigterm)  # clients are shown its warnings
    serving = server.serve(LOOPBACK, port, server.create_ray_handler(address, None))
    threading.Event().wait()
    del serving


def main(folder: str, port: str, client_port: str) -> None:
    from ray._private import node, parameter, utils

    class Node(node.Node):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """With the dashboard off, its process does nothing but probe metadata addresses and report usage."""

    host = Host(folder)
    host.site.ray_folder.mkdir(mode=0o700, exist_ok=True)
    if host.site.ray_folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{host.site.ray_folder} belongs to another user")
    # The dashboard's agent has no work either, and the minimal one starts in half the time and opens no port.
    utils.get_dashboard_dependency_error = lambda: ImportError("the dashboard is off")
    if not host.heads_ray:
        _wait_for(host.ray_address(port))
    # Not `ray start`, which refuses a second node on loopback.
    parameters = parameter.RayParams(**_parameters(host, int(port)))
    # On one machine they take turns, or with many hosts on few cores each runs into Ray's deadlines.
    turn = host.rank % (2 * (os.cpu_count() or 1)) if host.site.one_machine else host.rank
    with filelock.FileLock(host.site.ray_folder / f"turn-{turn}"):
        Node(parameters, head=host.heads_ray, shutdown_at_exit=False, spawn_reaper=False)
    if host.is_head:
        _serve_clients(host.ray_address(port), int(client_port))
