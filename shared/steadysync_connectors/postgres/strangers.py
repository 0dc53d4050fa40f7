"""Lists the rows of a destination table that no live record holds, going by `steadysync_revisions`.

A write enters its rows there in the same transaction, so a row that is being delivered is never taken for a stranger.
The table is read in stretches of blocks, two at a time, which needs no index and no order. Looking each row up
among the entries is slow once they outgrow the server's cache, so checksums first rule most rows out.
"""

import asyncio
from collections.abc import Collection

import msgspec

from steadysync.contract import Json, Listed, Listing
from steadysync.contract.read_back import KnownKeys
from steadysync.jsonvalue import decode, encode
from steadysync_connectors.postgres import sql
from steadysync_connectors.postgres.errors import PermissionDenied
from steadysync_connectors.postgres.forgotten import forgotten
from steadysync_connectors.postgres.values import rows_of
from steadysync_connectors.postgres.writing.revisions import Revisions
from steadysync_connectors.postgres.writing.target import Target

_MOST_ROWS = 2000
_MOST_BLOCKS = 4000
_BUCKETS = 4096
_MOST_BUCKETS = 1000


class _Position(msgspec.Struct, array_like=True):
    """A row's place. Each partition numbers its blocks by itself."""

    block: int = 0
    offset: int = 0
    partition: int = 0
    blocks: int = 64
    """How many the next page reads."""
    buckets: list[int] | None = None
    """Only rows whose keys hash to one of these can be strangers. None if any can."""


async def list_strangers(revisions: Revisions, position: Json, known: KnownKeys | None) -> Listing | None:
    """The first page has the rows of records that the ledger has forgotten, and the others those with no entry."""
    if position is None:
        buckets, entries = await _uneven_buckets(revisions)
        start = None if buckets == [] else msgspec.to_builtins(_Position(buckets=buckets))
        if not known or (entries is not None and not revisions.former and await _has_as_many(known, entries)):
            return Listing([], start)
        return Listing(await _left_behind(revisions, await forgotten(revisions, known)), start)
    at, target = msgspec.convert(position, _Position), revisions.target
    key, middle, end = target.key, at.block + at.blocks // 2, at.block + at.blocks
    size = f"""WITH RECURSIVE parts (oid) AS (
            SELECT {target.facts.oid}::oid UNION SELECT inhrelid FROM pg_inherits, parts WHERE inhparent = oid)
        SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM parts"""
    queries = size, _unentered(revisions, at, middle), _unentered(revisions, _Position(middle, buckets=at.buckets), end)
    answers = await asyncio.gather(
        *(revisions.pool.read(revisions.link, one) for one in queries), return_exceptions=True
    )
    results = []
    for answer in answers:
        if isinstance(answer, PermissionDenied):  # The user may read only the columns that it writes.
            return None
        if isinstance(answer, BaseException):
            raise answer
        results.append(rows_of(answer[0]))
    rows, following = [*results[1], *results[2]][:_MOST_ROWS], None
    if len(rows) == _MOST_ROWS:
        block, offset = map(int, rows[-1][0].strip("()").split(","))
        following = _Position(block, offset, rows[-1][1], block - at.block + 2, at.buckets)
    elif end < results[0][0][0]:
        following = _Position(end, 0, 0, min(2 * at.blocks, _MOST_BLOCKS), at.buckets)
    unheld = await _unheld(revisions, [row_key for _, _, row_key, _ in rows if row_key])
    strangers = [_listed(key.names, decode(parts)) for _, _, row_key, parts in rows if not row_key or row_key in unheld]
    return Listing(strangers, msgspec.to_builtins(following))


async def _has_as_many(known: KnownKeys, entries: int) -> bool:
    """Counting the ledger's keys is much quicker than hashing them, and mostly not needed either."""
    counts: list[int] = []
    if entries > known.fewest:
        await known.each(lambda keys: counts.append(len(keys)))
    return entries <= max(known.fewest, sum(counts))


async def _left_behind(revisions: Revisions, row_keys: dict[str, str]) -> list[Listed]:
    """`row_keys` has the row of each record that the ledger has forgotten."""
    unheld = sorted(await _unheld(revisions, list(row_keys.values()), row_keys))
    if not unheld:
        return []
    target = revisions.target
    row = f"SELECT {_parts(target)} {target.row_at(target.key, 'one.key')}"
    query = f"SELECT t.* FROM unnest({_array(unheld)}) one (key), LATERAL ({row}) t"
    [result] = await revisions.pool.read(revisions.link, query)
    return [_listed(target.key.names, decode(parts)) for (parts,) in rows_of(result)]


async def _uneven_buckets(revisions: Revisions) -> tuple[list[int] | None, int | None]:
    """Those in which the rows' keys and our entries' keys have different checksums, and the number of our entries.

    The first is None if that rules out too few, and both are if they cannot be had.
    """

    async def checksums(row_key: str, rows: str) -> set[tuple[int, int, int]]:
        hashes = f"SELECT {_hash(row_key)} AS hash FROM {rows} OFFSET 0"
        query = f"SELECT hash & {_BUCKETS - 1}, sum((hash >> 32)::int), count(*) FROM ({hashes}) hashes GROUP BY 1"
        [result] = await revisions.pool.read(revisions.link, query)
        return {(bucket, checksum, count) for bucket, checksum, count in rows_of(result)}

    target, entries = revisions.target, f"{revisions.table} WHERE writer = '{revisions.writer}' AND row_key IS NOT NULL"
    both = checksums(target.key.text("t"), f"{target.table} t"), checksums("row_key", entries)
    held, entered = await asyncio.gather(*both, return_exceptions=True)
    # A huge table times out. Whatever else is wrong, the pages will meet it too.
    if isinstance(held, BaseException) or isinstance(entered, BaseException):
        return None, None
    uneven = sorted(bucket for bucket, _, _ in held - entered)
    return uneven if len(uneven) <= _MOST_BUCKETS else None, sum(count for _, _, count in entered)


def _hash(row_key: str) -> str:
    """A row whose key has a null is a stranger, and must count."""
    return f"""coalesce(hashtextextended({row_key} COLLATE "C", 0), 0)"""


def _unentered(revisions: Revisions, start: _Position, end_block: int) -> str:
    """A query for the first rows of this stretch that have no entry of ours."""
    target, after = revisions.target, f"'({start.block},{start.offset})'::tid"
    row_key, may_be_stranger = target.key.text("t"), "true"
    if start.buckets is not None:
        may_be_stranger = f"{_hash(row_key)} & {_BUCKETS - 1} = ANY('{{{','.join(map(str, start.buckets))}}}'::int8[])"
    # Left to itself and without statistics, the planner would go through all of the writer's entries for each row.
    return f"""SET LOCAL enable_seqscan = off;
        SELECT t.ctid, t.tableoid, {row_key}, {_parts(target)} FROM {target.table} t
        WHERE t.ctid >= {after} AND t.ctid < '({end_block},0)'::tid
        AND (t.ctid, t.tableoid) > ({after}, {start.partition}) AND {may_be_stranger} AND NOT EXISTS (
            SELECT FROM (SELECT writer FROM {revisions.table} WHERE row_key = {row_key} OFFSET 0) r
            WHERE writer = '{revisions.writer}')
        ORDER BY 1, 2 LIMIT {_MOST_ROWS}"""


async def _unheld(revisions: Revisions, row_keys: list[str], but: Collection[str] = ()) -> set[str]:
    """Those that no record holds, of any sync or of this one under former options. Ours in `but` do not count."""
    if not row_keys:
        return set()
    keys, ours = _array(row_keys), _array([revisions.writer, *revisions.former])
    held = revisions.held(await revisions.holders(), keys, selected="c.key, o.writer, o.record")
    [result] = await revisions.pool.read(
        revisions.link,
        f"""SELECT key FROM unnest({keys}) one (key) WHERE {revisions.target.has_row("one.key")}
        EXCEPT SELECT key FROM ({held}) held WHERE writer <> ALL({ours}::uuid[])
            OR record NOT IN (SELECT unnest({_array(but)}::uuid[]))""",
    )
    return {row_key for (row_key,) in rows_of(result)}


def _array(texts: Collection[str]) -> str:
    return f"ARRAY[{', '.join(map(sql.literal, texts))}]::text[]"


def _parts(target: Target) -> str:
    """SQL for the key of the row `t`, as a JSON array of texts."""
    return f"to_json(ARRAY[{', '.join(f't.{column.quoted}::text' for column in target.key.columns)}])"


def _listed(names: list[str], parts: list[str | None]) -> Listed:
    is_plain = len(parts) == 1 and parts[0] is not None
    return Listed(str(parts[0]) if is_plain else encode(parts).decode(), dict(zip(names, parts, strict=True)))
