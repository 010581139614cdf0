"""Puts the stand-in TPU service behind real gRPC over TLS, beside the few REST calls that clients and hosts make."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.api_core import exceptions as google
from google.cloud import tpu_v2 as tpu
from google.longrunning.operations_pb2 import GetOperationRequest
from werkzeug import Request, Response

from tests.machines import web
from tests.machines.tpu_service import TpuService
from tests.machines.vms import GATEWAY, Network, Vm
from tests.machines.wiretap import Wiretap

PROJECT = "acme-research"
NUMBER = "415104041262"
HIERARCHY = [f"projects/{NUMBER}", "folders/7", "organizations/1"]
_HOST_TOKEN = "the-hosts-token"
_REST_SERVICES = ("COMPUTE", "OSLOGIN", "OAUTH2", "CLOUDRESOURCEMANAGER", "IAM")
_ROLES = {
    "roles/tpu.admin": ["tpu.nodes.get", "tpu.nodes.delete", "tpu.nodes.stop"],
    "roles/tpu.viewer": ["tpu.nodes.get"],
    "organizations/1/roles/reaper": ["tpu.nodes.delete"],
}


def _json(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body), status, content_type="application/json")


class GoogleCloud(grpc.GenericRpcHandler):
    def __init__(self, folder: Path, network: Network, wiretap: Wiretap) -> None:
        self._network, self._wiretap = network, wiretap
        self._certificate, key = folder / "certificate.pem", folder / "key.pem"
        subject = ["-subj", "/CN=stand-in", "-addext", f"subjectAltName=IP:{GATEWAY}"]
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", *subject]
        subprocess.run([*request, "-keyout", key, "-out", self._certificate], check=True, capture_output=True)

        self._grpc = grpc.server(ThreadPoolExecutor(16), [self])
        tls = grpc.ssl_server_credentials([(key.read_bytes(), self._certificate.read_bytes())])
        self._port = self._grpc.add_secure_port(f"{GATEWAY}:0", tls)
        self._grpc.start()
        self._https = web.serve(GATEWAY, self._rest, (str(self._certificate), str(key)))
        self._metadata = web.serve(GATEWAY, self._token_for_host)

        rest = f"https://{GATEWAY}:{self._https.port}/"
        self.key_file = folder / "service-account.json"
        account = {"type": "service_account", "project_id": PROJECT, "client_email": "ada@example.com"}
        self.key_file.write_text(json.dumps({**account, "private_key": key.read_text(), "token_uri": f"{rest}token"}))
        self.environment = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.key_file),
            "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(self._certificate),
            "REQUESTS_CA_BUNDLE": str(self._certificate),
            "CLOUDSDK_CONFIG": str(folder / "gcloud"),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": f"https://{GATEWAY}:{self._port}/",
            **{f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{name}": rest for name in _REST_SERVICES},
        }
        self.reset()

    def reset(self) -> None:
        self.tpus = TpuService(self._network, self._prepare)
        self.faults: dict[str, google.GoogleAPICallError] = {}
        """By method, or `*`."""
        self.answering = threading.Event()
        self.answering.set()
        self.hosts_may_delete = True
        self.policies: dict[str, dict[str, list[str]]] = {}
        """Those of `HIERARCHY` that the user may read, as each role's members."""
        self.grant_is_valid = True
        self.prepare = lambda vm: None

    def billable(self) -> list[str]:
        with self.tpus.lock:
            return [*self.tpus.nodes, *self.tpus.queued]

    def close(self) -> None:
        self._grpc.stop(0).wait()
        self._https.shutdown()
        self._metadata.shutdown()

    def service(self, handler_call_details):
        method = handler_call_details.method.rpartition("/")[2]
        decode = (
            GetOperationRequest.FromString if method == "GetOperation" else getattr(tpu, f"{method}Request").deserialize
        )

        def answer(data: bytes, context: grpc.ServicerContext) -> bytes:
            self.answering.wait()
            try:
                if not dict(context.invocation_metadata()).get("authorization", "").startswith("Bearer "):
                    raise google.Unauthenticated("Request is missing required authentication credential.")
                if fault := self.faults.get(method) or self.faults.get("*"):
                    raise fault
                with self.tpus.lock:
                    reply = getattr(self.tpus, method)(decode(data))
                    outcome = getattr(reply, "_pb", reply).SerializeToString()
            except google.GoogleAPICallError as error:
                outcome = error
            if self._wiretap.loses_reply_to(method):
                outcome = google.ServiceUnavailable("Connection reset by peer")
            if isinstance(outcome, google.GoogleAPICallError):
                context.abort(outcome.grpc_status_code, outcome.message)
            return outcome

        return grpc.unary_unary_rpc_method_handler(answer)

    def _prepare(self, vm: Vm) -> None:
        # Google serves gRPC and REST on one port, and here they have one each.
        vm.write("/etc/vm/certificate.pem", self._certificate.read_text())
        vm.write(
            "/etc/vm/.curlrc",
            "cacert = /etc/vm/certificate.pem\n"
            f'connect-to = "metadata.google.internal:80:{GATEWAY}:{self._metadata.port}"\n'
            f'connect-to = "{GATEWAY}:{self._port}:{GATEWAY}:{self._https.port}"\n',
        )
        self.prepare(vm)

    def _token_for_host(self, request: Request) -> Response:
        expected = request.path == "/computeMetadata/v1/instance/service-accounts/default/token"
        if expected and request.headers.get("Metadata-Flavor") == "Google":
            return _json({"access_token": _HOST_TOKEN, "expires_in": 3599, "token_type": "Bearer"})
        return Response(status=403)

    def _rest(self, request: Request) -> Response:
        if request.path.startswith("/v2/"):
            return self._for_host(request)
        if request.path == "/token":
            if not self.grant_is_valid:
                return _json({"error": "invalid_grant", "error_description": "Invalid JWT Signature."}, 400)
            return _json({"access_token": "the-users-token", "expires_in": 3599})
        keys = self.tpus.os_login_keys
        if request.path == f"/compute/v1/projects/{PROJECT}":
            items = [] if keys is None else [{"key": "enable-oslogin", "value": "TRUE"}]
            reply = _json({"commonInstanceMetadata": {"items": items}})
        elif request.path == "/v1/users/ada@example.com:importSshPublicKey" and keys is not None:
            keys.append(request.json["key"])
            self.tpus.sync_keys()
            reply = _json({"loginProfile": {"posixAccounts": [{"primary": True, "username": "ada_example_com"}]}})
        elif request.path.startswith("/v3/") or "/roles/" in request.path:
            reply = self._about_access(request.method, request.path[4:])
        else:
            reply = Response(status=404)
        return Response(status=503) if self._wiretap.loses_reply_to(request.path) else reply

    def _about_access(self, method: str, path: str) -> Response:
        name, _, verb = path.replace(PROJECT, NUMBER).partition(":")
        if (method, verb) == ("POST", "getIamPolicy") and name in self.policies:
            bindings = [{"role": role, "members": members} for role, members in self.policies[name].items()]
            return _json({"bindings": bindings} if bindings else {})
        if method == "GET" and name in HIERARCHY[:-1] and self.policies:
            return _json({"name": name, "parent": HIERARCHY[HIERARCHY.index(name) + 1]})
        if method == "GET" and name in _ROLES:
            return _json({"name": name, "includedPermissions": _ROLES[name]})
        return _json({"error": {"code": 403, "status": "PERMISSION_DENIED"}}, 403)

    def _for_host(self, request: Request) -> Response:
        if request.headers.get("Authorization") != f"Bearer {_HOST_TOKEN}":
            return Response(status=401)
        if not self.hosts_may_delete:
            return Response(status=403)
        name, _, verb = request.path.removeprefix("/v2/").partition(":")
        kind = re.fullmatch(rf"projects/{PROJECT}/locations/[\w-]+/(\w+)/[\w-]+", name)
        try:
            with self.tpus.lock:
                match request.method, kind and kind[1], verb:
                    case "DELETE", "nodes", "":
                        self.tpus.DeleteNode(tpu.DeleteNodeRequest(name=name))
                    case "DELETE", "queuedResources", "":
                        force = request.args.get("force") == "true"
                        self.tpus.DeleteQueuedResource(tpu.DeleteQueuedResourceRequest(name=name, force=force))
                    case "POST", "nodes", "stop":
                        self.tpus.StopNode(tpu.StopNodeRequest(name=name))
                    case _:
                        return Response(status=400)
        except google.GoogleAPICallError as error:
            return Response(status=error.code)
        return _json({})
