"""Chooses and installs the program for a bucket, and has it copy or mount."""

import asyncio
import os
import platform
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from acc_jupyter.errors import LaunchError
from acc_jupyter.protocol.mounts import Mount
from acc_jupyter.remote.files import credentials, fuse, removal
from acc_jupyter.remote.files.clients import PLATFORMS_OWN, Access
from acc_jupyter.remote.files.machine import Machine
from acc_jupyter.remote.tools.shims import Shims

Run = Callable[[Sequence[str], Mapping[str, str]], Awaitable[tuple[int, str]]]
"""Runs a command so that the user can interrupt it, and gives its status and last words."""

_MOUNTPOINT = "https://s3.amazonaws.com/mountpoint-s3-release/latest/{}/mount-s3.deb"
_APT = """
as_root=; [ "$(id -u)" = 0 ] || as_root="sudo -n"
package=$1
case $1 in https:*) package=$2; curl -fsSL --max-time 120 -o "$2" "$1" || exit ;; esac
apt="$as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
$apt update; $apt install -y "$package"
"""
_GIVE_CREDENTIALS = {
    "s3": "set aws.instance_profile, or list AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY under `secrets`",
    "gcs": "give the hosts' service account a role, or place a key and name it in GOOGLE_APPLICATION_CREDENTIALS",
}


def refusal(mount: Mount, cause: object, *, signed: bool = True) -> LaunchError:
    verb = "copied to" if mount.mode == "copy" else "mounted at"
    return LaunchError(
        f"{mount.source} cannot be {verb} {mount.target}: {cause}" + " (The host has no credentials.)" * (not signed),
        f"check the address, and that the hosts may use it: {_GIVE_CREDENTIALS[mount.store]}.",
    )


class Buckets:
    def __init__(self, machine: Machine, shims: Shims, store: Path) -> None:
        self._machine, self._shims, self._store = machine, shims, store

    async def _program(self, name: str, variables: Mapping[str, str], run: Run) -> str:
        if found := shutil.which(name, path=variables.get("PATH")):
            return found
        if not self._shims.is_installed(name):
            status, tail = await run(self._shims.install_command(name), variables)
            if status:
                cause = tail.rpartition("acc: ")[2]
                raise LaunchError(cause, f"mend that, or put {name} on the hosts' PATH.")
        return str(self._shims.program(name))

    async def _apt(self, package: str, variables: Mapping[str, str], run: Run) -> None:
        if self._machine.disposable:
            await run(["sh", "-c", _APT, "apt", package, str(self._store / "package.deb")], variables)

    async def _mounter(self, mount: Mount, variables: Mapping[str, str], run: Run) -> str:
        usable = os.access("/dev/fuse", os.R_OK | os.W_OK)
        if usable and not removal.fusermount():
            await self._apt("fuse3", variables, run)
        if not (usable and removal.fusermount()):
            raise LaunchError(
                f"{mount.source} cannot be mounted at {mount.target}: "
                + ("this host has no fusermount." if usable else "this host does not let you use /dev/fuse."),
                "have the package fuse3 installed there. A bucket that is only read can use `mode: COPY`.",
            )
        own = PLATFORMS_OWN[mount.store]
        if mount.mode == "mount_cached":
            own = "rclone"
        elif mount.store == "s3":
            # conda-forge has no Mountpoint, so away from EC2 it is used only where it is already installed.
            if not shutil.which(own, path=variables.get("PATH")) and credentials.on_cloud("s3", variables):
                await self._apt(_MOUNTPOINT.format(platform.machine().replace("aarch64", "arm64")), variables, run)
            own = own if shutil.which(own, path=variables.get("PATH")) else "rclone"
        return await self._program(own, variables, run)

    def start(self, access: Access, program: str) -> fuse.Client:
        if Path(program).name == "rclone":
            fuse.probe(access, program)
        namespace = self._machine.namespace
        return fuse.Client(access, program, self._store, namespace.lend_right_to_mount if namespace else None)

    async def mount(self, mount: Mount, variables: Mapping[str, str], run: Run) -> fuse.Client:
        ways, failures = Access.ways(mount, variables), []
        program = await self._mounter(mount, variables, run) if ways else ""
        for access in ways:
            try:
                return await asyncio.to_thread(self.start, access, program)
            except fuse.Failed as failure:
                failures.append(str(failure))
        raise refusal(mount, "".join(failures[:1]) or "it is private.", signed=any(way.signed for way in ways))

    async def copy(self, mount: Mount, destination: Path, variables: Mapping[str, str], run: Run) -> None:
        ways, failures = Access.ways(mount, variables), []
        rclone = await self._program("rclone", variables, run)
        for access in ways:
            try:
                found = await asyncio.to_thread(fuse.probe, access, rclone)
            except fuse.Failed as failure:
                failures.append(str(failure))
                continue
            if not found and mount.prefix:
                raise refusal(mount, "the bucket has nothing under that name.")
            status, tail = await run(access.copying(rclone, destination), access.environment(rclone))
            if status:
                raise refusal(mount, tail)
            return None if destination.exists() else destination.mkdir()
        raise refusal(mount, "".join(failures[:1]) or "it is private.", signed=any(way.signed for way in ways))
