"""The rules of `.gitignore` and `.skyignore` files."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

Rules = tuple[tuple[str, str], ...]
"""Each file's text, outermost first, after the start of the names that it applies to."""


@functools.lru_cache(256)
def _parsed(text: str) -> Any:
    import pathspec

    patterns: list[Any] = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError, re.error):  # git, too, passes over a line that means nothing
            patterns += pathspec.GitIgnoreSpec.from_lines([line]).patterns
    return pathspec.GitIgnoreSpec(patterns)


def read(file: Path, prefix: str) -> Rules:
    return ((prefix, file.read_text("utf-8-sig", "replace")),)


def match(name: str, rules: Rules) -> bool:
    """A folder's name ends with a slash."""
    verdicts = (_parsed(text).check_file(name[len(prefix) :]).include for prefix, text in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
