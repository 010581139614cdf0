"""Starts this host's Ray node. The process then stays to publish Ray's logs, and on the head to serve Ray Client."""

import logging
import threading

from acc_jupyter.hardware import tpu
from acc_jupyter.remote import garbage
from acc_jupyter.remote.host import LOOPBACK, Host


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
    with garbage.not_collected():
        from acc_jupyter.remote import ray_internals

    host = Host(folder)
    node = ray_internals.start_node(host, int(port))
    if host.is_head:
        threading.Thread(target=node.publish_logs, daemon=True).start()
        _serve_clients(host.ray_address(port), int(client_port))
    elif not host.site.one_machine:  # where the head reads every node's logs
        node.publish_logs()
