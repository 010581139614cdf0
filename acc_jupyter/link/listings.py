"""What is not ignored in one folder of `workdir`, and the stamps that tell whether it has changed."""

import fnmatch
import operator
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from acc_jupyter.link import ignores
from acc_jupyter.link.ignores import Rules

_IGNORE_FILES = (".gitignore", ".skyignore")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_CLUTTER = ".git .hg .svn __pycache__ .ipynb_checkpoints node_modules .*_cache .DS_Store .acc-*.part"
_SETTINGS = ".env .env.* .envrc .ssh .aws .kube .gnupg .netrc .pypirc .git-credentials"
_KEYS = "*.pem *.key *.p12 *.pfx id_rsa* id_dsa* id_ecdsa* id_ed25519*"
_NEVER = re.compile("|".join(map(fnmatch.translate, f"{_CLUTTER} {_SETTINGS} {_KEYS}".split())))
_CLOCK_GRAIN_NS = 2 * 10**9

Stamp = tuple[int, int, int, int]
GONE: Stamp = (0, 0, 0, 0)
_stamp = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


def settled(stamp: Stamp) -> Stamp | None:
    """A second edit within the clock's grain would leave the same stamp, so a fresh one proves nothing."""
    return stamp if stamp[2] < time.time_ns() - _CLOCK_GRAIN_NS else None


class Listing(msgspec.Struct, array_like=True):
    path: str
    basis: dict[str, Stamp | None]
    """It holds while the folder and its ignore files keep these stamps."""
    rules: Rules = ()
    """The folder's own."""
    files: dict[str, bytes] = {}
    """Each by its name in `workdir`, with its name in the folder."""
    folders: dict[str, str] = {}
    """Each by its name in `workdir`, with its path."""

    def holds_for(self, path: str) -> bool:
        try:
            return path == self.path and all(_stamp(os.stat(each)) == stamp for each, stamp in self.basis.items())
        except FileNotFoundError:
            return False

    def stamps(self) -> list[Stamp]:
        """From the open folder, so that the system does not follow its whole path again for each file."""
        opened, stamps = os.open(self.path, os.O_RDONLY), []
        try:
            for file in self.files.values():
                try:
                    stamps.append(_stamp(os.stat(file, dir_fd=opened)))
                except FileNotFoundError:  # an editor's temporary file
                    stamps.append(GONE)
        except OSError as error:
            error.filename = Path(self.path, os.fsdecode(error.filename))
            raise
        finally:
            os.close(opened)
        return stamps


def list_folder(path: str, prefix: str, inherited: Rules, private: str, notice: Callable[[str], None]) -> Listing:
    listing = Listing(path, {path: settled(_stamp(os.stat(path)))})
    entries = {entry.name: entry for entry in os.scandir(path)}
    if prefix and (path == private or any(sign in entries for sign in _ENVIRONMENT_SIGNS)):
        return listing
    for file in [entries[name] for name in _IGNORE_FILES if name in entries and entries[name].is_file()]:
        listing.basis[file.path] = settled(_stamp(file.stat()))
        listing.rules += ignores.read(Path(file), prefix)
    rules = inherited + listing.rules
    for entry in entries.values():
        name = prefix + entry.name + "/" * entry.is_dir()
        if _NEVER.match(entry.name) or (rules and ignores.match(name, rules)):
            continue
        if entry.is_symlink():
            listing.basis[path] = None  # where it leads can change, and leave no trace here
        if not name.isprintable() and name.encode(errors="replace").decode() != name:
            notice(f"{name!r} is not kept in step, since its name is not UTF-8.")
        elif entry.is_file():
            listing.files[name] = os.fsencode(entry.name)
        elif entry.is_dir():
            listing.folders[name] = os.path.realpath(entry) if entry.is_symlink() else entry.path
    return listing
