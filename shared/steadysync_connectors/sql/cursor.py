"""Finds a pass's horizon among the rows that it reads, so that no second query has to ask for it."""

import heapq
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from zoneinfo import ZoneInfo

from steadysync.contract import ColumnType, ConnectorError, CursorValue, Horizon, Json, Span
from steadysync.jsonvalue import as_text
from steadysync_connectors.postgres import cursor as postgres
from steadysync_connectors.postgres import outliers
from steadysync_connectors.postgres.values import Column
from steadysync_connectors.sql.database import Clock

Kind = Literal["instant", "timestamp", "date", "number", "text"]
"""`text` is a time in ISO 8601, as SQLite keeps one. It is compared as text."""

KINDS: dict[ColumnType | None, Kind] = {
    "instant": "instant",
    "timestamp": "timestamp",
    "date": "date",
    "integer": "number",
    "decimal": "number",
    "float": "number",
}
FIRST_TIMES: dict[Kind | None, str] = {
    "instant": "1970-01-01 00:00:01",  # With one that a TIMESTAMP cannot hold, MariaDB would not use the index.
    "timestamp": "0001-01-01",
    "date": "0001-01-01",
    "text": "0001-01-01",
}
"""A value below these is blank, and is read by every run as a null is."""
_POSTGRES_TYPES = {"instant": "timestamptz", "timestamp": "timestamp", "date": "date"}
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_EARLIEST = datetime(1001, 1, 1, tzinfo=UTC)


def unusable(name: str) -> ConnectorError:
    return ConnectorError(f'The cursor "{name}" must be a time, a date or a number. In SQLite, ISO 8601 text will do.')


def kind_of(value: Any) -> Kind | None:
    """Of a driver's value."""
    if isinstance(value, datetime):
        return "instant" if value.tzinfo else "timestamp"
    if isinstance(value, str):
        return "text" if _ISO_DATE.match(value) else None
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return "number"
    return "date" if isinstance(value, date) else None


def to_engine(kind: Kind | None, value: Json) -> CursorValue | None:
    """A time without a zone is treated as if it were UTC throughout."""
    if value is None or kind not in _POSTGRES_TYPES:
        return None if value is None else as_text(value)
    try:
        return max(datetime.fromisoformat(value).replace(tzinfo=UTC), _EARLIEST)
    except (ValueError, TypeError):  # MySQL allows a month or a day of zero.
        return None


def start_of(span: Span, kind: Kind | None) -> object:
    """The value that an incremental pass reads above. None reads all, as after a change of the column's type."""
    after = None if span.full else span.after
    if isinstance(after, datetime):
        after = after.astimezone(UTC)
        values = {"instant": after, "timestamp": after.replace(tzinfo=None), "date": after.date()}
        return values.get(kind or "") if after > _EARLIEST else None
    if after is None or kind != ("text" if _ISO_DATE.match(after) else "number"):
        return None
    return after if kind == "text" else int(after) if after.lstrip("-").isdigit() else Decimal(after)


class Highest:
    """The highest cursor value of one read that is not in the future."""

    def __init__(self, kind: Kind | None, clock: Clock, zone: str | None, after: object) -> None:
        self.kind = kind
        self.outside = 0
        """Rows whose value is null or in the future, which every run reads."""
        self._clock, self._zone = clock, zone
        self._time: str | None = None
        # What has been passed already lets a lone wild number stand out.
        self._numbers = [after] * outliers.SAMPLE if isinstance(after, int | Decimal) else []
        self._has_number = False

    def add(self, given: Sequence[Any], as_json: Callable[[Sequence[Any]], Sequence[Json]]) -> None:
        """`given` has a driver's values."""
        if self.kind != "number" and set(map(type, given)) == {str}:
            # Times sort alike in both forms, so those between two sound ends need no converting.
            ends = [min(given), max(given)]
            given = ends if all(end and self._is_past(end) for end in as_json(ends)) else given
        values, wanted = as_json(given), (int, float, Decimal) if self.kind == "number" else (str,)
        usable = [value for value in values if type(value) in wanted]
        if self.kind == "number":
            self._numbers = heapq.nlargest(outliers.SAMPLE, [*self._numbers, *sorted(usable)[-outliers.SAMPLE :]])
            self._has_number |= bool(usable)
        elif usable:
            if not self._is_past(top := max(usable)):
                usable = list(filter(self._is_past, usable))
                top = max(usable, default="")
            self._time = max(top, self._time or "") or None
        self.outside += len(values) - len(usable)

    def horizon(self) -> Horizon | None:
        """None if no row had a value."""
        clock, kind = self._clock, self.kind
        if self._has_number:
            numbers = [Decimal(str(number)) for number in self._numbers]
            ceiling = outliers.ceiling_of(numbers, clock.now)
            past = [number for number in numbers if ceiling is None or number <= ceiling]
            return Horizon(as_text(past[0]), clock.oldest_open) if past else None
        if self._time is None:
            return None
        value = to_engine(kind, self._time)
        if kind == "text":
            kind = "date" if _ISO_DATE.fullmatch(self._time) else "timestamp"
        column = Column("", _POSTGRES_TYPES[kind or ""], bounded=True, in_key=False)
        extra = postgres.extra_lookback(column, self._zone, clock.now, to_engine(kind, self._time))
        return Horizon(value, extra + clock.oldest_open)

    def _is_past(self, text: str) -> bool:
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            return False
        zone = ZoneInfo(self._zone) if self._zone else self._clock.zone
        return (time if time.tzinfo else time.replace(tzinfo=zone)) - self._clock.now <= timedelta(0)
