"""A socket to a pod's port: direct from inside the cluster, and otherwise through the API server."""

import socket
import ssl
from typing import Any

from acc_jupyter import threads
from acc_jupyter.providers.kubernetes.api import READ_SECONDS, Api, Ref
from acc_jupyter.providers.kubernetes.credentials import Session
from acc_jupyter.providers.kubernetes.objects import Pod
from acc_jupyter.providers.kubernetes.relay import Relay

_DIRECT_SECONDS = 2
_BUFFER = 2**20
_fenced_off: set[Api] = set()
"""Where a network policy, such as JupyterHub's, has kept us from connecting directly."""


def connect(api: Api, namespace: str, pod: str, port: int) -> socket.socket:
    if api.context.in_cluster and api not in _fenced_off:
        status = api.get(Ref("pods", namespace), pod, Pod).status
        if status.phase != "Running":  # Its address may be another pod's by now.
            raise ConnectionError(f"Pod {pod} is not running.")
        try:
            direct = socket.create_connection((status.pod_ip, port), _DIRECT_SECONDS)
        except ConnectionRefusedError:
            raise
        except OSError:
            if not api.may("get", Ref("pods/portforward", namespace)):
                raise
            _fenced_off.add(api)
        else:
            direct.settimeout(None)
            return direct
    return forward(api, namespace, pod, port)


def forward(api: Api, namespace: str, pod: str, port: int) -> socket.socket:
    import websocket

    path = f"{Ref('pods', namespace).path(pod, 'portforward')}?ports={port}"
    session = api.session()
    try:
        remote = _upgrade(session, path)
    except websocket.WebSocketBadStatusException as error:
        if error.status_code == 401:
            api.session(rejected=session)
        permission = Ref("pods/portforward", namespace).permission("get` and `create")
        refusal = api.refusal(error.status_code, error.resp_body or b"", permission)
        raise refusal if error.status_code == 403 else ConnectionError(refusal.cause) from None
    except websocket.WebSocketException as error:
        raise ConnectionError(f"{api.infra} did not open a tunnel: {error}") from None
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
    threads.start(Relay(remote, ours).run)
    theirs.settimeout(None)
    return theirs


def _upgrade(session: Session, path: str) -> socket.socket:
    """The client's own handshake has no time limit."""
    import websocket
    from kubernetes.stream.ws_client import websocket_proxycare

    settings = session.configuration
    url = "ws" + settings.host.removeprefix("http") + path
    tls: dict[str, Any] = {
        "ca_certs": settings.ssl_ca_cert,
        "certfile": settings.cert_file,
        "keyfile": settings.key_file,
        "server_hostname": settings.tls_server_name,
    }
    tls = {key: value for key, value in tls.items() if value}
    if not settings.verify_ssl:
        tls |= {"cert_reqs": ssl.CERT_NONE, "check_hostname": False}
    connection = websocket.create_connection(
        url,
        timeout=READ_SECONDS,
        sslopt=tls,
        header=session.headers,
        subprotocols=["v4.channel.k8s.io"],
        redirect_limit=0,
        **websocket_proxycare({}, settings, url, None),
    )
    remote: socket.socket = connection.sock  # type: ignore[assignment]
    return remote
