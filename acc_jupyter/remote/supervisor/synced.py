"""The files that a host was sent, as it wrote them. On disk, for a host that is stopped and started again."""

from pathlib import Path

import msgspec

from acc_jupyter.protocol import archives

Stamp = tuple[int, int] | None
Written = tuple[Stamp, bytes]
_MOST_RECENT = 500


class Synced:
    """Recent changes are saved apart, so that one edit does not cost a list of every file."""

    def __init__(self, file: Path) -> None:
        self._file, self._recent_file = file, file.with_suffix(".recent")
        self.files: dict[str, Written] = {}
        self._recent: dict[str, Written | None] = {}
        if file.exists():
            self.files = msgspec.msgpack.decode(file.read_bytes(), type=dict[str, Written])
        if self._recent_file.exists():
            recent = msgspec.msgpack.decode(self._recent_file.read_bytes(), type=dict[str, Written | None])
            for name, written in recent.items():
                self.note(name, written)

    def note(self, name: str, written: Written | None) -> None:
        self._recent[name] = written
        if written:
            self.files[name] = written
        else:
            self.files.pop(name, None)

    def save(self) -> None:
        """In this order, so that a crash between any two steps leaves nothing older over the whole list."""
        archives.save(msgspec.msgpack.encode(self._recent), self._recent_file)
        if len(self._recent) > _MOST_RECENT:
            archives.save(msgspec.msgpack.encode(self.files), self._file)
            self._recent_file.unlink()
            self._recent = {}
