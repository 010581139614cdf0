"""What must hold in a namespace before anything is created there."""

from acc_jupyter import threads
from acc_jupyter.errors import InfraError, SpecError
from acc_jupyter.providers.kubernetes import names
from acc_jupyter.providers.kubernetes.api import Api, Refused
from acc_jupyter.providers.kubernetes.objects import Named, Part

_NEEDED = {
    "pods": ("create", "get", "list", "delete"),
    "pods/portforward": ("get",),
    "secrets": ("create", "get", "list", "patch", "delete"),
    "services": ("create", "delete"),
}
_FOR_KUBERAY = {
    "rayclusters": ("create", "get", "delete"),
    "serviceaccounts": ("create", "delete"),
    "roles": ("create", "delete"),
    "rolebindings": ("create", "delete"),
}
_ONE_NODE_MODES = {"ReadWriteOnce", "ReadWriteOncePod"}


class _ClaimSpec(Part):
    access_modes: list[str] = []


class _Claim(Named, kw_only=True):
    spec: _ClaimSpec


def check_permissions(api: Api, namespace: str, kuberay: bool = False) -> None:
    """Asked first, so that nothing is created that could not be reached or deleted."""
    needed = _NEEDED | (_FOR_KUBERAY if kuberay else {})
    answers = {
        (plural, verb): threads.start(api.may, verb, names.ref(plural, namespace))
        for plural, verbs in needed.items()
        for verb in verbs
        if not (api.context.in_cluster and plural == "pods/portforward")
    }
    missing: dict[str, list[str]] = {}
    for (plural, verb), answer in answers.items():
        if not answer.result():
            missing.setdefault(plural, []).append(f"`{verb}`")
    if missing:
        lacks = "; ".join(f"{', '.join(verbs)} on `{plural}`" for plural, verbs in missing.items())
        why = " A RayCluster frees its hardware through a Role that lets it delete itself." * bool(
            missing.keys() & _FOR_KUBERAY
        )
        raise InfraError(
            f"In namespace {namespace} of {api.infra} you lack {lacks}.{why}",
            "set kubernetes.namespace to one of yours, or ask an administrator for the role in docs/kubernetes.md.",
        )


def check_claim(api: Api, namespace: str, name: str, hosts: int) -> None:
    try:
        claim = api.get(names.ref("persistentvolumeclaims", namespace), name, _Claim)
    except Refused as error:
        if error.code == 403:
            return
        if error.code != 404:
            raise
        raise SpecError(
            f"Namespace {namespace} of {api.infra} has no volume claim {name!r}.", "create it, or correct volumes."
        ) from None
    if hosts > 1 and _ONE_NODE_MODES.issuperset(claim.spec.access_modes):
        raise SpecError(
            f"The claim {name} is {claim.spec.access_modes[0]}, so {hosts} hosts cannot share it.",
            "use a ReadWriteMany or ReadOnlyMany claim.",
        )
