"""Starts JAX across the hosts, and makes sure that it found the devices that were promised."""

import functools
import os
from importlib.metadata import distributions
from typing import Any

import jax

from acc_jupyter.errors import LaunchError
from acc_jupyter.protocol.messages import Device
from acc_jupyter.remote.coordinator import HEARTBEAT_TIMEOUT_S
from acc_jupyter.remote.host import Host

JOIN_TIMEOUT_S = 120


def _join(host: Host, coordinator: str) -> None:
    from jax._src.lib import _jax

    # Gloo would listen on whatever address the host's name has.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname=host.address())
    _jax.get_distributed_runtime_service = lambda *args, **kwargs: None  # it is already running
    jax.config.update("jax_check_proxy_envs", False)  # the supervisor has exempted the coordinator from any proxy
    jax.distributed.initialize(
        coordinator,
        host.site.hosts,
        host.site.process_id(host.rank),
        cluster_detection_method="deactivate",
        initialization_timeout=JOIN_TIMEOUT_S,
        heartbeat_timeout_seconds=HEARTBEAT_TIMEOUT_S,
    )


def _versions() -> str:
    found = {
        f"{package.name} {package.version}"
        for package in distributions()
        if (package.name or "").lower().startswith(("jax-", "jax_", "jaxlib", "libtpu", "libneuronxla"))
    }
    return ", ".join([f"jax {jax.__version__}", *sorted(found)])


def start(host: Host, coordinator: str) -> int:
    """Returns this host's process index."""
    site = host.site
    promised = (site.shape.devices_per_host, site.shape.devices * site.num_nodes)
    on_cpu = site.simulate or site.shape.kind == "cpu"
    asked = f"{promised[0]} {'simulated' if site.simulate else site.shape.name} device(s)"
    try:
        if site.hosts > 1:
            _join(host, coordinator)
        found = (jax.local_device_count(), jax.device_count())
    except Exception as error:
        raise LaunchError(
            f"JAX ({_versions()}) could not start on {asked}: {error}",
            "mend that cause; `pip` in the spec sets versions, and `simulate: true` rehearses without devices.",
        ) from None
    # A CPU-only cluster promises no number: XLA_FLAGS may split its processor as the user likes.
    if (found != promised and site.shape.kind != "cpu") or (jax.default_backend() == "cpu") != on_cpu:
        raise LaunchError(
            f"Expected {asked} here and {promised[1]} in all, but JAX ({_versions()}) found "
            f"{found[0]} {jax.default_backend()} device(s) here and {found[1]} in all "
            f"(JAX_PLATFORMS={os.environ.get('JAX_PLATFORMS')}).",
            "check the devices' driver, and that `envs` hides none of them.",
        )
    # Scripts call these themselves. The first would raise, and the second would break the slice.
    jax.distributed.initialize = jax.distributed.shutdown = lambda *args, **kwargs: None
    return int(jax.process_index())


def describe() -> list[Device]:
    def one(device: Any) -> Device:
        memory = device.memory_stats() or {}
        return Device(
            device.id,
            device.device_kind,
            device.platform,
            tuple(getattr(device, "coords", ())),
            *(memory.get(key) for key in ("bytes_in_use", "peak_bytes_in_use", "bytes_limit")),
        )

    return [one(device) for device in jax.local_devices()]
