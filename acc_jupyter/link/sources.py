"""Lists the local files of one entry of `file_mounts`."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pathspec

from acc_jupyter.errors import SpecError
from acc_jupyter.protocol.archives import Entry

_Rules = tuple[tuple[Path, pathspec.GitIgnoreSpec], ...]


def _read_rules(file: Path) -> _Rules:
    patterns: list[Any] = []
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else ():
        with contextlib.suppress(ValueError, re.error):
            patterns += pathspec.GitIgnoreSpec.from_lines([line]).patterns
    return ((file.parent, pathspec.GitIgnoreSpec(patterns)),) if patterns else ()


def _ignored(path: Path, rules: _Rules) -> bool:
    slash = "/" * path.is_dir()
    verdicts = (spec.check_file(f"{path.relative_to(base)}{slash}").include for base, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


class Sources:
    def __init__(self, paths: Sequence[str], private: Path, *, for_bucket: bool) -> None:
        """One folder gives its contents, and several sources keep their names. `private` holds our keys."""
        self._private, self._for_bucket = private.resolve(), for_bucket
        self.ignored: list[Path] = []
        self.entries: list[Entry] = []
        try:
            for source in map(Path, paths):
                name = source.name if len(paths) > 1 or (for_bucket and source.is_file()) else "."
                rules = ".skyignore" if (source / ".skyignore").is_file() else ".gitignore"
                found = self._walk(source, rules, (), ())
                self.entries += [(str(name / path.relative_to(source)), path) for path in found]
            stamps = [(name, (status := path.stat()).st_size, status.st_mtime_ns) for name, path in self.entries]
        except OSError as error:
            raise SpecError(
                f"{error.filename} in `file_mounts` cannot be read: {error.strerror}.",
                "restore it, or list it in .skyignore.",
            ) from None
        self.version = hashlib.sha256(ascii(stamps).encode()).hexdigest()[:10]

    def _walk(self, path: Path, ignore_file: str, rules: _Rules, above: tuple[Path, ...]) -> Iterator[Path]:
        if not path.is_dir():
            if not os.access(path, os.R_OK):
                path.open().close()  # for its error
            yield path
        elif (real := path.resolve()) not in (*above, self._private):  # a link may lead in a circle
            yield path
            rules += _read_rules(path / ignore_file)
            for child in sorted(path.iterdir()):
                if _ignored(child, rules):
                    self.ignored.append(child)
                elif (child.is_file() or child.is_dir()) and not (self._for_bucket and child.name == ".git"):
                    yield from self._walk(child, ignore_file, rules, (*above, real))
