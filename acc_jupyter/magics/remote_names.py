"""Tab completion and Shift-Tab for names that live on the hosts."""

import itertools
import re
from typing import TYPE_CHECKING, Any

from acc_jupyter.errors import AccError
from acc_jupyter.magics.arguments import api, words_of
from acc_jupyter.magics.auto import Auto

if TYPE_CHECKING:
    from acc_jupyter.cluster import Cluster

_RUN_LINE = re.compile(r"\s*%%acc_run\b(.*)\n")


class RemoteNames:
    """Answers for cells that run remotely, in place of the kernel's own handlers, which see the whole cell."""

    def __init__(self, shell: Any, auto: Auto) -> None:
        self._kernel: Any = getattr(shell, "kernel", None)
        self._auto = auto

    def install(self) -> None:
        if hasattr(self._kernel, "do_complete"):
            self._kernel.do_complete, self._kernel.do_inspect = self._complete, self._inspect

    def _remote(self, code: str, cursor: int) -> "tuple[Cluster, int] | None":
        """The cluster that a cell would run on, and where its body starts."""
        if (line := _RUN_LINE.match(code)) and cursor >= line.end():
            words = words_of(line[1])
            name = next((b for a, b in itertools.pairwise(words) if a in ("-c", "--cluster")), None)
            return api().get(name), line.end()
        return (api().current(), 0) if self._auto.takes(code.splitlines()) and not code.startswith("%acc") else None

    def _complete(self, code: str, cursor_pos: int | None) -> Any:
        cursor = len(code) if cursor_pos is None else cursor_pos
        try:
            remote = self._remote(code, cursor)
            found = remote[0].complete(code[remote[1] :], cursor - remote[1]) if remote else None
        except (AccError, ValueError):
            found = None
        if found is None:
            return type(self._kernel).do_complete(self._kernel, code, cursor_pos)
        start = cursor - (found[0][0] if found else 0)
        types = [{"start": start, "end": cursor, "text": text, "type": kind} for _, text, kind in found]
        return {
            "status": "ok",
            "matches": [text for _, text, _ in found],
            "cursor_start": start,
            "cursor_end": cursor,
            "metadata": {"_jupyter_types_experimental": types},
        }

    def _inspect(self, code: str, cursor_pos: int, detail_level: int = 0, omit_sections: Any = ()) -> Any:
        from IPython.utils.tokenutil import token_at_cursor

        try:
            if remote := self._remote(code, cursor_pos):
                data = remote[0].inspect(token_at_cursor(code[remote[1] :], cursor_pos - remote[1]), detail_level)
                return {"status": "ok", "found": bool(data), "data": data, "metadata": {}}
        except (AccError, ValueError):
            pass
        return type(self._kernel).do_inspect(self._kernel, code, cursor_pos, detail_level, omit_sections)
