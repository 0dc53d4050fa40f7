"""Finds a sync's entries in `steadysync_revisions` whose records the ledger no longer has, as after an erasure.

An entry names its record only by a hash, which the ledger cannot be asked for. So both sides count their records in
buckets, by the start of that hash, and only the buckets that have too many entries are compared one by one.
"""

from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from steadysync.contract.read_back import KnownKeys
from steadysync_connectors.postgres.values import rows_of
from steadysync_connectors.postgres.writing.revisions import Revisions, hashed

MOST = 20_000

_DIGITS = 4
_BUCKETS = 16**_DIGITS
_COUNTED_AT_ONCE = 4_000_000
_COMPARED_AT_ONCE = 50_000
_RECORD = "replace(record::text, '-', '')"


class _Entry(NamedTuple):
    revision: str
    row_key: str


async def forgotten(revisions: Revisions, known: KnownKeys) -> dict[str, str]:
    """By record hash, the key of the row that it claims. At most `MOST` of them."""
    crowded, found = await _crowded_buckets(revisions, known), dict[str, str]()
    at_once = max(_COMPARED_AT_ONCE // max(crowded.values(), default=1), 1)
    buckets = iter(crowded)
    while len(found) < MOST and (some := list(islice(buckets, at_once))):
        found |= await _unknown(revisions, known, some)
    return dict(islice(found.items(), MOST))


async def _crowded_buckets(revisions: Revisions, known: KnownKeys) -> dict[str, int]:
    """The number of entries in each that has more of them than the ledger has keys."""
    keys = Counter[str]()
    if not await known.each(lambda some: keys.update([one[:_DIGITS] for one in map(hashed, some)])):
        return {}
    crowded: dict[str, int] = {}
    step = max(_BUCKETS * _COUNTED_AT_ONCE // max(keys.total(), _COUNTED_AT_ONCE), 1)
    for start in range(0, _BUCKETS, step):
        first, last = (f"'{bucket:0{_DIGITS}x}'" for bucket in (start, min(start + step, _BUCKETS) - 1))
        query = f"SELECT left(record::text, {_DIGITS}), count(*) {_entries(revisions, first, last)} GROUP BY 1"
        [result] = await revisions.pool.read(revisions.link, query)
        crowded |= {bucket: count for bucket, count in rows_of(result) if count > keys[bucket]}
    return crowded


async def _unknown(revisions: Revisions, known: KnownKeys, buckets: list[str]) -> dict[str, str]:
    # The entries first: a record is in the ledger from before its entry is written.
    entries = await _read(revisions, buckets)

    def strike(keys: Collection[str]) -> None:
        for record in entries.keys() & map(hashed, keys):
            del entries[record]

    # Twice, since one pass can miss a key that a run moves.
    for _ in range(2):
        if not (entries and await known.each(strike)):
            return {}
    # A record may have been deleted meanwhile.
    now = await _read(revisions, {record[:_DIGITS] for record in entries})
    return {record: entry.row_key for record, entry in entries.items() if now.get(record) == entry}


async def _read(revisions: Revisions, buckets: Collection[str]) -> dict[str, _Entry]:
    [result] = await revisions.pool.read(
        revisions.link,
        f"""SELECT e.* FROM unnest('{{{",".join(buckets)}}}'::text[]) bucket,
        LATERAL (SELECT {_RECORD}, revision::text, row_key {_entries(revisions, "bucket", "bucket")} OFFSET 0) e""",
    )
    return {record: _Entry(*entry) for record, *entry in rows_of(result)}


def _entries(revisions: Revisions, first: str, last: str) -> str:
    """What follows SELECT in a query for the entries that claim a row, from one bucket to another."""
    writers = ", ".join(f"'{writer}'" for writer in (revisions.writer, *revisions.former))
    return f"""FROM {revisions.table} WHERE writer IN ({writers}) AND row_key IS NOT NULL
        AND record BETWEEN rpad({first}, 32, '0')::uuid AND rpad({last}, 32, 'f')::uuid"""
