"""This machine's records of clusters. A record is written before anything is created, and whole or not at all.

Reading and removing need no free space, so a cluster can be found and released when the disk is full.
"""

import contextlib
import getpass
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import platformdirs

from acc_jupyter.errors import AccError
from acc_jupyter.records import VERSION, Record

if TYPE_CHECKING:
    from filelock import FileLock

_SHARED_LOGINS = (
    "admin", "app", "azureuser", "codespace", "debian", "ec2-user", "jovyan", "jupyter", "ray", "root", "runner",
    "sagemaker-user", "ubuntu", "user", "vscode",
)  # fmt: skip
_ENDINGS_KEPT_S = 24 * 3600


class Unreadable(AccError):
    """A record is there, so its cluster may be running, and only the provider's listing can tell."""


class _Newer(Unreadable):
    pass


class _Versioned(msgspec.Struct):
    version: int


class _Identity(msgspec.Struct):
    suffix: str
    version: int = 1


class Ending(msgspec.Struct):
    name: str
    reason: str
    noticed: float
    version: int = 1


def home() -> Path:
    return Path(os.environ.get("ACC_HOME") or platformdirs.user_state_dir("acc_jupyter")).expanduser().absolute()


def config_file() -> Path:
    return (home() if os.environ.get("ACC_HOME") else platformdirs.user_config_path("acc_jupyter")) / "config.yaml"


def owner(*, alone: bool = False) -> str:
    """With `alone`, nothing else tells two people apart, so a login name that many share gets a lasting suffix."""
    if named := os.environ.get("ACC_OWNER") or os.environ.get("JUPYTERHUB_USER"):
        return named
    login = getpass.getuser()
    if not alone or login not in _SHARED_LOGINS:
        return login
    path = home() / "owner.json"
    with _writing():
        if not path.exists():
            _write(path, _Identity(_suffix_on_record(login) or secrets.token_hex(3)))
    try:
        return f"{login}-{msgspec.json.decode(path.read_bytes(), type=_Identity).suffix}"
    except (ValueError, OSError):
        if suffix := _suffix_on_record(login):
            return f"{login}-{suffix}"
        raise AccError(
            f"{path} cannot be read, and it says which clusters are yours.",
            "set ACC_OWNER to the owner in their labels, or if you have none, remove the file.",
        ) from None


def _suffix_on_record(login: str) -> str | None:
    suffixes = (re.fullmatch(f"{login}-([0-9a-f]{{6}})", each) for name in names() for each in _legible(name, "owner"))
    return next((found[1] for found in suffixes if found), None)


def folder(name: str) -> Path:
    path = home() / name
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise AccError(
            f"The state folder {path} cannot be made: {error.strerror}.", "point ACC_HOME elsewhere."
        ) from None
    return path


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AccError(f"{path} cannot be written: {error.strerror}.", "free some space, or move ACC_HOME.") from None


def _write(path: Path, content: msgspec.Struct) -> None:
    with _naming(path), contextlib.ExitStack() as afterwards:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
        afterwards.callback(Path(draft).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)))
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
        with contextlib.suppress(OSError):  # so that the new name outlasts a loss of power, where that can be asked
            afterwards.callback(os.close, parent := os.open(path.parent, os.O_RDONLY))
            os.fsync(parent)


def lock(name: str) -> "FileLock":
    from filelock import FileLock  # here, since most commands only read

    return FileLock(folder("locks") / name)


def launch_lock(name: str) -> "FileLock":
    """Held from the writing of a record until the provider knows of it, when "gone" would be untrue."""
    with _naming(path := folder("locks") / f"{name}.launch"):
        path.touch()
    return lock(path.name)


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    with _naming(home()), lock("records"):
        yield


def _path(name: str) -> Path:
    return home() / "clusters" / f"{name}.json"


def _spare(name: str) -> Path:
    """A second copy, since a damaged record may be all that says in which project or namespace to look."""
    return _path(name).with_suffix(".spare")


def _ending(name: str) -> Path:
    return home() / "ended" / f"{name}.json"


def _read(path: Path) -> Record:
    content = path.read_bytes()
    if msgspec.json.decode(content, type=_Versioned).version > VERSION:
        raise _Newer(f"The record of {path.stem} was written by a newer acc_jupyter.", "upgrade acc_jupyter.")
    return msgspec.json.decode(content, type=Record)


def load(name: str) -> Record | None:
    try:
        return _read(_path(name))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, OSError) as error:
        with contextlib.suppress(ValueError, OSError):
            return _read(_spare(name))
        raise Unreadable(
            f"The record {_path(name)} is damaged ({error}), and its cluster may still be running.",
            f"%acc_down {name} if %acc_status lists it, and otherwise move the file away.",
        ) from None


def _legible(name: str, key: str) -> list[str]:
    """What can still be made out of a key's value, in either copy of a record."""
    found = []
    for path in (_path(name), _spare(name)):
        with contextlib.suppress(OSError):
            found += re.findall(rf'"{key}":\s*"([^"]+)"', path.read_text(errors="replace"))
    return found


def names() -> list[str]:
    return sorted(path.stem for path in (home() / "clusters").glob("*.json"))


def places() -> set[str]:
    """The infra that the records name, even those that cannot be read whole."""
    return {infra for name in names() for infra in _legible(name, "infra")}


def holds(record: Record) -> bool:
    try:
        stored = load(record.name)
    except Unreadable:
        return False
    return stored is not None and stored.id == record.id


def _save(record: Record) -> None:
    folder("clusters")
    _write(_path(record.name), record)
    try:
        _write(_spare(record.name), record)
    except AccError:  # no copy is better than that of an earlier cluster
        _spare(record.name).unlink(missing_ok=True)


def add(record: Record) -> bool:
    """Whether the name was free. A file that cannot be read is never replaced."""
    with _writing():
        if _path(record.name).exists():
            return False
        _save(record)
        forget_ending(record.name)
    return True


def adopt(record: Record) -> None:
    """Record a cluster that a provider has listed, if that can be done. Otherwise the listing finds it again."""
    with contextlib.suppress(AccError):
        add(record)


def update(record: Record) -> None:
    record.creating = False  # a copy that was read meanwhile must not bring that back
    with _writing():
        if holds(record):
            _save(record)


def _stands_for(record: Record) -> bool:
    """Whether the file under its name is of no use once it is gone."""
    try:
        stored = load(record.name)
    except Unreadable as error:
        ids = _legible(record.name, "id")
        return set(ids) == {record.id} if ids else not isinstance(error, _Newer)
    return stored is not None and stored.id == record.id


def remove(record: Record, reason: str = "") -> None:
    """With a reason, for a cluster that ended by itself, which is then remembered for a day if there is room."""
    if not _stands_for(record):  # the lock's own file may need room
        return
    with _writing():
        if _stands_for(record):
            _spare(record.name).unlink(missing_ok=True)
            _path(record.name).unlink()
            if reason:
                with contextlib.suppress(AccError):
                    folder("ended")
                    _write(_ending(record.name), Ending(record.name, reason, time.time()))


def endings() -> list[Ending]:
    found = []
    for path in sorted((home() / "ended").glob("*.json")):
        try:
            ending = msgspec.json.decode(path.read_bytes(), type=Ending)
        except (ValueError, OSError):
            continue
        if time.time() - ending.noticed < _ENDINGS_KEPT_S:
            found.append(ending)
        else:
            path.unlink(missing_ok=True)
    return found


def forget_ending(name: str) -> bool:
    known = _ending(name).exists()
    _ending(name).unlink(missing_ok=True)
    return known
