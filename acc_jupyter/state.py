"""This machine's records of clusters. A record is written before anything is created, and whole or not at all."""

import getpass
import os
import secrets
import tempfile
import time
from pathlib import Path

import filelock
import msgspec
import platformdirs

from acc_jupyter.errors import AccError
from acc_jupyter.records import VERSION, Record

_SHARED_LOGINS = (
    "admin", "app", "azureuser", "codespace", "debian", "ec2-user", "jovyan", "jupyter", "ray", "root", "runner",
    "sagemaker-user", "ubuntu", "user", "vscode",
)  # fmt: skip
_ENDINGS_KEPT_S = 24 * 3600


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
    with _writing():
        if not (path := home() / "owner.json").exists():
            _write(path, _Identity(secrets.token_hex(3)))
        return f"{login}-{msgspec.json.decode(path.read_bytes(), type=_Identity).suffix}"


def folder(name: str) -> Path:
    path = home() / name
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise AccError(
            f"The state folder {path} cannot be made: {error.strerror}.", "point ACC_HOME elsewhere."
        ) from None
    return path


def _write(path: Path, content: msgspec.Struct) -> None:
    descriptor, draft = -1, ""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)))
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    except OSError as error:
        if draft:
            Path(draft).unlink(missing_ok=True)
        raise AccError(f"{path} cannot be written: {error.strerror}.", "free some space, or move ACC_HOME.") from None


def launch_lock(name: str) -> filelock.FileLock:
    """Held from the writing of a record until the provider knows of it, when "gone" would be untrue."""
    return filelock.FileLock(folder("locks") / f"{name}.launch")


def _path(name: str) -> Path:
    return folder("clusters") / f"{name}.json"


def _writing() -> filelock.FileLock:
    return filelock.FileLock(folder("locks") / "records")


def load(name: str) -> Record | None:
    path = _path(name)
    try:
        content = path.read_bytes()
        if msgspec.json.decode(content, type=_Versioned).version > VERSION:
            raise AccError(f"The record of {name} was written by a newer acc_jupyter.", "upgrade acc_jupyter.")
        return msgspec.json.decode(content, type=Record)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AccError(
            f"The record {path} is damaged ({error}), and its cluster may still be running.",
            "move the file away. %acc_status then finds the cluster where it runs.",
        ) from None


def names() -> list[str]:
    return sorted(path.stem for path in folder("clusters").glob("*.json"))


def holds(record: Record) -> bool:
    try:
        stored = load(record.name)
    except AccError:  # a file that cannot be read is never replaced or removed
        return False
    return stored is not None and stored.id == record.id


def add(record: Record) -> bool:
    """Whether the name was free."""
    with _writing():
        if _path(record.name).exists():
            return False
        _write(_path(record.name), record)
        (folder("ended") / f"{record.name}.json").unlink(missing_ok=True)
    return True


def update(record: Record) -> None:
    with _writing():
        if holds(record):
            _write(_path(record.name), record)


def remove(record: Record, reason: str = "") -> None:
    """With a reason, for a cluster that ended by itself, which is then remembered for a day."""
    with _writing():
        if holds(record):
            _path(record.name).unlink()
            if reason:
                _write(folder("ended") / f"{record.name}.json", Ending(record.name, reason, time.time()))


def endings() -> list[Ending]:
    found = []
    for path in sorted(folder("ended").glob("*.json")):
        try:
            ending = msgspec.json.decode(path.read_bytes(), type=Ending)
        except (msgspec.DecodeError, OSError):
            continue
        if time.time() - ending.noticed < _ENDINGS_KEPT_S:
            found.append(ending)
        else:
            path.unlink(missing_ok=True)
    return found


def forget_ending(name: str) -> bool:
    known = (path := folder("ended") / f"{name}.json").exists()
    path.unlink(missing_ok=True)
    return known
