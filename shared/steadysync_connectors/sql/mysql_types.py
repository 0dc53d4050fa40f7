"""How each of MySQL's column types becomes JSON. Times and decimals arrive as text, and are not parsed needlessly."""

import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from asyncmy.constants import FIELD_TYPE as TYPES
from asyncmy.converters import conversions

from steadysync.contract import ColumnType, Json
from steadysync.contract.rows import Column
from steadysync_connectors.postgres.conversions import decimals
from steadysync_connectors.sql.database import Field, ReadAs
from steadysync_connectors.sql.values import as_json, parsed_json

Texts = Sequence[Any]

_INTEGERS = (TYPES.TINY, TYPES.SHORT, TYPES.INT24, TYPES.LONG, TYPES.LONGLONG, TYPES.YEAR)
_DECIMALS = (TYPES.DECIMAL, TYPES.NEWDECIMAL)
_BINARY_CHARSET = 63
_UNSIGNED = 32
_LONGEST_SHORT_BYTES = 4096
_ZERO_DATE = "0000-00-00"
_FLOAT = struct.Struct("f")
_decode_numbers = msgspec.json.Decoder(list[float]).decode

CONVERSIONS = {
    **{kind: encoder for kind, encoder in conversions.items() if not isinstance(kind, int)},
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys((TYPES.FLOAT, TYPES.DOUBLE), float),
}


def _times(texts: Texts, offset: str = "") -> Sequence[Json]:
    """The zero date is MySQL's way to say that there is none."""
    if all(texts) and _ZERO_DATE not in (joined := f"{offset}\n".join(texts)):
        return f"{joined}{offset}".replace(" ", "T").split("\n")
    return [text.replace(" ", "T") + offset if text and not text.startswith(_ZERO_DATE) else None for text in texts]


def _instants(texts: Texts) -> Sequence[Json]:
    return _times(texts, "+00:00")


def _decimals(texts: Texts) -> Column:
    """They are JSON numbers already, unless ZEROFILL has padded them. That depends on the query's plan."""
    try:
        _decode_numbers(f"[{','.join(filter(None, texts))}]")
    except msgspec.DecodeError:
        return [text and Decimal(text) for text in texts]
    return decimals(texts)


def _bits(values: Sequence[bytes | None]) -> Sequence[Json]:
    return [None if value is None else int.from_bytes(value) for value in values]


def _singles(doubles: Sequence[float | None]) -> Sequence[Json]:
    return [double and _shortest(double) for double in doubles]


def _shortest(double: float) -> float:
    """The number with the fewest digits that is the same single-precision float."""
    for digits in range(6, 9):
        near = float(f"{double:.{digits}g}")
        if abs(near) < 3.4e38 and _FLOAT.pack(near) == _FLOAT.pack(double):
            return near
    return float(f"{double:.9g}")


def is_long_text(described: Any) -> bool:
    return bool(described.type_code == TYPES.BLOB and described.charsetnr != _BINARY_CHARSET)


_SHORT: dict[int, tuple[ColumnType, Any]] = {
    **dict.fromkeys(_INTEGERS, ("integer", None)),
    **dict.fromkeys(_DECIMALS, ("decimal", _decimals)),
    TYPES.DOUBLE: ("float", None),
    TYPES.FLOAT: ("float", _singles),
    TYPES.TIMESTAMP: ("instant", _instants),
    TYPES.DATETIME: ("timestamp", _times),
    TYPES.DATE: ("date", _times),
    TYPES.TIME: ("text", None),  # It runs from -838 to 838 hours.
    TYPES.BIT: ("integer", _bits),
    TYPES.NULL: ("text", None),
}


def field_of(described: Any, *, is_json: bool) -> Field:
    """`described` is a column definition of the wire protocol."""
    name, code = described.name, described.type_code
    if code in _SHORT:
        type_, convert = _SHORT[code]
        is_huge = described.flags & _UNSIGNED and code in (TYPES.LONGLONG, TYPES.BIT) and described.length >= 20
        read_as: ReadAs | None = "double" if code == TYPES.FLOAT else None
        return Field(name, "decimal" if is_huge else type_, convert, is_long=False, read_as=read_as)
    if is_json or code == TYPES.JSON:
        return Field(name, "json", parsed_json)
    is_long = described.length > _LONGEST_SHORT_BYTES
    if described.charsetnr == _BINARY_CHARSET:
        return Field(name, "binary", as_json, is_long)
    return Field(name, "text", None, is_long)
