"""Cuts a statement's rows into pages: bounded in bytes, with the rows that cannot be records set apart."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import iadd, itemgetter
from typing import Any

import msgspec

from steadysync.contract import Json, Link, Page, Record, Unreadable
from steadysync.contract.rows import LazyRows, Rows
from steadysync.jsonvalue import as_text, encode
from steadysync_connectors.postgres.reader import KEYLESS, TOO_LARGE
from steadysync_connectors.postgres.values import integer_texts
from steadysync_connectors.sql.database import Field, Row, Session

_PAGE_BYTES = 1024 * 1024
_FIRST_ROWS, _MOST_LONG_ROWS, _MOST_ROWS = 8, 250, 10_000
"""Taken from the driver at once. Nothing says how large the next rows are, so few are taken if they can be huge."""
_SAMPLED_EVERY = 64
_MOST_GROWTH = 2
"""Of a value's size when it is converted. Bytes become hexadecimal."""
_NOT_TEXT = "The row holds bytes that are not valid UTF-8 text."
_encode_any = msgspec.json.Encoder(enc_hook=str).encode


class Pages:
    """For one statement, which has been executed and gives its rows in the order of the key."""

    def __init__(self, session: Session, link: Link, fields: Sequence[Field], key: Sequence[str]) -> None:
        self.is_done = False
        self._session, self._link, self._fields, self._key = session, link, fields, key
        self._names = [field.name for field in fields]
        self._key_names = ", ".join(f'"{name}"' for name in key)
        self._long = [itemgetter(index) for index, field in enumerate(fields) if field.is_long]
        self._short = [itemgetter(index) for index, field in enumerate(fields) if not field.is_long]
        self._chunk_rows = _FIRST_ROWS
        self._rows: list[Row] = []
        """Those of the last page."""
        self._ahead: list[Row] = []
        """The row after them, which may share its key with the last one."""
        self._shared: set[str] = set()

    async def next(self, limit: int) -> Page:
        rows: list[Row] = []
        faults: dict[int, str] = {}
        self._rows, size_bytes = rows, 0
        while not self.is_done and len(rows) < limit and size_bytes < _PAGE_BYTES:
            if chunk := await self._take(min(self._chunk_rows, limit - len(rows))):
                size_bytes += self._measure(chunk, len(rows), faults)
                rows += chunk
        if not rows:
            return Page([], [])
        records = LazyRows(partial(_records, self._fields, rows), range(len(rows)))
        keys = self._keys(records, faults)
        if (shared := self._shared_keys(keys)) or faults:
            return self._without_unreadable(keys, records, faults, shared, size_bytes)
        return Page(keys, records, None, size_bytes)

    def given(self, name: str) -> list[Any]:
        """A column of the last page's rows, as the driver gave it."""
        return list(map(itemgetter(self._names.index(name)), self._rows))

    async def _take(self, count: int) -> list[Row]:
        fetched = await self._session.rows(count + 1 - len(self._ahead))
        rows, self.is_done = [*self._ahead, *fetched], not fetched
        self._ahead = [rows.pop()] if fetched else []
        return rows

    def _measure(self, chunk: list[Row], start: int, faults: dict[int, str]) -> int:
        """About its size. Rows that cannot be records are added to `faults`, numbered from `start`."""
        sample, most = chunk[::_SAMPLED_EVERY], self._link.max_record_bytes
        short_bytes = len(_encode_any([list(map(value, sample)) for value in self._short])) * len(chunk) // len(sample)
        long_bytes = _size([list(map(value, chunk)) for value in self._long], _encode_any)
        size_bytes = _PAGE_BYTES if long_bytes is None else short_bytes + long_bytes
        most_rows = _MOST_LONG_ROWS if self._long else _MOST_ROWS
        self._chunk_rows = min(_PAGE_BYTES * len(chunk) // size_bytes + 1, most_rows)
        if long_bytes is None or long_bytes * _MOST_GROWTH + short_bytes // len(chunk) > most:
            for index, record in enumerate(_records(self._fields, chunk, range(len(chunk))), start):
                if (size := _size(list(record.values()))) is None or size > most:
                    faults[index] = TOO_LARGE.format(size, most) if size else _NOT_TEXT
        return size_bytes

    def _keys(self, records: Rows, faults: dict[int, str]) -> list[str]:
        """A row whose key is null is added to `faults`."""
        parts = [self._fields[self._names.index(name)] for name in self._key]
        texts = [] if faults else [_texts(part.values(self.given(part.name))) for part in parts]
        if texts and all(texts):
            return texts[0] if len(texts) == 1 else [encode(key).decode() for key in zip(*texts, strict=True)]
        keys = []
        for index, record in enumerate(records):
            if any(record[name] is None for name in self._key):
                faults[index] = f"The key {self._key_names} is null in this row."
            keys.append(self._key_of(record))
        return keys

    def _key_of(self, record: Record) -> str:
        parts = [record[name] for name in self._key]
        if None not in parts and (size := _size(parts)) and size <= self._link.max_record_bytes:
            return as_text(parts[0]) if len(parts) == 1 else encode(list(map(as_text, parts))).decode()
        return KEYLESS + hashlib.blake2b(ascii(tuple(record.values())).encode(), digest_size=16).hexdigest()

    def _shared_keys(self, keys: list[str]) -> set[str]:
        """Those that several rows have, counting the rows on either side of the page."""
        following = [self._key_of(_records(self._fields, self._ahead, range(1))[0])] if self._ahead else []
        shared, distinct = self._shared, set(keys)
        if len(distinct) < len(keys) or not distinct.isdisjoint(following):
            shared = shared | {key for key, count in Counter(keys + following).items() if count > 1}
        self._shared = shared.intersection(following)
        return shared

    def _without_unreadable(
        self, keys: list[str], records: Rows, faults: dict[int, str], shared: set[str], size_bytes: int
    ) -> Page:
        kept: dict[str, Record] = {}
        unreadable: dict[str, Unreadable] = {}
        for index, (key, record) in enumerate(zip(keys, records, strict=True)):
            if index in faults:
                unreadable[key] = Unreadable(key, faults[index])
            elif key in shared:
                detail = f"The key {self._key_names} is not unique: several rows have this one."
                unreadable[key] = Unreadable(key, detail)
            else:
                kept[key] = record
        return Page(list(kept), list(kept.values()), None, size_bytes, list(unreadable.values()))


def _records(fields: Sequence[Field], rows: list[Row], some: range) -> Rows:
    flat: list[Any] = reduce(iadd, rows[some.start : some.stop], [])  # Slicing this is quicker than `zip`.
    return Rows({field.name: field.column(flat[at :: len(fields)]) for at, field in enumerate(fields)}, len(some))


def _size(values: object, written: Callable[[object], bytes] = encode) -> int | None:
    """As JSON. None if they cannot be written."""
    try:
        return len(written(values))
    except UnicodeEncodeError:
        return None


def _texts(values: Sequence[Json]) -> list[str]:
    """Empty if one is null."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        return []
    return integer_texts(values) if kinds == {int} else list(values if kinds == {str} else map(as_text, values))
