"""The two forms of a result. Both hold the same facts, and all text stays text."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from acc_jupyter.display.topology import Picture

Tone = Literal["good", "wait", "bad", "quiet"]


@functools.cache
def template(name: str) -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template(name)


@functools.cache
def stylesheet(name: str) -> str:
    """Without comments and layout, since a notebook saves it with every output."""
    from importlib import resources

    css = (resources.files(__package__ or "") / "templates" / name).read_text(encoding="utf-8")
    return "<style>" + re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", css, flags=re.DOTALL)) + "</style>"


class Badge(str):
    """A state in words, which HTML also colours."""

    tone: Tone
    words: str
    detail: str

    def __new__(cls, words: str, tone: Tone, detail: str = "") -> Self:
        badge = super().__new__(cls, ": ".join(filter(None, [words, detail])))
        badge.words, badge.tone, badge.detail = words, tone, detail
        return badge


class Bar(str):
    """An amount in words, which HTML also draws where both numbers are known."""

    tone: Tone
    share: float | None

    def __new__(cls, words: str, part: float | None, whole: float | None, tone: Tone = "quiet") -> Self:
        bar = super().__new__(cls, words)
        bar.tone = tone
        bar.share = round(min(max(part / whole, 0), 1), 3) if part is not None and whole else None
        return bar


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """Without any, each row is a label and its value."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    picture: Picture | None = None
    folded: "Table | None" = None
    """The detail that a long listing shows only on demand."""

    def text(self, *, whole: bool = True) -> str:
        grid = [row for row in (self.columns, *self.rows) if row] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
        if self.folded:
            lines.append(f"\n{self.folded.text()}" if whole else f"{self.folded.title}: print() this to see them.")
        return "\n".join(filter(None, [self.title, *lines, *self.notes]))

    def html(self) -> str:
        return str(template("table.html").render(table=self)) + stylesheet("views.css")


class View:
    """A result that shows itself, with no call to the network."""

    def table(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.table().text()

    def __repr__(self) -> str:
        return self.table().text(whole=False)

    def _repr_html_(self) -> str:
        return self.table().html()
