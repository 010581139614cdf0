"""The fit check: whether a cluster can meet a request now, later or never, and why."""

from dataclasses import dataclass

import msgspec

from acc_jupyter import threads
from acc_jupyter.errors import SpecError
from acc_jupyter.providers.base import Offer, Supply
from acc_jupyter.providers.kubernetes import (
    inventory,
    kueue,
    names,
    preflight,
    quota,
    request,
    scaling,
    storage,
    targets,
)
from acc_jupyter.providers.kubernetes import labels as known
from acc_jupyter.providers.kubernetes import survey as surveys
from acc_jupyter.providers.kubernetes.api import Api, unless
from acc_jupyter.providers.kubernetes.devices import Devices
from acc_jupyter.providers.kubernetes.objects import amount
from acc_jupyter.providers.kubernetes.placement import Demand, untolerated
from acc_jupyter.providers.kubernetes.survey import Machine, Survey, tally
from acc_jupyter.providers.kubernetes.targets import Candidate
from acc_jupyter.spec import Resources, Spec
from acc_jupyter.units import counted


def offer(api: Api, spec: Spec, resources: Resources) -> Offer:
    settings = spec.kubernetes
    namespace = settings.namespace or api.context.namespace
    survey = threads.start(surveys.take, api, fresh=True)
    quotas = threads.start(unless(403)(api.items), names.ref("resourcequotas", namespace), quota.Quota)
    permitted = threads.start(preflight.check_permissions, api, namespace, bool(settings.kuberay))
    platform = scaling.platform(api)
    place = {"namespace": namespace, "server": api.server, "username": api.username()}
    if settings.kuberay:
        if "ray.io" not in platform.groups:
            raise SpecError(f"{api.infra} does not have KubeRay.", "remove kuberay: plain pods need no operator.")
        place["kuberay"] = "true"
    permitted.result()
    if settings.queue:
        kueue.check_queue(api, platform.groups.get(kueue.GROUP), namespace, settings.queue)
        place |= {"queue": settings.queue, "kueue": platform.groups[kueue.GROUP]}
    elif settings.priority:
        raise SpecError("kubernetes.priority orders a queue, and the spec names none.", "add kubernetes.queue.")
    for claim in spec.volumes.values():
        preflight.check_claim(api, namespace, claim, resources.shape.hosts * spec.num_nodes)
    place |= storage.plan(api, spec, namespace)
    if platform.scales(resources.shape) is not False:
        place["autoscaler"] = "flex-start" if resources.flex_start else "true"
    applying = [one for one in quotas.result() or () if one.applies]
    return _Fit(api.infra, spec, resources, survey.result(), platform, applying, place).offer()


@dataclass
class _Room:
    """What a candidate's nodes have room for, counted as `num_nodes` is."""

    now: int = 0
    ever: int = 0
    """Were they all empty."""
    why_not: str = ""


@dataclass(frozen=True)
class _Fit:
    infra: str
    spec: Spec
    resources: Resources
    survey: Survey
    platform: scaling.Platform
    quotas: list[quota.Quota]
    place: dict[str, str]

    def offer(self) -> Offer:
        wanted, shape, survey = self.spec.num_nodes, self.resources.shape, self.survey
        candidates = targets.existing(survey, self.resources, self.platform) if survey.sees_nodes else []
        rooms = [(candidate, self._room(candidate)) for candidate in candidates]
        for candidate, room in rooms:
            if room.now >= wanted and not survey.sees_pods:
                return self._try(candidate, "unknown", f"What is free is unknown without {survey.blind_spot}.")
            if room.now >= wanted:
                return self._try(candidate, "free", "The card is time-sliced with other pods." * candidate.time_sliced)

        best, room = max(rooms, key=lambda pair: (pair[1].ever >= wanted, pair[1].now), default=(None, _Room()))
        why = self._why_not(best, room)
        own_labels = self._demand(Candidate(shape, request.Target())).node_selector
        new = targets.to_be_added(survey, self.resources, self.platform, own_labels)
        scales, queue = self.platform.scales(shape), self.spec.kubernetes.queue
        # Nodes that exist prove that their labels can be had.
        if later := (best if room.ever else new or best):
            if queue and (room.ever >= wanted or scales is not False or not survey.sees_nodes):
                later.target.avoid = ()  # They may be whole by its turn.
                return self._try(later, "scalable", f"{why} It can wait in queue {queue}.")
            if scales:
                return self._try(later, "scalable", f"{why} The autoscaler may add nodes.")
            if scales is None:
                hidden = scaling.AUTOSCALER_STATUS.permission("get")
                return self._try(later, "unknown", f"{why} Whether nodes can be added is unknown without {hidden}.")
            if not survey.sees_nodes:
                return self._try(later, "unknown", why)
        return Offer(self.infra, self.resources, "busy" if room.ever >= wanted else "none", f"{why} {self._instead()}")

    def _demand(self, candidate: Candidate) -> Demand:
        candidate.target.limited = quota.limited(self.quotas)
        return request.demand(request.template(self.spec, self.resources, candidate.target))

    def _try(self, candidate: Candidate, supply: Supply, detail: str) -> Offer:
        hosts = candidate.shape.hosts * self.spec.num_nodes
        if shortfall := quota.shortfall(self.quotas, self._demand(candidate), hosts):
            return Offer(self.infra, self.resources, "no quota", shortfall)
        if self.spec.kubernetes.kuberay and self.survey.sees_nodes and "autoscaler" not in self.place:
            plain = (one for one in self.survey.machines if not (one.fault(None) or untolerated(one.node, ())))
            candidate.target.crowded = not any(plain)
        place = self.place | {"target": msgspec.json.encode(candidate.target).decode()}
        return Offer(self.infra, self.resources.but(shape=candidate.shape), supply, detail, place=place)

    def _room(self, candidate: Candidate) -> _Room:
        pod, room, reasons = self._demand(candidate), _Room(), []
        requests = pod.requests() | {"pods": 1}
        for machine, kind in candidate.hosts:
            lasting, passing = _obstacles(pod, requests, machine, kind)
            room.ever += 0 if lasting else _copies(requests, machine, kind, empty=True)
            room.now += 0 if lasting or passing else _copies(requests, machine, kind, empty=False)
            reasons.append(lasting or passing)
        for one in candidate.slices:
            hosts = [_obstacles(pod, requests, machine, machine.devices[0]) for machine in one.machines]
            lasting = next((reason for reason, _ in hosts if reason), "")
            reason = lasting or next((reason for _, reason in hosts if reason), "")
            room.ever += not lasting
            room.now += not (reason or one.missing)
            reasons.append(f"where {one.missing}" if one.missing else reason and f"where a host is {reason}")
            if (reason or one.missing) and ("", "") in hosts:
                candidate.target.avoid += (one.name,)
        room.why_not = tally(reasons, "slice" if candidate.slices else "node")
        return room

    def _why_not(self, best: Candidate | None, room: _Room) -> str:
        shape, wanted = self.resources.shape, self.spec.num_nodes
        if not self.survey.sees_nodes:
            return f"Its nodes are unknown without {self.survey.blind_spot}."
        if best is None:
            return f"No node has {inventory.spelled_out(shape) if shape.kind == 'tpu' else shape.name}."
        needed = counted(wanted, "slice" if shape.kind == "tpu" else "host")
        return f"{shape.label} needs {needed}, and there is room for {room.now}{room.why_not and ': '}{room.why_not}."

    def _instead(self) -> str:
        if not self.survey.sees_nodes:
            return f"Name the card in pod_config, with a nodeSelector such as {known.GPU_PRODUCT}."
        tolerations = request.usual_tolerations(self.spec.kubernetes.pod_config)
        stock = inventory.take(self.infra, self.survey, tolerations).stock
        if not self.survey.sees_pods:
            return f"It has: {', '.join(row.accelerator for row in stock) or 'no accelerators'}."
        fitting = [row.largest + " (some spot)" * ("spot" in row.note) for row in stock if row.largest]
        return f"Free now: {'; '.join(fitting)}." if fitting else "No accelerator is free now."


def _obstacles(pod: Demand, requests: dict[str, float], machine: Machine, kind: Devices | None) -> tuple[str, str]:
    """What keeps the pod off this node for good, and what does for now."""
    node, fault = machine.node, machine.fault(kind)
    if label := pod.unmet_label(node):
        spot = machine.spot and label in known.SPOT
        return "spot, which needs use_spot: true" if spot else f"ruled out by {label}", ""
    if not fault and (taint := untolerated(node, pod.tolerations)):
        return f"{taint}, which needs a toleration in pod_config", ""
    if kind and kind.time_sliced and requests[kind.resource] > 1:
        return "time-sliced, so that a pod gets one share", ""
    if fault:
        return "", fault
    for resource, quantity in requests.items():
        if (size := amount(node.status.allocatable.get(resource, 0))) < quantity:
            if kind and resource == kind.resource and kind.healthy < kind.total:
                return "", "short of healthy devices"
            return f"too small, with {quota.in_words(resource, size)} of {resource} in all", ""
    if kind and not _device_copies(requests, machine, kind):
        return "", "in use"
    for resource, quantity in requests.items():
        if round((left := machine.left(resource)) - quantity, 6) < 0:
            return "", f"short of {resource}, with {quota.in_words(resource, max(0, left))} left"
    return "", ""


def _device_copies(requests: dict[str, float], machine: Machine, kind: Devices) -> float:
    left = machine.left(kind.resource) if kind.time_sliced else machine.idle(kind) * kind.units
    return max(0, left) // requests[kind.resource]


def _copies(requests: dict[str, float], machine: Machine, kind: Devices | None, empty: bool) -> int:
    """How many such pods a node holds. One that is down is taken to hold one when it is back."""
    if empty:
        machine = Machine(machine.node, machine.devices, [])
    counts = [round(machine.left(resource) / quantity, 6) for resource, quantity in requests.items() if quantity]
    return max(1, int(min(counts + ([_device_copies(requests, machine, kind)] if kind else []))))
