"""Reads what child processes print, with the secrets masked."""

import asyncio
import codecs
import contextlib
import os
import re
from collections.abc import Callable

from acc_jupyter.remote.peer import spawn
from acc_jupyter.remote.supervisor.masking import Masker

_GLOO_START = "[Gloo] Rank "
_GLOO_WORD = re.compile(r"\[Gloo\] Rank | is connected to | peer ranks\. |Expected number of [a-z ]+ is : |\d+|\n")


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
