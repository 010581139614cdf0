"""A real S3 server, an emulator of Cloud Storage, and packages for hosts that have no network."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import boto3

from acc_jupyter.remote.host import free_port
from tests import support

TOOLS = Path(os.environ.get("TEST_STORAGE_TOOLS", "/var/cache/acc-test-storage"))
RCLONE = TOOLS / "programs" / "bin" / "rclone"
MIRRORS = {
    "CONDA_CHANNEL_ALIAS": (TOOLS / "channels").as_uri(),
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": str(TOOLS / "wheels"),
    "PIP_COMPILE": "0",
}


def need_tools():
    support.need((TOOLS / "complete").exists() and shutil.which("fusermount3"), "run .ci/install.d/storage.sh")
    support.need(os.access("/dev/fuse", os.R_OK | os.W_OK), "needs /dev/fuse")


def forget_own_accounts(patch, folder):
    for name in os.environ:
        if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_")) and name != "AWS_EC2_METADATA_DISABLED":
            patch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "CLOUDSDK_CONFIG"):
        patch.setenv(name, str(folder / "absent"))


def _listens(address, port):
    with socket.socket() as probe:
        return not probe.connect_ex((address, port))


@contextlib.contextmanager
def _serving(command, variables, address, port):
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            support.wait_for(lambda: _listens(address, port))
            yield f"http://{address}:{port}", server
        finally:
            server.kill()


class S3:
    def __init__(self, endpoint, key, secret, server):
        self.endpoint, self.secret, self._server = endpoint, secret, server
        self.keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
        self.variables = self.keys | {"AWS_ENDPOINT_URL": endpoint}
        self.client = boto3.Session(key, secret).client("s3", "us-east-1", endpoint_url=endpoint)

    def freeze(self):
        """It takes connections, and answers nothing."""
        self._server.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._server.send_signal(signal.SIGCONT)

    def bucket(self, files=None):
        self.client.create_bucket(Bucket=(name := self.new_name()))
        for key, text in (files or {}).items():
            self.client.put_object(Bucket=name, Key=key, Body=text.encode())
        return name

    @staticmethod
    def new_name():
        return f"bucket-{secrets.token_hex(4)}"

    def contents(self, bucket):
        keys = [one["Key"] for one in self.client.list_objects_v2(Bucket=bucket).get("Contents", ())]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read().decode("latin-1") for key in keys}


@contextlib.contextmanager
def s3_server(folder: Path, address: str = "127.0.0.1") -> Iterator[S3]:
    need_tools()
    port, key, secret = free_port(), "test-key", secrets.token_hex(12)
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [RCLONE.with_name("minio"), "server", "--address", f"{address}:{port}", folder / "objects"]
    with _serving(command, settings | {"HOME": str(folder), "CI": "true"}, address, port) as (endpoint, server):
        yield S3(endpoint, key, secret, server)


@contextlib.contextmanager
def gcs_emulator(folder: Path):
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}", "-M"]
    variables = {"PYTHONPATH": str(TOOLS / "emulator"), "HOME": str(folder)}
    with _serving(command, variables, "127.0.0.1", port) as (endpoint, _):
        yield endpoint
