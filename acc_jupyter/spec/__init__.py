"""The spec: what to reserve and how to set it up, written in SkyPilot's task format."""

from typing import TYPE_CHECKING, Any

from acc_jupyter.spec.config import read_config
from acc_jupyter.spec.models import (
    Autostop,
    Aws,
    Config,
    FileMount,
    Gcp,
    Infra,
    Kubernetes,
    Resources,
    Secret,
    Spec,
    check_name,
)

if TYPE_CHECKING:
    from acc_jupyter.spec.loader import load

__all__ = [
    "Autostop",
    "Aws",
    "Config",
    "FileMount",
    "Gcp",
    "Infra",
    "Kubernetes",
    "Resources",
    "Secret",
    "Spec",
    "check_name",
    "load",
    "read_config",
]


def __getattr__(name: str) -> Any:
    """Most commands read no spec, and need not wait for the loader."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from acc_jupyter.spec.loader import load

    return load
