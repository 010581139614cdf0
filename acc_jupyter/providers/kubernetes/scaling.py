"""Whether a cluster can add nodes, and how to name hardware that it has no node of yet."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from acc_jupyter import threads
from acc_jupyter.hardware import Shape, gpu_name, tpu
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes.api import Api, Ref, Refused
from acc_jupyter.providers.kubernetes.devices import EC2_FAMILIES, Selector
from acc_jupyter.providers.kubernetes.objects import Part

AUTOSCALER_STATUS = Ref("configmaps", "kube-system")
_STALE_SECONDS = 180
_EC2_SIZES = ("", 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_GKE_GPUS = (
    *("nvidia-tesla-t4", "nvidia-tesla-p4", "nvidia-tesla-p100", "nvidia-tesla-v100", "nvidia-tesla-a100"),
    *("nvidia-a100-80gb", "nvidia-l4", "nvidia-h100-80gb", "nvidia-h100-mega-80gb", "nvidia-h200-141gb"),
    *("nvidia-b200", "nvidia-gb200", "nvidia-rtx-pro-6000"),
)


class _Group(Part):
    name: str
    preferred_version: dict[str, str]


class _Groups(Part):
    groups: list[_Group] = []


def api_groups(api: Api) -> dict[str, str]:
    """The extensions that are installed, each with its preferred `group/version`."""
    return {group.name: group.preferred_version["groupVersion"] for group in api.read("/apis", _Groups).groups}


@dataclass(frozen=True)
class Platform:
    version: str
    groups: dict[str, str]
    cluster_autoscaler: bool | None
    """None if we may not look."""

    @property
    def gke(self) -> bool:
        return "-gke." in self.version

    @property
    def eks(self) -> bool:
        return "-eks-" in self.version or "karpenter.k8s.aws" in self.groups

    @property
    def karpenter(self) -> bool:
        return "karpenter.sh" in self.groups

    def scales(self, shape: Shape) -> bool | None:
        """Whether something could add nodes of this kind. None if that is likely, but cannot be seen."""
        if (shape.kind == "tpu" and self.eks) or (shape.kind == "neuron" and self.gke):
            return False
        if self.cluster_autoscaler or (self.karpenter and shape.kind != "tpu"):
            return True
        return None if self.cluster_autoscaler is None and (self.gke or self.eks) else False

    def selector(self, shape: Shape) -> Selector | None:
        """What would make this platform supply the hardware, or None if there is no telling."""
        if shape.kind == "cpu":
            return {}
        if shape.kind == "tpu":
            label = tpu.gke_accelerator(shape)
            return {known.TPU_TYPE: (label,), known.TPU_TOPOLOGY: (str(shape.topology),)} if label else None
        card, _, profile = shape.name.partition("-MIG-")
        if self.gke:
            labels = tuple(label for label in _GKE_GPUS if gpu_name(label) == card)
            partition = (profile,) if profile else ()
            return {known.GKE_GPU: labels, known.GKE_MIG: partition, known.GKE_SHARING: ()} if labels else None
        families = [family for family, name in EC2_FAMILIES.items() if name == shape.name and self.eks]
        types = tuple(f"{family}.{size}xlarge" for family in families for size in _EC2_SIZES)
        return {known.INSTANCE_TYPE: types} if types else None


def platform(api: Api) -> Platform:
    version, groups = threads.start(api.read, "/version", dict[str, Any]), threads.start(api_groups, api)
    autoscaler = _cluster_autoscaler(api)
    return Platform(str(version.result().get("gitVersion", "")), groups.result(), autoscaler)


def _cluster_autoscaler(api: Api) -> bool | None:
    try:
        status = api.get(AUTOSCALER_STATUS, "cluster-autoscaler-status", dict[str, Any])
    except Refused as error:
        return False if error.code == 404 else None
    stamp = status["metadata"].get("annotations", {}).get("cluster-autoscaler.kubernetes.io/last-updated", "")
    try:
        day, time, zone, *_ = stamp.split()
        return api.age(datetime.fromisoformat(f"{day}T{time}{zone}")) < _STALE_SECONDS
    except ValueError:
        return True
