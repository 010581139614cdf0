"""The Cloud TPU API of one project. Every call is bounded in time, and fails with one of our errors."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from google.api_core import exceptions as google
from google.api_core.retry import Retry
from google.cloud import tpu_v2

from acc_jupyter.errors import AccError, InfraError, SpecError
from acc_jupyter.providers.gcp import credentials, failures
from acc_jupyter.providers.machines.calls import NotYet

CALL_SECONDS = 20.0
_BUSY = (google.FailedPrecondition, google.Aborted)


def endpoint(service: str) -> str:
    """Honours gcloud's variables for private endpoints."""
    override = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}", "")
    return urlsplit(override).netloc or f"{service}.googleapis.com"


@functools.cache
def _client(signed_in: Any, address: str) -> tpu_v2.TpuClient:
    return tpu_v2.TpuClient(credentials=signed_in, client_options={"api_endpoint": address})


class Api:
    def __init__(self, project: str | None) -> None:
        self.credentials, default = credentials.current()
        self.project = project or default or ""
        if not self.project:
            raise InfraError(
                "No Google Cloud project is set.",
                "run `gcloud config set project PROJECT`, or write gcp: {project: PROJECT}.",
            )
        if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", self.project):
            raise SpecError(f"{self.project[:60]!r} is not a project's id.", "take one from `gcloud projects list`.")
        self._client = _client(self.credentials, endpoint("tpu"))

    def path(self, zone: str, *rest: str) -> str:
        return "/".join(["projects", self.project, "locations", zone, *rest])

    def node(self, zone: str, name: str) -> Any:
        return self._get("get_node", self.path(zone, "nodes", name))

    def queued(self, zone: str, name: str) -> Any:
        return self._get("get_queued_resource", self.path(zone, "queuedResources", name))

    def operation(self, name: str) -> Any:
        return self._get("get_operation", name)

    def listing(self, kind: str, zone: str, concerning: str = "") -> list[Any]:
        """All `nodes` or `queued_resources` in a zone, or in every zone for `-`."""
        found = []
        with self._translated():
            for page in self._call(f"list_{kind}", parent=self.path(zone)).pages:
                found += getattr(page, kind)
                if missed := [location for location in page.unreachable if concerning in location]:
                    raise InfraError(f"Cloud TPU could not list {', '.join(missed)}.", "try again in a minute.")
        return found

    def types(self, zone: str) -> set[str]:
        """The accelerator types that a zone offers this project."""
        with self._translated():
            try:
                return {each.type_ for each in self._call("list_accelerator_types", parent=self.path(zone))}
            except (google.NotFound, google.InvalidArgument, google.PermissionDenied) as error:
                about_the_zone = zone in error.message and "Permission 'tpu." not in error.message
                if about_the_zone:
                    return set()
                raise

    def guest_attributes(self, node: Any) -> list[dict[str, str]]:
        """What each worker has published about itself. An organisation's policy can forbid that."""
        with self._translated():
            try:
                workers = self._call("get_guest_attributes", name=node.name).guest_attributes
            except google.ClientError:
                return []
        return [{item.key: item.value for item in worker.query_value.items} for worker in workers]

    def ask_for(self, method: str, infra: str, **request: Any) -> str | None:
        """Requests hardware, and gives the operation's name, or None if the resource's name is taken."""
        with self._translated():
            try:
                return str(self._call(method, **request).operation.name)
            except google.AlreadyExists:
                return None
            except google.GoogleAPICallError as error:
                raise failures.of_request(error, self.project, infra) from None

    def change(self, method: str, **request: Any) -> None:
        """Starts a change to a resource, if it is still there. Raises `NotYet` if its state does not allow it now."""
        with self._translated(), contextlib.suppress(google.NotFound):
            try:
                self._call(method, **request)
            except _BUSY as error:
                raise NotYet(f"Cloud TPU is not ready for that: {error.message}", "try again later.") from None

    def failure(self, status: Any, infra: str) -> AccError:
        return failures.of_request(google.from_grpc_status(status.code, status.message), self.project, infra)

    def _get(self, method: str, name: str) -> Any:
        with self._translated(), contextlib.suppress(google.NotFound):
            return self._call(method, name=name)
        return None

    def _call(self, method: str, **request: Any) -> Any:
        retry = Retry(failures.passing, initial=0.25, timeout=CALL_SECONDS / 2)
        return getattr(self._client, method)(request, retry=retry, timeout=CALL_SECONDS)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except google.GoogleAPIError as error:
            raise failures.of_call(error, self.project) from None
