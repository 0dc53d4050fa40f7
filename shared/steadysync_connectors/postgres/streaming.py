"""Reads the rest of a stage through one server-side cursor, where each page would otherwise scan all rows again."""

from collections.abc import AsyncGenerator, Callable

import msgspec
from msgspec.structs import replace

from steadysync.contract import Page
from steadysync_connectors.postgres.reader import Reader
from steadysync_connectors.postgres.relation import Range, Relation
from steadysync_connectors.postgres.stages import Position, range_after

_CURSOR = "steadysync_rows"
_TWINS, _KEYLESS = '"steadysync twins"', '"steadysync keyless"'
_AHEAD = (2000, 100)
"""A FETCH has no limit in bytes. So each row says how large the next this many are together."""


async def stream_stage(
    reader: Reader, at: Position, where: str, limit: Callable[[], int]
) -> AsyncGenerator[tuple[Page, bool], None]:
    """Each page, and whether the source has any row with no usable key. The reader is in a transaction."""
    relation, most_bytes = reader.relation, reader.link.max_record_bytes
    range_ = reader.usable(range_after(relation, replace(at, in_tie=False), where))
    await reader.select(
        "SET LOCAL cursor_tuple_fraction = 1;"
        f"DECLARE {_CURSOR} NO SCROLL CURSOR FOR {_statement(relation, range_, most_bytes)}"
    )
    snapshot, count = reader.snapshot(), (fewest := reader.page_bytes // most_bytes)
    while True:
        [result] = await reader.select_unchecked(f"FETCH {min(count, limit())} FROM {_CURSOR}")
        if not result.ntuples:
            return
        read = reader.streamed_page(result)
        read.page.snapshot, snapshot = snapshot, None
        ahead = (int(result.get_value(result.ntuples - 1, column) or 0) for column in range(result.nfields)[-2:])
        count = next((rows for rows, size in zip(_AHEAD, ahead, strict=True) if size <= reader.page_bytes), fewest)
        read.page.position = msgspec.to_builtins(read.position_after(relation, at))
        yield read.page, result.get_value(0, result.nfields - 3) == b"t"


def _statement(relation: Relation, range_: Range, most_bytes: int) -> str:
    """Each row ends with its size, whether its key is shared, whether any row has no key, and the sizes ahead."""
    source, twins, keyless = relation.source, "false", "false"
    if not relation.has_primary_key:
        twins, keyless = _TWINS, _KEYLESS
        source = f"""(SELECT s.*, count(*) OVER (PARTITION BY {", ".join(relation.key_order)}) > 1 AS {twins},
            bool_or(NOT ({relation.key_is_usable(most_bytes)})) OVER () AS {keyless} FROM {source}) s"""
    ranked = {f"o{index}": reference for index, reference in enumerate(range_.order)}
    selected = ", ".join(f"{value} AS {name}" for name, value in (relation.selected | ranked).items())
    after = " OR ".join(f"({condition})" for condition in range_.after) or "true"
    rows = f"SELECT {selected}, {twins} AS twins, {keyless} AS keyless FROM {source} WHERE {range_.where} AND ({after})"
    order, weight = f"ORDER BY {', '.join(ranked)}", f"least(size, {most_bytes})::int"
    ahead = (f"coalesce(sum({weight}) OVER ({order} ROWS BETWEEN 1 FOLLOWING AND {n} FOLLOWING), 0)" for n in _AHEAD)
    return (
        f"SELECT {relation.kept(most_bytes)}, size, twins, keyless, {', '.join(ahead)}"
        f" FROM (SELECT *, {relation.size} AS size FROM ({rows}) r OFFSET 0) r {order}"
    )
