"""Lists the local files of one entry of `file_mounts`."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from acc_jupyter.errors import naming_unreadable_files
from acc_jupyter.link import ignores
from acc_jupyter.protocol.archives import Entry


class Sources:
    def __init__(self, paths: Sequence[str], private: Path, *, for_bucket: bool) -> None:
        """One folder gives its contents, and several sources keep their names. `private` holds our keys."""
        self._private, self._for_bucket = private.resolve(), for_bucket
        self.ignored: list[Path] = []
        self.entries: list[Entry] = []
        with naming_unreadable_files("file_mounts"):
            for source in map(Path, paths):
                name = source.name if len(paths) > 1 or (for_bucket and source.is_file()) else "."
                rules = ".skyignore" if (source / ".skyignore").is_file() else ".gitignore"
                found = self._walk(source, rules, (), ())
                self.entries += [(str(name / path.relative_to(source)), path) for path in found]
            stamps = [(name, (status := path.stat()).st_size, status.st_mtime_ns) for name, path in self.entries]
        self.version = hashlib.sha256(ascii(stamps).encode()).hexdigest()[:10]

    def _walk(self, path: Path, ignore_file: str, rules: ignores.Rules, above: tuple[Path, ...]) -> Iterator[Path]:
        if not path.is_dir():
            if not os.access(path, os.R_OK):
                path.open().close()  # for its error
            yield path
        elif (real := path.resolve()) not in (*above, self._private):  # a link may lead in a circle
            yield path
            if (path / ignore_file).is_file():
                rules += ignores.read(path / ignore_file, f"{path}/")
            for child in sorted(path.iterdir()):
                if ignores.match(f"{child}{'/' * child.is_dir()}", rules):
                    self.ignored.append(child)
                elif (child.is_file() or child.is_dir()) and not (self._for_bucket and child.name == ".git"):
                    yield from self._walk(child, ignore_file, rules, (*above, real))
