"""Finds what has changed in `workdir` since the hosts were last sent it.

It looks at every file before every cell. A watcher would be quicker, but can report an edit after the cell has run.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pathspec

from acc_jupyter.errors import AccError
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
_Rules = tuple[tuple[str, pathspec.GitIgnoreSpec], ...]


@dataclass(frozen=True)
class Changes:
    entries: list[Entry]
    removed: list[str]
    sent: dict[str, tuple[_Stamp | None, bytes]]
    """What the hosts have once these have arrived."""


def _ignored(name: str, rules: _Rules) -> bool:
    if _NEVER.match_file(name):
        return True
    verdicts = (spec.check_file(name[len(prefix) :]).include for prefix, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


@contextlib.contextmanager
def _naming_unreadable_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AccError(
            f"{error.filename} in `workdir` cannot be read: {error.strerror}.", "list it in .skyignore, or try again."
        ) from None


class Workdir:
    def __init__(self, root: Path, private: Path, notice: Callable[[str], None]) -> None:
        """`private` is our own state folder, which may lie inside and holds keys."""
        self.root, self._private, self._notice = root, str(private.resolve()), notice
        self._sent: dict[str, tuple[_Stamp | None, bytes]] | None = None
        self._verdicts: dict[str, tuple[object, _Rules, dict[str, bool]]] = {}
        self._too_large: set[str] = set()

    def _rules(
        self, prefix: str, entries: dict[str, os.DirEntry[str]], inherited: _Rules
    ) -> tuple[_Rules, dict[str, bool]]:
        texts = [Path(entries[name]).read_text("utf-8-sig", "replace") for name in _IGNORE_FILES if name in entries]
        known = self._verdicts.get(prefix)
        if not known or known[0] != (texts, id(inherited)):
            own = [(prefix, pathspec.GitIgnoreSpec.from_lines(text.splitlines())) for text in texts]
            known = self._verdicts[prefix] = (texts, id(inherited)), (*inherited, *own) if own else inherited, {}
        return known[1], known[2]

    def _walk(
        self, folder: str, prefix: str, inherited: _Rules, above: tuple[str, ...]
    ) -> Iterator[tuple[str, os.stat_result]]:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except FileNotFoundError:
            if prefix:
                return
            raise AccError(
                f"`workdir` {folder} no longer exists.", "restore it, or rerun the launch cell with another."
            ) from None
        if prefix and (folder == self._private or any(sign in entries for sign in _ENVIRONMENT_SIGNS)):
            return
        rules, verdicts = self._rules(prefix, entries, inherited)
        for entry in entries.values():
            is_folder = entry.is_dir()
            name = f"{prefix}{entry.name}/" if is_folder else prefix + entry.name
            if (ignored := verdicts.get(name)) is None:
                ignored = verdicts[name] = _ignored(name, rules)
            if ignored:
                continue
            if is_folder:
                path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if not f"{folder}/".startswith(f"{path}/") and path not in above:  # a link may lead in a circle
                    yield from self._walk(path, name, rules, (*above, folder))
            elif entry.is_file():
                try:
                    yield name, entry.stat()
                except FileNotFoundError:  # an editor's temporary file
                    continue

    def _scan(self) -> dict[str, _Stamp]:
        found, total = {}, 0
        for name, status in self._walk(str(self.root.resolve()), "", (), ()):
            if status.st_size > LARGEST_FILE:
                if name not in self._too_large:
                    self._too_large.add(name)
                    self._notice(
                        f"{name} ({format_bytes(status.st_size)}) is not kept in step: the limit for a file in "
                        f"`workdir` is {format_bytes(LARGEST_FILE)}. %acc_upload sends it."
                    )
                continue
            found[name] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
            total += status.st_size
            if total > MOST_BYTES or len(found) > MOST_FILES:
                raise AccError(
                    f"`workdir` {self.root} holds more than {format_bytes(MOST_BYTES)} or {MOST_FILES:,} files "
                    f"(the count had reached {name}).",
                    "list its large folders in .skyignore, or name a smaller one.",
                )
        return found

    def check(self) -> None:
        """Raises now what the first sync would, before any hardware is paid for."""
        with _naming_unreadable_files():
            self._scan()

    def changes(self, manifest: Callable[[], dict[str, bytes]]) -> Changes:
        """`manifest` asks the hosts what they have, and is needed only once."""
        if self._sent is None:
            self._sent = {name: (None, digest) for name, digest in manifest().items()}
        before, recent = self._sent, time.time_ns() - _CLOCK_GRAIN_NS
        entries, sent = [], {}
        with _naming_unreadable_files():
            for name, stamp in self._scan().items():
                known = before.get(name)
                if known and known[0] == stamp:
                    sent[name] = known
                    continue
                with (self.root / name).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").digest()
                # A second edit within the clock's grain would leave the same stamp, so a fresh one proves nothing.
                sent[name] = (stamp if stamp[1] < recent else None), digest
                if not known or known[1] != digest:
                    entries.append((name, self.root / name))
        return Changes(entries, [name for name in before if name not in sent], sent)

    def arrived(self, changes: Changes) -> None:
        self._sent = changes.sent

    def in_doubt(self, changes: Changes) -> None:
        """Some hosts may have some of these."""
        if self._sent is not None:
            self._sent = self._sent | dict.fromkeys([*dict(changes.entries), *changes.removed], (None, b""))
