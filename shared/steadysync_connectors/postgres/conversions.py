"""Turns a whole column, as Postgres wrote it, into JSON values. One look at its joined text often settles all of it."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from steadysync.contract import Json
from steadysync.contract.rows import Unparsed
from steadysync.jsonvalue import decode

Texts = Sequence[Any]
"""Each is a `str`, or None for a null."""

_TINY = "0.000000"
"""A number that starts like this may be written with an exponent in a payload, which Postgres never does."""
_SAFE_DEPTH = 400
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_VAST_NUMBER = b"0" * 4000
_without_spaces = partial(msgspec.json.format, indent=-1)


def _instants(texts: Texts) -> Sequence[Json]:
    # What does not end in +00 is infinity or BC, for which RFC 3339 has no form.
    if all(texts) and "y" not in (joined := ":00\n".join(texts)) and "B" not in joined:
        return f"{joined}:00".replace(" ", "T").split("\n")
    return [text.replace(" ", "T") + ":00" if text and text[-1] == "0" else text for text in texts]


def _local_times(texts: Texts) -> Sequence[Json]:
    return [text and text.replace(" ", "T", 1) for text in texts]


def _floats(numbers: Sequence[float | None]) -> Sequence[Json]:
    if all(map(math.isfinite, filter(None, numbers))):
        return numbers
    # JSON has no NaN or infinity, and a null would hide them.
    return [str(Decimal(number)) if number and not math.isfinite(number) else number for number in numbers]


def _decimal(text: str) -> Decimal | str | None:
    """NaN and infinity stay text."""
    return Decimal(text) if text[-1].isdigit() else None if text == "null" else text


def decimals(texts: Texts) -> Sequence[Json] | Unparsed:
    texts = _nulls_as_json(texts)
    joined = " " + " ".join(texts)
    if any(mark in joined for mark in ("N", "I", f" {_TINY}", f"-{_TINY}")):
        return list(map(_decimal, texts))
    return Unparsed(texts, _decimal if "n" in joined else Decimal)


CONVERSIONS: dict[str, Callable[[Sequence[Any]], Sequence[Json] | Unparsed]] = {
    "timestamptz": _instants,
    "timestamp": _local_times,
    "float4": _floats,
    "float8": _floats,
    "numeric": decimals,
    "money": decimals,
}


def unparsed_jsonb(texts: Texts) -> Unparsed | None:
    """Postgres writes jsonb as a payload has it, but for spaces. None if a value is an exception, or may not parse."""
    texts = _nulls_as_json(texts)
    if _TINY in "".join(texts):
        return None
    if max(map(len, texts)) > 2 * _SAFE_DEPTH and any(map(_may_not_parse, texts)):
        return None
    return Unparsed(texts, decode, _without_spaces)


def _may_not_parse(text: str) -> bool:
    if text.count("[") + text.count("{") > _SAFE_DEPTH:
        return True
    return len(text) > len(_VAST_NUMBER) and _VAST_NUMBER in text.encode().translate(_DIGITS_AS_ZEROS)


def _nulls_as_json(texts: Texts) -> Sequence[str]:
    return texts if all(texts) else [text or "null" for text in texts]
