"""How a cluster is named and described on the provider's side, so that it can be found without local state."""

import hashlib
import re

import msgspec

from acc_jupyter.errors import SpecError
from acc_jupyter.records import Record

ID, NAME, OWNER = "acc-id", "acc-name", "acc-owner"


def _slug(text: str, *, unique_to: str) -> str:
    """Valid as a label on every cloud, and never a wildcard in a filter."""
    words = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:40].rstrip("-")
    return f"{words}-{hashlib.sha256(unique_to.encode()).hexdigest()[:8]}".lstrip("-")


def owner_label(owner: str) -> str:
    return _slug(owner, unique_to=owner)


def resource_name(record: Record) -> str:
    """The same for each cluster of one owner and name, so that creating it claims the name."""
    return "acc-" + _slug(record.name, unique_to=f"{record.owner}/{record.name}")


def labels(record: Record) -> dict[str, str]:
    return {ID: record.id, NAME: record.name.replace(".", "-"), OWNER: owner_label(record.owner)}


def name_taken(record: Record) -> SpecError:
    return SpecError(
        f"Another cluster of yours on {record.infra} is already called {record.name}.",
        f"use it with `%acc_attach {record.name}`, release it with `acc down {record.name}`, or choose another name.",
    )


def publish(record: Record) -> str:
    """The record without what is secret or means something only on this computer."""
    place = {name: value for name, value in record.place.items() if name not in ("envs", "profile")}
    return msgspec.json.encode(msgspec.structs.replace(record, key="", workdir=None, place=place)).decode()


def recover(published: str, owner: str) -> Record | None:
    """None if it is another's, or no record. Others may have edited it, and its id becomes part of paths."""
    try:
        record = msgspec.json.decode(published, type=Record)
    except msgspec.DecodeError:
        return None
    return record if record.owner == owner and re.fullmatch(r"[\w-]+", record.id) else None
