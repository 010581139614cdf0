"""What IAM's policies say of a TPU's service account, before there is a TPU that could try for itself."""

from collections.abc import Iterator
from typing import Any

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.gcp import access
from acc_jupyter.providers.gcp.api import Api

_MANAGER = "cloudresourcemanager"
_INDIVIDUALS = ("user:", "serviceAccount:", "deleted:", "principal:")
"""Any other member is a set, which the account may be in."""


def _read(api: Api, method: str, service: str, path: str, **options: Any) -> Any:
    (reply := access.rest(api, method, service, path, **options)).raise_for_status()
    return reply.json()


def _possible_roles(api: Api, project: Any, account: str) -> Iterator[str]:
    """From the project upwards, since roles are inherited."""
    resource, asked = project, {"options": {"requestedPolicyVersion": 3}}
    while True:
        for binding in _read(api, "POST", _MANAGER, f"v3/{resource['name']}:getIamPolicy", json=asked).get(
            "bindings", ()
        ):
            members = binding.get("members", ())
            if any(
                each.lower() == f"serviceaccount:{account}" or not each.startswith(_INDIVIDUALS) for each in members
            ):
                yield binding["role"]
        if not (parent := resource.get("parent")):
            return
        resource = _read(api, "GET", _MANAGER, f"v3/{parent}") if parent.startswith("folders/") else {"name": parent}


def powerless_account(api: Api, account: str | None) -> str | None:
    """The TPU's account, if it certainly may not delete one. A policy that cannot be read may grant anything."""
    if account and "@" not in account:  # policies name it by its address alone
        return None
    try:
        project = _read(api, "GET", _MANAGER, f"v3/projects/{api.project}")
        account = (account or f"{project['name'].partition('/')[2]}-compute@developer.gserviceaccount.com").lower()
        for role in _possible_roles(api, project, account):
            if "tpu.nodes.delete" in _read(api, "GET", "iam", f"v1/{role}").get("includedPermissions", ()):
                return None
    except (InfraError, OSError):  # which the errors of `requests` are
        return None
    return account
