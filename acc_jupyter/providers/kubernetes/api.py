"""Requests to one cluster's API server: bounded in time, retried when throttled, and decoded into our own structs."""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, ParamSpec, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import tenacity
import urllib3

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.kubernetes.contexts import Context
from acc_jupyter.providers.kubernetes.credentials import Session, sign_in
from acc_jupyter.providers.kubernetes.objects import Named, Page

P = ParamSpec("P")
T = TypeVar("T")

CONNECT_SECONDS = 5.0
READ_SECONDS = 10.0
_WRITE_SECONDS = 35.0  # Admission webhooks may take 30.
_RETRY_SECONDS = 20.0
_PAGE = 10_000
_CODES_TO_RETRY = (429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Ref:
    """A kind of object, in one namespace or in all."""

    plural: str
    namespace: str = ""
    version: str = "v1"

    @property
    def group(self) -> str:
        return self.version.rpartition("/")[0]

    def path(self, name: str = "", subresource: str = "") -> str:
        scope = ("namespaces", self.namespace) if self.namespace else ()
        parts = [quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part]
        return "/".join(["/apis" if self.group else "/api", self.version, *parts])

    def permission(self, verb: str) -> str:
        scope = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return f"`{verb}` on `{'.'.join(filter(None, (self.plural, self.group)))}` {scope}"


class Refused(InfraError):
    """The server answered with an error."""

    def __init__(self, cause: str, next_step: str, code: int = 0, message: str = "", retry_after: float = 0) -> None:
        super().__init__(cause, next_step)
        self.code, self.message, self.retry_after = code, message, retry_after


class _Dropped(InfraError):
    """The connection broke, as an idle one often has."""


def unless(*codes: int) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """`unless(404)(api.get)(...)` gives None where the server answers with one of the codes."""

    def decorate(call: Callable[P, T]) -> Callable[P, T | None]:
        def tolerant(*args: P.args, **kwargs: P.kwargs) -> T | None:
            try:
                return call(*args, **kwargs)
            except Refused as error:
                if error.code not in codes:
                    raise
                return None

        return tolerant

    return decorate


def _worth_retrying(error: BaseException) -> bool:
    return isinstance(error, _Dropped) or (isinstance(error, Refused) and error.code in _CODES_TO_RETRY)


def _pause(state: tenacity.RetryCallState) -> float:
    asked: float = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
    return asked or tenacity.wait_exponential(0.1)(state)


class Api:
    def __init__(self, context: Context) -> None:
        self.context, self.infra = context, context.infra
        self._session: Session | None = None
        self._signing_in = threading.Lock()
        self._clock_ahead = 0.0

    def session(self, rejected: Session | None = None) -> Session:
        with self._signing_in:
            if self._session is None or self._session is rejected or self._session.expires < time.time():
                self._session = sign_in(self.context)
            return self._session

    @property
    def server(self) -> str:
        return str(self.session().configuration.host)

    def age(self, moment: datetime) -> float:
        """Seconds since then by the server's clock, which a laptop's need not match."""
        return time.time() + self._clock_ahead - moment.timestamp()

    def read(self, path: str, kind: type[T], permission: str = "") -> T:
        return self._call("GET", path, kind, permission or f"`get` on {path}")

    def get(self, ref: Ref, name: str, kind: type[T]) -> T:
        return self.read(ref.path(name), kind, ref.permission("get"))

    def create(self, ref: Ref, body: dict[str, Any], kind: type[T]) -> T:
        return self._call("POST", ref.path(), kind, ref.permission("create"), body)

    def patch(self, ref: Ref, name: str, body: dict[str, Any]) -> Named:
        return self._call("PATCH", ref.path(name), Named, ref.permission("patch"), body)

    def delete(self, ref: Ref, name: str, **options: Any) -> None:
        """Deleting what is not there succeeds."""
        options = {"propagationPolicy": "Background", **options}
        unless(404)(self._call)("DELETE", ref.path(name), Named, ref.permission("delete"), options)

    def items(self, ref: Ref, kind: type[T], **selectors: str) -> list[T]:
        return self.items_with_version(ref, kind, **selectors)[0]

    def items_with_version(self, ref: Ref, kind: type[T], **selectors: str) -> tuple[list[T], str]:
        # A page's token can expire, and the list must then start again. In one piece it cannot.
        return unless(410)(self._pages)(ref, kind, selectors | {"limit": str(_PAGE)}) or self._pages(
            ref, kind, selectors
        )

    def _pages(self, ref: Ref, kind: type[T], query: dict[str, str]) -> tuple[list[T], str]:
        items: list[T] = []
        while True:
            page = self.read(f"{ref.path()}?{urlencode(query)}", Page[kind], ref.permission("list"))  # type: ignore[valid-type]
            items += page.items or ()
            if not page.metadata.next:
                return items, page.metadata.resource_version
            query = query | {"continue": page.metadata.next}

    def watch(self, ref: Ref, version: str, seconds: int, **selectors: str) -> Generator[bytes, None, None]:
        """Each change since `version` as a line of JSON, until the server ends the watch."""
        query = {"watch": "1", "resourceVersion": version, "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        path = f"{ref.path()}?{urlencode(query | selectors)}"
        with self._network(), self._open("GET", path, ref.permission("watch"), None, seconds + 5) as response:
            yield from response

    def username(self) -> str:
        """Who the server takes us for, or nothing if it will not say."""
        reviews = Ref("selfsubjectreviews", version="authentication.k8s.io/v1")
        answer: Any = unless(403, 404)(self._call)("POST", reviews.path(), dict, "", {}, READ_SECONDS)
        name = answer["status"]["userInfo"]["username"] if answer else ""
        return re.sub(r"(?<=botocore-session)-[0-9]+", "", name)  # An assumed AWS role's name holds the time.

    def may(self, verb: str, ref: Ref) -> bool:
        """Whether we have a permission. A server that will not say is given the benefit of the doubt."""
        resource, _, subresource = ref.plural.partition("/")
        asked = {"verb": verb, "group": ref.group, "resource": resource, "subresource": subresource}
        body = {"spec": {"resourceAttributes": asked | {"namespace": ref.namespace}}}
        reviews = Ref("selfsubjectaccessreviews", version="authorization.k8s.io/v1")
        answer: Any = unless(403, 404)(self._call)("POST", reviews.path(), dict, "", body, READ_SECONDS)
        return answer is None or bool(answer["status"]["allowed"])

    def _call(self, method: str, path: str, kind: type[T], permission: str, body: Any = None, seconds: float = 0) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_worth_retrying),
            wait=_pause,
            stop=tenacity.stop_after_attempt(6) | tenacity.stop_before_delay(_RETRY_SECONDS),
            reraise=True,
        )
        seconds = seconds or (READ_SECONDS if method == "GET" else _WRITE_SECONDS)
        for attempt in retrying:
            with attempt, self._network():
                content = self._open(method, path, permission, body, seconds).data
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError as error:
            raise InfraError(
                f"{self.infra} did not answer as Kubernetes does ({error}).", "check the context's server and proxy."
            ) from None

    def _open(self, method: str, path: str, permission: str, body: Any, seconds: float) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "acc_jupyter"}
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        rejected = None
        while True:
            session = self.session(rejected)
            response: urllib3.BaseHTTPResponse = session.pool.request(
                method,
                session.configuration.host + path,
                body=None if body is None else msgspec.json.encode(body),
                headers=headers | session.headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds),
                retries=False,
                preload_content=False,
            )
            if response.status != 401 or rejected:
                break
            response.drain_conn()
            rejected = session
        if date := response.headers.get("Date"):
            self._clock_ahead = parsedate_to_datetime(date).replace(tzinfo=UTC).timestamp() - time.time()
        if response.status >= 300:
            raise self.refusal(response.status, response.data, permission, response.headers.get("Retry-After", ""))
        return response

    def refusal(self, code: int, content: bytes, permission: str, retry_after: str = "") -> Refused:
        try:
            message = str(msgspec.json.decode(content)["message"])
        except (msgspec.DecodeError, KeyError, TypeError):
            message = content[:300].decode(errors="replace").strip()
        what, next_step = {
            401: ("rejected your credentials", "sign in again, or fetch a new kubeconfig."),
            403: ("refused", f"ask an administrator for {permission}; docs/kubernetes.md has a role."),
            429: ("is throttling requests", "try again in a minute."),
        }.get(code, ("answered with an error", "try again; if it lasts, tell the cluster's administrator."))
        wait = float(retry_after) if retry_after.isdigit() else 0
        return Refused(f"{self.infra} {what} ({code}): {message}", next_step, code, message, wait)

    @contextlib.contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            kind = _Dropped if isinstance(error, urllib3.exceptions.ProtocolError) else InfraError
            reason = error.__cause__ or error.__context__ or error
            raise kind(
                f"{self.infra} did not answer at {self.server}: {reason}.",
                "check your network or VPN, and that the cluster still exists.",
            ) from None


@functools.lru_cache(64)
def api_for(context: Context) -> Api:
    return Api(context)
