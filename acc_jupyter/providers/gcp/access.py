"""How to log in to a TPU's workers: as whom, by which route, and expecting which host key."""

import shlex
import shutil
from http import HTTPStatus
from typing import Any

import requests
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.gcp import failures
from acc_jupyter.providers.gcp.api import CALL_SECONDS, Api, endpoint
from acc_jupyter.providers.machines import identity
from acc_jupyter.providers.machines.calls import NotYet
from acc_jupyter.providers.machines.openssh import Login
from acc_jupyter.records import Record

_HOST_KEY = "ssh-ed25519"


def metadata_key() -> str:
    return f"{identity.USER}:{identity.public_key()}"


def require_gcloud() -> None:
    if not shutil.which("gcloud"):
        raise InfraError(
            "A TPU with no public address is reached through IAP, which needs gcloud.",
            "install the Google Cloud CLI, or from inside the TPU's network write gcp: {connect: internal}.",
        )


def logins(api: Api, record: Record, nodes: list[Any]) -> list[tuple[Login, str]]:
    """Each worker's login and internal address, in order of rank."""
    user = _os_login_user(api) if _uses_os_login(api, nodes[0]) else identity.USER
    found: list[tuple[Login, str]] = []
    for node in nodes:
        published = api.guest_attributes(node)
        for worker, network in enumerate(node.network_endpoints):
            attributes = published[worker] if len(published) == len(node.network_endpoints) else {}
            host_key = f"{_HOST_KEY} {attributes[_HOST_KEY]}" if _HOST_KEY in attributes else None
            settings = identity.settings(record.id, len(found), host_key)
            route, address = record.place.get("connect"), network.access_config.external_ip
            if route == "iap" or (route != "internal" and not address):
                settings += (_through_iap(api, record.place["zone"], attributes),)
            if route in ("iap", "internal") or not address:
                address = network.ip_address
            found.append((Login(f"{user}@{address}", settings), network.ip_address))
    return found


def admit(api: Api, node: Any) -> None:
    """Adds this computer's key to a node's metadata, as `gcloud compute tpus tpu-vm ssh` does with its own."""
    keys = node.metadata.get("ssh-keys", "").splitlines()
    if metadata_key() not in keys and not _uses_os_login(api, node):
        metadata = {**node.metadata, "ssh-keys": "\n".join([*keys, metadata_key()])}
        api.change("update_node", node={"name": node.name, "metadata": metadata}, update_mask={"paths": ["metadata"]})


def _through_iap(api: Api, zone: str, attributes: dict[str, str]) -> str:
    require_gcloud()
    if "hostname" not in attributes:
        raise NotYet(
            "The TPU has not published the host name that IAP needs.",
            "check that the policy compute.disableGuestAttributesAccess is not enforced on the project.",
        )
    options = ["--listen-on-stdin", f"--project={api.project}", f"--zone={zone}", "--verbosity=warning"]
    command = shlex.join(["gcloud", "compute", "start-iap-tunnel", attributes["hostname"], "22", *options])
    return "ProxyCommand=" + command.replace("%", "%%")


def _uses_os_login(api: Api, node: Any) -> bool:
    setting = node.metadata.get("enable-oslogin")
    if setting is None:
        # Without leave to read the project, the usual case is the best guess.
        reply = rest(api, "GET", "compute", f"compute/v1/projects/{api.project}")
        items = reply.json().get("commonInstanceMetadata", {}).get("items", []) if reply.ok else []
        setting = next((item.get("value", "") for item in items if item["key"] == "enable-oslogin"), "")
    return bool(setting.lower() == "true")


def _os_login_user(api: Api) -> str:
    email = getattr(api.credentials, "service_account_email", None)
    if not email:
        email = (
            rest(api, "POST", "oauth2", "tokeninfo", data={"access_token": api.credentials.token}).json().get("email")
        )
    reply = rest(
        api,
        "POST",
        "oslogin",
        f"v1/users/{email}:importSshPublicKey",
        params={"projectId": api.project},
        json={"key": identity.public_key()},
    )
    accounts = reply.json().get("loginProfile", {}).get("posixAccounts") if reply.ok else None
    if not accounts:
        raise InfraError(
            f"Project {api.project} uses OS Login, which refused this computer's key: {reply.text[:300]}",
            failures.grant(api.project, f"user:{email}", "roles/compute.osAdminLogin"),
        )
    return str(next((account for account in accounts if account.get("primary")), accounts[0])["username"])


def rest(api: Api, method: str, service: str, path: str, **options: Any) -> requests.Response:
    try:
        with AuthorizedSession(api.credentials) as session:
            url = f"https://{endpoint(service)}/{path}"
            reply: requests.Response = session.request(method, url, timeout=CALL_SECONDS, **options)
        if reply.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            reply.raise_for_status()
    except (requests.RequestException, GoogleAuthError) as error:
        raise NotYet(f"Google's {service} API did not answer: {error}", "check the network, and retry.") from None
    return reply
