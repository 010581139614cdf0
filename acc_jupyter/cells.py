"""Cells, and the values that go to them and come back."""

import contextvars
import functools
import keyword
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acc_jupyter.display import screen
from acc_jupyter.display.transcript import Transcript
from acc_jupyter.errors import AccError, LinkError, SpecError
from acc_jupyter.link.connection import Call
from acc_jupyter.protocol import messages as m
from acc_jupyter.session import Cargo, Session

LONGEST_CELL = 16 << 20


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise SpecError(f"{name!r} is not a variable's name.", "assign the value to a name, and give that.")


def cargo(values: Mapping[str, object]) -> Cargo:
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
    return Cargo(m.Push(m.Parcel()), packed.write, packed.size)


def unpack(session: Session, outcome: m.Finished, collect: m.Collect) -> dict[str, list[Any]]:
    """Each name's values, by host."""
    from acc_jupyter.protocol.values import Packed, assemble

    parcels = {}
    for host, parcel in outcome.parcels.items():
        with session.opened(parcel) as file:
            parcels[host] = Packed.read(file)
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
    outcome = outcome or session.perform([collect])
    try:
        return unpack(session, outcome, collect)
    except LinkError:
        return unpack(session, session.perform([collect]), collect)


class Result:
    """What a cell printed, by host, and the values that were asked for."""

    def __init__(self, transcript: Transcript, values: dict[str, Any], whole: Callable[[], Transcript]) -> None:
        self.hosts, self.values = transcript.hosts, values
        self._text = None if transcript.cut else dict(transcript.text)
        self._whole = whole

    def _printed(self, name: str) -> list[str]:
        if self._text is None:  # what was too much to show is fetched from the log
            self._text = self._whole().text
        return ["".join(self._text.get((host, name), ())) for host in self.hosts]

    @property
    def stdout(self) -> list[str]:
        return self._printed("stdout")

    @property
    def stderr(self) -> list[str]:
        return self._printed("stderr")

    def __repr__(self) -> str:
        return f"<result from {len(self.hosts)} host{'s' * (len(self.hosts) > 1)}: .stdout, .stderr, .values>"


def in_background(run: Callable[[Callable[[Call], None]], object]) -> None:
    """Returns once the cell has its place in the queue. Its output goes on appearing under the cell that began it."""
    queued = threading.Event()
    early: list[Exception] = []

    def carry_on() -> None:
        try:
            run(lambda call: queued.set())
        except Exception as error:
            if not queued.is_set():
                early.append(error)
            else:
                lines = error._render_traceback_() if isinstance(error, AccError) else [repr(error)]
                screen.notice("\n".join(["The background cell failed.", *lines]))
        finally:
            queued.set()

    threading.Thread(target=contextvars.copy_context().run, args=(carry_on,), daemon=True).start()
    queued.wait()
    if early:
        raise early[0]
