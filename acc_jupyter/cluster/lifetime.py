"""Setting a cluster up, stopping it and giving it back."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec

from acc_jupyter import lifecycle, planner, state
from acc_jupyter.cluster.guarding import guarded
from acc_jupyter.cluster.recipe import Recipes
from acc_jupyter.cluster.uploads import Uploads
from acc_jupyter.display import screen, views
from acc_jupyter.display.stages import Stages
from acc_jupyter.errors import AccError, LaunchError, SpecError
from acc_jupyter.protocol import messages as m
from acc_jupyter.providers.boot import BOOT_SECONDS
from acc_jupyter.session import Cargo
from acc_jupyter.units import format_hosts, parse_duration


class Lifetime(Recipes, Uploads):
    def configure(
        self,
        workload: m.Workload,
        limits: m.Limits,
        secrets: dict[str, str],
        stages: Stages,
        deadline: float | None = None,
        files: Sequence[Cargo] = (),
    ) -> None:
        """Bring booted hosts to what a spec asks for. It is quick where they already are."""
        session, deadline = self.connect(), deadline or time.monotonic() + BOOT_SECONDS
        while not session.link.wait_until_up(0.25):
            stages.draw()
            if time.monotonic() > deadline:
                raise LaunchError(
                    f"{self.name} did not come up. {session.link.unreachable().cause}", "allow longer with --timeout."
                )
        while late := [host.rank for host in self.describe().hosts if host.state == "unreachable"]:
            stages.begin("Booting", f"waiting for rank {format_hosts(late)}")
            stages.pause(0.05)
            if time.monotonic() > deadline or (found := lifecycle.condition(self.record)).state in ("failed", "gone"):
                cause = "They did not reach the head in time." if time.monotonic() > deadline else found.detail
                raise LaunchError(
                    f"Rank {format_hosts(late)} of {self.name} did not join. {cause}", "%acc_down, and launch again."
                )
        hub = msgspec.convert(session.link.ask(m.Limit(limits)), m.Description)
        if workload.mounts and "file_mounts" not in hub.abilities:
            raise self.outdated("file_mounts")
        changed = self.keep_secrets(secrets, only=True) or workload != hub.workload or not hub.launched
        session.keep_in_step(Path(self.record.workdir) if self.record.workdir else None)
        if hub.launched and not hub.ray and "restart_ray" not in hub.abilities:
            screen.notice(
                f"Ray does not answer on {self.name}, and the release that launched it cannot start it again. "
                "Cells work without it. If it stays away and you need it, %acc_down and launch."
            )
        if changed or hub.ray_died or not hub.queued:  # with nothing new, there is no need to wait for a running cell
            session.perform([*files, m.Configure(workload)], session.transcript(stages=stages), sync=True)

    def keep_in_step(self, workdir: Path | None) -> None:
        """From the next call on, in any process on this machine."""
        if self.record.workdir != (text := str(workdir) if workdir else None):
            self.record.workdir = text
            state.update(self.record)

    @guarded
    def extend(self, duration: str) -> views.Summary:
        """Move `autostop` and `time_limit` later. A `budget` stays as it is."""
        hub = msgspec.convert(self.session.link.ask(m.Extend(parse_duration(duration))), m.Description)
        self._summary = self._summarise("running", "", hub)
        return self._summary

    def stop(self) -> None:
        """Stop the hosts and keep their disks. Variables are lost."""
        provider = planner.provider_of(self.record)
        if not provider.can_stop(self.record):
            raise AccError(
                f"{self.name} on {self.record.infra} cannot be stopped with its disk kept.", "%acc_down releases it."
            )
        self.await_uploads("stopped", "is only on its disk until it is started again")
        self.retire()
        self.disconnect("is stopped")
        provider.stop(self.record)
        self._summary = self._summarise("stopped", "", None)

    def start(self) -> None:
        """Start a stopped cluster, with the settings that it had. Secrets are read from this process's environment."""
        with Stages(f"Starting {self.name}") as stages:
            found = lifecycle.condition(self.record)
            if found.state == "stopped":
                stages.begin("Starting the hosts")
                planner.provider_of(self.record).start(self.record)
                self._session = None
            elif error := lifecycle.ended(self.record, found):
                raise error
            lifecycle.wait_until_running(self.record, stages, None)
            self.connect().link.wait_until_up(BOOT_SECONDS)
            if (hub := self.describe()).workload and (found.state == "stopped" or not hub.launched):
                if missing := [name for name in hub.workload.secret_names if name not in os.environ]:
                    raise SpecError(f"The secret {', '.join(missing)} is not set here.", "set it, and start again.")
                secrets = {name: os.environ[name] for name in hub.workload.secret_names}
                self.configure(hub.workload, hub.limits, secrets, stages)
        if self.guard:
            self.guard.stand_by()
        self.refresh()

    def down(self) -> None:
        """Give the hardware back. Safe to repeat."""
        self.await_uploads()
        self.release()

    def release(self) -> None:
        """As `down`, with no wait for uploads."""
        irreplaceable = self.retire()
        self.disconnect("was released")
        lifecycle.release(self.record)
        successors, unseen = ([], []) if irreplaceable else lifecycle.successors(self.record)
        for successor in successors:
            type(self)(successor).down()
        for note in unseen:
            screen.notice(f"A recovery of {self.name} may still be running, so check %acc_status later. {note}")
        state.forget_ending(self.name)
        self.released = True
        self._summary = self._summarise("released", "", None)

    def await_end(self) -> str:
        """For a cluster that has said that it is ending. Returns the reason."""
        while not (error := lifecycle.ended(self.record, lifecycle.condition(self.record))):
            time.sleep(1)
        return error.cause

    def __enter__(self) -> Self:
        self._owned_by_with.append(self.just_created)
        self.just_created = False
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._owned_by_with.pop():
            self.down()
