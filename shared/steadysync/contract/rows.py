"""Records kept by column, for a source that reads tables. Most are mapped and sent without ever becoming a dict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import overload

from steadysync.jsonvalue import Json, Record


@dataclass(frozen=True, slots=True)
class Unparsed:
    """A column of JSON texts that are parsed only if something looks at their values. A null is the text `null`."""

    texts: Sequence[str]
    parse: Callable[[str], Json]
    """It must not fail on any of the texts."""
    compact: Callable[[str], str] | None = None
    """Turns a text into exactly what `encode` writes for its value. None if the texts are that already."""


Column = Sequence[Json] | Unparsed

_ROWS_A_LOOK = 16


def values_of(column: Column) -> Sequence[Json]:
    return list(map(column.parse, column.texts)) if isinstance(column, Unparsed) else column


class Rows(Sequence[Record]):
    """Indexing and iterating make new dicts each time, and a slice is `Rows` again."""

    def __init__(self, columns: Mapping[str, Column], length: int) -> None:
        self._columns = columns
        self._length = length

    @property
    def columns(self) -> Mapping[str, Column]:
        return self._columns

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Record: ...

    @overload
    def __getitem__(self, index: slice) -> "Rows": ...

    def __getitem__(self, index: int | slice) -> "Record | Rows":
        return self._slice(index) if isinstance(index, slice) else self._record(index)

    def _slice(self, part: slice) -> "Rows":
        return Rows(
            {name: _part(column, part) for name, column in self.columns.items()}, len(range(self._length)[part])
        )

    def _record(self, index: int) -> Record:
        return {
            name: column.parse(column.texts[index]) if isinstance(column, Unparsed) else column[index]
            for name, column in self.columns.items()
        }

    def __iter__(self) -> Iterator[Record]:
        rows = zip(*map(values_of, self.columns.values()), strict=True)
        return map(dict, map(zip, repeat(self.columns), rows))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rows | list) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{self._length} rows of {', '.join(self.columns)}>"


class LazyRows(Rows):
    """Rows that stay as the driver has them until a slice of them is used.

    A slice's values are made, mapped and freed while they are in the processor's cache. A whole page's would not be.
    """

    def __init__(self, load: Callable[[range], Rows], rows: range) -> None:
        """`load` must not fail."""
        super().__init__({}, len(rows))
        self.rows = rows
        self._load = load
        self._loaded: tuple[range, Rows] | None = None

    @property
    def columns(self) -> Mapping[str, Column]:
        return self._loading(self.rows).columns

    def _slice(self, part: slice) -> Rows:
        rows = self.rows[part]
        return LazyRows(self._load, rows) if rows.step == 1 and rows else super()._slice(part)

    def _record(self, index: int) -> Record:
        row = self.rows[index]
        is_loaded = self._loaded is not None and row in self._loaded[0]
        rows = self._loaded[0] if self._loaded and is_loaded else range(row, min(row + _ROWS_A_LOOK, self.rows.stop))
        return self._loading(rows)[row - rows.start]

    def _loading(self, rows: range) -> Rows:
        if self._loaded is None or self._loaded[0] != rows:
            self._loaded = rows, self._load(rows)
        return self._loaded[1]


def _part(column: Column, part: slice) -> Column:
    return Unparsed(column.texts[part], column.parse, column.compact) if isinstance(column, Unparsed) else column[part]
