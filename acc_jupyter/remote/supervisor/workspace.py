"""Everything of the user's on a host but the kernel: files, packages, variables and scripts."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from acc_jupyter.errors import AccError, LaunchError
from acc_jupyter.protocol import archives, streams
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.environment import Environment
from acc_jupyter.remote.files.machine import Machine
from acc_jupyter.remote.files.placer import Placer
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.peer import spawn
from acc_jupyter.remote.supervisor import scripts
from acc_jupyter.remote.supervisor.masking import Masker
from acc_jupyter.remote.supervisor.uplink import Uplink
from acc_jupyter.remote.supervisor.work_folder import WorkFolder
from acc_jupyter.remote.tools.shims import Shims
from acc_jupyter.units import some


class Workspace:
    def __init__(self, host: Host, uplink: Uplink, masker: Masker) -> None:
        self._host, self._uplink, self._masker = host, uplink, masker
        self._scripts = scripts.Scripts(uplink, masker)
        machine = Machine(host)
        machine.enter_namespace()  # while the supervisor has no thread and no child
        self._shims = Shims(host, disposable=machine.disposable)
        self._placer = Placer(host, machine, self._shims)
        spawn(self._placer.watch(self._tell_all, lambda: self._running_job or host.work))
        self.files = WorkFolder(host.work)
        self.environment: Environment | None = None
        self._secrets: dict[str, str] = {}
        self._installed: list[str] = []
        self.runtime_variables: dict[str, str] = {}
        self._running_job: Path | None = None
        for interrupted in filter(Path.is_dir, list(host.folder.glob("jobs/*"))):
            self.files.take_back(interrupted)

    def keep_secrets(self, secrets: m.Secrets) -> bool:
        """Returns whether they have changed."""
        before = self._secrets
        self._secrets = secrets.values if secrets.only else before | secrets.values
        self._masker.learn(secrets.values.values())
        return self._secrets != before

    def variables(self, environment: Environment | None = None) -> dict[str, str]:
        environment = environment or self.environment
        variables = self._shims.for_all(environment.variables() if environment else os.environ)
        return variables | self.runtime_variables | self._secrets

    def _teller(self, request: str) -> Callable[[m.Output], None]:
        def say(body: m.Output) -> None:
            self._uplink.say(request, m.Notice(self._masker.mask(body.text)) if isinstance(body, m.Notice) else body)

        return say

    def _tell_all(self, body: m.Output) -> None:
        """A job's log too, which is all that its user may ever read."""
        for request in ["", *([self._running_job.name] if self._running_job else [])]:
            self._teller(request)(body)

    @contextlib.contextmanager
    def _masking_errors(self) -> Iterator[None]:
        try:
            yield
        except LaunchError as error:
            raise LaunchError(self._masker.mask(error.cause), error.next_step) from None

    async def _place_files(self, request: str, workload: m.Workload, variables: dict[str, str]) -> None:
        async def run(command: Sequence[str], variables: Mapping[str, str]) -> tuple[int, str]:
            return await self._scripts.run(request, command, dict(variables), self._host.folder, shown=False)

        with self._masking_errors():
            await self._placer.apply(workload.mounts, variables, run, self._teller(request))

    async def _script(
        self, request: str, script: str, file: Path, variables: dict[str, str], folder: Path
    ) -> tuple[int, str]:
        self._placer.link_work_folder(script)
        command = scripts.shell_command(script, file)
        return await self._scripts.run(request, command, self._shims.for_scripts(variables), folder)

    async def _verify_buckets(self, request: str, *, flush: bool) -> None:
        with self._masking_errors():
            await self._placer.verify(self._teller(request), flush=flush)

    async def prepare(self, request: str, prepare: m.Prepare) -> bool:
        """Returns whether packages may have changed."""
        workload = prepare.workload
        environment = await asyncio.to_thread(Environment, self._host, workload)
        variables, changed = self.variables(environment), False
        await self._place_files(request, workload, variables)
        lines = await asyncio.to_thread(environment.requirements)
        if lines and (asked := [str(environment.python), *lines, *environment.user_lines()]) != self._installed:
            self._uplink.say(request, m.Progress("Installing packages"))
            command = environment.install_command(lines)
            status, tail = await self._scripts.run(request, command, variables, self._host.work, shown=False)
            Path(command[-1]).unlink()
            if status:
                raise LaunchError(f"pip failed:\n{tail}", "correct `pip` in the spec, or the index that it uses.")
            self._installed, changed = asked, True
        # On disk, so that a host which was stopped does not run it again.
        done = self._host.folder / "setup.done"
        if workload.setup and not (done.exists() and done.read_text() == workload.setup):
            self._uplink.say(request, m.Progress("Running setup"))
            status, tail = await self._script(
                request,
                workload.setup,
                self._host.folder / "setup.sh",
                variables | prepare.variables | {"SKYPILOT_SETUP_NODE_RANK": str(self._host.rank)},
                self._host.work,
            )
            if status:
                raise LaunchError(f"`setup` exited with status {status}:\n{tail}", "correct `setup` in the spec.")
            await self._verify_buckets(request, flush=True)
            done.write_text(workload.setup)
            changed = True
        self.environment = environment
        return changed

    async def hook(self, request: str, script: str) -> None:
        await self._script(request, script, self._host.folder / "hook.sh", self.variables(), self._host.work)
        await self._verify_buckets(request, flush=False)

    async def backlogs(self, query: m.Drain) -> list[m.Backlog]:
        found = await self._placer.backlogs(query)
        return [
            m.Backlog(each.files, each.size, [self._masker.mask(m.sendable(loss)) for loss in each.losses])
            for each in found
        ]

    def _job_folder(self, job: str) -> Path:
        return self._host.folder / "jobs" / job

    def snapshot(self, job: str) -> None:
        self.files.snapshot(self._job_folder(job))

    async def job(self, request: str, job: m.Job) -> tuple[int, str]:
        folder = self._job_folder(request)
        variables = self.variables() | job.variables | {"SKYPILOT_NODE_RANK": str(self._host.rank)} | job.envs
        script = folder.with_name(f"{request}.sh")
        try:
            await self._verify_buckets(request, flush=False)
            await asyncio.to_thread(self.files.lend, folder)
            self._running_job = folder
            outcome = await self._script(request, job.script, script, variables, folder)
        finally:
            await scripts.cancel(request)  # whatever it left behind would keep the devices
            script.unlink(missing_ok=True)
            self._running_job = None
            if aside := await asyncio.to_thread(self.files.take_back, folder):
                self._uplink.say(request, m.Notice(f"Other files were in the way, so see {some(aside)}."))
        await self._verify_buckets(request, flush=True)
        return outcome

    async def sync(self, request: str, sync: m.Sync) -> list[str]:
        def apply() -> tuple[list[str], list[str]]:
            with streams.opened(self._host.dial, sync.parcel) as file:
                return self.files.apply(file, sync.removed)

        changed, kept = await asyncio.to_thread(apply)
        if kept:
            advice = "was written on the host, so your copy was not sent. %acc_upload replaces it."
            self._uplink.say(request, m.Notice(f"{some(kept)} {advice}"))
        return changed

    def _path(self, text: str) -> Path:
        return self._host.work / Path(text).expanduser()

    def upload(self, upload: m.Upload) -> list[str]:
        with streams.opened(self._host.dial, upload.parcel) as file:
            into = not upload.destination or upload.destination.endswith("/")
            root = archives.unpack(file, upload.name, self._path(upload.destination), into=into)
        return self.files.adopt([path for _, path in archives.tree(root)])

    def download(self, download: m.Download) -> m.Parcel:
        source = self._path(download.source)
        if self._running_job and (newer := self._running_job / download.source).exists():
            source = newer
        if not source.exists():
            raise AccError(f"There is no file or folder {download.source}.", "paths start at the work folder.")
        entries = archives.tree(source)
        return streams.offer(self._host.dial, lambda file: archives.write(entries, file), archives.size_of(entries))[0]
