"""The wait for a cluster's cached uploads, before it is stopped or released."""

import contextlib
import os
import time
from collections.abc import Iterator

import msgspec

from acc_jupyter import planner
from acc_jupyter.cluster.handle import Handle
from acc_jupyter.display import screen
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError
from acc_jupyter.protocol import messages as m
from acc_jupyter.units import counted, format_bytes

_UPLOADS_S = 30 * 60
_PATIENCE_S = 30.0
"""For a hub or a bucket that does not answer."""


class Uploads(Handle):
    def _backlogs(self) -> Iterator[m.Backlog]:
        """The state of the uploads from `MOUNT_CACHED` buckets' caches, as often as it is wanted."""
        cached = self.record.place.get("cached")
        if not self.connected:
            if cached == "no" or self.released or self.record.creating:
                return
            with contextlib.suppress(AccError):
                found = planner.provider_of(self.record).inspect(self.record).state
                if found in ("stopped", "gone") or (found != "running" and cached != "yes"):
                    return
        losses: list[str] = []
        try:
            # The record says neither where the launch was made from another machine.
            hub = self.describe(_PATIENCE_S if cached == "yes" else 1 if cached == "no" else _PATIENCE_S / 3)
            query = m.Drain(os.urandom(6).hex(), _PATIENCE_S)
            if any(mount.mode == "mount_cached" for mount in (hub.workload.mounts if hub.workload else ())):
                cached = "yes"
            while cached == "yes" and "drain" in hub.abilities:
                backlog = msgspec.convert(self.connect().link.ask(query, timeout=3 * _PATIENCE_S), m.Backlog)
                losses = backlog.losses
                yield backlog
        except AccError as error:
            if cached == "yes":
                yield m.Backlog(losses=losses or [f"What it had yet to upload is not known. {error.cause}"])

    def await_uploads(self, verb: str = "released", fate: str = "is lost") -> None:
        """It comes before anything is given up, so an interrupt leaves the cluster as it was."""
        deadline, backlog = time.monotonic() + _UPLOADS_S, m.Backlog()
        try:
            with Stages(f"Before {self.name} is {verb}") as stages:
                for backlog in self._backlogs():
                    if not backlog.files or time.monotonic() > deadline:
                        break
                    stages.begin(
                        "Uploading to buckets", f"{counted(backlog.files, 'file')}, {format_bytes(backlog.size)}"
                    )
                    stages.pause(0.25)
        except KeyboardInterrupt:
            screen.notice(f"{self.name} was not {verb}. It runs on, and so do its uploads and its bill.")
            raise
        except Exception as error:  # or a fault here would leave the hardware running
            backlog = m.Backlog(losses=[f"What it had yet to upload is not known: {error!r}"])
        if backlog.losses:
            screen.notice("\n".join([f"Whatever {self.name} has not uploaded {fate}.", *backlog.losses]))
