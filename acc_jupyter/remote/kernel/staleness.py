"""Names the changes that a running kernel cannot see."""

import importlib
import os
import sys
from importlib import metadata

from packaging.version import InvalidVersion, Version

from acc_jupyter.protocol.messages import Changed

_READ_ONCE = ("XLA_", "JAX_", "LIBTPU_", "TPU_", "CUDA_", "NCCL_", "NEURON_", "MEGASCALE_")
_READ_AT_START = ("LD_", "PYTHON", "OMP_")


def read_once() -> dict[str, str]:
    """The variables that JAX and its plugins look at only when they start."""
    return {name: value for name, value in os.environ.items() if name.startswith(_READ_ONCE)}


def _replaced_packages() -> list[str]:
    found = []
    for module, packages in metadata.packages_distributions().items():
        loaded = vars(sys.modules[module]).get("__version__") if module in sys.modules else None
        installed = metadata.version(packages[0])
        try:
            if loaded and len(set(packages)) == 1 and Version(str(loaded)).public != Version(installed).public:
                found.append(f"{packages[0]} {installed} ({loaded} is loaded)")
        except InvalidVersion:
            continue
    return found


def apply(changed: Changed, with_jax: bool) -> list[str]:
    for name, value in changed.envs.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    importlib.invalidate_caches()
    prefixes = _READ_AT_START + (_READ_ONCE if with_jax else ())
    return [name for name in changed.envs if name.startswith(prefixes)] + (
        _replaced_packages() if changed.packages else []
    )
