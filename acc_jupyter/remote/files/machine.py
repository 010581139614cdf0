"""Changes paths outside the host's own folder, as far as this kind of machine allows, and undoes that at the end."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from acc_jupyter.errors import LaunchError
from acc_jupyter.protocol import archives
from acc_jupyter.protocol.mounts import DISPOSABLE, TARGETS
from acc_jupyter.remote.files.namespace import Namespace
from acc_jupyter.remote.host import Host

_SYSTEM = ("/tmp", "/var/tmp", "/etc", "/usr/bin", "/usr/local/bin", "/opt", "/dev/shm", "/run")
_USE_THE_WORK_FOLDER = "make the path relative to the work folder"


def sudo(*command: str | Path) -> bool:
    """Only where it asks for no password."""
    program = shutil.which("sudo")
    words = [str(program), "-n", *command]
    return bool(program) and not subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).returncode


def _nearest(path: Path) -> Path:
    return next(folder for folder in path.parents if folder.exists())


def _leads_into(path: Path, folder: Path) -> bool:
    return os.path.islink(path) and path.readlink().is_relative_to(folder)  # noqa: PTH114  It never raises.


def _remove(path: Path, *, folder: bool) -> None:
    try:
        path.rmdir() if folder else path.unlink()
    except PermissionError:
        if not sudo("rmdir" if folder else "unlink", path):
            raise


class Machine:
    """There are three kinds: the user's own computer, a host that others share, and one made for the cluster."""

    def __init__(self, host: Host) -> None:
        self._host, self._own = host, host.folder.resolve()
        self.disposable = DISPOSABLE in os.environ and not host.site.one_machine
        shared = not (self.disposable or host.site.one_machine)
        self.pointers = host.site.ray_folder / "files" if shared else host.folder / "files" / "pointers"
        """Every link leads through here. Hosts that share a home folder need a path that is the same on each."""
        self._list = host.folder / "links.json"
        self._made: dict[str, bool] = json.loads(self._list.read_text()) if self._list.exists() else {}
        """Each path, and whether it is a folder."""
        self.announced: list[str] = json.loads(os.environ.pop(TARGETS, "[]"))
        self.namespace: Namespace | None = None
        self._why_no_namespace = ""

    def enter_namespace(self) -> None:
        """If the paths that the launch announced cannot be had in any other way."""
        paths = [Path(target).expanduser() for target in self.announced]
        barred = not self.disposable and any(not os.access(_nearest(path), os.W_OK) for path in paths)
        if (paths and self._host.site.one_machine) or (barred and not sudo("true")):
            self._host.claim_ray_folder()  # a machine's hosts share it
            try:
                self.namespace = Namespace(self._own / "private")
            except OSError as error:
                self._why_no_namespace = f"This machine allows no private mount namespace ({error})."

    def prepare_pointers(self) -> None:
        self._host.claim_ray_folder()
        self.pointers.mkdir(parents=True, exist_ok=True)

    def is_ours(self, path: Path) -> bool:
        return _leads_into(path, self.pointers)

    def was_linked(self, path: Path) -> bool:
        return str(path.parent.resolve() / path.name) in self._made

    def _in_private(self, folder: Path) -> bool:
        """Whether changes to this folder must be, and can be, kept from the machine."""
        if folder.is_relative_to(self._own):
            return False
        if self.namespace:
            return self._host.site.one_machine or self.namespace.is_private(folder) or not os.access(folder, os.W_OK)
        if self._host.site.one_machine:
            raise self._barred(folder, "is on your own machine, where nothing is changed")
        return False

    def _barred(self, folder: Path, why: str) -> LaunchError:
        return LaunchError(
            f"{folder} {why}. {self._why_no_namespace}".strip(),
            f"{_USE_THE_WORK_FOLDER}."
            if self._why_no_namespace
            else f"if the path is new in the spec, %acc_down and launch again. Or {_USE_THE_WORK_FOLDER}.",
        )

    def _note(self, path: Path, *, folder: bool) -> None:
        self._made[str(path)] = folder
        archives.save(json.dumps(self._made).encode(), self._list)

    def _make_parents(self, path: Path) -> Path:
        """Returns the path without links in its parents."""
        path = path.parent.resolve() / path.name
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            if self._in_private(folder.parent) and self.namespace:
                self.namespace.make_folder(folder)
                continue
            self._note(folder, folder=True)
            try:
                folder.mkdir(exist_ok=True)
            except PermissionError:
                if not sudo("install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), folder):
                    raise self._barred(folder.parent, "is not writable") from None
        return path

    def merges_into(self, folder: Path) -> bool:
        """On the user's own computer a folder is hidden instead, unless the host needs it."""
        folder = folder.resolve()
        if not self._host.site.one_machine or folder.is_relative_to(self._own):
            return True
        needed = [self._own, Path.home(), *map(Path, (sys.prefix, sys.base_prefix, *_SYSTEM))]
        has_our_links = self.namespace is not None and self.namespace.is_private(folder)
        return has_our_links or any(path.resolve().is_relative_to(folder) for path in needed)

    def _clear(self, path: Path) -> None:
        is_folder = path.is_dir() and not path.is_symlink()
        if self._in_private(path.parent) and self.namespace:
            if not (is_folder and self._host.site.one_machine and self.merges_into(path)):
                with contextlib.suppress(OSError):
                    return self.namespace.hide(path)
        elif self.disposable or path.is_relative_to(self._own):
            with contextlib.suppress(OSError):
                return _remove(path, folder=is_folder)
        listed = ", or leave it out of `workdir` with .skyignore" * path.is_relative_to(self._own)
        raise LaunchError(f"{path} exists already, and has been left as it is.", f"choose another path{listed}.")

    def link(self, path: Path, source: Path) -> None:
        """`source` is under `pointers`."""
        if self.is_ours(path) and path.readlink() == source:
            return
        path = self._make_parents(path)
        if self.is_ours(path):
            _remove(path, folder=False)
        elif os.path.lexists(path):
            self._clear(path)
        if self._in_private(path.parent) and self.namespace:
            self.namespace.make_private(path.parent)
        self._note(path, folder=False)
        try:
            path.symlink_to(source)
        except FileExistsError:
            if not self.is_ours(path):  # another host that shares this folder may have been quicker
                raise
        except PermissionError:
            if not sudo("ln", "-sT", source, path):
                raise self._barred(path.parent, "is not writable") from None

    def move(self, source: Path, path: Path, spared: Callable[[Path], bool] = lambda path: False) -> None:
        """Merges real files into a disposable machine, or into our own folder, but for what is `spared` inside."""
        if self.is_ours(path) and not path.is_relative_to(self._own):
            _remove(path, folder=False)
        elif self.is_ours(path):
            return  # another entry is placed inside this one, and may be a bucket
        if source.is_dir() and path.is_dir():
            for child in source.iterdir():
                if not spared(path / child.name):
                    self.move(child, path / child.name, spared)
            return
        if os.path.lexists(path) and source.is_dir() != path.is_dir():
            self._clear(path)
        path = self._make_parents(path)
        try:
            shutil.move(source, path, copy_function=_copy)
        except PermissionError:
            if not sudo("mv", "-fT", source, path):
                raise self._barred(path.parent, "is not writable") from None

    def unlink_all(self, *, but: set[str]) -> None:
        """Removes the links that still lead to us, but for those keys', and the folders that are then empty."""
        for name, is_folder in sorted(self._made.items(), reverse=True):
            path = Path(name)
            ours = self.is_ours(path)
            if is_folder or (ours and path.readlink().relative_to(self.pointers).parts[0] not in but):
                with contextlib.suppress(OSError):
                    _remove(path, folder=is_folder)
                    del self._made[name]


def _copy(source: str, destination: str) -> None:
    """In place, since a pod's file may itself be a mount."""
    shutil.copyfile(source, destination)
    with contextlib.suppress(PermissionError):
        shutil.copymode(source, destination)
