"""The two forms of a result. Both hold the same facts, and all text stays text."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@functools.cache
def template(name: str) -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template(name)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """Without any, each row is a label and its value."""
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        grid = [row for row in (self.columns, *self.rows) if row] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
        return "\n".join(filter(None, [self.title, *lines, *self.notes]))

    def html(self) -> str:
        return str(template("table.html").render(table=self))


class View:
    """A result that shows itself, with no call to the network."""

    def table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()
