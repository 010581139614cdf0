"""Files and folders as tar streams, unpacked so that no file is ever seen half written."""

import contextlib
import os
import secrets
import shutil
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from acc_jupyter.errors import AccError
from acc_jupyter.protocol.streams import CHUNK_BYTES

Entry = tuple[str, Path]


def tree(source: Path) -> list[Entry]:
    """A file or folder, with its own name as `.`. Links to files are followed, since they would mean nothing there."""
    if not source.exists():
        raise AccError(f"There is no file or folder {source}.", "check the path.")
    inside = sorted(source.rglob("*")) if source.is_dir() else []
    return [
        (path.relative_to(source).as_posix(), path) for path in (source, *inside) if path.is_file() or path.is_dir()
    ]


def size_of(entries: Iterable[Entry]) -> int:
    return sum(path.stat().st_size + 2 * tarfile.BLOCKSIZE for _, path in entries)


def write(entries: Iterable[Entry], file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w|", bufsize=CHUNK_BYTES, dereference=True) as tar:
        tar.copybufsize = CHUNK_BYTES  # type: ignore[attr-defined]
        for name, path in entries:
            tar.add(path, name, recursive=False)


class _Prompt:
    """Gives what has arrived, since tar asks for more than the stream may hold."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read1  # type: ignore[attr-defined]


def members(file: IO[bytes], root: Path) -> Iterator[tuple[Path, IO[bytes] | None, int]]:
    """Each member's place under `root`, its content (none for a folder) and its mode."""
    with tarfile.open(fileobj=_Prompt(file), mode="r|", bufsize=CHUNK_BYTES) as tar:  # type: ignore[call-overload]
        for member in tar:
            name = Path(member.name)
            if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                raise AccError(f"The archive holds {member.name!r}, which is no plain file in it.", "try again.")
            yield root / name, tar.extractfile(member), member.mode


@contextlib.contextmanager
def replacing(target: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A file that takes the target's place once it is whole."""
    partial = target.with_name(f".acc-{secrets.token_hex(4)}.part")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777 | 0o600), "wb") as file:  # noqa: PTH123
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save(content: bytes, target: Path, mode: int = 0o600) -> None:
    with replacing(target, mode) as file:
        file.write(content)


def place(content: IO[bytes], target: Path, mode: int) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target, mode) as file:
        shutil.copyfileobj(content, file, CHUNK_BYTES)


def unpack(file: IO[bytes], name: str, destination: Path, *, into: bool) -> Path:
    """Unpack a `tree` as `destination`, or inside it if `into` or if the tree is one file and that is a folder."""
    root = destination / name if into else destination
    for target, content, mode in members(file, root):
        if content is None:
            target.mkdir(parents=True, exist_ok=True)
        else:
            if target == destination and target.is_dir():
                root = target = target / name
            place(content, target, mode)
    return root
