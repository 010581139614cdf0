"""One entry of `file_mounts`, as a host is told of it."""

import hashlib
import re
from typing import Literal

import msgspec

STORES = {"gs": "gcs", "s3": "s3"}
"""By the scheme of their addresses."""
SKY_WORKDIR = "~/sky_workdir"
DISPOSABLE = "ACC_DISPOSABLE"
"""Set by a provider on a machine that was made for the cluster, and so holds nothing of anyone else's."""
TARGETS = "ACC_TARGETS"
"""A JSON list of the paths outside the work folder that a host will be asked to fill. It must know as it boots."""


class Mount(msgspec.Struct, frozen=True, kw_only=True):
    target: str
    """Absolute, under `~`, or relative to the work folder."""
    source: str = ""
    """A bucket's address, or the notebook's own paths."""
    mode: Literal["copy", "mount", "mount_cached"] = "copy"
    version: str = ""
    """Changes with the local files."""
    named: bool = False
    """The bucket is the user's own, so anonymous access will not do."""
    by_platform: bool = False
    """The host boots with it mounted at `platform_path`."""

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.target}\0{self.source}\0{self.mode}".encode()).hexdigest()[:10]

    @property
    def store(self) -> str:
        return STORES.get(self.source.partition("://")[0], "")

    @property
    def bucket(self) -> str:
        return self.source.partition("://")[2].partition("/")[0]

    @property
    def prefix(self) -> str:
        return self.source.partition("://")[2].partition("/")[2].strip("/")

    @property
    def in_work_folder(self) -> bool:
        return not is_outside(self.target)

    @property
    def incoming(self) -> str:
        """Where its files arrive, from the work folder."""
        return f"../files/incoming/{self.key}-{self.version}"

    @property
    def platform_path(self) -> str:
        return f"/acc-buckets/{self.key}"


def mentions_work_folder(script: str) -> bool:
    return bool(re.search(r"""^[^#\n]*(~|HOME}?"?)/sky_workdir\b""", script, re.MULTILINE))


def is_outside(target: str) -> bool:
    return target.partition("/")[0] in ("", "~")
