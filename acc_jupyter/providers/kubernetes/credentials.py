"""From a context to a client that is signed in."""

import base64
import json
import math
import os
import ssl
import subprocess
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes.contexts import Context

_PLUGIN_SECONDS = 60
_CONNECTIONS = 64


@dataclass(frozen=True)
class Session:
    configuration: Any
    pool: Any
    expires: float

    @property
    def headers(self) -> dict[str, str]:
        return {one["key"]: one["value"] for one in self.configuration.auth_settings().values() if one["value"]}


def _accept_what_kubectl_does(options: dict[str, Any]) -> None:
    """From Python 3.13 a certificate needs key identifiers, which those of older clusters lack."""
    if options.get("ca_certs") and options.get("cert_reqs") == ssl.CERT_REQUIRED:
        context = options["ssl_context"] = ssl.create_default_context(cafile=options.pop("ca_certs"))
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate := options.pop("cert_file", None):
            context.load_cert_chain(certificate, options.pop("key_file", None))


def sign_in(context: Context) -> Session:
    from kubernetes import client, config
    from kubernetes.client.rest import RESTClientObject

    configuration, expires = client.Configuration(), math.inf
    configuration.connection_pool_maxsize = _CONNECTIONS
    try:
        if context.in_cluster:
            config.load_incluster_config(configuration)
        else:
            expires = _load_kubeconfig(context, configuration)
        pool = RESTClientObject(configuration).pool_manager
        _accept_what_kubectl_does(pool.connection_pool_kw)
        return Session(configuration, pool, expires)
    except (config.ConfigException, OSError, ValueError, KeyError) as error:
        raise InfraError(
            f"{context.infra} cannot be used: {error}", "repair this context in your kubeconfig."
        ) from None


def _load_kubeconfig(context: Context, configuration: Any) -> float:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    files = KubeConfigMerger(os.pathsep.join(str(path) for path, _ in context.files))
    merged: Any = files.config
    chosen = merged["contexts"].get_with_name(context.name)["context"]
    user = merged["users"].get_with_name(chosen.safe_get("user"), safe=True)
    expires, persist = math.inf, files.save_changes
    if user and (plugin := (user.safe_get("user") or {}).get("exec")):
        # The client would run the plugin itself, but with no time limit, and would only log its failure.
        cluster = merged["clusters"].get_with_name(chosen["cluster"])["cluster"].value
        status = _run_plugin(context, plugin, cluster, Path(user.path).parent)
        user.value["user"] = _as_user(status)
        if stamp := status.get("expirationTimestamp"):
            expires = datetime.fromisoformat(stamp).timestamp()
        persist = None  # type: ignore[assignment]
    KubeConfigLoader(merged, context.name, config_base_path=None, config_persister=persist).load_and_set(configuration)
    return expires


def _as_user(status: dict[str, str]) -> dict[str, str]:
    if "token" in status:
        return {"token": status["token"]}
    return {
        "client-certificate-data": base64.b64encode(status["clientCertificateData"].encode()).decode(),
        "client-key-data": base64.b64encode(status["clientKeyData"].encode()).decode(),
    }


def _run_plugin(context: Context, plugin: dict[str, Any], cluster: dict[str, Any], folder: Path) -> dict[str, str]:
    request: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        extensions = {one["name"]: one["extension"] for one in cluster.get("extensions") or ()}
        request["cluster"] = cluster | {"config": extensions.get("client.authentication.k8s.io/exec")}
    variables = os.environ | {one["name"]: str(one["value"]) for one in plugin.get("env") or ()}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(
        {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": request}, default=str
    )
    who = f"The credential plugin of {context.infra}, {plugin['command']},"
    try:
        done = subprocess.run(
            [plugin["command"], *map(str, plugin.get("args") or ())],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_SECONDS,
            start_new_session=True,  # Jupyter interrupts the kernel's whole process group.
            check=True,
        )
        return dict(json.loads(done.stdout)["status"])
    except FileNotFoundError:
        raise InfraError(f"{who} is not installed.", plugin.get("installHint") or "put it on the PATH.") from None
    except subprocess.CalledProcessError as error:
        cause = f"{who} failed: {error.stderr.decode(errors='replace').strip()[-500:]}"
    except subprocess.TimeoutExpired:
        cause = f"{who} did not finish in {_PLUGIN_SECONDS} s."
    except (ValueError, KeyError, TypeError):
        cause = f"{who} printed no credential."
    raise InfraError(cause, "sign in to your cloud again in a terminal, then retry.")
