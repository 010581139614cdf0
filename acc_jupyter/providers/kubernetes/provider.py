"""The provider contract, for Kubernetes."""

import socket
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from acc_jupyter import state, threads
from acc_jupyter.errors import AccError, InfraError
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.providers.base import Check, Condition, Inventory, Offer, Provider
from acc_jupyter.providers.kubernetes import (
    condition,
    contexts,
    fit,
    inventory,
    kuberay,
    kueue,
    lifecycle,
    preflight,
    request,
    storage,
    survey,
    tunnel,
)
from acc_jupyter.providers.kubernetes.api import Api, api_for
from acc_jupyter.providers.kubernetes.names import Names
from acc_jupyter.records import Record
from acc_jupyter.spec import Resources, Spec

T = TypeVar("T")

_STRAGGLER_SECONDS = 3.0
"""How much longer the other contexts get once one has answered."""
_lifted: set[str] = set()


def _api(place: str) -> Api:
    return api_for(contexts.named(place))


def _api_of(record: Record) -> Api:
    return _api(record.infra.partition("/")[2])


def _ask_every_context(question: Callable[[Api], T]) -> dict[str, T | AccError]:
    asked = {context.infra: threads.start(question, api_for(context)) for context in contexts.every()}
    began = time.monotonic()
    if any(not answer.exception() for answer in futures.as_completed(asked.values())):
        futures.wait(asked.values(), _STRAGGLER_SECONDS + time.monotonic() - began)
    answers: dict[str, T | AccError] = {}
    for infra, answer in asked.items():
        try:
            answers[infra] = answer.result(timeout=0)
        except AccError as error:
            answers[infra] = error
        except TimeoutError:
            answers[infra] = InfraError(f"{infra} did not answer in time.", f"ask it alone, with --infra {infra}.")
    return answers


class Kubernetes(Provider):
    honours = frozenset(
        {"kubernetes", "cpus", "memory", "disk_size", "instance_type", "image_id", "labels"}
        | {"use_spot", "reservation", "flex_start", "multi_host", "volumes"}
    )

    def owner(self) -> str:
        return state.owner()

    def default_places(self) -> list[str]:
        try:
            return [name] if (name := contexts.current_name()) else []
        except InfraError:
            return [""]  # A broken kubeconfig is reported when it is asked, beside the other places.

    def check(self) -> list[Check]:
        try:
            answers = _ask_every_context(self._check)
        except InfraError as error:
            answers = {"k8s": error}
        return [
            Check(infra, False, answer.cause, answer.next_step) if isinstance(answer, AccError) else answer
            for infra, answer in answers.items()
        ]

    def _check(self, api: Api) -> Check:
        namespace = self._namespace(api)
        sight = {ref: threads.start(api.may, "list", ref) for ref in (survey.NODES, survey.ALL_PODS)}
        preflight.check_permissions(api, namespace)
        if hidden := " and ".join(ref.permission("list") for ref, allowed in sight.items() if not allowed.result()):
            return Check(api.infra, True, f"Namespace {namespace}. What is free is unknown.", f"ask for {hidden}.")
        return Check(api.infra, True, f"Namespace {namespace}.")

    def inventory(self, place: str) -> Inventory:
        if place or len(contexts.every()) == 1:
            return self._inventory(_api(place or contexts.every()[0].name))
        parts = [
            Inventory(notes=[f"{answer.cause} Next: {answer.next_step}"]) if isinstance(answer, AccError) else answer
            for answer in _ask_every_context(self._inventory).values()
        ]
        return Inventory(
            [row for part in parts for row in part.stock],
            [row for part in parts for row in part.nodes],
            [note for part in parts for note in part.notes],
        )

    def _inventory(self, api: Api) -> Inventory:
        # Besides the quotas, this proves that a cluster whose lists we hold still answers.
        queues = threads.start(kueue.quota_notes, api, self._namespace(api))
        found = inventory.take(
            api.infra, survey.take(api), request.usual_tolerations(self.config.kubernetes.pod_config)
        )
        return Inventory(found.stock, found.nodes, [*found.notes, *queues.result()])

    def _namespace(self, api: Api) -> str:
        return self.config.kubernetes.namespace or api.context.namespace

    def offers(self, spec: Spec, resources: Resources, place: str) -> list[Offer]:
        return [fit.offer(_api(place), spec, resources)]

    def create(self, record: Record, spec: Spec, offer: Offer) -> None:
        _lifted.discard(record.id)
        lifecycle.create(_api_of(record), record, spec, offer)

    def inspect(self, record: Record) -> Condition:
        return condition.of(_api_of(record), Names(record))

    def connect(self, record: Record) -> socket.socket:
        api, names = _api_of(record), Names(record)
        head = kuberay.first_host(api, names) if names.kuberay else names.host(0)
        connection = tunnel.connect(api, names.namespace, head, record.site.port)
        # Here, because no work can reach the hosts by any other way.
        if record.id not in _lifted:
            lifecycle.lift_deadline(api, names)
            _lifted.add(record.id)
        return connection

    def mounts(self, record: Record, wanted: list[Mount]) -> list[Mount]:
        return storage.as_launched(record, wanted)

    def clusters(self, place: str, owner: str) -> list[Record]:
        api = _api(place)
        return lifecycle.find(api, {self._namespace(api), api.context.namespace}, owner)

    def release(self, record: Record) -> None:
        lifecycle.release(_api_of(record), record)
