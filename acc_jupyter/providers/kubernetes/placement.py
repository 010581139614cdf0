"""The scheduler's rules for which nodes a pod may use: selectors, node affinity and taints."""

from collections.abc import Sequence

import msgspec

from acc_jupyter.providers.kubernetes.objects import Node, Part, PodSpec, Taint

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Toleration(Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Expression(Part):
    key: str
    operator: str
    values: list[str] = []

    def holds(self, labels: dict[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            return (int(value or "") - int(self.values[0])) * (1 if self.operator == "Gt" else -1) > 0
        except (ValueError, IndexError):
            return False


class _Term(Part):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []

    def unmet(self, node: Node) -> list[str]:
        unmet = [one.key for one in self.match_expressions if not one.holds(node.metadata.labels)]
        return unmet + [one.key for one in self.match_fields if not one.holds({"metadata.name": node.name})]


class _Terms(Part):
    node_selector_terms: list[_Term] = []


class _NodeAffinity(Part):
    required: _Terms = msgspec.field(name=REQUIRED, default_factory=_Terms)


class _Affinity(Part):
    node_affinity: _NodeAffinity = msgspec.field(default_factory=_NodeAffinity)


class Demand(PodSpec):
    """A pod that we would create."""

    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    affinity: _Affinity = msgspec.field(default_factory=_Affinity)

    def unmet_label(self, node: Node) -> str | None:
        """A label that rules this node out."""
        unmet = [key for key, value in self.node_selector.items() if node.metadata.labels.get(key) != value]
        terms = self.affinity.node_affinity.required.node_selector_terms
        if terms:
            nearest = min((term.unmet(node) for term in terms), key=len)
            unmet += nearest
        return next(iter(unmet), None)


def untolerated(node: Node, tolerations: Sequence[Toleration]) -> str:
    """A phrase for a taint that keeps a pod off this node, or nothing."""
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and not any(one.covers(taint) for one in tolerations):
            return f"tainted {taint.key}{taint.value and '='}{taint.value}:{taint.effect}"
    return ""
