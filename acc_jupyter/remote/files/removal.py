"""Removes our own folders, and never reaches through a mount to do it."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from acc_jupyter.remote.files import namespace


def mounts_under(folder: Path) -> dict[Path, str]:
    """Each mount point with its type. The table is read, since a dead FUSE mount answers no question."""
    real = folder.parent.resolve() / folder.name
    points = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    return {folder / path.relative_to(real): kind for path, kind in points.items() if path.is_relative_to(real)}


def fusermount() -> str | None:
    return shutil.which("fusermount3") or shutil.which("fusermount")


def unmount_fuse(folder: Path) -> None:
    for path, kind in mounts_under(folder).items():
        if kind.startswith("fuse") and sys.platform == "linux":
            try:
                namespace.detach(path)
            except OSError:
                subprocess.run([fusermount() or "true", "-uz", path], capture_output=True)


def remove(root: Path, *, but: str = "") -> None:
    """As much as it can. With `but`, the folder stays, and so does its entry of that name."""
    unmount_fuse(root)
    spared = {*mounts_under(root), *[root / but] * bool(but)}

    def clear(path: Path) -> None:
        if path in spared:
            return
        with contextlib.suppress(OSError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
                return
            if not any(each.is_relative_to(path) for each in spared):
                shutil.rmtree(path, ignore_errors=True)  # quicker, but it leaves read-only folders
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(0o700)
            for entry in path.iterdir():
                clear(entry)
            if not (but and path == root):
                path.rmdir()

    clear(root)
