"""Whether a machine has credentials for a store, found without probing for a metadata server that is not there."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

_FIRMWARE_FOLDER = Path("/sys/class/dmi/id")
_FIRMWARE = {"s3": ("sys_vendor", "Amazon"), "gcs": ("product_name", "Google")}
_METADATA_SERVER = {"s3": "AWS_EC2_METADATA_SERVICE_ENDPOINT", "gcs": "GCE_METADATA_HOST"}
_VARIABLES = {
    "s3": (
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    ),
    "gcs": ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST"),
}


def on_cloud(store: str, variables: Mapping[str, str]) -> bool:
    """Whether this is a VM of the store's own cloud."""
    file, maker = _FIRMWARE[store]
    with contextlib.suppress(OSError):
        if maker in (_FIRMWARE_FOLDER / file).read_text():
            return True
    return _METADATA_SERVER[store] in variables


def exist(store: str, variables: Mapping[str, str]) -> bool:
    home, get = Path(variables.get("HOME") or Path.home()), variables.get
    files = [Path(get("CLOUDSDK_CONFIG", home / ".config/gcloud"), "application_default_credentials.json")]
    if store == "s3":
        usual = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
        files = [Path(get(variable, home / ".aws" / name)) for variable, name in usual.items()]
    return any(map(get, _VARIABLES[store])) or any(map(Path.is_file, files)) or on_cloud(store, variables)


def s3_endpoint(variables: Mapping[str, str]) -> str:
    return variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL", "")
