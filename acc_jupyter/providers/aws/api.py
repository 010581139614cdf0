"""AWS's APIs in one region. Every call is bounded in time, and fails with one of our errors."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from acc_jupyter.errors import SpecError
from acc_jupyter.providers.aws import failures
from acc_jupyter.remote.files.credentials import on_cloud

CALL_SECONDS = 20.0
_USUAL_REGION = "us-east-1"
_making_clients = threading.Lock()
"""Clients may be shared between threads, but sessions may not."""


@functools.cache
def _session(profile: str | None, environment: frozenset[tuple[str, str]]) -> Any:
    core = botocore.session.Session(profile=profile)
    if not on_cloud("s3", os.environ):
        core.get_component("credential_provider").remove("iam-role")
    return boto3.Session(botocore_session=core)


@functools.cache
def _client(session: Any, service: str, region: str) -> Any:
    config = Config(
        connect_timeout=5,
        read_timeout=CALL_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 3},
        defaults_mode="standard",  # `auto` would ask the metadata server.
    )
    return session.client(service, region, config=config)


def where(**values: str | list[str]) -> list[dict[str, Any]]:
    """EC2 filters. Underscores in a name stand for dashes."""
    return [
        {"Name": name.replace("_", "-"), "Values": [value] if isinstance(value, str) else value}
        for name, value in values.items()
    ]


class Api:
    def __init__(self, profile: str | None, region: str = "") -> None:
        self.profile, self.region = profile, region
        environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        with self._translated("sts"), _making_clients:
            self._session = _session(profile, environment)
            self.region = region or os.environ.get("AWS_REGION") or self._session.region_name or _USUAL_REGION
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", self.region):
            raise SpecError(f"{self.region[:60]!r} is no region of AWS.", "write it as aws/us-east-1.")

    def call(self, method: str, service: str = "ec2", **request: Any) -> Any:
        with self._translated(service):
            return getattr(self._client(service), method)(**request)

    def listing(self, method: str, items: str, service: str = "ec2", **request: Any) -> list[Any]:
        """What the JMESPath `items` selects from every page."""
        with self._translated(service):
            pages = self._client(service).get_paginator(method).paginate(**request)
            return [item for item in pages.search(items) if item is not None]

    def _client(self, service: str) -> Any:
        with _making_clients:
            # Prices for all regions are served from a few.
            return _client(self._session, service, _USUAL_REGION if service == "pricing" else self.region)

    @contextlib.contextmanager
    def _translated(self, service: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ResponseParserError) as error:
            failure = failures.of_call(error, service, self.profile, self.region)
            if "credentials" in failure.cause:
                _session.cache_clear()  # So that logging in again needs no restart of the notebook.
            raise failure from None
