"""Brings a host to what `file_mounts` says, and keeps it there.

A target is a link to a pointer, and that is a link to the files or to a bucket's mount. A pointer exists only while its
bucket is mounted, so at any other time a write fails rather than land on the disk.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from acc_jupyter.errors import AccError, LaunchError
from acc_jupyter.protocol import archives
from acc_jupyter.protocol.messages import Backlog, Drain, Notice, Output, Progress
from acc_jupyter.protocol.mounts import SKY_WORKDIR, Mount, mentions_work_folder
from acc_jupyter.remote.files import drain, fuse, removal
from acc_jupyter.remote.files.buckets import Buckets, Run, refusal
from acc_jupyter.remote.files.machine import Machine
from acc_jupyter.remote.host import Host
from acc_jupyter.remote.tools.shims import Shims
from acc_jupyter.units import some

_WORK = "work"
_RETRY_S = 15


class Placer:
    def __init__(self, host: Host, machine: Machine, shims: Shims) -> None:
        self._host, self._machine, self._store = host, machine, host.folder / "files"
        (self._store / "incoming").mkdir(parents=True, exist_ok=True)
        self._buckets = Buckets(machine, shims, self._store)
        # On disk, for a host that is stopped and started again.
        self._list = self._store / "copied.json"
        self._copied: dict[str, str] = json.loads(self._list.read_text()) if self._list.exists() else {}
        self._mounts: Sequence[Mount] = ()
        self._contents: dict[str, Path] = {}
        """Where each key's pointer leads."""
        self._clients: dict[str, fuse.Client] = {}
        self._drains: dict[tuple[str, fuse.Client], drain.Drain] = {}
        self._turn = asyncio.Lock()
        removal.remove(machine.pointers)
        removal.unmount_fuse(self._store)

    def _path(self, target: str) -> Path:
        return self._host.work / Path(target).expanduser()

    def _point(self, key: str, content: Path | None) -> Path:
        pointer = self._machine.pointers / key
        if content is None:
            self._contents.pop(key, None)
            pointer.unlink(missing_ok=True)
        elif self._contents.get(key) != content or not pointer.is_symlink():
            self._machine.prepare_pointers()
            pointer.unlink(missing_ok=True)
            pointer.symlink_to(content)
            self._contents[key] = content
        return pointer

    async def apply(
        self, mounts: Sequence[Mount], variables: Mapping[str, str], run: Run, say: Callable[[Output], None]
    ) -> None:
        async with self._turn:
            keys = {mount.key for mount in mounts}
            for key, client in list(self._clients.items()):
                if key not in keys or not (client.alive and client.access.holds_for(variables)):
                    # New credentials may be just what a cache is waiting for.
                    with contextlib.suppress(*(LaunchError,) * (key in keys)):
                        await self._flush(client)
                    await asyncio.to_thread(self._unmount, key)
            self._mounts = mounts
            self._copied = {key: version for key, version in self._copied.items() if key in keys}
            archives.save(json.dumps(self._copied).encode(), self._list)
            await asyncio.to_thread(self._machine.unlink_all, but={*keys, _WORK})
            self.link_work_folder("")
            # Local files go first where they can, since a bucket's key may be among them.
            remote = [mount.target for mount in mounts if mount.store]
            for mount in sorted(mounts, key=lambda mount: any(map(Path(mount.target).is_relative_to, remote))):
                try:
                    await (self._copy if mount.mode == "copy" else self._mount)(mount, variables, run, say)
                except OSError as error:
                    cause = f"Nothing can be placed at {mount.target}: {error}"
                    raise LaunchError(cause, "choose another path.") from None

    async def _copy(self, mount: Mount, variables: Mapping[str, str], run: Run, say: Callable[[Output], None]) -> None:
        incoming, fresh = (self._host.work / mount.incoming).resolve(), self._copied.get(mount.key) != mount.version
        if fresh and mount.store:
            say(Progress(f"Copying {mount.source}"))
            await self._buckets.copy(mount, incoming, variables, run)
        elif fresh and not incoming.exists():
            raise LaunchError(f"The files for {mount.target} have not arrived.", "run the launch again.")
        await asyncio.to_thread(self._deliver, mount, incoming if fresh else None)
        self._copied[mount.key] = mount.version
        archives.save(json.dumps(self._copied).encode(), self._list)
        await asyncio.to_thread(removal.remove, incoming)

    def _storage_in(self, folder: Path) -> Callable[[Path], bool]:
        """Tells the buckets and volumes inside a copy's target, where old local files must not replace results."""
        copies = {self._path(mount.target) for mount in self._mounts if mount.mode == "copy"}
        buckets = [mount for mount in self._mounts if mount.mode != "copy"]
        places = {self._path(mount.target) for mount in buckets}
        places |= {path for path in removal.mounts_under(folder).keys() - copies if path.is_dir()}
        contents = [self._contents[mount.key].resolve() for mount in buckets if mount.key in self._contents]
        return lambda path: path in places or (path.is_symlink() and any(map(path.resolve().is_relative_to, contents)))

    def _deliver(self, mount: Mount, incoming: Path | None) -> None:
        path, content = self._path(mount.target), self._store / mount.key
        if (incoming or content).is_file() and path.is_dir() and not self._machine.is_ours(path):
            path /= Path(mount.source).name
        if self._machine.disposable and not mount.in_work_folder:
            if incoming:
                self._machine.move(incoming, path, self._storage_in(path))
            return
        if incoming:
            self._machine.move(incoming, content)
        self._link_files(path, self._point(mount.key, content), fresh=bool(incoming))

    def _link_files(self, path: Path, source: Path, *, fresh: bool) -> None:
        machine = self._machine
        if machine.is_ours(path):
            if any(mount.key == path.readlink().name and mount.mode != "copy" for mount in self._mounts):
                return  # a bucket is mounted inside this folder
        elif os.path.lexists(path):
            if source.is_dir() and path.is_dir() and machine.merges_into(path):
                for child in source.iterdir():
                    self._link_files(path / child.name, child, fresh=fresh)
                return
            if not fresh and machine.was_linked(path):
                return  # the user's own code has replaced it
        machine.link(path, source)

    async def _mount(self, mount: Mount, variables: Mapping[str, str], run: Run, say: Callable[[Output], None]) -> None:
        if mount.by_platform:
            if not removal.mounts_under(Path(mount.platform_path)):
                raise refusal(mount, "the pod was started without it.")
            self._point(mount.key, Path(mount.platform_path))
        elif mount.key not in self._clients:
            # First, so that after a failure nothing can make a folder there.
            await asyncio.to_thread(self._machine.link, self._path(mount.target), self._machine.pointers / mount.key)
            say(Progress(f"Mounting {mount.source}"))
            client = self._clients[mount.key] = await self._buckets.mount(mount, variables, run)
            self._point(mount.key, client.folder)
            if not client.access.signed:
                say(Notice(f"{mount.target} is read-only: {mount.source} is public, and no credentials were accepted."))
        await asyncio.to_thread(self._link_bucket, mount)

    def _link_bucket(self, mount: Mount) -> None:
        path, content = self._path(mount.target), self._contents.get(mount.key)
        if content is None:
            raise LaunchError(f"{mount.source} is not mounted at {mount.target}.", "run the launch again.")
        pointer = self._point(mount.key, content)
        if not (path.exists() and path.samefile(content)):
            self._machine.link(path, pointer)

    def link_work_folder(self, script: str) -> None:
        """As `~/sky_workdir`: for a spec or a script that says so, and wherever it is in nobody's way."""
        needed = SKY_WORKDIR in self._machine.announced or mentions_work_folder(script)
        if needed or self._machine.disposable:
            with contextlib.suppress(*() if needed else (AccError, OSError)):
                self._machine.link(self._path(SKY_WORKDIR), self._point(_WORK, self._host.work))

    def _unmount(self, key: str) -> bool:
        self._point(key, None)
        return self._clients.pop(key).stop()

    async def _flush(self, client: fuse.Client) -> None:
        try:
            await asyncio.to_thread(client.flush)
        except fuse.Failed as failure:
            mount, unsent = client.access.mount, sorted(client.unsent())
            raise LaunchError(
                f"{some(unsent)} in {mount.target} has not reached {mount.source}: {failure}",
                "let the hosts write to the bucket, or %acc_download the files. They are lost with the cluster.",
            ) from None

    async def backlogs(self, query: Drain) -> list[Backlog]:
        """It does not wait for its turn, which whatever is stuck on a bucket may hold."""
        cached = [client for client in self._clients.values() if client.access.mount.mode == "mount_cached"]
        for client in cached:
            if (query.attempt, client) not in self._drains:
                self._drains[query.attempt, client] = drain.Drain(client)
        looks = [asyncio.to_thread(self._drains[query.attempt, client].look, query.patience_s) for client in cached]
        return await asyncio.gather(*looks)

    def _revive(self, key: str) -> str:
        client = self._clients[key]
        mount = client.access.mount
        self._point(key, None)
        strays = f" What was written meanwhile is only in {client.folder}." * client.stop()
        try:
            self._clients[key] = self._buckets.start(client.access, client.program)
        except fuse.Failed as failure:
            raise refusal(mount, f"its client has ended, and does not start again: {failure}") from None
        self._point(key, self._clients[key].folder)
        return f"The client of {mount.source} ended, and is back. Files open in {mount.target} failed.{strays}"

    async def _revive_all(self, say: Callable[[Output], None]) -> None:
        for key in [key for key, client in self._clients.items() if not client.alive]:
            say(Notice(await asyncio.to_thread(self._revive, key)))

    async def verify(self, say: Callable[[Output], None], *, flush: bool = False) -> None:
        """Raises unless every bucket is at its target. With `flush`, all that was written is in it too."""
        async with self._turn:
            await self._revive_all(say)
            for key, content in list(self._contents.items()):  # a script may have emptied /tmp
                self._point(key, content)
            for mount in [mount for mount in self._mounts if mount.mode != "copy"]:
                try:
                    await asyncio.to_thread(self._verify, mount)
                except OSError as error:
                    raise LaunchError(
                        f"{mount.source} no longer answers at {mount.target}: {error.strerror}.",
                        "%acc_down, and launch again.",
                    ) from None
            clients = list(self._clients.values()) if flush else []
        for client in clients:
            await self._flush(client)

    def _check_target(self, mount: Mount, work: Path) -> None:
        path, content = work / Path(mount.target).expanduser(), self._contents.get(mount.key)
        if content and not self._machine.is_ours(path) and path.exists() and not path.samefile(content):
            raise LaunchError(
                f"{mount.target} was replaced, so what is written there is not in {mount.source}.",
                "move it away. To empty a bucket's folder, remove what is in it and not the folder.",
            )

    def _verify(self, mount: Mount) -> None:
        self._check_target(mount, self._host.work)
        self._link_bucket(mount)

    async def watch(self, say: Callable[[Output], None], work: Callable[[], Path]) -> None:
        """`work` is the folder in which the user's code runs just now."""
        failed = 0.0
        while True:
            await asyncio.sleep(1)
            buckets = [mount for mount in self._mounts if mount.mode != "copy"]
            if buckets and not self._turn.locked() and time.monotonic() > failed + _RETRY_S:
                try:
                    async with self._turn:
                        await self._revive_all(say)
                    for mount in buckets:
                        await asyncio.to_thread(self._check_target, mount, work())
                    failed = 0
                except (AccError, OSError) as error:
                    if not failed:
                        say(Notice(str(error)))
                    failed = time.monotonic()
