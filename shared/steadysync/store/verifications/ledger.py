"""What a verification asks of a sync's deliveries, beside the ledger's entries."""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from steadysync.store import ledger, parked
from steadysync.store.arrays import Bytes
from steadysync.store.database import Connection, row, rows, rows_as
from steadysync.store.records import Records
from steadysync.store.runs.waiting import is_busy


class Writer(NamedTuple):
    """A sync as it is published."""

    uid: str
    definition: str
    source_type: str
    destination_type: str


async def unsettled(db: Connection, stored: Records, keys: Sequence[str]) -> set[str]:
    """Keys that are in flight, parked or dismissed: those of these, and perhaps others."""
    query = """
        SELECT (SELECT true FROM reservations WHERE ledger_id = %s LIMIT 1) AS reservations,
               (SELECT true FROM parked WHERE sync_id = %s LIMIT 1) AS marks
    """
    [has] = await rows(db, query, [stored.ledger_id, stored.sync_id], prepare=True)
    found: set[str] = set()
    if has.reservations:
        found.update(
            *(batch.keys for batch in (await ledger.reservations(db, stored.codec, stored.ledger_id)).values())
        )
    if has.marks and (marks := await parked.marks(db, stored.codec, stored.sync_id, keys)):
        found.update(key for key in keys if stored.codec.key_hash(key) in marks)
    return found


async def held(db: Connection, identities: Collection[bytes]) -> set[bytes]:
    """Those that a live record of any sync holds."""
    query = """
        SELECT DISTINCT identity FROM holders WHERE identity = ANY(%b)
          AND (SELECT true FROM retired_ledgers WHERE ledger_id = holders.ledger_id) IS NULL
    """
    return {one.identity for one in await rows(db, query, [Bytes(identities)])}


async def last_writes(db: Connection, workspace_id: int, identities: Collection[bytes]) -> dict[bytes, dict[str, int]]:
    """By identity, and then by the uid of each sync that holds it, the revision that was written last."""
    query = """
        SELECT identity, json_object_agg(uid, revision) FROM (
            SELECT identity, ledger_id, max(revision) AS revision FROM holders WHERE identity = ANY(%b) GROUP BY 1, 2
        ) last JOIN (SELECT ledger_id, uid FROM syncs s JOIN cursors ON sync_id = id WHERE s.workspace_id = %s) ours
        USING (ledger_id) GROUP BY identity
    """
    return dict(await rows(db, query, [Bytes(identities), workspace_id]))


async def writers(db: Connection, sync_uids: Collection[str]) -> list[Writer]:
    query = """
        SELECT uid::text, definition::text, source_type, destination_type
        FROM syncs JOIN versions ON (sync_id, version) = (id, published_version) WHERE uid = ANY(%s::uuid[])
    """
    return await rows_as(db, Writer, query, [list(sync_uids)])


async def is_free_for_repair(db: Connection, sync_id: int) -> bool | None:
    """Whether the sync has no run, and no window that waits for one. None if it may not run at all."""
    query = f"""
        SELECT NOT {is_busy("syncs.id")} AND NOT EXISTS (
            SELECT FROM schedules WHERE sync_id = syncs.id AND held_since IS NOT NULL
        ) AS is_free
        FROM syncs WHERE id = %s AND state = 'active' AND NOT (SELECT suspended FROM workspaces WHERE id = workspace_id)
    """
    found = await row(db, query, [sync_id])
    return found.is_free if found else None


async def hold_on(db: Connection, sync_id: int, verification_id: UUID, token: int) -> bool:
    """Whether the verification still has this token. It then keeps it until the transaction ends."""
    await db.execute("SELECT FROM syncs WHERE id = %s FOR KEY SHARE", [sync_id])
    query = "SELECT true FROM verifications WHERE id = %s AND token = %s AND status = 'running' FOR SHARE"
    return await row(db, query, [verification_id, token]) is not None
