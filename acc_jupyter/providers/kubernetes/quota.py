"""Whether a namespace's ResourceQuotas have room for a launch."""

import msgspec

from acc_jupyter.providers.kubernetes.objects import Named, Part, Quantities, amount
from acc_jupyter.providers.kubernetes.placement import Demand
from acc_jupyter.units import format_bytes

_OUR_SCOPES = {"NotTerminating", "NotBestEffort"}


class _Spec(Part):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: dict[str, object] | None = None


class _Status(Part):
    used: Quantities = {}


class Quota(Named):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def applies(self) -> bool:
        """For certain. Any other quota is left to the API server."""
        return not self.spec.scope_selector and _OUR_SCOPES.issuperset(self.spec.scopes)


def limited(quotas: list[Quota]) -> tuple[str, ...]:
    """The resources for which a pod must state a limit."""
    return tuple(name for name in ("cpu", "memory") if any(f"limits.{name}" in quota.spec.hard for quota in quotas))


def in_words(resource: str, quantity: float) -> str:
    return format_bytes(quantity) if resource.endswith(("memory", "storage")) else f"{round(quantity, 3):g}"


def shortfall(quotas: list[Quota], pod: Demand, hosts: int) -> str:
    """A sentence about the first quota that `hosts` such pods would exceed, or nothing."""
    each = pod.requests() | {"pods": 1, "count/pods": 1}
    each |= {f"requests.{name}": quantity for name, quantity in each.items()}
    each |= {f"limits.{name}": amount(limit) for name, limit in pod.containers[0].resources.limits.items()}
    for quota in quotas:
        for name, hard in quota.spec.hard.items():
            needed, left = each.get(name, 0) * hosts, max(0, amount(hard) - amount(quota.status.used.get(name, 0)))
            if round(needed - left, 6) > 0:
                return (
                    f"This needs {in_words(name, needed)} of {name}, and quota {quota.name} in namespace "
                    f"{quota.metadata.namespace} has {in_words(name, left)} of {in_words(name, amount(hard))} left."
                )
    return ""
