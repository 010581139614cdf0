"""Hides the values of secrets in what is shown."""

import html
import json
import urllib.parse
from collections.abc import Iterable
from typing import Any

import msgspec

MASK = "********"
_SHORTEST_SECRET = 4
_NAMES = {"kind", "name", "request", "step", "stream", "comm_id", "target"}
"""Fields that the protocol goes by, which must stay even if a secret happens to be `play` or `Execute`."""


def _spellings(text: str) -> set[str]:
    """As it is, and as a `repr`, JSON, a URL, HTML and a shell's trace would show it."""
    reprs = repr(text)[1:-1], repr(f'"{text}')[2:-1], repr(text.encode())[2:-1]  # the quotes round it decide on escapes
    return {
        text,
        *reprs,
        json.dumps(text)[1:-1],
        urllib.parse.quote(text, safe=""),
        html.escape(text),
        text.replace("'", "'\\''"),
    }


class Masker:
    def __init__(self) -> None:
        self._secrets: list[str] = []

    def learn(self, values: Iterable[str]) -> None:
        """An old value stays masked, and so does each line of a long one."""
        parts = {line.strip() for value in values for line in value.splitlines()}
        spellings = {each for part in parts if len(part) >= _SHORTEST_SECRET for each in _spellings(part)}
        self._secrets = sorted({*self._secrets, *spellings}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def finds(self, data: bytes) -> bool:
        return any(secret.encode() in data for secret in self._secrets)

    def mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def within(self, value: Any) -> Any:
        """A message, or any part of one, with all of its text masked. Bytes are data, and stay as they are."""
        if not self._secrets:
            return value
        match value:
            case str():
                return self.mask(value)
            case dict():
                return {self.within(key): self.within(item) for key, item in value.items()}
            case list() | tuple():
                return type(value)(map(self.within, value))
            case msgspec.Struct():
                fields = msgspec.structs.asdict(value).items()
                return type(value)(**{name: item if name in _NAMES else self.within(item) for name, item in fields})
        return value

    def undecided(self, text: str) -> int:
        """How many characters at the end could be the start of a secret."""
        if text.endswith("\n"):
            return 0
        starts = (size for secret in self._secrets for size in range(1, len(secret)) if text.endswith(secret[:size]))
        return max(starts, default=0)
