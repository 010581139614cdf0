"""A host's copy of `workdir`. It knows which files it wrote, and touches no others."""

import contextlib
import hashlib
import importlib.util
import os
import pickle
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from acc_jupyter.protocol import archives
from acc_jupyter.remote.files import removal
from acc_jupyter.remote.supervisor.synced import Stamp, Synced, Written


def _stamp(path: Path) -> Stamp:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_mtime_ns, status.st_size


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _tree(root: Path) -> list[str]:
    """Each folder before what is in it. What the user has mounted there is not ours to move."""
    mounts, paths = removal.mounts_under(root), []
    for top, *names in os.walk(root):
        for each in names:
            each[:] = [name for name in each if not mounts or Path(top, name) not in mounts]
            paths += [Path(top, name) for name in each]
    return [path.relative_to(root).as_posix() for path in paths if "__pycache__" not in path.parts]


def _given(snapshot: Path) -> Path:
    return snapshot.with_name(f"{snapshot.name}.given")


class WorkFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._synced = Synced(root.with_name("synced"))
        self._written: Mapping[str, Written] = self._synced.files

    def manifest(self) -> dict[str, bytes]:
        return {name: digest for name, (_, digest) in self._written.items()}

    def _is_inside(self, name: str) -> bool:
        """And not beyond a link, perhaps in a bucket."""
        return not any((self.root / folder).is_symlink() for folder in Path(name).parents[:-1])

    def _is_ours(self, name: str) -> bool:
        if not self._is_inside(name):
            return False
        stamp = _stamp(self.root / name)
        return stamp is None or (name in self._written and self._written[name][0] == stamp)

    def _forget_bytecode(self, path: Path) -> None:
        # Python would take it for current after an edit that keeps the size, within the same second.
        if path.suffix == ".py":
            for cached in Path(importlib.util.cache_from_source(str(path))).parent.glob(f"{path.stem}.*.pyc"):
                cached.unlink()

    def apply(self, archive: IO[bytes], removed: Iterable[str]) -> tuple[list[str], list[str]]:
        """Returns the paths that changed, and the names that were left alone because the host has its own."""
        changed, kept = [], []
        for name in removed:
            if name in self._written and self._is_ours(name):
                path = self.root / name
                path.unlink(missing_ok=True)
                self._forget_bytecode(path)
                changed.append(str(path))
            self._synced.note(name, None)
        incoming = self.root.with_name("incoming")
        for path, content, mode in archives.members(archive, self.root):
            name = path.relative_to(self.root).as_posix()
            assert content is not None
            archives.place(content, incoming, mode)
            digest = _digest(incoming)
            if self._is_ours(name):
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    incoming.replace(path)
                except (FileExistsError, NotADirectoryError):
                    kept.append(name)
                    continue
                self._forget_bytecode(path)
                changed.append(str(path))
            elif not path.is_file() or _digest(path) != digest:
                kept.append(name)
                continue
            self._synced.note(name, (_stamp(path), digest))
        self._synced.save()
        return changed, kept

    def adopt(self, uploaded: Iterable[Path]) -> list[str]:
        """An upload over a synced file puts it back in step. Returns the paths of Python modules."""
        modules = []
        for path in uploaded:
            if path.is_relative_to(self.root) and path.is_file():
                if (name := path.relative_to(self.root).as_posix()) in self._written:
                    self._synced.note(name, (_stamp(path), _digest(path)))
                if path.suffix == ".py":
                    self._forget_bytecode(path)
                    modules.append(str(path))
        return modules

    def snapshot(self, target: Path) -> None:
        """A sync replaces files and never edits them, so hard links keep them as they are now."""
        target.mkdir(parents=True, exist_ok=True)
        for name in self._written:
            if (self.root / name).is_file() and self._is_inside(name):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).hardlink_to(self.root / name)

    def lend(self, snapshot: Path) -> None:
        """As its job starts, add what the host itself has written, such as checkpoints and what `setup` made."""
        for name in _tree(self.root):
            path, copy = self.root / name, snapshot / name
            with contextlib.suppress(FileExistsError, FileNotFoundError, NotADirectoryError):
                if _is_folder(path):
                    copy.mkdir()
                elif not (name in self._written and self._is_ours(name)):
                    copy.unlink(missing_ok=True)
                    os.link(path, copy, follow_symlinks=False)
        for path in removal.mounts_under(self.root):
            with contextlib.suppress(OSError):
                (snapshot / path.relative_to(self.root)).symlink_to(path)
        given = {name: _stamp(snapshot / name) for name in _tree(snapshot) if not _is_folder(snapshot / name)}
        # On disk, so that a job's files are taken back even if the host is stopped under it.
        archives.save(pickle.dumps(given), _given(snapshot))

    def _take_entry(self, snapshot: Path, name: str) -> None:
        if _is_folder(snapshot / name):
            (self.root / name).mkdir(exist_ok=True)
        else:
            # A job may have put a folder in place of a bucket's link. Its files still go to the bucket.
            move = os.replace if self._is_inside(name) else shutil.copyfile
            move(snapshot / name, self.root / name)

    def take_back(self, snapshot: Path) -> list[str]:
        """Do in the work folder what a job did in its snapshot, and remove that. Returns what was put aside."""
        aside = []
        if _given(snapshot).exists():
            given = pickle.loads(_given(snapshot).read_bytes())
            for name, stamp in given.items():
                now_a_folder = _is_folder(snapshot / name) and not (self.root / name).is_symlink()
                gone = _stamp(snapshot / name) is None or now_a_folder
                if gone and name not in self._written and _stamp(self.root / name) == stamp:
                    (self.root / name).unlink()
            for name in _tree(snapshot):
                try:
                    if _stamp(snapshot / name) != given.get(name):
                        self._take_entry(snapshot, name)
                except OSError:  # such as a link where the work folder has a folder
                    if not _is_folder(snapshot / name):
                        aside.append(f"{snapshot.name}/{name}")
                        (self.root / aside[-1]).parent.mkdir(parents=True, exist_ok=True)
                        (snapshot / name).replace(self.root / aside[-1])
            _given(snapshot).unlink()
        removal.remove(snapshot)
        return aside
