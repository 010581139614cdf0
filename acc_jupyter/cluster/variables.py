"""The values that go to the hosts and come back."""

import functools
import keyword
from collections.abc import Mapping, Sequence
from typing import Any

from acc_jupyter.errors import AccError, CutShort, SpecError
from acc_jupyter.protocol import messages as m
from acc_jupyter.session import Cargo, Session


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise SpecError(f"{name!r} is not a variable's name.", "assign the value to a name, and give that.")


def cargo(values: Mapping[str, object], *, copy: bool = False) -> Cargo:
    """Without `copy`, arrays are read when they are sent, so the caller must wait for that."""
    from acc_jupyter.protocol.values import Packed

    check_names(list(values))
    packed = Packed()
    try:
        packed.add("", dict(values))
    except Exception as error:
        raise AccError(
            f"{', '.join(values)} cannot be sent: {type(error).__name__}: {error}",
            "send the data inside it, or build it in a remote cell.",
        ) from None
    if copy:
        packed.detach()
    return Cargo(m.Push(m.Parcel()), packed.write, packed.size)


def unpack(session: Session, outcome: m.Finished, collect: m.Collect) -> dict[str, list[Any]]:
    """Each name's values, by host."""
    from acc_jupyter.protocol.values import Packed, assemble

    parcels = session.receive(outcome.parcels, Packed.read)
    shards = [shard for packed in parcels.values() for shard in packed.load("")]
    whole = functools.cache(lambda label: assemble(label, shards))
    values = {}
    for name in collect.names:
        try:
            values[name] = [parcels[host].load(name, whole) for host in collect.hosts]
        except AccError:
            raise
        except Exception as error:
            raise AccError(
                f"{name} cannot be rebuilt in this notebook: {type(error).__name__}: {error}",
                "install the same packages here, or pull plain arrays.",
            ) from None
    return values


def pull(session: Session, collect: m.Collect, outcome: m.Finished | None = None) -> dict[str, list[Any]]:
    """`outcome` is that of a request which has already collected them."""
    import tenacity

    for attempt in tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(CutShort),
        stop=tenacity.stop_after_attempt(3),
        reraise=True,
    ):
        with attempt:
            collected, outcome = outcome or session.perform([collect]), None
            values = unpack(session, collected, collect)
    return values
