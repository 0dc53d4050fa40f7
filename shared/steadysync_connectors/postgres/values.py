"""How each column type becomes JSON. Rows arrive as text and go through psycopg's C loaders, the cheapest way found."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import msgspec
import psycopg
from psycopg import abc
from psycopg.adapt import AdaptersMap, Transformer
from psycopg.pq import Format

from steadysync.contract import Json, Record
from steadysync.contract.rows import LazyRows, Rows, Unparsed, values_of
from steadysync.jsonvalue import as_text, decode, encode
from steadysync.sync.native import NATIVE
from steadysync_connectors.postgres import sql
from steadysync_connectors.postgres.conversions import CONVERSIONS, unparsed_jsonb
from steadysync_connectors.postgres.pool import Result
from steadysync_connectors.postgres.shapes import Shape

INTEGERS = frozenset({"int2", "int4", "int8", "oid"})
TEXTS = frozenset({"text", "varchar", "bpchar", "name"})
TIMES = frozenset({"timestamptz", "timestamp", "date"})
_SHORT = INTEGERS | TIMES | {"bool", "float4", "float8", "uuid", "time", "timetz", "interval", "inet", "cidr", "money"}
_KEYS_AS_THEY_COME = INTEGERS | TEXTS | {"uuid"}
_FEW_ROWS = 200
_TYPE_NAMES = {info.oid: info.name for info in psycopg.adapters.types}


def _loaders(types: Iterable[str]) -> AdaptersMap:
    """These types are parsed. Every other stays the text that the server wrote."""
    adapters = AdaptersMap(types=psycopg.adapters.types)
    for oid in [0, *(psycopg.adapters.types[type_].oid for type_ in types)]:
        if loader := psycopg.adapters.get_loader(oid, Format.TEXT):
            adapters.register_loader(oid, loader)
    return adapters


_LOADERS = _loaders(INTEGERS | {"float4", "float8", "bool", "numeric"})
_RECORD_LOADERS = _loaders(INTEGERS | {"float4", "float8", "bool"})


def _transformer(result: Result, loaders: AdaptersMap) -> abc.Transformer:
    transformer = Transformer(loaders)
    transformer.set_pgresult(result)
    return transformer


def rows_of(result: Result) -> list[tuple[Any, ...]]:
    return _transformer(result, _LOADERS).load_rows(0, result.ntuples, tuple)


Signature = list[tuple[bytes | None, int, int]]


def signature_of(result: Result) -> Signature:
    return [(result.fname(index), result.ftype(index), result.fmod(index)) for index in range(result.nfields)]


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type: str
    """The built-in type's name, for a domain too; empty for arrays and for users' own types."""
    bounded: bool
    """Whether its type keeps each value short."""
    in_key: bool
    shape: Shape | None = None
    """Set if the destination is Postgres, and a value of this column may need its own text to arrive unchanged."""

    @classmethod
    def described(cls, name: str, oid: int, modifier: int, *, in_key: bool, shape: Shape | None = None) -> "Column":
        type_ = _TYPE_NAMES.get(oid, "")
        # A key is text already, which any type but JSON reads. The destination makes an hstore from an object.
        if shape and not shape.is_json and (in_key or shape.is_scalar or shape.name == "hstore"):
            shape = None
        return cls(name, type_, type_ in _SHORT or (type_ == "numeric" and modifier >= 0), in_key, shape)

    @property
    def reference(self) -> str:
        return f"s.{sql.name(self.name)}"

    @property
    def is_json(self) -> bool:
        """The server writes arrays, composites, enums and the like as JSON. A key stays text, to be sent back."""
        return not (self.in_key or self.type in _SHORT or self.type in TEXTS or self.type in ("numeric", "bytea"))

    @property
    def is_paired(self) -> bool:
        """Whether it is selected twice, as a JSON array of the value and its text."""
        return self.shape is not None and not self.shape.is_json

    @property
    def selected(self) -> str:
        if self.is_paired:
            return f"json_build_array({self.reference}, {self.reference}::text)::text"
        if self.type == "money":
            return f"{self.reference}::numeric"
        if self.is_json:
            return f"{self.reference}::text" if self.type in ("json", "jsonb") else f"to_json({self.reference})::text"
        return self.reference

    def size(self, value: str) -> str:
        """SQL for about how many bytes `value` is as text. For stored text this reads a header, not the value."""
        if self.type == "bytea" and not self.is_json:
            return f"2 * coalesce(octet_length({value}), 0)::int8"
        size = f"coalesce(octet_length({value if self.type in TEXTS else value + '::text'}), 0)"
        return f"{size} / 2" if self.is_paired else size


def records_of(result: Result, columns: Sequence[Column]) -> tuple[Sequence[Record], dict[int, str]]:
    """The result's leading columns as records and, by index, why some of those cannot be used."""
    if not (rows := range(result.ntuples)):
        return [], {}
    found, transformer = _Findings(), _transformer(result, _RECORD_LOADERS)

    def load(some: range) -> Rows:
        loaded = zip(columns, zip(*transformer.load_rows(some.start, some.stop, tuple), strict=True), strict=False)
        return Rows({column.name: _converted(column, values, found) for column, values in loaded}, len(some))

    if len(rows) > _FEW_ROWS and not any(column.is_json or column.shape for column in columns):
        return _ResultRows(load, result, columns), {}
    records = load(rows)
    if not found.native:
        return records, found.faults
    dicts = list(records)
    for index, native in found.native.items():
        dicts[index][NATIVE] = native
    return dicts, found.faults


class _ResultRows(LazyRows):
    def __init__(self, load: Callable[[range], Rows], result: Result, columns: Sequence[Column]) -> None:
        super().__init__(load, range(result.ntuples))
        self._result, self._names = result, [column.name for column in columns]

    def texts(self, name: str) -> list[str]:
        """One column that has no nulls, as it came, without loading the others."""
        values = map(self._result.get_value, self.rows, repeat(self._names.index(name)))
        return list(map(bytes.decode, values))  # type: ignore[arg-type]


@dataclass(slots=True)
class _Findings:
    """By row."""

    faults: dict[int, str] = field(default_factory=dict)
    native: dict[int, Record] = field(default_factory=dict)


def _converted(column: Column, values: Sequence[Any], found: _Findings) -> Sequence[Json] | Unparsed:
    if not (column.is_json or column.shape):
        convert = CONVERSIONS.get(column.type)
        return convert(values) if convert else values
    may_wait = column.type == "jsonb" and not column.in_key and not (column.shape and "null" in values)
    return (may_wait and unparsed_jsonb(values)) or _parsed_json(column, values, found)


def _parsed_json(column: Column, texts: Sequence[str | None], found: _Findings) -> list[Json]:
    name, shape, is_paired, values = column.name, column.shape, column.is_paired, list(texts)
    for index, text in enumerate(texts):
        if text is not None:
            try:
                if is_paired:
                    values[index], text = decode(text)
                elif not column.in_key:
                    values[index] = decode(text)
                if shape and (column.in_key or not shape.survives_json(text)):
                    found.native.setdefault(index, {})[name] = {"type": shape.layout, "text": text}
            except (msgspec.DecodeError, RecursionError, ArithmeticError):
                found.faults[index] = (
                    f'The JSON in "{name}" is nested too deeply, or has a broken escape or too large a number.'
                )
    return values


def keys_of(key: Sequence[Column], records: Sequence[Record]) -> list[str]:
    """One column's value as text, or a JSON array of several such texts."""
    parts = [_key_texts(column, records) for column in key]
    return parts[0] if len(key) == 1 else list(map(bytes.decode, map(encode, zip(*parts, strict=True))))


def _key_texts(column: Column, records: Sequence[Record]) -> list[str]:
    name = column.name
    if isinstance(records, _ResultRows) and column.type in _KEYS_AS_THEY_COME:
        return records.texts(name)
    values = values_of(records.columns[name]) if isinstance(records, Rows) else [record[name] for record in records]
    if column.type in INTEGERS and values:
        return integer_texts(values)
    return list(values) if column.type in TEXTS or column.type == "uuid" else list(map(as_text, values))


def integer_texts(integers: Sequence[int]) -> list[str]:
    """For one at least. It makes one call for all of them, where `str` would make one each."""
    return encode(integers)[1:-1].decode().split(",")


def key_parts(key: str, count: int) -> list[str] | None:
    """What `keys_of` put together, or None if no row can have this key."""
    try:
        parts = [key] if count == 1 else msgspec.json.decode(key, type=list[str])
        "".join(parts).encode()
    except (msgspec.DecodeError, UnicodeEncodeError):
        return None
    return parts if len(parts) == count and "\0" not in "".join(parts) else None
