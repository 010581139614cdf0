"""Google's application default credentials, found without probing for a metadata server that is not there."""

import functools
import os
from pathlib import Path
from typing import Any

import google.auth
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import Request

from acc_jupyter.errors import InfraError
from acc_jupyter.remote.files.credentials import on_cloud

LOG_IN = "run `gcloud auth application-default login`."
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH_SECONDS = 10


def current() -> tuple[Any, str | None]:
    """Credentials that are valid now, and their project if they name one."""
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud")
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    file = Path(named or gcloud / "application_default_credentials.json")
    if not (named or file.exists() or on_cloud("gcs", os.environ)):
        raise InfraError("There are no Google Cloud credentials on this computer.", LOG_IN)
    try:
        credentials, project = _load(file, file.stat().st_mtime_ns if file.exists() else 0)
        if not credentials.valid:
            credentials.refresh(functools.partial(Request(), timeout=_REFRESH_SECONDS))
    except TransportError as error:
        raise InfraError(f"Google's sign-in service did not answer: {error}", "check the network.") from None
    except GoogleAuthError as error:
        step = "point GOOGLE_APPLICATION_CREDENTIALS at a valid key, or unset it and " if named else ""
        raise InfraError(f"The Google Cloud credentials cannot be used: {error.args[0]}", step + LOG_IN) from None
    return credentials, project


@functools.cache
def _load(file: Path, changed: int) -> tuple[Any, str | None]:
    """The arguments are the cache's key, so that logging in again needs no restart of the notebook."""
    return google.auth.default(_SCOPES)
