"""Finds providers by name, importing each on first use. Others join through the `acc_jupyter.providers` entry point."""

import functools
import pkgutil
import threading

from acc_jupyter.errors import InfraError, SpecError, did_you_mean
from acc_jupyter.providers.base import Provider
from acc_jupyter.spec import Config

_BUILT_IN = {
    "k8s": "acc_jupyter.providers.kubernetes.provider:Kubernetes",
    "local": "acc_jupyter.providers.local:Local",
    "sim": "acc_jupyter.providers.sim:Sim",
    "ssh": "acc_jupyter.providers.ssh.provider:Ssh",
    "gcp": "acc_jupyter.providers.gcp.provider:Gcp",
    "aws": "acc_jupyter.providers.aws.provider:Aws",
}
DEFAULT_KINDS = ("local", "k8s")
"""Those that may have a place to consider unasked. Importing the others would only cost time."""
_importing = threading.Lock()
"""Cloud clients change the warning filters as they load, and two at once let warnings through."""


@functools.cache
def _targets() -> dict[str, str]:
    from importlib.metadata import entry_points

    return _BUILT_IN | {point.name: point.value for point in entry_points(group="acc_jupyter.providers")}


def kinds() -> list[str]:
    return list(_targets())


def provider(kind: str, config: Config) -> Provider:
    """A provider is cheap to make. Whatever should outlive a call, such as a client or a watch, it keeps itself."""
    target = _BUILT_IN.get(kind) or _targets().get(kind)
    if target is None:
        raise SpecError(
            f"There is no infra called {kind!r}.{did_you_mean(kind, kinds())}", f"use one of {', '.join(kinds())}."
        )
    try:
        with _importing:
            found: type[Provider] = pkgutil.resolve_name(target)
    except ModuleNotFoundError as error:
        raise InfraError(
            f"{kind} needs the package {error.name!r}, which is not installed.",
            f"reinstall acc_jupyter with its [{kind}] extra.",
        ) from None
    return found(config)
