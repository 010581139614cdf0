"""A cluster's jobs and logs."""

import time
from collections.abc import Mapping
from pathlib import Path

from acc_jupyter.cluster.guarding import guarded
from acc_jupyter.cluster.handle import Hosts
from acc_jupyter.cluster.recipe import Recipes
from acc_jupyter.display import screen, views
from acc_jupyter.errors import AccError, SpecError
from acc_jupyter.link.connection import Call
from acc_jupyter.protocol import messages as m
from acc_jupyter.session import kernel_is_shutting_down


class Jobs(Recipes):
    @guarded
    def submit(
        self,
        script: str,
        *,
        free: bool = False,
        envs: Mapping[str, str] | None = None,
        down: bool = False,
        workdir: Path | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> views.Job:
        """Queue a shell script to run on every host, from the work folder as it is now."""
        if not script.strip():
            raise SpecError("The job is empty.", "give the shell commands to run.")
        if workdir:
            self.session.keep_in_step(workdir)
        if secrets:
            self.keep_secrets(dict(secrets))
        job = m.Job(
            script.replace("\r\n", "\n"), {name: str(value) for name, value in (envs or {}).items()}, free, down
        )
        number = self.session.perform([job], sync=True).number
        self.remember()
        return next(job for job in self.jobs() if job.id == number)

    @guarded
    def jobs(self) -> views.Jobs:
        def view(job: m.JobView) -> views.Job:
            duration = None if job.started is None else max(0, (job.ended or time.time()) - job.started)
            return views.Job(job.id, job.title, job.state, job.exit_code, duration)

        return views.Jobs(map(view, self.describe().jobs))

    @guarded
    def _job(self, number: int) -> m.JobView:
        if not (found := next((job for job in self.describe().jobs if job.id == number), None)):
            raise SpecError(f"{self.name} has no job {number}.", "%acc_jobs lists them.")
        return found

    @guarded
    def cancel(self, job: int) -> None:
        """End a job and all its processes, and wait until they are gone."""
        found = self._job(job)
        if found.exit_code is None:
            outcome = self._replay((found.request, found.first_event), quiet=True, end=True)[1]
            if outcome.problem and not outcome.number:  # it is the link that has ended
                raise outcome.problem.error()
            self.remember()

    def _show_job(self, number: int, hosts: list[int] | None, follow: bool) -> int:
        if self.guard and follow:
            self.guard.before_use()
            self.guard.stand_by()
        while True:
            found = self._job(number)
            outcome = self._replay((found.request, found.first_event), quiet=False, hosts=hosts, follow=follow)[1]
            if not outcome.problem:
                return outcome.number
            if outcome.number or not (self.guard and self.guard.explain(outcome.problem.error())):
                screen.notice(outcome.problem.cause)
                return outcome.number or 1

    def logs(self, job: int | None = None, *, hosts: Hosts = None, follow: bool = True) -> int:
        """Replay all the output of a job, or of the last cell, and follow it. Returns a job's exit code.

        An interrupt ends the following of a job, and leaves it running. In a notebook, it stops a cell too.
        """
        if job is not None:
            return self._show_job(job, self._hosts(hosts), follow)
        if self.guard:
            self.guard.before_use()
        if not (last := self.describe().last_cell):
            raise AccError(f"No cell has run on {self.name}.", "%acc_jobs lists the jobs, and %acc_logs JOB shows one.")
        try:
            outcome = self._replay(last, quiet=False, hosts=self._hosts(hosts), follow=follow)[1]
        except KeyboardInterrupt:
            if screen.notebook_shell() and not kernel_is_shutting_down():
                self.session.link.interrupt(Call(last[0]))
            raise
        self.session.raise_for(outcome)
        return 0
