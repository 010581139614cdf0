"""The bundle's code as this Python has already compiled it, so that hosts on this machine need not do it again."""

import functools
import marshal
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_CHECKED_BY_HASH = (0b11).to_bytes(4, "little")
"""As PEP 552 has it: a host uses the bytecode only if its own copy of the source is the same."""


@functools.cache
def _compiled(source: Path) -> bytes:
    code = SourceFileLoader(source.stem, str(source)).get_code(source.stem)
    return MAGIC_NUMBER + _CHECKED_BY_HASH + source_hash(source.read_bytes()) + marshal.dumps(code)


def beside(names: Iterable[str]) -> dict[str, bytes]:
    """For the modules among a host's files, by relative path."""
    modules = [Path(name) for name in names if name.startswith("code/acc_jupyter/") and name.endswith(".py")]
    return {
        f"{module.parent}/__pycache__/{Path(cache_from_source(module)).name}": _compiled(
            _ROOT / module.relative_to("code")
        )
        for module in modules
    }
