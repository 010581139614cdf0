"""The hub's Ray driver. It holds the accelerators in Ray's accounting, and reports who else wants them.

It is a process of its own because Ray ends a driver whose control plane is lost, and the hub must outlive that.
"""

import contextlib
import socket
import sys
import time
from typing import Any

import ray
from ray.core.generated import gcs_service_pb2
from ray.util.placement_group import get_placement_group, placement_group, remove_placement_group

from acc_jupyter.protocol.messages import Answer, Ask, Hold, RayHello, RayStatus
from acc_jupyter.protocol.wire import Channel
from acc_jupyter.remote.host import LOOPBACK, Host
from acc_jupyter.remote.ray_internals import wait_for_node

_GROUP = "acc-devices"
_POLL_S = 1.0


class Arbiter:
    def __init__(self, host: Host, client_port: int) -> None:
        self._host, self._client_port = host, client_port
        self._bundle = host.site.shape.ray_resources
        self._gcs = ray._private.worker.global_worker.gcs_client
        self._serving = False
        self._group: Any = None
        with contextlib.suppress(ValueError):
            self._group = get_placement_group(_GROUP)

    def hold(self, wanted: bool) -> bool:
        """Whether the accelerators are now as wanted. A request that is not granted at once keeps its place in line."""
        if not wanted and self._group:
            remove_placement_group(self._group)
            self._group = None
        if not (wanted and self._bundle):
            return True
        if not self._group:
            bundles = [self._bundle] * self._host.site.hosts
            self._group = placement_group(bundles, "STRICT_SPREAD", name=_GROUP, lifetime="detached")
        return bool(self._group.wait(1))

    def _wants_devices(self, shape: Any) -> bool:
        return any(shape.get(name) for name in self._bundle)

    def _client_port_if_serving(self) -> int:
        if not self._serving:
            with socket.socket() as probe:
                self._serving = probe.connect_ex((LOOPBACK, self._client_port)) == 0
        return self._client_port if self._serving else 0

    def status(self) -> RayStatus:
        reply = gcs_service_pb2.GetAllResourceUsageReply.FromString(
            self._gcs.get_all_resource_usage(5).SerializeToString()
        )
        usage = reply.resource_usage_data
        demands = usage.resource_load_by_shape.resource_demands
        groups = [group for group in usage.placement_group_load.placement_group_data if group.name != _GROUP]
        shapes = [demand.shape for demand in demands] + [b.unit_resources for group in groups for b in group.bundles]
        in_use = any(
            node.resources_available.get("CPU", 0) < node.resources_total.get("CPU", 0) for node in usage.batch
        )
        jobs = self._gcs.get_all_job_info(skip_submission_job_info_field=True, timeout=5).values()
        # A task that only waits, for what may never come, must not keep the hardware.
        busy = any(job.is_running_tasks for job in jobs) and (in_use or not demands)
        return RayStatus(
            nodes=sum(node["Alive"] and "acc-rank" in node["Labels"] for node in ray.nodes()),
            busy=busy,
            wanted=any(map(self._wants_devices, shapes)),
            held=self._group is not None,
            client_port=self._client_port_if_serving(),
        )

    def serve(self, channel: Channel) -> None:
        while True:
            status = self.status()
            channel.send(status)
            channel.socket.settimeout(_POLL_S if status.client_port and status.nodes >= self._host.site.hosts else 0.1)
            with contextlib.suppress(TimeoutError):
                for message in channel.receive():
                    if isinstance(message, Ask) and isinstance(message.query, Hold):
                        channel.send(Answer(message.number, self.hold(message.query.wanted)))


def main(folder: str, port: str, client_port: str) -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # Ray prints its errors there
    host = Host(folder)
    wait_for_node(host.ray_address(port), lambda found: found.labels.get("acc-rank") == str(host.rank))
    ray.init(host.ray_address(port), namespace="acc", log_to_driver=False, _node_ip_address=host.address())
    arbiter = Arbiter(host, int(client_port))
    while True:
        with contextlib.suppress(OSError), host.dial(RayHello()) as sock:
            arbiter.serve(Channel(sock))
        time.sleep(0.2)
