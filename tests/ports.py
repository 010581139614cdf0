"""Which ports a test's own cluster listens on, and what each says to a caller who has no key and no token.

It needs nothing from the tests, so that its text can be run as a cell on a host.
"""

import concurrent.futures
import contextlib
import http.client
import ipaddress
import socket
from typing import NamedTuple

import grpc
import psutil

JAX = ("coordinator", "kernel.main")
"""Its coordinator, and its collectives on CPU devices. Neither has any authentication, so neither is asked."""
AGENT = ("RuntimeEnvAgent", "ray_agent")
OWNERS = ("gcs_server", "raylet", *AGENT, "ray_node", "arbiter", "hub.main", *JAX)
HARMLESS_CALLS = (
    "NodeInfoGcsService/GetAllNodeInfo",
    "NodeManagerService/GetSystemConfig",
    "ObjectManagerService/Pull",
    "CoreWorkerService/NumPendingTasks",
    "RayletDriver/ClusterInfo",
)


class Port(NamedTuple):
    owner: str
    number: int
    loopback: bool
    guard: str
    """`key`, `token`, or empty if it asked for neither."""


def guard(host, number):
    with socket.create_connection((host, number), timeout=5) as sock, contextlib.suppress(OSError):
        sock.settimeout(2)
        if sock.recv(3) == b"acc":
            return "key"
    codes = set()
    with grpc.insecure_channel(f"{host}:{number}", [("grpc.enable_http_proxy", 0)]) as channel:
        for call in HARMLESS_CALLS:
            try:
                channel.unary_unary(f"/ray.rpc.{call}")(b"", timeout=10)
                return ""
            except grpc.RpcError as error:
                codes.add(error.code())
    return "token" if grpc.StatusCode.UNAUTHENTICATED in codes else ""


def _web_guard(host, number):
    with contextlib.closing(http.client.HTTPConnection(host, number, timeout=10)) as web:
        web.request("POST", "/get_runtime_envs_info", b"")
        return "token" if web.getresponse().status in (401, 403) else ""


def listening(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    return []


def survey(processes):
    def probe(place, process):
        command = " ".join(process.cmdline()[:4])
        owner = next((name for name in OWNERS if name in command), command.strip())
        address = ipaddress.ip_address(place.ip.removeprefix("::ffff:"))
        if owner in JAX:
            return Port(owner, place.port, address.is_loopback, "")
        ask = _web_guard if owner in AGENT else guard
        return Port(
            owner,
            place.port,
            address.is_loopback,
            ask("127.0.0.1" if address.is_unspecified else str(address), place.port),
        )

    places = {place: process for process in processes for place in listening(process)}
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        return list(pool.map(probe, places, places.values()))
