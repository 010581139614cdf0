"""The digest of every file in `workdir`.

It looks at every file before every cell. A watcher would be quicker, but can report an edit after the cell has run.
Only files with new stamps are read, and a large index is saved so that the next process need not read them either.
"""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from acc_jupyter.errors import AccError, naming_unreadable_files
from acc_jupyter.link import listings
from acc_jupyter.link.ignores import Rules
from acc_jupyter.link.listings import Listing, Stamp
from acc_jupyter.protocol import archives
from acc_jupyter.units import format_bytes

MOST_FILES = 50_000
MOST_BYTES = 2 << 30
LARGEST_FILE = 100 << 20
_VERSION = 1
"""In the saved file's name."""
_KEPT_S = 7 * 24 * 3600
_WORTH_SAVING = 4 << 20
"""Bytes that have been read, with each file counted as `_FILE_COST` more."""
_FILE_COST = 16 << 10


class _Folder(msgspec.Struct, array_like=True):
    listing: Listing
    stamps: list[Stamp | None]
    """Of the listing's files. Where one is `None`, the file must be read again."""
    size: int
    too_large: dict[str, int]
    digests: dict[str, bytes] | None = None
    """`None` until its files have been read."""


def _sized(listing: Listing, stamps: list[Stamp]) -> _Folder:
    sizes = {name: stamp[0] for name, stamp in zip(listing.files, stamps, strict=True)}
    too_large = {name: size for name, size in sizes.items() if size > LARGEST_FILE}
    return _Folder(
        listing, list(map(listings.settled, stamps)), sum(sizes.values()) - sum(too_large.values()), too_large
    )


class Index:
    def __init__(self, root: Path, private: Path, notice: Callable[[str], None]) -> None:
        """`private` is our own state folder, which may lie inside and holds keys."""
        self._root, self._private, self._notice = root, private.resolve(), notice
        self._file = private / "indexes" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}.{_VERSION}"
        self._folders: dict[str, _Folder] = {}
        self._too_large: set[str] = set()
        self._files = self._unsaved = 0
        self._lock = threading.Lock()

    def _walk(
        self, path: str, prefix: str, inherited: Rules, relist: bool, above: tuple[str, ...], found: dict[str, _Folder]
    ) -> None:
        known = self._folders.get(prefix)
        if known and not relist and known.listing.holds_for(path):
            listing = known.listing
        else:
            listing = listings.list_folder(path, prefix, inherited, str(self._private), self._notice)
            relist = relist or not known or known.listing.rules != listing.rules
        self._files += len(listing.files)
        if self._files > MOST_FILES:
            raise self._too_much(f"more than {MOST_FILES:,} files, having reached {prefix or 'its top'}")
        stamps = listing.stamps()
        if (
            known
            and known.stamps == stamps
            and (known.listing is listing or [*known.listing.files] == [*listing.files])
        ):
            found[prefix] = known if known.listing is listing else msgspec.structs.replace(known, listing=listing)
        else:
            found[prefix] = _sized(listing, stamps)
        for name, inner in listing.folders.items():
            if not f"{path}/".startswith(f"{inner}/") and inner not in above:  # a link may lead in a circle
                try:
                    self._walk(inner, name, inherited + listing.rules, relist, (*above, path), found)
                except FileNotFoundError:
                    if Path(inner).exists():  # otherwise it has just been removed
                        raise

    def _too_much(self, what: str) -> AccError:
        return AccError(f"`workdir` {self._root} holds {what}.", "list large folders in .skyignore.")

    def _survey(self, *, relist: bool) -> dict[str, _Folder]:
        """The folders as they are now. Those that have changed have no digests yet."""
        found: dict[str, _Folder] = {}
        self._files = 0
        self._walk(str(self._root.resolve()), "", (), relist, (), found)
        too_large = {name: size for folder in found.values() for name, size in folder.too_large.items()}
        for name in too_large.keys() - self._too_large:
            self._notice(
                f"{name} ({format_bytes(too_large[name])}) is not kept in step: the limit for a file in "
                f"`workdir` is {format_bytes(LARGEST_FILE)}. %acc_upload sends it."
            )
        self._too_large = set(too_large)
        if sum(folder.size for folder in found.values()) > MOST_BYTES:
            fullest = max(found, key=lambda prefix: found[prefix].size)
            raise self._too_much(f"more than {format_bytes(MOST_BYTES)}, most of all in {fullest or 'its top'}")
        return found

    def check(self) -> None:
        """Raises now what the first sync would, before any hardware is paid for."""
        with naming_unreadable_files("workdir"):
            self._survey(relist=True)

    def _read(self, folder: _Folder, earlier: _Folder | None) -> dict[str, bytes]:
        stamps = dict(zip(earlier.listing.files, earlier.stamps, strict=True)) if earlier else {}
        known, digests = (earlier and earlier.digests) or {}, {}
        for at, (name, stamp) in enumerate(zip(folder.listing.files, folder.stamps, strict=True)):
            if stamp and stamp == stamps.get(name) and name in known:
                digests[name] = known[name]
            elif name not in folder.too_large:
                try:
                    with (self._root / name).open("rb") as file:
                        digests[name] = hashlib.file_digest(file, "sha256").digest()
                    self._unsaved += _FILE_COST + stamp[0] if stamp else 0
                except FileNotFoundError:
                    folder.stamps[at] = listings.GONE
        return digests

    def _load(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._folders = msgspec.msgpack.decode(self._file.read_bytes(), type=dict[str, _Folder])

    def _save(self) -> None:
        """It only saves time, so neither a full disk nor a file from the year 1601 is a failure."""
        with contextlib.suppress(OSError, ValueError, OverflowError):
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            archives.save(msgspec.msgpack.encode(self._folders), self._file)
            for other in self._file.parent.iterdir():
                if time.time() - other.stat().st_mtime > _KEPT_S:
                    other.unlink()
        self._unsaved = 0

    def digests(self) -> dict[str, bytes]:
        digests: dict[str, bytes] = {}
        with self._lock, naming_unreadable_files("workdir"):
            if first := not self._folders:
                self._load()
            # Saved listings are not relied on, since on some mounts a folder's times never change.
            found = self._survey(relist=first)
            for prefix, folder in found.items():
                if folder.digests is None:
                    folder.digests = self._read(folder, self._folders.get(prefix))
                digests |= folder.digests
            self._folders = found
            if self._unsaved > _WORTH_SAVING:
                self._save()
        return digests
