"""Finds what has changed in `workdir` since the hosts were last sent it.

It looks at every file before every cell. A watcher would be quicker, but can report an edit after the cell has run.
"""

import hashlib
import itertools
import operator
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import pathspec
import tenacity

from acc_jupyter.errors import AccError, naming_unreadable_files
from acc_jupyter.link import ignores
from acc_jupyter.link.ignores import Rules
from acc_jupyter.protocol.archives import Entry
from acc_jupyter.units import format_bytes

MOST_FILES = 50_000
MOST_BYTES = 2 << 30
LARGEST_FILE = 100 << 20
_IGNORE_FILES = (".gitignore", ".skyignore")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_CLUTTER = ".git .hg .svn __pycache__ .ipynb_checkpoints node_modules .*_cache .DS_Store .acc-*.part"
_SETTINGS = ".env .env.* .envrc .ssh .aws .kube .gnupg .netrc .pypirc .git-credentials"
_KEYS = "*.pem *.key *.p12 *.pfx id_rsa* id_dsa* id_ecdsa* id_ed25519*"
_NEVER = pathspec.GitIgnoreSpec.from_lines(f"{_CLUTTER} {_SETTINGS} {_KEYS}".split())
_CLOCK_GRAIN_NS = 2 * 10**9

_Stamp = tuple[int, int, int]
_stamp = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")


@dataclass(frozen=True)
class Changes:
    entries: list[Entry]
    removed: list[str]
    seen: dict[str, tuple[_Stamp | None, bytes]]
    """The files that were read, each with its stamp if that can be trusted to change with it."""


@dataclass(frozen=True)
class _Listing:
    """What is not ignored in one folder. It holds while the folder and its ignore files keep their stamps."""

    basis: dict[str, _Stamp | None]
    inherited: Rules
    rules: Rules
    files: dict[str, bytes]
    """Each by its name in `workdir`, with its name in the folder."""
    folders: dict[str, str]
    """Each by its name in `workdir`, with its path."""


def _settled(stamp: _Stamp) -> _Stamp | None:
    """A second edit within the clock's grain would leave the same stamp, so a fresh one proves nothing."""
    return stamp if stamp[2] < time.time_ns() - _CLOCK_GRAIN_NS else None


def _stamps_in(folder: str, files: Iterable[bytes]) -> list[_Stamp]:
    """From the open folder, so that the system does not follow its whole path again for each file."""
    opened = os.open(folder, os.O_RDONLY)
    try:
        return [_stamp(os.stat(file, dir_fd=opened)) for file in files]
    except OSError as error:
        error.filename = Path(folder, os.fsdecode(error.filename))
        raise
    finally:
        os.close(opened)


def _ignored(name: str, rules: Rules) -> bool:
    return _NEVER.match_file(name) or ignores.match(name, rules)


class Workdir:
    def __init__(self, root: Path, private: Path, notice: Callable[[str], None]) -> None:
        """`private` is our own state folder, which may lie inside and holds keys."""
        self.root, self._private, self._notice = root, str(private.resolve()), notice
        self.synced = 0
        self._digests: dict[str, bytes] | None = None
        self._stamps: dict[str, _Stamp] = {}
        self._listings: dict[str, _Listing] = {}
        self._too_large: set[str] = set()

    def _list(self, folder: str, prefix: str, inherited: Rules) -> _Listing:
        known = self._listings.get(prefix)
        if known and known.inherited == inherited and all(_stamp(os.stat(p)) == s for p, s in known.basis.items()):
            return known
        basis = {folder: _settled(_stamp(os.stat(folder)))}
        entries = {entry.name: entry for entry in os.scandir(folder)}
        rules = inherited
        for file in [entries[name] for name in _IGNORE_FILES if name in entries and entries[name].is_file()]:
            basis[file.path] = _settled(_stamp(file.stat()))
            rules += ignores.read(Path(file), prefix)
        listing = self._listings[prefix] = _Listing(basis, inherited, rules, {}, {})
        if prefix and (folder == self._private or any(sign in entries for sign in _ENVIRONMENT_SIGNS)):
            return listing
        for entry in entries.values():
            name = prefix + entry.name
            if not name.isprintable() and name.encode(errors="replace").decode() != name:
                self._notice(f"{name!r} is not kept in step, since its name is not UTF-8.")
                continue
            if entry.is_dir() and not _ignored(f"{name}/", rules):
                listing.folders[f"{name}/"] = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            elif entry.is_file() and not _ignored(name, rules):
                listing.files[name] = os.fsencode(entry.name)
        return listing

    def _walk(self, folder: str, prefix: str, rules: Rules, above: tuple[str, ...], found: dict[str, _Stamp]) -> None:
        listing = self._list(folder, prefix, rules)
        found.update(zip(listing.files, _stamps_in(folder, listing.files.values()), strict=True))
        if len(found) > MOST_FILES:
            raise self._too_much(f"more than {MOST_FILES:,} files, having reached {prefix or 'its top'}")
        for name, path in listing.folders.items():
            if not f"{folder}/".startswith(f"{path}/") and path not in above:  # a link may lead in a circle
                self._walk(path, name, listing.rules, (*above, folder), found)

    def _too_much(self, what: str) -> AccError:
        return AccError(f"`workdir` {self.root} holds {what}.", "list large folders in .skyignore.")

    @tenacity.retry(  # an editor's temporary file may go between the listing and the look
        retry=tenacity.retry_if_exception_type(FileNotFoundError),
        stop=tenacity.stop_after_attempt(3),
        after=lambda attempt: attempt.args[0]._listings.clear(),
        reraise=True,
    )
    def _scan(self) -> dict[str, _Stamp]:
        found: dict[str, _Stamp] = {}
        self._walk(str(self.root.resolve()), "", (), (), found)
        sizes = list(map(operator.itemgetter(0), found.values()))
        too_large = [name for name in found if found[name][0] > LARGEST_FILE] if max([0, *sizes]) > LARGEST_FILE else []
        left_out = {name: found.pop(name)[0] for name in too_large}
        for name in left_out.keys() - self._too_large:
            self._notice(
                f"{name} ({format_bytes(left_out[name])}) is not kept in step: the limit for a file in "
                f"`workdir` is {format_bytes(LARGEST_FILE)}. %acc_upload sends it."
            )
        self._too_large = set(left_out)
        if sum(sizes) - sum(left_out.values()) > MOST_BYTES:
            raise self._too_much(f"more than {format_bytes(MOST_BYTES)}, such as {max(found, key=found.__getitem__)}")
        return found

    def check(self) -> None:
        """Raises now what the first sync would, before any hardware is paid for."""
        with naming_unreadable_files("workdir"):
            self._scan()

    def forget(self) -> None:
        """Another client has changed the hosts' copy."""
        self._digests, self._stamps = None, {}

    def changes(self, manifest: Callable[[], tuple[int, dict[str, bytes]]]) -> Changes:
        """`manifest` asks the hosts what they have, and is needed only at first."""
        if self._digests is None:
            self.synced, self._digests = manifest()
        seen = {}
        with naming_unreadable_files("workdir"):
            found, stamps = self._scan(), self._stamps
            for name in itertools.compress(found, map(operator.ne, found.values(), map(stamps.get, found))):
                stamp = _settled(found[name])
                with (self.root / name).open("rb") as file:
                    seen[name] = stamp, hashlib.file_digest(file, "sha256").digest()
        entries = [(name, self.root / name) for name, (_, digest) in seen.items() if self._digests.get(name) != digest]
        removed = list(itertools.filterfalse(found.__contains__, self._digests))
        # Until they are known to have arrived, some hosts may have them and others not.
        for name in (*dict(entries), *removed):
            self._digests[name] = b""
            stamps.pop(name, None)
        return Changes(entries, removed, seen)

    def arrived(self, changes: Changes) -> None:
        if self._digests is None:
            return
        for name in changes.removed:
            self._digests.pop(name, None)
        for name, (stamp, digest) in changes.seen.items():
            self._digests[name] = digest
            if stamp:
                self._stamps[name] = stamp
