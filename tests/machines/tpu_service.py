"""A stand-in for the Cloud TPU service: its resources, their states and its long operations."""

import contextlib
import itertools
import re
import threading
from collections.abc import Callable

from google.api_core import exceptions as google
from google.cloud import tpu_v2 as tpu
from google.longrunning.operations_pb2 import Operation

from tests.machines.vms import Network, Vm, add_user

NO_CAPACITY = google.ResourceExhausted("There is no more capacity in the zone; you can try in another zone.")
_SOLD = {
    "us-east5-a": ("v6e-1", "v6e-4", "v6e-8", "v6e-16", "v5p-8", "v5p-16"),
    "us-east5-b": ("v6e-1", "v6e-4", "v6e-8", "v6e-16"),
    "us-east1-d": ("v6e-1", "v6e-4"),
    "us-central1-a": ("v2-8", "v2-32", "v5litepod-1", "v5litepod-4"),
    "us-central2-b": ("v4-8", "v4-16"),
    "europe-west4-a": ("v6e-1", "v6e-4"),
}
_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}
_PAGE = 2


def _hosts(accelerator_type: str) -> int:
    family, _, size = accelerator_type.partition("-")
    if family in ("v5litepod", "v6e"):
        return 1 if int(size) <= 8 else int(size) // 4
    return int(size) // 8


def _page(items: list, request) -> tuple[list, str]:
    start = int(request.page_token or 0)
    return items[start : start + _PAGE], str(start + _PAGE) if start + _PAGE < len(items) else ""


class TpuService:
    """Its public methods in CamelCase are the API's."""

    def __init__(self, network: Network, prepare: Callable[[Vm], None]) -> None:
        self.network, self._prepare = network, prepare
        self.lock = threading.RLock()
        self.nodes: dict[str, tpu.Node] = {}
        self.queued: dict[str, tpu.QueuedResource] = {}
        self.vms: dict[str, list[Vm]] = {}
        self.made = 0
        """Nodes, in all."""
        self.refusals: dict[str, google.GoogleAPICallError] = {}
        """By zone: how a request for hardware fails at once."""
        self.shortages: dict[str, google.GoogleAPICallError] = {}
        """By zone: how it fails later."""
        self.unreachable: list[str] = []
        self.capacity, self.provisioned = threading.Event(), threading.Event()
        """Cleared, they hold a queued resource in the queue, and anything in its making."""
        self.capacity.set()
        self.provisioned.set()
        self.os_login_keys: list[str] | None = None
        """None unless the project uses OS Login."""
        self._operations: dict[str, Operation] = {}
        self._threads: list[threading.Thread] = []
        self._numbers = itertools.count()

    def close(self) -> None:
        self.capacity.set()
        self.provisioned.set()
        self.settle()

    def settle(self) -> None:
        while self._threads:
            self._threads.pop().join()

    def ListAcceleratorTypes(self, request):
        zone = request.parent.rpartition("/")[2]
        if zone not in _SOLD:
            raise google.PermissionDenied(f"Permission denied on 'locations/{zone}' (or it may not exist).")
        types, token = _page([{"type_": each} for each in _SOLD[zone]], request)
        return tpu.ListAcceleratorTypesResponse(accelerator_types=types, next_page_token=token)

    def GetOperation(self, request):
        return self._find(self._operations, request.name)

    def GetNode(self, request):
        return self._find(self.nodes, request.name)

    def GetQueuedResource(self, request):
        return self._find(self.queued, request.name)

    def ListNodes(self, request):
        nodes, token = _page(self._under(self.nodes, request.parent), request)
        return tpu.ListNodesResponse(nodes=nodes, next_page_token=token, unreachable=self.unreachable)

    def ListQueuedResources(self, request):
        queued, token = _page(self._under(self.queued, request.parent), request)
        return tpu.ListQueuedResourcesResponse(queued_resources=queued, next_page_token=token)

    def GetGuestAttributes(self, request):
        self._find(self.nodes, request.name)
        published = [dict([vm.host_key.split()], hostname=vm.name) for vm in self.vms[request.name]]
        return tpu.GetGuestAttributesResponse(
            guest_attributes=[
                {"query_value": {"items": [{"key": key, "value": value} for key, value in each.items()]}}
                for each in published
            ]
        )

    def CreateNode(self, request):
        name = f"{request.parent}/nodes/{request.node_id}"
        self._accept(self.nodes, name, request.node)
        self._add_node(name, request.node)
        return self._begin(lambda: self._provision([name]))

    def CreateQueuedResource(self, request):
        name = f"{request.parent}/queuedResources/{request.queued_resource_id}"
        (wanted,) = request.queued_resource.tpu.node_spec
        self._accept(self.queued, name, wanted.node)
        queued = self.queued[name] = request.queued_resource
        queued.name, queued.state = name, {"state": "WAITING_FOR_RESOURCES"}
        slices = wanted.multislice_params
        ids = [f"{slices.node_id_prefix}-{index}" for index in range(slices.node_count)] or [wanted.node_id]
        names = [f"{wanted.parent}/nodes/{each}" for each in ids]

        def grant() -> None:
            self.capacity.wait()
            with self.lock:
                if queued.state.state.name != "WAITING_FOR_RESOURCES":
                    return
                queued.state = {"state": "PROVISIONING"}
                for each in names:
                    self._add_node(each, wanted.node).queued_resource = name
            try:
                self._provision(names)
                queued.state = {"state": "ACTIVE"}
            except google.GoogleAPICallError as error:
                status = {"code": error.grpc_status_code.value[0], "message": error.message}
                queued.state = {"state": "FAILED", "failed_data": {"error": status}}

        self._begin(grant)
        return self._begin(lambda: None)

    def DeleteNode(self, request):
        node = self._find(self.nodes, request.name)
        if node.state.name in ("CREATING", "DELETING"):
            raise google.Aborted("Unable to queue the operation: another is in progress.")
        node.state = "DELETING"
        if node.queued_resource:
            self.queued[node.queued_resource].state = {"state": "SUSPENDED", "state_initiator": "USER"}
        return self._begin(lambda: self._remove([request.name]))

    def DeleteQueuedResource(self, request):
        queued = self._find(self.queued, request.name)
        state = queued.state.state.name
        if state in ("PROVISIONING", "DELETING") or (state == "ACTIVE" and not request.force):
            raise google.FailedPrecondition(f"DeleteQueuedResource is not supported when state is {state}")
        queued.state = {"state": "DELETING"}
        names = [name for name, node in self.nodes.items() if node.queued_resource == request.name]

        def delete() -> None:
            self._remove(names)
            with self.lock:
                del self.queued[request.name]

        return self._begin(delete)

    def StopNode(self, request):
        node = self._in_state(request.name, "READY")
        if len(node.network_endpoints) > 1 or node.scheduling_config.spot:
            raise google.InvalidArgument("StopNode is not supported on this node.")
        node.state = "STOPPING"

        def stop() -> None:
            self.vms[node.name][0].power_off(orderly=True)
            node.state = "STOPPED"

        return self._begin(stop)

    def StartNode(self, request):
        node = self._in_state(request.name, "STOPPED")
        node.state = "STARTING"

        def start() -> None:
            if shortage := self.shortages.get(node.name.split("/")[3]):
                node.state = "STOPPED"
                raise shortage
            self.vms[node.name][0].power_on()
            node.state = "READY"

        return self._begin(start)

    def UpdateNode(self, request):
        node = self._in_state(request.node.name, "READY")
        assert list(request.update_mask.paths) == ["metadata"]
        node.metadata = dict(request.node.metadata)
        self.sync_keys()
        return self._begin(lambda: None)

    def sync_keys(self) -> None:
        """What the guest agent does."""
        for name, node in self.nodes.items():
            for vm in self.vms[name]:
                if vm.on:
                    vm.run(self._users(node))

    def preempt(self) -> None:
        for name, node in self.nodes.items():
            node.state = "PREEMPTED"
            for vm in self.vms[name]:
                vm.power_off()

    def _users(self, node: tpu.Node) -> str:
        if self.os_login_keys is not None:
            return add_user("ada_example_com", self.os_login_keys, sudo=True)
        entries = [line.split(":", 1) for line in node.metadata.get("ssh-keys", "").splitlines()]
        users = {user: [key for owner, key in entries if owner == user] for user, _ in entries}
        return "".join(add_user(user, keys, sudo=True) for user, keys in users.items())

    def _accept(self, kind: dict, name: str, node: tpu.Node) -> None:
        zone = name.split("/")[3]
        if name in kind:
            raise google.AlreadyExists(f"Resource '{name}' already exists")
        if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name.rpartition("/")[2]):
            raise google.InvalidArgument("Invalid resource name")
        if not all(re.fullmatch(r"[a-z0-9_-]{0,63}", value) for value in node.labels.values()):
            raise google.InvalidArgument("Invalid label")
        if node.accelerator_type not in _SOLD[zone]:
            raise google.NotFound(f"Accelerator type {node.accelerator_type} was not found")
        if node.runtime_version != _RUNTIMES.get(node.accelerator_type.partition("-")[0], "tpu-ubuntu2204-base"):
            raise google.InvalidArgument(f"Cloud TPU was unable to find runtime version {node.runtime_version}")
        if zone in self.refusals:
            raise self.refusals[zone]

    def _add_node(self, name: str, wanted: tpu.Node) -> tpu.Node:
        node = self.nodes[name] = tpu.Node(wanted)
        node.name, node.state = name, "CREATING"
        self.vms[name] = []
        return node

    def _provision(self, names: list[str]) -> None:
        self.provisioned.wait()
        if shortage := self.shortages.get(names[0].split("/")[3]):
            self._remove(names)
            raise shortage
        for name in names:
            node = self.nodes[name]
            self.made += 1
            for _ in range(_hosts(node.accelerator_type)):
                vm = self.network.vm()
                vm.write("/etc/vm/first-boot", self._users(node))
                vm.write("/etc/vm/every-boot", node.metadata.get("startup-script", "#!/bin/sh"))
                self._prepare(vm)
                vm.power_on()
                public = vm.address if node.network_config.enable_external_ips else ""
                with self.lock:
                    self.vms[name].append(vm)
                    node.network_endpoints.append({"ip_address": vm.address, "access_config": {"external_ip": public}})
            node.state = "READY"

    def _remove(self, names: list[str]) -> None:
        for name in names:
            for vm in self.vms[name]:
                vm.power_off()
            with self.lock, contextlib.suppress(KeyError):
                del self.nodes[name]

    def _begin(self, work: Callable[[], None]) -> Operation:
        name = f"projects/p/locations/z/operations/{next(self._numbers)}"
        operation = self._operations[name] = Operation(name=name)

        def run() -> None:
            try:
                work()
                operation.response.type_url = "type.googleapis.com/google.protobuf.Empty"
            except google.GoogleAPICallError as error:
                operation.error.code, operation.error.message = error.grpc_status_code.value[0], error.message
            operation.done = True

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)
        return Operation(name=name)

    def _in_state(self, name: str, state: str) -> tpu.Node:
        node = self._find(self.nodes, name)
        if node.state.name != state:
            raise google.FailedPrecondition(f"The node is {node.state.name}")
        return node

    @staticmethod
    def _find(kind: dict, name: str):
        if name not in kind:
            raise google.NotFound(f"Resource '{name}' was not found")
        return kind[name]

    @staticmethod
    def _under(kind: dict, parent: str) -> list:
        return [each for name, each in kind.items() if name.startswith(parent.removesuffix("-"))]
