"""Which clusters there are: the kubeconfig's contexts, and the one that we may be running in."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from acc_jupyter.errors import InfraError, did_you_mean

IN_CLUSTER = "in-cluster"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Context:
    name: str
    namespace: str
    files: tuple[tuple[Path, int], ...] = ()
    """The kubeconfig files and their times, so that an edited context is not taken for the old one."""

    @property
    def infra(self) -> str:
        return f"k8s/{self.name}"

    @property
    def in_cluster(self) -> bool:
        return not self.files


def _read() -> tuple[dict[str, Context], str]:
    """Contexts by name, and the current one. As with kubectl, and not the client, the first file to set a key wins."""
    paths = [Path(path).expanduser() for path in (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)]
    contexts, files, current = [], [], ""
    for path in filter(os.path.isfile, paths):
        try:
            if config := yaml.safe_load(path.read_bytes()):
                files.append((path, path.stat().st_mtime_ns))
                current = current or config.get("current-context") or ""
                contexts += [(one["name"], one["context"].get("namespace")) for one in config.get("contexts") or ()]
        except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
            # YAML's own message quotes the line, which may hold a token.
            why = error.strerror if isinstance(error, OSError) else "it is not a valid kubeconfig"
            raise InfraError(f"Cannot read {path}: {why}.", "repair it, or point KUBECONFIG at another.") from None
    found: dict[str, Context] = {}
    for name, namespace in contexts:
        found.setdefault(str(name), Context(str(name), namespace or "default", tuple(files)))
    if "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_NAMESPACE.exists():
        found.setdefault(IN_CLUSTER, Context(IN_CLUSTER, _OWN_NAMESPACE.read_text().strip()))
        current = current or IN_CLUSTER
    return found, str(current)


def current_name() -> str:
    return _read()[1]


def every() -> list[Context]:
    """All contexts, the current one first."""
    found, current = _read()
    return sorted(found.values(), key=lambda context: context.name != current) or [named("")]


def named(name: str) -> Context:
    """A context by name, or for no name the current one."""
    found, current = _read()
    if context := found.get(name or current):
        return context
    if not found:
        raise InfraError(
            "There is no Kubernetes context: no kubeconfig has one, and this is not a pod with a service account.",
            "run `gcloud container clusters get-credentials` or `aws eks update-kubeconfig`, or set KUBECONFIG.",
        )
    missing = f"There is no Kubernetes context {name or current!r}." if name or current else "No context is current."
    raise InfraError(missing + did_you_mean(name, found), f"use one of {', '.join(f'k8s/{one}' for one in found)}.")
