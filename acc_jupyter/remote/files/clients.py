"""How each program that reads a bucket is called. Credentials and endpoints reach it through its environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.remote.files import credentials

PLATFORMS_OWN = {"s3": "mount-s3", "gcs": "gcsfuse"}
_ABOUT_ACCESS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")


@dataclass(frozen=True)
class Access:
    mount: Mount
    variables: Mapping[str, str]
    signed: bool

    @classmethod
    def ways(cls, mount: Mount, variables: Mapping[str, str]) -> list["Access"]:
        """With credentials if there are any, and then as anyone may read a public bucket."""
        signed = [True] * credentials.exist(mount.store, variables)
        return [cls(mount, variables, way) for way in signed + [False] * (not mount.named)]

    def holds_for(self, variables: Mapping[str, str]) -> bool:
        names = [name for name in {*variables, *self.variables} if name.startswith(_ABOUT_ACCESS)]
        return all(variables.get(name) == self.variables.get(name) for name in names)

    @property
    def _emulator(self) -> str:
        address = self.variables.get("STORAGE_EMULATOR_HOST", "")
        return address and f"{address.rstrip('/')}/storage/v1/"

    @property
    def _remote(self) -> str:
        return f":{self.mount.store}:{self.mount.bucket}/{self.mount.prefix}"

    def environment(self, program: str) -> dict[str, str]:
        endpoint, google = credentials.s3_endpoint(self.variables), self.signed and not self._emulator
        settings = {
            "RCLONE_CONFIG": os.devnull,
            "RCLONE_CONTIMEOUT": "15s",
            "RCLONE_S3_PROVIDER": "Other" if endpoint else "AWS",
            "RCLONE_S3_ENV_AUTH": str(self.signed),
            "RCLONE_S3_ENDPOINT": endpoint,
            "RCLONE_S3_REGION": self.variables.get("AWS_REGION") or self.variables.get("AWS_DEFAULT_REGION", ""),
            "RCLONE_S3_NO_CHECK_BUCKET": "true",
            "RCLONE_GCS_ENV_AUTH": str(google),
            "RCLONE_GCS_ANONYMOUS": str(not google),
            "RCLONE_GCS_ENDPOINT": self._emulator,
            "RCLONE_GCS_NO_CHECK_BUCKET": "true",
            "RCLONE_GCS_BUCKET_POLICY_ONLY": "true",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "" if credentials.on_cloud("s3", self.variables) else "true",
        }
        # The user's own settings for rclone could have it cache writes, or delete.
        inherited = {name: value for name, value in self.variables.items() if not name.startswith("RCLONE_")}
        if Path(program).name == "rclone" and (bundle := inherited.pop("AWS_CA_BUNDLE", None)):
            inherited["SSL_CERT_FILE"] = bundle  # older versions do not start with the first
        return inherited | {name: value for name, value in settings.items() if value}

    def listing(self, rclone: str) -> list[str]:
        return [rclone, "lsf", "--retries=1", "--low-level-retries=2", self._remote]

    def copying(self, rclone: str, destination: Path) -> list[str]:
        return [rclone, "copyto", "--transfers=16", self._remote, str(destination)]

    def mounting(self, program: str, folder: Path, cache: Path) -> list[str]:
        """It stays in the foreground. Only under `mount_cached` may a file be closed before it is in the bucket."""
        mount, prefix = self.mount, self.mount.prefix
        verb: list[str] = []
        options: dict[str, str | bool]
        if Path(program).name == "mount-s3":
            words = [mount.bucket, str(folder), "--foreground"]
            options = {
                "--prefix": prefix and f"{prefix}/",
                "--force-path-style": bool(credentials.s3_endpoint(self.variables)),
                **dict.fromkeys(("--allow-delete", "--allow-overwrite"), self.signed),
                **dict.fromkeys(("--no-sign-request", "--read-only"), not self.signed),
            }
        elif Path(program).name == "gcsfuse":
            words = ["--foreground", "--implicit-dirs", *["-o", "ro"] * (not self.signed), mount.bucket, str(folder)]
            options = {
                "--only-dir": prefix,
                "--rename-dir-limit": "10000",
                "--temp-dir": str(cache),
                "--log-format": "text",
                "--custom-endpoint": self._emulator,
                "--enable-hns": self._emulator and "false",
                "--anonymous-access": bool(self._emulator) or not self.signed,
            }
        else:
            verb, words = ["mount"], [self._remote, str(folder)]
            options = {
                "--vfs-cache-mode": "full" if mount.mode == "mount_cached" else "off",
                "--vfs-write-back": "1s",
                "--vfs-cache-max-size": "10G",
                "--cache-dir": str(cache),
                "--dir-cache-time": "5s",
                "--read-only": not self.signed,
            }
        flags = [name if value is True else f"{name}={value}" for name, value in options.items() if value]
        return [program, *verb, *flags, *words]
