"""Sends every cell to the hosts, by putting `%%acc_run` on top of it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

_OURS = re.compile(r"\s*((\w+\s*=\s*)?%%?acc_|%(re)?load_ext acc_jupyter)")


class Auto:
    has_side_effects = True
    """So that IPython leaves it out when it only asks whether a cell is complete."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.on = False
        self._paused = 0
        transformers = shell.input_transformers_cleanup
        transformers[:] = [*(each for each in transformers if type(each).__module__ != __name__), self]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._paused += 1
        try:
            yield
        finally:
            self._paused -= 1

    def takes(self, lines: list[str]) -> bool:
        """Whether a cell goes to the hosts. One that uses our magics stays here."""
        code = [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
        return self.on and bool(code) and not any(map(_OURS.match, code))

    def _is_silent(self) -> bool:
        """Front ends run code of their own, such as a variable inspector's."""
        request = self._shell.get_parent() if hasattr(self._shell, "get_parent") else None
        return bool((request or {}).get("content", {}).get("silent"))

    def __call__(self, lines: list[str]) -> list[str]:
        if self.on and not self._paused and self.takes(lines) and not self._is_silent():
            return ["%%acc_run\n", *lines]
        return lines
