"""Carries out the hub's steps. Each is done once, however often a restarted hub asks for it."""

import asyncio
import collections
import concurrent.futures
import logging
import math
import os
import secrets
import shlex
import time
from typing import Any

import msgspec
import uvloop

from acc_jupyter.errors import KernelDied, LinkError
from acc_jupyter.protocol import archives, streams
from acc_jupyter.protocol import messages as m
from acc_jupyter.protocol.site import MARKER, ray_token
from acc_jupyter.remote.host import Host, free_port
from acc_jupyter.remote.peer import problem_of, spawn
from acc_jupyter.remote.supervisor import daemons, scripts, sockets
from acc_jupyter.remote.supervisor.activity import Activity, device_holders
from acc_jupyter.remote.supervisor.kernel_process import KernelProcess
from acc_jupyter.remote.supervisor.masking import Masker
from acc_jupyter.remote.supervisor.uplink import Uplink
from acc_jupyter.remote.supervisor.workspace import Workspace

_STEPS_REMEMBERED = 32
_HUB_SILENCE_S = 20
_OUTLIVE_RAY = {"RAY_gcs_rpc_server_reconnect_timeout_s": str(365 * 24 * 3600)}
"""Or a kernel that has called `ray.init()` is ended a minute after Ray's control plane, with its variables."""


class Supervisor:
    def __init__(self, host: Host, address: str) -> None:
        self._host = host
        self._status = m.Status(address=address)
        self._masker = Masker()
        self._uplink = Uplink(host, self._current_status, self._heard)
        self._workspace = Workspace(host, self._uplink, self._masker)
        self._ray = daemons.Ray(host)
        self._kernel: KernelProcess | None = None
        self._kernel_variables: dict[str, str] = {}
        self._pending: dict[tuple[str, str], m.Do] = {}
        self._finished: collections.OrderedDict[tuple[str, str], m.Done] = collections.OrderedDict()
        self._in_kernel: set[tuple[str, str]] = set()
        self._shells = 0
        self._lease = os.open(host.folder / "lease", os.O_WRONLY | os.O_CREAT, 0o600)
        self._lease_s, self._renewed = 0, time.monotonic()

    def _current_status(self) -> m.Status:
        self._status.prompting = bool(self._kernel and self._kernel.prompting)
        return self._status

    def _announce(self) -> None:
        self._uplink.send(self._current_status())

    def _heard(self, message: m.Wire) -> None:
        match message:
            case m.Do():
                self._begin(message)
            case m.Ask() if self._uplink.peer:
                self._uplink.peer.answer(message, self._answer(message.query))
            case m.Renew(seconds, received):
                self._uplink.forget(received)
                self._lease_s, self._renewed = seconds, time.monotonic()
                # In place, which works on a full disk too.
                os.pwrite(self._lease, f"{seconds:<12} {secrets.token_hex(4)}\n".encode(), 0)
            case m.End(reason, keep_disk):
                if keep_disk:
                    self._replace("keep-disk", "")
                else:
                    (self._host.folder / "keep-disk").unlink(missing_ok=True)
                self._replace("ended", f"{reason}\n")

    def _replace(self, name: str, text: str) -> None:
        try:
            archives.save(text.encode(), self._host.folder / name)
        except OSError:  # a full disk must not take the connection down too
            logging.exception("could not write %s", name)

    def _begin(self, do: m.Do) -> None:
        key = do.request, do.step
        if key in self._finished:
            self._uplink.send(self._finished[key])
        elif key not in self._pending:
            self._pending[key] = do
            if not isinstance(do.action, m.Execute | m.Push | m.Commit | m.Comm | m.Collect):
                spawn(self._perform(do))
            elif self._kernel is None or self._status.kernel != "ready":
                problem = m.Problem.of(
                    KernelDied(f"The kernel {self._status.death or 'is not running.'}", "%acc_restart.")
                )
                self._finish(m.Done(do.request, do.step, problem))
            else:
                self._hand_to_kernel(self._kernel, do)

    def _hand_to_kernel(self, kernel: KernelProcess, do: m.Do) -> None:
        self._in_kernel.add((do.request, do.step))
        if not isinstance(do.action, m.Collect):
            self._status.running = do.request
            self._status.used |= isinstance(do.action, m.Execute | m.Commit)
        kernel.perform(do)

    def _finish(self, done: m.Done) -> None:
        key = done.request, done.step
        if (do := self._pending.pop(key, None)) is None:
            return
        if key in self._in_kernel:
            self._in_kernel.remove(key)
            if not isinstance(do.action, m.Collect):
                self._status.running = ""
            if done.ledger is not None:
                self._status.ledger = done.ledger
        done.failure, done.problem = self._masker.within([done.failure, done.problem])
        if done.parcel and self._masker.finds(data := done.parcel.data):  # the hub would keep it in its journal
            done.parcel = streams.offer(self._host.dial, lambda file: file.write(data), math.inf)[0]
        self._finished[key] = done
        if len(self._finished) > _STEPS_REMEMBERED:
            self._finished.popitem(last=False)
        self._uplink.send(done)

    async def _perform(self, do: m.Do) -> None:
        done, workspace = m.Done(do.request, do.step), self._workspace
        try:
            match do.action:
                case m.Prepare():
                    await self._prepare(do.request, do.action)
                case m.PickPort():
                    done.number = free_port()
                case m.StartRay():
                    await self._start_ray(do.action)
                case m.StartKernel():
                    await self._start_kernel(do)
                case m.Free():
                    await self._stop_kernel()
                case m.Sync():
                    await self._tell_kernel(m.Changed(await workspace.sync(do.request, do.action)))
                case m.Upload():
                    await self._tell_kernel(m.Changed(await asyncio.to_thread(workspace.upload, do.action)))
                case m.Download():
                    done.parcel = await asyncio.to_thread(workspace.download, do.action)
                case m.Snapshot(job):
                    await asyncio.to_thread(workspace.snapshot, job)
                case m.Job():
                    done.number, done.tail = await workspace.job(do.request, do.action)
                case m.Hook(script):
                    await workspace.hook(do.request, script)
        except Exception as error:
            done.problem = problem_of(error)
        self._announce()
        self._finish(done)

    async def _tell_kernel(self, changed: m.Changed) -> list[str]:
        if self._kernel is None or self._status.kernel != "ready":
            return []
        return list(await self._kernel.queries.ask(changed, timeout=60))

    async def _prepare(self, request: str, prepare: m.Prepare) -> None:
        before = self._workspace.environment
        packages = await self._workspace.prepare(request, prepare)
        self._status.prepared = True
        await self._check_ray()
        if self._status.kernel != "ready" or before is None:
            return
        old, new = self._kernel_variables, self._workspace.variables()
        envs = {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        unseen = await self._tell_kernel(m.Changed([], envs, packages))
        self._kernel_variables = new
        unseen += [
            f"`{key}`"
            for key in ("python", "framework")
            if getattr(before.workload, key) != getattr(prepare.workload, key)
        ]
        if unseen:
            self._uplink.say(
                request, m.Notice(f"The running kernels cannot see {', '.join(sorted(unseen))} until %acc_restart.")
            )

    async def _start_ray(self, start: m.StartRay) -> None:
        assert self._workspace.environment
        if self._status.ray_started and not start.again:
            return
        self._status.ray_started, address = True, self._host.ray_address(start.port)
        self._workspace.runtime_variables.pop("RAY_ADDRESS", None)
        variables = self._workspace.variables()
        self._workspace.runtime_variables["RAY_ADDRESS"] = self._kernel_variables["RAY_ADDRESS"] = address
        await self._ray.start(str(self._workspace.environment.ray_python), variables, start.port)
        self._status.ray_failure, self._status.ray_lives = "", False
        await self._tell_kernel(m.Changed([], {"RAY_ADDRESS": address}))

    async def _check_ray(self) -> None:
        if self._status.ray_lives or not self._status.ray_failure:
            failure, self._status.ray_lives = await self._ray.failure()
            if failure:
                self._status.ray_failure = self._masker.mask(failure)
                self._announce()

    async def _watch_ray(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._check_ray()

    async def _start_kernel(self, do: m.Do) -> None:
        assert self._workspace.environment and isinstance(do.action, m.StartKernel)
        await self._stop_kernel()
        started: asyncio.Future[m.Done] = asyncio.get_running_loop().create_future()
        kernel = self._kernel = KernelProcess(
            self._host,
            self._uplink,
            self._masker,
            lambda done: self._finish(done) if started.done() else started.set_result(done),
        )
        self._status.kernel, self._kernel_variables = "starting", self._workspace.variables()
        # A proxy for the package index must not come between the hosts.
        direct = {"no_grpc_proxy": f"{do.action.coordinator.rpartition(':')[0]},{self._host.head},localhost"}
        await kernel.start(
            self._workspace.environment, direct | self._kernel_variables | _OUTLIVE_RAY, do.action.coordinator
        )
        kernel.perform(do)
        death = spawn(self._mourn(kernel))
        await asyncio.wait([started, death], return_when=asyncio.FIRST_COMPLETED)
        problem = (
            started.result().problem
            if started.done()
            else m.Problem("LaunchError", f"The kernel {death.result()}", "mend that cause.")
        )
        if self._kernel is not kernel:
            raise KernelDied("The kernel was ended while it started.", "%acc_restart.")
        if problem:
            await self._stop_kernel()
            if holders := device_holders(self._host.site):
                problem.cause += (
                    f"\nThe devices are open in {', '.join(holders)}, which we did not start and have left alone."
                )
            raise problem.error()
        self._status.info = msgspec.convert(await kernel.queries.ask(m.Memory(), timeout=60), m.KernelInfo)
        self._status.kernel = "ready"

    def _fail_kernel_steps(self, cause: str) -> None:
        for request, step in list(self._in_kernel):
            self._finish(m.Done(request, step, m.Problem.of(KernelDied(f"The kernel {cause}", "%acc_restart."))))

    async def _mourn(self, kernel: KernelProcess) -> str:
        how = await kernel.death()
        if self._kernel is kernel:
            self._status.kernel, self._status.death = "dead", how
            self._announce()
            self._fail_kernel_steps(how)
        return how

    async def _stop_kernel(self) -> None:
        kernel, self._kernel = self._kernel, None
        status = self._status
        status.kernel, status.death, status.used, status.ledger = "none", "", False, {}
        self._fail_kernel_steps("was ended by %acc_restart or %acc_free.")
        if kernel:
            await kernel.stop()

    async def _answer(self, query: m.Query) -> Any:
        kernel = self._kernel if self._status.kernel == "ready" else None
        match query:
            case m.Secrets():
                return self._workspace.keep_secrets(query)
            case m.Manifest():
                return self._workspace.files.manifest()
            case m.Drain():
                return await self._workspace.backlogs(query)
            case m.Dial():
                return await asyncio.to_thread(sockets.forward, self._host, query)
            case m.Shell():
                self._shells += 1
                try:
                    return await asyncio.to_thread(
                        sockets.shell, self._host, query, self._workspace.variables(), self._host.work
                    )
                finally:
                    self._shells -= 1
            case m.Signal(request):
                if kernel and self._status.running == request:
                    kernel.interrupt()
                elif any(key[0] == request for key in self._pending.keys() - self._in_kernel):
                    await scripts.cancel(request)
                return None
            case _ if kernel is None:
                raise LinkError("No kernel is running there.", "run a cell, or %acc_restart.")
            case m.Stack():
                assert kernel
                return self._masker.within(await kernel.stack())
        assert kernel
        if isinstance(query, m.Reply):
            kernel.prompting = False
        answer = await kernel.queries.ask(query, timeout=10)
        return self._masker.within(answer) if isinstance(query, m.Inspect | m.Complete) else answer

    async def _watch_activity(self) -> None:
        activity = Activity(self._host.site)
        while True:
            # Looking at every process is not free, so it is done often only when the end is near.
            for _ in range(15):
                await asyncio.sleep(1)
                if self._lease_s < 200:
                    break
            self._status.active = await asyncio.to_thread(activity.sample) or self._shells > 0

    async def run(self) -> None:
        spawn(self._uplink.run())
        spawn(self._watch_activity())
        spawn(self._watch_ray())
        while True:
            await asyncio.sleep(1)
            self._announce()
            if self._uplink.peer and time.monotonic() - self._renewed > _HUB_SILENCE_S:
                self._renewed = time.monotonic()
                self._uplink.peer.close()


async def _serve(host: Host) -> None:
    # Threads here mostly wait for a process, and must never wait for each other.
    asyncio.get_running_loop().set_default_executor(concurrent.futures.ThreadPoolExecutor(256))
    while True:
        try:
            address = host.address()
            break
        except OSError:  # the head's name is not known yet
            await asyncio.sleep(0.2)
    if host.is_head:
        # A lone host keeps to loopback, unless its provider has clients that connect directly.
        daemons.start_hub(host, os.environ.get("ACC_HUB_ADDRESS", address))
    await Supervisor(host, address).run()


def main(folder: str) -> None:
    host = Host(folder)
    host.folder.chmod(0o700)
    host.work.mkdir(exist_ok=True)
    (host.folder / "ray-token").write_text(ray_token(host.key))
    identity = [f"{name}={os.environ[name]}" for name in (MARKER, "ACC_RANK", "ACC_HEAD")]
    (host.folder / "sweep.sh").write_text(f"exec {shlex.join(['env', *identity, *host.command('sweep')])}\n")
    uvloop.run(_serve(host))
