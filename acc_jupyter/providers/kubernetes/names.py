"""What a cluster's objects are called and labelled, and where they are."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from acc_jupyter.providers.kubernetes.api import Ref
from acc_jupyter.records import Record

ID, OWNER, RANK, SLICE = (f"acc-jupyter/{key}" for key in ("id", "owner", "rank", "slice"))
CONTAINER = "host"
_VERSIONS = {
    "jobs": "batch/v1",
    "networkpolicies": "networking.k8s.io/v1",
    "rayclusters": "ray.io/v1",
    "roles": "rbac.authorization.k8s.io/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
}


def ref(plural: str, namespace: str) -> Ref:
    return Ref(plural, "" if plural == "persistentvolumes" else namespace, _VERSIONS.get(plural, "v1"))


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:24].strip("-") or "x"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:12]


def owner_label(owner: str, username: str) -> str:
    """People share login names such as `ubuntu`, and JupyterHub's users share credentials, but hardly both."""
    return f"{_slug(owner)}-{_digest(owner, username)}"


@dataclass(frozen=True)
class Names:
    record: Record

    @property
    def namespace(self) -> str:
        return self.record.place["namespace"]

    @property
    def kuberay(self) -> bool:
        return "kuberay" in self.record.place

    @property
    def owner(self) -> str:
        return owner_label(self.record.owner, self.record.place.get("username", ""))

    @property
    def base(self) -> str:
        """Most objects' name. It holds the id, so whatever has it is this cluster's."""
        return f"acc-{_slug(self.record.name)}-{self.record.id}"

    @property
    def secret(self) -> str:
        """The same for every launch of one owner's name, so that creating it claims that name."""
        return f"acc-{_slug(self.record.name)}-{_digest(self.owner, self.record.name)}"

    @property
    def labels(self) -> dict[str, str]:
        return {
            "app.kubernetes.io/managed-by": "acc-jupyter",
            ID: self.record.id,
            OWNER: self.owner,
        }

    @property
    def selector(self) -> str:
        return f"{ID}={self.record.id}"

    @property
    def root(self) -> tuple[Ref, str]:
        """The object that owns the others."""
        return (self.ref("rayclusters"), self.base) if self.kuberay else (self.ref("pods"), self.host(0))

    def ref(self, plural: str) -> Ref:
        return ref(plural, self.namespace)

    def host(self, rank: int) -> str:
        """A host's pod, or under KubeRay its Service."""
        return f"{self.base}-{rank}"

    def address(self, rank: int) -> str:
        return self.host(rank) if self.kuberay else f"host-{rank}.{self.base}"

    def slice(self, index: int) -> str:
        return f"{self.record.id}-{index}"

    def manifest(self, name: str = "", **body: Any) -> dict[str, Any]:
        return {"metadata": {"name": name or self.base, "labels": self.labels}, **body}

    def headless_service(self, name: str = "", selector: dict[str, str] | None = None) -> dict[str, Any]:
        pods = {ID: self.record.id} | (selector or {})
        return self.manifest(name, spec={"clusterIP": "None", "publishNotReadyAddresses": True, "selector": pods})
