"""A bucket of Cloud Storage."""

import base64
import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import google.cloud.storage as storage
from google.api_core import exceptions as google
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from requests import RequestException

from acc_jupyter.errors import InfraError
from acc_jupyter.providers.gcp import credentials
from acc_jupyter.spec import Spec


class Bucket:
    def __init__(self, name: str, spec: Spec, variables: Mapping[str, str]) -> None:
        emulator = variables.get("STORAGE_EMULATOR_HOST")
        signed_in, project = (AnonymousCredentials(), "emulated") if emulator else credentials.current()
        options = {"api_endpoint": emulator} if emulator else None
        self._client = storage.Client(spec.gcp.project or project, signed_in, client_options=options)
        self._bucket = self._client.bucket(name)

    def ensure(self, region: str) -> bool:
        with self._translated():
            try:
                list(self._bucket.list_blobs(max_results=1))  # The role for a bucket's objects may not `get` it.
                return False
            except google.NotFound:
                self._bucket.iam_configuration.uniform_bucket_level_access_enabled = True
                self._client.create_bucket(self._bucket, location=region or None)
                return True

    def listing(self) -> dict[str, tuple[int, float, str]]:
        with self._translated():
            return {b.name: (b.size, b.updated.timestamp(), b.md5_hash) for b in self._bucket.list_blobs()}

    def checksum(self, path: Path) -> str:
        with path.open("rb") as file:
            return base64.b64encode(hashlib.file_digest(file, "md5").digest()).decode()

    def put(self, name: str, path: Path) -> None:
        with self._translated():
            self._bucket.blob(name).upload_from_filename(str(path))

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (google.GoogleAPIError, GoogleAuthError, RequestException, ValueError) as error:
            raise InfraError(
                f"gs://{self._bucket.name} cannot be used from this machine: {error}",
                "check gcp.project and your role there. Names are global, so another may have this one.",
            ) from None
