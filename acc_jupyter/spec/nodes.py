"""Values that remember where they were written, and are given a type only by the key that holds them."""

import dataclasses
import datetime
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping, Set
from typing import TypeVar

from acc_jupyter.errors import SpecError, did_you_mean
from acc_jupyter.spec.models import Infra

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 20_000
NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, repr=False)  # The value may be a secret.
class Node:
    value: "str | bool | list[Node] | dict[str, Node] | None"
    where: str = ""
    """`Line 3`, `task.yaml, line 3`, or nothing for a Python value."""
    key: str = "the spec"
    plain: bool = False
    """Unquoted text, to which YAML itself might give a type."""
    final: bool = False
    """Variables are not to be substituted in it."""

    def error(self, cause: str, next_step: str) -> SpecError:
        # A key that is quoted back may hold line breaks or a terminal's escapes.
        cause, next_step = (
            "".join(c if c.isprintable() else repr(c)[1:-1] for c in text) for text in (cause, next_step)
        )
        return SpecError(f"{self.where}: {cause}" if self.where else cause, next_step)

    def holding(self, value: "str | list[Node] | dict[str, Node] | None") -> "Node":
        return dataclasses.replace(self, value=value)

    def locate(self, check: Callable[[], _T]) -> _T:
        """Run a check that knows nothing of lines, and add this one to its complaint."""
        try:
            return check()
        except SpecError as error:
            cause, next_step = error.cause, error.next_step
        raise self.error(cause, next_step)

    def parsed(self, parse: Callable[[str], _T]) -> _T:
        text = self.text()
        return self.locate(lambda: parse(text))

    def verbatim(self) -> str:
        if isinstance(self.value, list | dict):
            raise self.error(
                f"{self.key} takes one value, not a {'list' if isinstance(self.value, list) else 'mapping'}.",
                "if it is text that contains ': ' or brackets, put it in quotes.",
            )
        if isinstance(self.value, bool):
            return str(self.value).lower()
        text = "" if self.value is None else str(self.value)
        if re.search("[\0\ud800-\udfff]", text):
            raise self.error(f"{self.key} contains a character that cannot be sent to a host.", "remove it.")
        return text

    def text(self) -> str:
        return self.verbatim().strip()

    def is_boolean_word(self) -> bool:
        return not isinstance(self.value, list | dict) and self.text().isalpha() and self.text().lower() in _BOOLEANS

    def boolean(self) -> bool:
        word = self.text().lower()
        if word not in _BOOLEANS:
            raise self.wrong("true or false", did_you_mean(word, ["true", "false"]))
        return _BOOLEANS[word]

    def count(self) -> int:
        digits = re.fullmatch(r"\+?0*([1-9][0-9]{0,5})(\.0*)?", self.text())
        if not digits:
            raise self.wrong("a whole number from 1 to 999999")
        return int(digits[1])

    def choice(self, choices: Collection[str]) -> str:
        word = self.text().lower()
        if word not in choices:
            raise self.wrong(" or ".join(choices), did_you_mean(word, choices))
        return word

    def wrong(self, wanted: str, suggestion: str = "") -> SpecError:
        return self.error(f"{self.key} cannot be {self.text()[:40]!r}.{suggestion}", f"write {wanted}.")

    def items(self) -> "list[Node]":
        """A list's entries without the empty ones. Anything else is a list of one."""
        return [item for item in (self.value if isinstance(self.value, list) else [self]) if item.value is not None]

    def mapping(self) -> "dict[str, Node]":
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(
                f"{self.key} must be a mapping of keys to values.",
                "write one 'key: value' on each line, with a space after the colon.",
            )
        return dict(self.value)

    def fields(self, known: Collection[str]) -> "dict[str, Node]":
        """A mapping whose keys, in any letter case, must be known. An empty value is as good as none."""
        fields: dict[str, Node] = {}
        for key, node in self.mapping().items():
            name = key.lower()
            if name not in known:
                raise node._unknown_key(key, self.key, known)
            if name in fields:
                raise node.error(f"{name} is given twice.", "keep one.")
            fields[name] = node
        return {name: node for name, node in fields.items() if node.value is not None}

    def _unknown_key(self, key: str, parent: str, known: Collection[str]) -> SpecError:
        if ":" in key:
            return self.error(f"There is no space after '{label(key)}:'.", "write 'key: value'.")
        suggestion = did_you_mean(key, known)
        return self.error(
            f"Unknown key {label(key)!r} in {parent}.{suggestion}",
            "correct or remove it, and check its indentation." if len(known) > 8 else f"use {', '.join(known)}.",
        )


def label(key: str) -> str:
    """A key that is safe to show: a slip such as `TOKEN=abc` or `TOKEN:abc` puts a value inside it."""
    return re.split(r"[:=\s]", key, maxsplit=1)[0][:60]


def from_python(value: object, *, final: bool = False) -> Node:
    remaining = MAX_VALUES

    def convert(value: object, key: str, depth: int) -> Node:
        nonlocal remaining
        remaining -= 1
        if remaining < 0 or depth > MAX_DEPTH:
            raise SpecError(
                f"The spec has over {MAX_VALUES} values or {MAX_DEPTH} levels.",
                "check that it does not contain itself.",
            )
        if isinstance(value, Set):  # As in YAML, a set is a mapping without values.
            value = dict.fromkeys(sorted(map(str, value)))
        if isinstance(value, Mapping):
            entries = {str(name).strip(): convert(item, label(str(name)), depth + 1) for name, item in value.items()}
            return Node(entries, key=key, final=final)
        if isinstance(value, list | tuple):
            return Node([convert(item, key, depth + 1) for item in value], key=key, final=final)
        return Node(_scalar(value, key), key=key, plain=isinstance(value, numbers.Real), final=final)

    try:
        return convert(value, "the spec", 0)
    except (OverflowError, ValueError):
        raise SpecError("A number in the spec is too large.", "give it as text.") from None


def _scalar(value: object, key: str) -> str | bool | None:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return str(float(value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}s"
    if hasattr(value, "get_secret_value"):  # ours, or pydantic's
        return str(value.get_secret_value())
    if isinstance(value, Infra):
        return str(value)
    raise SpecError(f"{key} cannot be a {type(value).__name__}.", "give text, a number, a list or a dict.")
