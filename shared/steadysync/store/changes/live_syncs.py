"""Which syncs are published as live, with their webhooks' addresses and subscriptions."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from steadysync.store.arrays import Bigints, Texts, table
from steadysync.store.changes import notices
from steadysync.store.database import Connection, rows, rows_as

NOT_SUBSCRIBED = "The source's webhooks are not subscribed to. Publish the sync with --fix."


class Published(NamedTuple):
    sync_id: int
    first_wait_s: float
    """Before its first pass."""
    subscribes: bool
    """Its source has webhooks of its own."""


class LiveSync(NamedTuple):
    sync_id: int
    name: str
    hook_id: UUID
    is_subscribed: bool
    has_problem: bool
    data_key: bytes
    definition: str
    source_type: str
    destination_type: str
    sealed: bytes | None
    """The source's connection, or None if it is gone."""
    former_sealed: bytes | None


_SOURCE = "connections WHERE (workspace_id, name, address) = (s.workspace_id, s.source_connection, s.source_address)"
_EDITED_LATELY = "updated_at > now() - interval '1 hour'"
_SELECT = f"""
    SELECT sync_id, s.name, hook_id, subscription_check_at IS NOT NULL AS is_subscribed,
        subscription_problem IS NOT NULL AS has_problem,
        (SELECT data_key FROM workspaces WHERE id = s.workspace_id),
        (SELECT definition::text FROM versions WHERE sync_id = s.id AND version = s.published_version),
        source_type, destination_type, c.sealed, CASE WHEN {_EDITED_LATELY} THEN former_sealed END AS former_sealed
    FROM live_syncs JOIN syncs s ON s.id = sync_id
    LEFT JOIN LATERAL (SELECT sealed, updated_at FROM {_SOURCE}) c ON true
"""


async def refresh(db: Connection, sync_ids: Sequence[int], live: Sequence[Published]) -> None:
    """Call in the transaction that published these syncs. Each of the `live` ones is asked for a pass."""
    params = {
        "live": table([one._asdict() for one in live]),
        "others": Bigints(set(sync_ids) - {one.sync_id for one in live}),
        "problem": NOT_SUBSCRIBED,
    }
    await db.execute(
        """
        WITH live AS (SELECT * FROM json_to_recordset(%(live)s::json) AS l(sync_id bigint, subscribes boolean)),
        dropped AS (DELETE FROM live_syncs WHERE sync_id = ANY(%(others)b)),
        untimed AS (UPDATE change_timers SET reconcile_at = NULL WHERE sync_id = ANY(%(others)b)),
        timed AS (
            INSERT INTO change_timers (sync_id, reconcile_at) SELECT sync_id, now() + interval '1 day' FROM live
            ON CONFLICT (sync_id) DO UPDATE SET reconcile_at = excluded.reconcile_at, rest_until = NULL
        )
        INSERT INTO live_syncs AS old (sync_id, subscription_problem)
        SELECT sync_id, CASE WHEN subscribes THEN %(problem)s END FROM live
        ON CONFLICT (sync_id) DO UPDATE SET
            -- It may have another stream or shop now, so it is checked at once.
            subscription_check_at = CASE WHEN excluded.subscription_problem IS NOT NULL
                AND old.subscription_check_at IS NOT NULL THEN now() END,
            subscription_problem = CASE WHEN excluded.subscription_problem IS NOT NULL
                AND old.subscription_check_at IS NOT NULL THEN old.subscription_problem
                ELSE excluded.subscription_problem END
        """,
        params,
    )
    if live:
        await notices.add(db, [notices.of_pass(one.sync_id, age_s=-one.first_wait_s) for one in live])


async def ask_for_pass(db: Connection, sync_id: int | None = None) -> None:
    """For this sync if it is live, or for every live sync. No schedule may come along to start the pass."""
    if live := await rows(db, "SELECT sync_id FROM live_syncs WHERE sync_id = coalesce(%s, sync_id)", [sync_id]):
        await notices.add(db, [notices.of_pass(sync.sync_id) for sync in live])


async def by_hook(db: Connection, hook_id: UUID) -> LiveSync | None:
    return next(iter(await rows_as(db, LiveSync, f"{_SELECT} WHERE hook_id = %s", [hook_id])), None)


async def by_names(db: Connection, workspace_id: int, names: Collection[str]) -> list[LiveSync]:
    query = f"{_SELECT} WHERE s.workspace_id = %s AND s.name = ANY(%b) ORDER BY s.id"
    return await rows_as(db, LiveSync, query, [workspace_id, Texts(names)])


async def of_workspace(db: Connection, workspace_id: int) -> list[LiveSync]:
    return await rows_as(db, LiveSync, f"{_SELECT} WHERE s.workspace_id = %s ORDER BY s.id", [workspace_id])


async def change_hook(db: Connection, sync_id: int) -> bool:
    """Give its webhook a new address. False if the sync is not live."""
    changed = await db.execute("UPDATE live_syncs SET hook_id = DEFAULT WHERE sync_id = %s", [sync_id])
    return changed.rowcount > 0


async def take_due_subscriptions(db: Connection, every: timedelta, limit: int) -> list[LiveSync]:
    """Those whose subscriptions are due for a check. Each one's next is set ahead."""
    query = f"""
        WITH due AS (
            UPDATE live_syncs SET subscription_check_at = now() + %s WHERE sync_id = ANY(ARRAY(
                SELECT sync_id FROM live_syncs WHERE subscription_check_at <= now()
                ORDER BY subscription_check_at LIMIT %s FOR NO KEY UPDATE SKIP LOCKED
            )) RETURNING sync_id
        )
        {_SELECT} WHERE sync_id = ANY(ARRAY(SELECT sync_id FROM due))
            AND NOT (SELECT suspended FROM workspaces WHERE id = s.workspace_id)
    """
    return await rows_as(db, LiveSync, query, [every, limit])


async def note_subscription(db: Connection, sync_id: int, problem: str | None, next_check_in: timedelta) -> None:
    await db.execute(
        f"""
        UPDATE live_syncs SET subscription_problem = %s, subscription_check_at = now() + %s, former_sealed = (
            SELECT CASE WHEN {_EDITED_LATELY} THEN coalesce(former_sealed, sealed) ELSE sealed END FROM {_SOURCE}
        )
        FROM syncs s WHERE sync_id = %s AND s.id = sync_id
        """,
        [problem, next_check_in, sync_id],
    )
