"""What the results have in common."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar, overload

from acc_jupyter.display.table import Table, View

_Row = TypeVar("_Row")

MOST_ROWS = 32
"""A longer listing is summarised, with its rows on demand."""


def hourly(price: float | None) -> str:
    return "unknown" if price is None else f"${price:,.2f}/h" if price else "free"


def filled(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], notes: Iterable[str] = ()) -> Table:
    """Without the columns that say nothing."""
    used = [any(row[index] for row in rows) for index in range(len(columns))]
    kept = [list(itertools.compress(row, used)) for row in rows]
    return Table(title, list(itertools.compress(columns, used)), kept, list(notes))


class Listing(View, Sequence[_Row], Generic[_Row]):
    def __init__(self, rows: Iterable[_Row], notes: Iterable[str] = ()) -> None:
        self.rows, self.notes = list(rows), list(notes)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> _Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Row]: ...
    def __getitem__(self, index: int | slice) -> _Row | Sequence[_Row]:
        return self.rows[index]

    def to_dicts(self) -> list[dict[str, Any]]:
        return [dataclasses.asdict(row) for row in self.rows]  # type: ignore[call-overload]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.to_dicts())
