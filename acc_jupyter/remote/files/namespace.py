"""A view of the machine's files that is this host's alone, so that /data can exist for it and for nobody else."""

import contextlib
import ctypes
import os
import stat
import sys
import tempfile
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE, _FOLLOWER = 1 << 12, 1 << 13, 1 << 14, 1 << 17, 1 << 18, 1 << 19
_DETACH = 2
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_SYS_ADMIN, _CAPABILITIES_V3, _AMBIENT, _RAISE = 21, 0x20080522, 47, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*(bytes(each) if isinstance(each, Path) else each for each in arguments)):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _mount(source: Path | None, target: Path, flags: int) -> None:
    _call("mount", source, target, None, ctypes.c_ulong(flags), None)


def detach(path: Path) -> None:
    _call("umount2", path, _DETACH)


class Namespace:
    def __init__(self, store: Path) -> None:
        """Moves this process into it, and so must come before any thread or child. `store` keeps what is written."""
        if sys.platform != "linux" or os.uname().machine not in _PIVOT_ROOT:
            raise OSError("it needs Linux")
        self._store, self._as_user = store, os.geteuid() != 0
        self._private: set[Path] = set()
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _NEW_MOUNTS | _NEW_USERS * self._as_user)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items() if self._as_user else ():
            Path("/proc/self", name).write_text(text)
        _mount(None, Path("/"), _RECURSIVE | _FOLLOWER)
        # The root cannot be covered as other folders are, and changing it later would strand running processes.
        os.chdir(self._replica(Path("/")))
        _call("syscall", _PIVOT_ROOT[os.uname().machine], Path(), Path())
        detach(Path())
        os.chdir("/")
        self._adopt(Path("/"))

    def _replica(self, folder: Path) -> Path:
        """A folder of ours that shows each entry of that one. Outside the namespace those are empty."""
        self._store.mkdir(exist_ok=True)
        replica = Path(tempfile.mkdtemp(dir=self._store))
        replica.chmod(stat.S_IMODE(folder.stat().st_mode) | 0o700)
        _mount(replica, replica, _BIND)
        _mount(None, replica, _UNBINDABLE)  # or it would be copied into itself
        for entry in folder.iterdir():
            copy = replica / entry.name
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if entry.is_symlink():
                    copy.symlink_to(entry.readlink())
                    continue
                (copy.mkdir if entry.is_dir() else copy.touch)()
                _mount(entry, copy, _BIND | _RECURSIVE)
        return replica

    def _adopt(self, folder: Path) -> None:
        _mount(None, folder, _PRIVATE)
        self._private.add(folder)

    def is_private(self, folder: Path) -> bool:
        return folder in self._private

    def make_private(self, folder: Path) -> None:
        """From now on, what is added to it or taken from it does not reach the machine."""
        if folder not in self._private:
            _mount(self._replica(folder), folder, _MOVE)
            self._adopt(folder)

    def make_folder(self, path: Path) -> None:
        self.make_private(path.parent)
        path.mkdir()
        self._private.add(path)

    def hide(self, path: Path) -> None:
        self.make_private(path.parent)
        with contextlib.suppress(OSError):
            while not path.is_symlink():
                detach(path)
        self._private -= {folder for folder in self._private if folder.is_relative_to(path)}
        path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()

    def lend_right_to_mount(self) -> None:
        """For a child that is about to run a FUSE client. fusermount gains nothing from its set-uid bit in here."""
        if self._as_user:
            header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
            _call("capget", header, sets)
            sets[2] |= 1 << _SYS_ADMIN  # the inheritable set
            _call("capset", header, sets)
            _call("prctl", _AMBIENT, *map(ctypes.c_ulong, (_RAISE, _SYS_ADMIN, 0, 0)))
