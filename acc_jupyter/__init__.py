"""Reserve accelerators from a notebook, and run JAX cells on every host as if they were local."""

import importlib
from typing import TYPE_CHECKING, Any

from acc_jupyter.errors import (
    AccError,
    DevicesBusy,
    InfraError,
    KernelDied,
    LaunchError,
    LinkError,
    NoCluster,
    OutOfStep,
    QuotaExceeded,
    RemoteError,
    SpecError,
    Unavailable,
)

if TYPE_CHECKING:
    from acc_jupyter.api import attach, availability, check, clusters, current, down, launch, plan, watch
    from acc_jupyter.cluster import Cluster

__all__ = [
    "AccError",
    "Cluster",
    "DevicesBusy",
    "InfraError",
    "KernelDied",
    "LaunchError",
    "LinkError",
    "NoCluster",
    "OutOfStep",
    "QuotaExceeded",
    "RemoteError",
    "SpecError",
    "Unavailable",
    "attach",
    "availability",
    "check",
    "clusters",
    "current",
    "down",
    "launch",
    "plan",
    "watch",
]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `%load_ext` is instant."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("acc_jupyter.api"), name)


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("acc_jupyter.magics").register(shell)
