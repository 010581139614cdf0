"""A bucket of S3, or of a server that speaks its protocol."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from acc_jupyter.errors import InfraError
from acc_jupyter.remote.files import credentials
from acc_jupyter.spec import Spec

_REGION_WITH_NO_NAME = "us-east-1"


class Bucket:
    def __init__(self, name: str, spec: Spec, variables: Mapping[str, str]) -> None:
        self._name, self._endpoint = name, credentials.s3_endpoint(variables)
        with self._translated():
            core = botocore.session.Session(profile=spec.aws.profile)
            if not credentials.on_cloud("s3", variables):
                core.get_component("credential_provider").remove("iam-role")
            if not spec.aws.profile and (key := variables.get("AWS_ACCESS_KEY_ID")):
                core.set_credentials(key, variables.get("AWS_SECRET_ACCESS_KEY"), variables.get("AWS_SESSION_TOKEN"))
            self._session = boto3.Session(botocore_session=core)
            if self._session.get_credentials() is None:
                raise NoCredentialsError
            self._connect(variables.get("AWS_REGION") or self._session.region_name or _REGION_WITH_NO_NAME)

    def _connect(self, region: str) -> None:
        config = Config(connect_timeout=5, retries={"mode": "standard"}, defaults_mode="standard")
        self._client = self._session.client("s3", region, endpoint_url=self._endpoint or None, config=config)

    def ensure(self, region: str) -> bool:
        with self._translated():
            try:
                self._client.head_bucket(Bucket=self._name)
                return False
            except ClientError as error:
                if error.response["Error"]["Code"] not in ("404", "NoSuchBucket"):
                    raise
            self._connect(region := region or self._client.meta.region_name)
            where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            with contextlib.suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
                self._client.create_bucket(Bucket=self._name, **({} if region == _REGION_WITH_NO_NAME else where))
            return True

    def listing(self) -> dict[str, tuple[int, float, str]]:
        with self._translated():
            found = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name).search("Contents[]")
            return {o["Key"]: (o["Size"], o["LastModified"].timestamp(), o["ETag"].strip('"')) for o in found if o}

    def checksum(self, path: Path) -> str:
        """An ETag is the MD5 of a small object, and of a large one that of its parts' MD5s, with their count."""
        settings = TransferConfig()
        with path.open("rb") as file:
            if path.stat().st_size < settings.multipart_threshold:
                return hashlib.file_digest(file, "md5").hexdigest()
            parts = [hashlib.md5(part).digest() for part in iter(lambda: file.read(settings.multipart_chunksize), b"")]
        return f"{hashlib.md5(b''.join(parts)).hexdigest()}-{len(parts)}"

    def put(self, name: str, path: Path) -> None:
        with self._translated():
            self._client.upload_file(str(path), self._name, name)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, Boto3Error, ValueError) as error:
            raise InfraError(
                f"s3://{self._name} cannot be used from this machine: {error}",
                "check your AWS credentials (`aws sso login`). Names are global, so another may have this one.",
            ) from None
