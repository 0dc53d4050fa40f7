"""Holds a batch against one stretch of a destination table, with no look-up for each record.

Sources mostly give their records in the key's order, so the rows from the batch's first key on are mostly the batch's.
A stretch can only clear a record. Any that it does not clear is looked up.
"""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, not_

from steadysync.contract import Delivery, Link
from steadysync.jsonvalue import encode
from steadysync_connectors.postgres import sql
from steadysync_connectors.postgres.errors import StatementFailed
from steadysync_connectors.postgres.pool import Reads
from steadysync_connectors.postgres.sent_rows import sent_rows
from steadysync_connectors.postgres.writing.columns import TargetColumn
from steadysync_connectors.postgres.writing.target import Target

_SAME_ORDER_EVERYWHERE = ("int2", "int4", "int8", "uuid")
_SURVIVE_JSON = ("plain", "float")
"""A value of these kinds is what its own JSON would be stored as."""
_SPELLINGS = {
    **dict.fromkeys(("int2", "int4", "int8", "numeric", "bool"), ("", "{}::text")),
    **dict.fromkeys(("text", "varchar", "uuid", "date"), ('"', "{}::text")),
    "timestamptz": ('"', "replace({}::text, ' ', 'T') || ':00'"),
}
"""By type: the quote around a value in JSON, and SQL for what is between the quotes."""
_SEPARATOR = b"\x1e"
_GROUP = 6


def stretch(target: Target, batch: Sequence[Delivery], columns: Sequence[TargetColumn]) -> str | None:
    """A FROM item `t` with these columns of as many rows as the batch has. None if the key has no such order."""
    key, *more = target.key.columns
    if more or key.shape.name not in _SAME_ORDER_EVERYWHERE:
        return None
    first = sent_rows(batch[:1], target.columns)[0].from_item([key])
    return f"""(SELECT {", ".join(column.quoted for column in columns)} FROM {target.table}
        WHERE {key.quoted} >= (SELECT {key.quoted} FROM {first}) ORDER BY {key.quoted} LIMIT {len(batch)}) t"""


async def not_verbatim(pool: Reads, link: Link, target: Target, batch: Sequence[Delivery]) -> Sequence[Delivery]:
    """The batch, less the records whose payload is byte for byte a row's JSON. Neither side has to parse those."""
    names = list(batch[0].data)
    columns = [column for name in names if (column := target.columns.get(name)) and column.shape.kind in _SURVIVE_JSON]
    is_plain = len(columns) == len(names) and set(target.key_names) <= set(names)
    if not (rows := is_plain and stretch(target, batch, columns)):
        return batch
    payloads = list(map(attrgetter("payload"), batch))
    # So the answer is at most twice the batch's size, whatever the table holds.
    longest = 2 * sum(map(len, payloads)) // len(payloads)
    lines = f"SELECT {_as_json(columns)} AS line FROM {rows} OFFSET 0"
    try:
        [result] = await pool.read(
            link,
            f"""SELECT string_agg(line, chr({_SEPARATOR[0]})), count(*) FROM ({lines}) lines
            WHERE octet_length(line) <= {longest}""",
        )
    except StatementFailed:  # Somebody else's row may have text that is not valid UTF-8.
        return batch
    joined, count = result.get_value(0, 0) or b"", int(result.get_value(0, 1) or 0)
    # Text must not pass for JSON's syntax: for another field, another line or an escape.
    if joined.count(b'":') != count * len(names):
        return batch
    if count == len(payloads) and joined == _SEPARATOR.join(payloads) and b"\\" not in joined:
        return []
    held = joined.split(_SEPARATOR)
    sound = {line for line in held if b"\\" not in line} if len(held) == count else set()
    return list(compress(batch, map(not_, map(sound.__contains__, payloads))))


def _as_json(columns: Sequence[TargetColumn]) -> str:
    """SQL for the row `t` as JSON, but with text unescaped. `row_to_json` takes half as long again."""
    members = []
    for index, column in enumerate(columns):
        name = ("," if index else "{") + encode(column.name).decode() + ":"
        quote, text = _SPELLINGS.get(column.shape.name, ("", "to_json({})::text"))
        parts = [sql.literal(name + quote), text.format(f"t.{column.quoted}"), *(["'\"'"] if quote else [])]
        members.append(f"coalesce({' || '.join(parts)}, {sql.literal(name + 'null')})")
    # Each `||` copies all that is before it.
    groups = (" || ".join(members[start : start + _GROUP]) for start in range(0, len(members), _GROUP))
    return f"({') || ('.join(groups)}) || '}}'"
