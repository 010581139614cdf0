"""The cluster under test, as its administrator sees it."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kubernetes
import yaml

from tests import storage
from tests.support import wait_for

SCRIPT = Path(__file__).with_name("cluster.sh")
TOOLS = Path(os.environ.get("TEST_CLUSTER_TOOLS", "/var/cache/acc-test-cluster"))
RBAC = Path(__file__).parents[2] / "docs" / "kubernetes-rbac.yaml"
WHEELS = TOOLS / "wheels"
IMAGE = os.environ.get("ACC_TEST_IMAGE", "local/python:test")
"""An image with this environment's packages."""
BARE_IMAGE = os.environ.get("ACC_TEST_BARE_IMAGE", "local/bare:test")
"""One with Python and nothing else."""
MADE_UP = "acc-test/made-up"
_VERSIONS = {
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "CSIDriver": "storage.k8s.io/v1",
    "Job": "batch/v1",
    "NetworkPolicy": "networking.k8s.io/v1",
    "RayCluster": "ray.io/v1",
    **dict.fromkeys(("ClusterQueue", "LocalQueue", "Workload"), "kueue.x-k8s.io/v1beta2"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "rbac.authorization.k8s.io/v1"),
}
OUR_KINDS = ("Pod", "Secret", "Service", "NetworkPolicy", "Job", "Role", "RoleBinding", "ServiceAccount")


def lacking() -> str | None:
    """Why no cluster can be started here."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the test cluster needs root on Linux"
    if not (TOOLS / "tools" / "complete").exists() or not all(map(shutil.which, ("ip", "nft", "jq", "openssl"))):
        return "the test cluster is not installed: run .ci/install.d/kubernetes.sh"
    return None


@contextlib.contextmanager
def started(folder: Path, nodes: int) -> Iterator[Path]:
    """A cluster that this network namespace can reach, and its kubeconfig."""
    variables = os.environ | {"TEST_CLUSTER_DIR": str(folder), "TEST_CLUSTER_VENV": sys.prefix}
    variables["TEST_CLUSTER_MOUNTS"] = ":".join(str(path) for path in (WHEELS, storage.TOOLS) if path.exists())
    # It takes the cluster down when its input closes, which happens even if we are killed.
    keeper = ["sh", "-c", 'read -r _; exec "$0" down', SCRIPT]
    with subprocess.Popen(keeper, stdin=subprocess.PIPE, env=variables, start_new_session=True):
        subprocess.run([SCRIPT, "up", str(nodes)], env=variables, check=True)
        subprocess.run([SCRIPT, "join"], env=variables, check=True)
        yield folder / "run" / "admin.conf"


def offline() -> dict[str, str]:
    """The `envs` that have a pod install from the wheel folder. Someone else's cluster uses its usual index."""
    return {} if "ACC_TEST_KUBECONFIG" in os.environ else {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}


def definition(group: str, version: str, kind: str, scope: str) -> dict:
    """A CustomResourceDefinition that admits any object."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": versions},
    }


def _path(kind: str, namespace: str | None) -> str:
    root = f"/apis/{_VERSIONS[kind]}" if kind in _VERSIONS else "/api/v1"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower().replace('policy', 'policie')}s"


class Admin:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.client = kubernetes.config.new_client_from_config(str(kubeconfig))

    def request(self, method: str, path: str, body: dict | None = None, tolerated: int = 0) -> dict:
        settings = self.client.configuration
        headers = {one["key"]: one["value"] for one in settings.auth_settings().values()}
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.client.rest_client.pool_manager.request(
            method, settings.host + path, json=body, headers=headers
        )
        if response.status == tolerated:
            return {}
        assert response.status < 300, response.data
        return response.json()

    def create(self, kind: str, name: str, namespace: str | None = None, **body: Any) -> dict:
        body["metadata"] = body.get("metadata", {}) | {"name": name}
        body |= {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind}
        return self.request("POST", f"{_path(kind, namespace)}?fieldValidation=Strict", body)

    def items(self, kind: str, namespace: str | None = None, labels: str = "") -> list[dict]:
        return self.request("GET", f"{_path(kind, namespace)}?labelSelector={labels}")["items"]

    def patch(self, kind: str, name: str, namespace: str | None = None, **body: Any) -> None:
        self.request("PATCH", f"{_path(kind, namespace)}/{name}{'/status' * ('status' in body)}", body)

    def delete(self, kind: str, name: str, namespace: str | None = None) -> None:
        self.request("DELETE", f"{_path(kind, namespace)}/{name}", {"gracePeriodSeconds": 0}, tolerated=404)

    def ours(self, namespace: str) -> list[str]:
        """Every object that the product has made there."""
        label = "app.kubernetes.io/managed-by=acc-jupyter"
        return [f"{kind}/{one['metadata']['name']}" for kind in OUR_KINDS for one in self.items(kind, namespace, label)]

    @contextlib.contextmanager
    def namespace(self, **labels: str) -> Iterator[str]:
        name = f"acc-test-{secrets.token_hex(4)}"
        self.create("Namespace", name, metadata={"labels": labels})
        wait_for(lambda: self.items("ServiceAccount", name))
        try:
            yield name
        finally:
            for pod in self.items("Pod", name):
                self.delete("Pod", pod["metadata"]["name"], name)
            self.delete("Namespace", name)

    def write_kubeconfig(self, path: Path, namespace: str, user: dict | None = None, **servers: str) -> Path:
        """A kubeconfig whose current context is `test`, with a further context for each server named."""
        config = yaml.safe_load(self.kubeconfig.read_text())
        named = {key: {one["name"]: one[key] for one in config[f"{key}s"]} for key in ("context", "cluster", "user")}
        current = named["context"][config["current-context"]]
        clusters = {"test": named["cluster"][current["cluster"]]} | {
            name: {"server": url} for name, url in servers.items()
        }
        contexts = {name: {"cluster": name, "user": "me", "namespace": namespace} for name in clusters}
        written = {
            "current-context": "test",
            "clusters": [{"name": name, "cluster": cluster} for name, cluster in clusters.items()],
            "contexts": [{"name": name, "context": context} for name, context in contexts.items()],
            "users": [{"name": "me", "user": user or named["user"][current["user"]]}],
        }
        path.write_text(yaml.safe_dump(written))
        return path

    def token(self, namespace: str, account: str) -> str:
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"audiences": []}}
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, request)["status"]["token"]

    def account(
        self, namespace: str, keep: Callable[[str, list[dict]], list[dict]] = lambda kind, rules: rules
    ) -> dict:
        """A kubeconfig user with the documented permissions, or those of each role's rules that `keep` returns."""
        self.create("ServiceAccount", "member", namespace)
        for body in yaml.safe_load_all(RBAC.read_text()):
            kind, scoped = body.pop("kind"), "namespace" in body.pop("metadata")
            if "rules" in body:
                body["rules"] = keep(kind, body["rules"])
            else:
                body["roleRef"]["name"] = namespace
                body["subjects"] = [{"kind": "ServiceAccount", "name": "member", "namespace": namespace}]
            owner = {
                "apiVersion": "v1",
                "kind": "Namespace",
                "name": namespace,
                "uid": self.uid("Namespace", namespace),
            }
            self.create(kind, namespace, namespace if scoped else None, metadata={"ownerReferences": [owner]}, **body)
        return {"token": self.token(namespace, "member")}

    def uid(self, kind: str, name: str) -> str:
        return self.request("GET", f"{_path(kind, None)}/{name}")["metadata"]["uid"]

    @contextlib.contextmanager
    def extension(self, *definitions: dict) -> Iterator[None]:
        """These CustomResourceDefinitions, for a while."""
        for definition in definitions:
            self.create("CustomResourceDefinition", definition["metadata"]["name"], spec=definition["spec"])
        try:
            for kind in (definition["spec"]["names"]["kind"] for definition in definitions):
                wait_for(lambda kind=kind: self.request("GET", _path(kind, None), tolerated=404))
                wait_for(lambda kind=kind: _VERSIONS[kind] in str(self.request("GET", "/apis")))
            yield
        finally:
            for definition in definitions:
                self.delete("CustomResourceDefinition", definition["metadata"]["name"])

    def pods(self, namespace: str) -> list[dict]:
        """The product's pods, in the order of their names."""
        return self.items("Pod", namespace, "acc-jupyter/id")

    def tell(self, pod: dict, reason: str, message: str) -> None:
        """An event about a pod, as a controller would record it."""
        about = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("name", "namespace")}
        now = time.strftime(
            "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + len(self.items("Event", about["namespace"])))
        )
        details = {"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": now}
        self.create("Event", secrets.token_hex(4), about["namespace"], **details)
