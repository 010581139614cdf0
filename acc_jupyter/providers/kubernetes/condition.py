"""What a cluster's pods are doing, in the user's terms."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from acc_jupyter.errors import AccError, InfraError, LaunchError, Unavailable
from acc_jupyter.providers.base import Condition
from acc_jupyter.providers.kubernetes import kueue
from acc_jupyter.providers.kubernetes.api import Api, Ref, unless
from acc_jupyter.providers.kubernetes.names import CONTAINER, ID, SLICE, Names
from acc_jupyter.providers.kubernetes.objects import ContainerState, Event, Named, Pod, StatusCondition

PATIENCE = {
    "scheduler": 8,
    "elder": 45,
    "declined": 45,
    "autoscaler": 180,
    "absent mount": 10,
    "mount": 300,
    "operator": 90,
}
"""Seconds to wait for each, once it looks stuck."""
_PULL_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_SCALING_REASONS = ("TriggeredScaleUp", "Nominated", "FailedScaleUp")
_NOT_ROUTINE = ",".join(f"reason!={one}" for one in ("Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing"))
_PASSING_PULL_FAULT = re.compile(r"QPS exceeded|connection reset|unexpected EOF|\b50[023] ")
_ABSENT_MOUNT = re.compile(r"not found|type check failed|does not exist|NoSuchBucket|PermissionDenied", re.I)
_NEVER = datetime.max.replace(tzinfo=UTC)


def check_same_server(api: Api, names: Names) -> None:
    """Finding nothing proves nothing if the context now leads somewhere else."""
    if (server := names.record.place.get("server", api.server)) != api.server:
        raise InfraError(
            f"{names.record.name} was launched at {server}, but {api.infra} now leads to {api.server}.",
            "point the context back at that cluster.",
        )


def of(api: Api, names: Names) -> Condition:
    return _Inspection(api, names).condition()


def _failed(error: AccError) -> Condition:
    return Condition("failed", error.cause, error)


def _ending(pod: Pod) -> ContainerState | None:
    """How our container ended, or the init container that kept it from starting."""
    ours = [one.state.get("terminated") for one in pod.status.container_statuses if one.name == CONTAINER]
    before = [one.state.get("terminated") for one in pod.status.init_container_statuses if pod.status.phase == "Failed"]
    return next(filter(None, ours), None) or next((one for one in before if one and one.exit_code), None)


def _node_is_silent(pod: Pod) -> bool:
    """Only the node controller marks a pod as not ready while its containers are."""
    return bool(pod.status.condition("Ready", "False") and pod.status.condition("ContainersReady", "True"))


def is_over(pod: Pod) -> bool:
    return bool(pod.status.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp or _ending(pod))


def _why_ended(pods: list[Pod]) -> AccError:
    """One host's end brings on the others', so the cause is a blow from outside, or else the earliest."""
    again = "launch again."
    for pod in pods:
        if blow := pod.status.condition("DisruptionTarget", "True"):
            return Unavailable(f"Pod {pod.name} was evicted ({blow.reason}): {blow.message}", again)
        if blow := pod.status.condition("TerminationTarget", "True"):
            return Unavailable(f"Kueue evicted pod {pod.name}: {blow.message}", again)
        if pod.status.reason:
            return Unavailable(f"Pod {pod.name} failed ({pod.status.reason}): {pod.status.message}", again)
        if (ending := _ending(pod)) and ending.reason == "OOMKilled":
            # The runtime may have outlived that, and ended later for a reason of its own.
            cause = f"Pod {pod.name} ran out of memory, and a process was killed. {ending.message}".strip()
            return LaunchError(cause, "raise memory, or the limit in pod_config.")
    if deleted := [pod for pod in pods if pod.metadata.deletion_timestamp]:
        first = min(deleted, key=lambda pod: (pod.metadata.deletion_timestamp, pod.name))
        return LaunchError(f"Pod {first.name} was deleted.", again)
    endings = [(_ending(pod) or ContainerState(), pod) for pod in pods]
    ending, pod = min(endings, key=lambda pair: (pair[0].finished_at or _NEVER, pair[1].name))
    cause = ending.message.strip() or f"Pod {pod.name} ended with exit code {ending.exit_code}."
    if ending.reason == "StartError":
        return LaunchError(f"Pod {pod.name} could not start: {cause}", "use an image that has sh and tar.")
    return LaunchError(cause, "mend that cause and launch again.")


@dataclass(frozen=True)
class _Inspection:
    api: Api
    names: Names

    def condition(self) -> Condition:
        names = self.names
        pods = self.api.items(names.ref("pods"), Pod, labelSelector=names.selector)
        expected = names.record.site.hosts + names.kuberay
        if over := list(filter(is_over, pods)):
            error = _why_ended(over)
            return Condition("gone" if len(over) == len(pods) else "failed", error.cause, error)
        if len(pods) < expected:
            return self._incomplete(pods, expected)
        if not (waiting := [pod for pod in pods if pod.status.phase != "Running"]):
            silent = [pod.spec.node_name for pod in pods if _node_is_silent(pod)]
            return Condition("running", f"Node {silent[0]} has stopped reporting." if silent else "")
        if unplaced := [pod for pod in waiting if not pod.spec.node_name]:
            return self._unplaced(unplaced[0], len(pods) - len(unplaced))
        stuck = (self._cannot_start(pod) for pod in waiting)
        return next(filter(None, stuck), None) or self._starting(waiting[0], f"{expected - len(waiting)} of {expected}")

    def _events(self, name: str, kind: str = "Pod") -> list[Event]:
        return self._latest(f"involvedObject.name={name},involvedObject.kind={kind}")

    def _latest(self, about: str) -> list[Event]:
        events = unless(403)(self.api.items)(self.names.ref("events"), Event, fieldSelector=about)
        return sorted(events or (), key=lambda event: event.time, reverse=True)

    def _incomplete(self, pods: list[Pod], expected: int) -> Condition:
        names = self.names
        anchor = (names.ref("rayclusters"), names.base) if names.kuberay else (names.ref("secrets"), names.secret)
        found = unless(404)(self.api.get)(*anchor, Named)
        exists = found is not None and found.metadata.labels.get(ID) == names.record.id
        if not pods and not exists:
            check_same_server(self.api, names)
        if names.kuberay:
            return self._operator(found) if found else Condition("gone", "Its RayCluster has been deleted.")
        present = {pod.name for pod in pods}
        name = next(names.host(rank) for rank in range(expected) if names.host(rank) not in present)
        events = self._events(name)
        new = found and exists and self.api.age(found.metadata.creation_timestamp) < 10 + expected / 4
        if new and not events:
            return Condition("pending", "Creating the pods.")
        blow = next(
            (event for event in events if event.reason in ("Preempted", "Evicted", "TaintManagerEviction")), None
        )
        cause = f"Pod {name} was evicted: {blow.message}" if blow else f"Pod {name} was deleted or evicted."
        return Condition("failed" if pods or exists else "gone", cause, LaunchError(cause, "launch again."))

    def _operator(self, cluster: Named) -> Condition:
        if "queue" in self.names.record.place:
            return self._queued()
        warning = next(
            (event.message for event in self._events(cluster.name, "RayCluster") if event.type == "Warning"), ""
        )
        if self.api.age(cluster.metadata.creation_timestamp) < PATIENCE["operator"]:
            return Condition("pending", f"Waiting for the KubeRay operator to create the pods. {warning}".strip())
        cause = f"The KubeRay operator has not created every pod. {warning}".strip()
        return _failed(LaunchError(cause, "check that the operator watches this namespace, or remove kuberay."))

    def _queued(self) -> Condition:
        names, place = self.names, self.names.record.place
        return Condition(
            "pending",
            kueue.waiting(self.api, place["kueue"], names.namespace, place["queue"], names.base),
            patient=True,
        )

    def _unplaced(self, pod: Pod, placed: int) -> Condition:
        place = self.names.record.place
        verdict = pod.status.condition("PodScheduled", "False") or StatusCondition("PodScheduled", "False")
        if verdict.reason == "SchedulingGated":
            return (
                self._queued() if "queue" in place else Condition("pending", "Held by a scheduling gate.", patient=True)
            )
        if not verdict.reason:
            return Condition("pending", "Waiting for the scheduler.")
        why = re.sub(r"\s*(no new claims to deallocate, )?preemption:.*", "", verdict.message)
        # An autoscaler may answer for a whole slice on any one of its pods.
        events = [event for event in self._latest(_NOT_ROUTINE) if self.names.base in event.involved_object.name]
        scaling = next((event for event in events if event.reason in _SCALING_REASONS), None)
        persistent = "queue" in place or place.get("autoscaler") == "flex-start"
        if scaling and (persistent or scaling.reason != "FailedScaleUp"):
            return Condition("pending", f"The autoscaler is adding nodes: {scaling.message}", patient=True)
        if persistent:
            return Condition("pending", f"Waiting for nodes: {why}", patient=True)
        if scaling:
            patience, why = 0, f"The autoscaler could not add nodes: {scaling.message}"
        elif declined := next((event for event in events if event.reason == "NotTriggerScaleUp"), None):
            patience, why = PATIENCE["declined"], f"{why} The autoscaler says: {declined.message}"
        elif "autoscaler" in place or "PersistentVolumeClaim" in why:
            patience = PATIENCE["autoscaler"]
        else:
            patience = PATIENCE["elder" if placed and self._has_younger_rival(pod) else "scheduler"]
        if self.api.age(verdict.last_transition_time or pod.metadata.creation_timestamp) < patience:
            return Condition("pending", f"No node fits yet: {why}")
        return _failed(Unavailable(f"Pod {pod.name} found no node. {why}", "see %acc_avail, or use --retry-until-up."))

    def _has_younger_rival(self, pod: Pod) -> bool:
        """Two launches of several nodes may each hold some. The younger gives way, and the elder waits for that."""
        selectors = {"labelSelector": f"{SLICE},{ID}!={self.names.record.id}", "fieldSelector": "spec.nodeName="}
        rivals = unless(403)(self.api.items)(Ref("pods"), Named, **selectors) or []
        return any(
            (rival.metadata.creation_timestamp, rival.name) > (pod.metadata.creation_timestamp, pod.name)
            for rival in rivals
        )

    def _cannot_start(self, pod: Pod) -> Condition | None:
        for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
            state = container.state.get("waiting", ContainerState())
            if state.reason in _PULL_REASONS and not _PASSING_PULL_FAULT.search(state.message):
                cause = f"The image {container.image} cannot be pulled: {state.message}"
                return _failed(
                    LaunchError(cause, "check image_id; for a private registry, imagePullSecrets in pod_config.")
                )
            if state.reason in ("CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff"):
                cause = f"Container {container.name} of pod {pod.name} cannot start: {state.message}"
                return _failed(LaunchError(cause, "correct pod_config."))
        return None

    def _starting(self, pod: Pod, progress: str) -> Condition:
        events = self._events(pod.name)
        # A mount that failed at first is no longer the trouble once the pod has a sandbox.
        mounted = pod.status.condition("PodReadyToStartContainers", "True") or any(
            event.reason == "Pulling" for event in events
        )
        mount = next((event for event in events if event.reason in ("FailedMount", "FailedAttachVolume")), None)
        if mount and not mounted:
            cause = f"A volume of pod {pod.name} cannot be mounted: {mount.message}"
            patience = PATIENCE["absent mount" if _ABSENT_MOUNT.search(mount.message) else "mount"]
            if self.api.age(mount.metadata.creation_timestamp) > patience:
                return _failed(LaunchError(cause, "correct file_mounts, volumes or pod_config."))
            return Condition("pending", cause)
        latest = next(
            (event.message for event in events if event.reason in ("Pulling", "Failed", "FailedCreatePodSandBox")), ""
        )
        return Condition("pending", f"{progress} pods are running. {latest}".strip())
