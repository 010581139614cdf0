"""Finds what has changed in `workdir` since the hosts were last sent it."""

import itertools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from acc_jupyter import threads
from acc_jupyter.link.index import Index
from acc_jupyter.protocol.archives import Entry


class Changes(NamedTuple):
    entries: list[Entry]
    digests: dict[str, bytes]
    """Of the entries."""
    removed: list[str]


class Workdir:
    def __init__(self, root: Path, private: Path, notice: Callable[[str], None]) -> None:
        self.root, self._index = root, Index(root, private, notice)
        self.synced = 0
        self._on_hosts: dict[str, bytes] | None = None

    def forget(self) -> None:
        """Another client has changed the hosts' copy."""
        self._on_hosts = None

    def changes(self, manifest: Callable[[], tuple[int, dict[str, bytes]]]) -> Changes:
        """`manifest` asks the hosts what they have, and is needed only at first."""
        if (there := self._on_hosts) is None:
            asked = threads.start(manifest)
            here = self._index.digests()
            self.synced, there = asked.result()
            self._on_hosts = there
        else:
            here = self._index.digests()
        changed = dict(itertools.compress(here.items(), map(operator.ne, here.values(), map(there.get, here))))
        # Until they are known to have arrived, some hosts may have them and others not.
        there |= dict.fromkeys(changed, b"")
        removed = list(there.keys() - here.keys()) if len(there) > len(here) else []
        there |= dict.fromkeys(removed, b"")
        return Changes([(name, self.root / name) for name in changed], changed, removed)

    def arrived(self, changes: Changes) -> None:
        if (there := self._on_hosts) is not None:
            there |= changes.digests
            for name in changes.removed:
                there.pop(name, None)
