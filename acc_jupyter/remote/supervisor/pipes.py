"""Reads what child processes print, with the secrets masked."""

import asyncio
import codecs
import contextlib
import html
import json
import os
import re
import urllib.parse
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from acc_jupyter.remote.peer import spawn

MASK = "********"
_SHORTEST_SECRET = 4
_NAMES = {"kind", "name", "request", "step", "stream", "comm_id", "target"}
"""Fields that the protocol goes by, which must stay even if a secret happens to be `play` or `Execute`."""
_GLOO_START = "[Gloo] Rank "
_GLOO_WORD = re.compile(r"\[Gloo\] Rank | is connected to | peer ranks\. |Expected number of [a-z ]+ is : |\d+|\n")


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


class Chatter:
    """Moves Gloo's announcements to the host's log. Several threads write them at once, word by word."""

    def __init__(self) -> None:
        self._unfinished = 0

    def _take(self, word: re.Match[str]) -> str:
        self._unfinished += word[0] == _GLOO_START
        if not self._unfinished:
            return word[0]
        self._unfinished -= word[0] == "\n"
        print(word[0], end="", flush=not self._unfinished)
        return ""

    def without(self, text: str) -> str:
        return _GLOO_WORD.sub(self._take, text) if self._unfinished or _GLOO_START in text else text


class TextPipe:
    def __init__(self, masker: Masker, room: asyncio.Event, on_text: Callable[[str], None]) -> None:
        self._fd, self.write_end = os.pipe()
        os.set_blocking(self._fd, False)
        self._masker, self._room, self._on_text = masker, room, on_text
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = ""
        self._loop = asyncio.get_running_loop()
        self._open = True

    def start(self) -> None:
        """Call once the child has its end."""
        os.close(self.write_end)
        self._loop.add_reader(self._fd, self._readable)

    def _readable(self) -> None:
        if self._room.is_set():
            self.drain()
        else:  # the child waits, rather than lose output or fill the memory
            self._loop.remove_reader(self._fd)
            spawn(self._resume())

    async def _resume(self) -> None:
        await self._room.wait()
        if self._open:
            self._loop.add_reader(self._fd, self._readable)

    def drain(self, *, final: bool = False) -> None:
        text = self._held
        with contextlib.suppress(BlockingIOError):
            if self._open:
                # One read takes all that a pipe can hold.
                if data := os.read(self._fd, 1 << 20):
                    text += self._decode(data)
                else:
                    self._open, final = False, True
                    self._loop.remove_reader(self._fd)
                    os.close(self._fd)
        if text and self._masker:
            text = self._masker.mask(text)
            keep = len(text) - (0 if final else self._masker.undecided(text))
            text, self._held = text[:keep], text[keep:]
        if text:
            self._on_text(text)
