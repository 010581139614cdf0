"""IPython remembers every cell for ever, and a kernel here may be sent millions. This one keeps the last thousand."""

import collections
import contextlib
import linecache
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

from IPython.core.compilerop import CachingCompiler

CELLS_KEPT = 1000


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def _forget_tracebacks() -> None:
    """The libraries that draw them keep the code and the syntax tree behind each, with no bound."""
    with contextlib.suppress(KeyError, AttributeError):  # these are private, and older IPythons use neither library
        source = sys.modules["stack_data"].Source
        vars(source)["__executing_cache"].clear()
        vars(source)["__source_cache_with_lines"].clear()
        source.statements_at_line.cache_clear()
        sys.modules["executing.executing"].statement_containing_node.cache_clear()


class Compiler(CachingCompiler):  # type: ignore[misc]
    """Keeps an old cell's source only while a function from it lives, since a traceback or `inspect` may want it."""

    def __init__(self) -> None:
        super().__init__()
        self._code: dict[str, list[weakref.ref[types.CodeType]]] = {}
        self._recent: collections.deque[str] = collections.deque(maxlen=CELLS_KEPT)
        self._sweep_at = 0

    def __call__(self, source: Any, filename: str, *args: Any, **options: Any) -> Any:
        code = super().__call__(source, filename, *args, **options)
        if filename in self._code:
            self._code[filename] += map(weakref.ref, _with_nested(code))
        return code

    def cache(self, *args: Any, **options: Any) -> str:
        if len(self._code) >= self._sweep_at:
            self._sweep()
        name: str = super().cache(*args, **options)
        self._code.setdefault(name, [])
        self._recent.append(name)
        return name

    def _sweep(self) -> None:
        _forget_tracebacks()
        for name in self._code.keys() - self._recent:
            if not any(code() for code in self._code[name]):
                del self._code[name]
                linecache.cache.pop(name, None)
                getattr(self, "_filename_map", {}).pop(name, None)
        self._sweep_at = len(self._code) + 50


def forget_oldest(shell: Any) -> None:
    """Call after each cell. `In` keeps its length, since it is indexed by the cell's number."""
    history = shell.history_manager
    history.db_input_cache.clear()  # it waits for a database, and there is none
    if (number := shell.execution_count - 1 - CELLS_KEPT) < 1:
        return
    for inputs in (history.input_hist_parsed, history.input_hist_raw):
        if number < len(inputs):
            inputs[number] = ""
    for table in ("output_hist", "output_hist_reprs", "outputs", "exceptions"):
        getattr(history, table, {}).pop(number, None)
    for name in (f"_i{number}", f"_{number}"):
        # One that the user has assigned since is their variable.
        if name in shell.user_ns_hidden and shell.user_ns_hidden.pop(name) is shell.user_ns.get(name):
            shell.user_ns.pop(name, None)
