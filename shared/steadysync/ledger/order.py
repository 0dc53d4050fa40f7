"""The order of keys in a ledger. It is part of the stored format.

It follows the order in which sources usually give keys, so that a page touches few rows: whole numbers sort by value,
also as the parts of a composite key, and all else as text.
"""

import re
from itertools import repeat
from os.path import commonprefix
from typing import Any

_WIDTH, _PADDING = 20, "\0"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_NUMBER_PART = re.compile(r'(?<=")[0-9]+(?=")')


def sort_key(key: str) -> str:
    if key.isascii() and key.isdigit():
        return key.rjust(_WIDTH, _PADDING)
    if key.startswith('["'):
        return _NUMBER_PART.sub(lambda number: number[0].rjust(_WIDTH, _PADDING), key)
    return key


def comparable(keys: list[str]) -> list[str]:
    """Texts that sort among themselves as these keys do. Mostly the keys will do, which saves a call for each."""
    joined = ",".join(keys)
    shapes = joined.encode().translate(_DIGITS_AS_ZEROS) if joined.isascii() else b""
    width = len(joined) // len(keys) if keys else 0
    if shapes + b"," == (b"0" * width + b",") * len(keys):
        return keys
    if shapes.count(b"0") == len(joined) - len(keys) + 1 and all(keys):
        return list(map(str.rjust, keys, repeat(_WIDTH), repeat(_PADDING)))
    if '["' not in joined and not any(map(str.isdigit, keys)):
        return keys
    return list(map(sort_key, keys))


def in_order(keys: list[str], *columns: list[Any]) -> list[list[Any]]:
    """The keys in the ledger's order, and these columns in step with them."""
    places = comparable(keys)
    if sorted(places) == places:
        return [keys, *columns]
    order = sorted(range(len(keys)), key=places.__getitem__)
    return [list(map(column.__getitem__, order)) for column in (keys, *columns)]


def separator(below: str, above: str) -> str:
    """The shortest sort key that is above the one key's and not above the other's."""
    low, high = sort_key(below), sort_key(above)
    return high[: len(commonprefix([low, high])) + 1]  # noqa: RUF071 - These are no paths.
