"""The spec: what to reserve and how to set it up, written in SkyPilot's task format."""

from acc_jupyter.spec.config import read_config
from acc_jupyter.spec.loader import load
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
