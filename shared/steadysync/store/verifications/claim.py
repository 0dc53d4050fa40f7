"""Queued to running: starts the verifications that are due, and takes their leases."""

import msgspec

from steadysync.formats.verification import Counts, Scope
from steadysync.runtime.ids import new_id
from steadysync.runtime.settings import Settings
from steadysync.store.database import Connection, row, rows
from steadysync.store.runs.claim import CLAIMED, Claimed, Side

MOST_A_WORKSPACE = 8
"""Automatic verifications under way. Those that someone asks for have as many places again."""


class Claim(Claimed):
    scope: Scope
    sample: int | None
    repair: bool
    automatic: bool
    replacements: int
    counts: Counts
    sealed_progress: bytes | None
    sample_from: int
    through: Side | None
    """The connection of `verify.source`, at its current address."""


def _has_room(workspace_id: str, automatic: str) -> str:
    return f"""(
        SELECT count(*) FROM verifications other WHERE finished_at IS NULL AND lease_until > now()
        AND other.workspace_id = {workspace_id} AND other.automatic = {automatic}
    ) < {MOST_A_WORKSPACE}"""


_FREE = f"""
    finished_at IS NULL AND (NOT automatic OR %(automatic)s) AND (
        status = 'queued' OR lease_until < now() OR greatest(progress_at, wait_until) + hung_after < now()
    ) AND {_has_room("verifications.workspace_id", "verifications.automatic")}
"""
_DUE = "least(due_at, recheck_at) <= now()"


async def any_waiting(db: Connection, *, automatic: bool) -> bool:
    """`automatic` is false for a runner that has room only for those that someone has asked for."""
    query = f"""
        SELECT EXISTS (SELECT FROM verifications WHERE {_FREE})
            OR %(automatic)s AND EXISTS (SELECT FROM verify_plans WHERE {_DUE}) AS any
    """
    return bool((await rows(db, query, {"automatic": automatic}, prepare=True))[0].any)


async def queue_due(db: Connection, limit: int = 50) -> int:
    """Queue one that is due, and put off those before it that cannot start now. Returns how many were looked at."""
    due = await rows(
        db,
        f"""
        SELECT sync_id, due_at <= now() AS is_sample,
            state = 'active' AND NOT (SELECT suspended FROM workspaces WHERE id = workspace_id) AS is_active,
            {_has_room("s.workspace_id", "true")}
                AND NOT EXISTS (SELECT FROM verifications WHERE sync_id = p.sync_id AND finished_at IS NULL) AS is_free
        FROM verify_plans p, LATERAL (SELECT * FROM syncs WHERE id = p.sync_id FOR KEY SHARE SKIP LOCKED) s
        WHERE {_DUE} ORDER BY least(due_at, recheck_at) LIMIT %s FOR NO KEY UPDATE OF p SKIP LOCKED
        """,
        [limit],
    )
    await db.execute(
        """
        UPDATE verify_plans SET due_at = CASE WHEN due_at <= now() THEN until ELSE due_at END,
            recheck_at = CASE WHEN recheck_at <= now() THEN until ELSE recheck_at END
        FROM unnest(%s::bigint[], %s::boolean[]) AS put_off(id, is_active), LATERAL (
            SELECT now() + CASE WHEN is_active THEN interval '5 seconds' ELSE interval '5 minutes' END AS until
        ) later WHERE sync_id = id
        """,
        [
            [plan.sync_id for plan in due if not (plan.is_active and plan.is_free)],
            [plan.is_active for plan in due if not (plan.is_active and plan.is_free)],
        ],
    )
    if ready := next((plan for plan in due if plan.is_active and plan.is_free), None):
        await db.execute(
            """
            WITH taken AS (
                UPDATE verify_plans SET recheck_at = NULL,
                    due_at = CASE WHEN %(is_sample)s THEN now() + every ELSE due_at END
                WHERE sync_id = %(sync)s RETURNING *
            )
            INSERT INTO verifications (id, workspace_id, sync_id, version, automatic, scope, sample, repair)
            SELECT %(id)s, workspace_id, sync_id, published_version, true,
                CASE WHEN %(is_sample)s THEN 'sample' ELSE 'open' END, CASE WHEN %(is_sample)s THEN sample END,
                repair AND %(is_sample)s
            FROM taken JOIN syncs ON id = sync_id WHERE %(is_sample)s OR open_differences > 0 ON CONFLICT DO NOTHING
            """,
            {"id": new_id(), "sync": ready.sync_id, "is_sample": bool(ready.is_sample)},
        )
    return len(due)


_CLAIM = f"""
WITH claimed AS (
    UPDATE verifications SET status = 'running', token = nextval('lease_tokens'), checkpoint = 0, release = %(release)s,
        replacements = replacements + (status = 'running')::int, lease_until = now() + %(lease)s, hung_after = %(hung)s,
        progress_at = now(), started_at = coalesce(started_at, now()), wait_reason = NULL, wait_until = NULL,
        version = (SELECT published_version FROM syncs WHERE id = sync_id)
    WHERE id = (
        SELECT id FROM verifications WHERE {_FREE} ORDER BY automatic, queued_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING *
)
SELECT {CLAIMED}, scope, r.sample, r.repair, automatic, replacements, counts, sealed_progress,
    coalesce((SELECT sample_from FROM verify_plans WHERE sync_id = s.id), 0) AS sample_from,
    c.name AS through_connection, c.type AS through_type, c.address AS through_address, c.sealed AS through_sealed
FROM claimed r JOIN syncs s ON s.id = r.sync_id JOIN workspaces w ON w.id = r.workspace_id
JOIN versions v ON (v.sync_id, v.version) = (s.id, r.version)
LEFT JOIN connections c ON c.workspace_id = w.id AND is_current
    AND c.name = definition -> 'verify' -> 'source' ->> 'connection'
"""


async def claim(db: Connection, settings: Settings, release: str, *, automatic: bool) -> Claim | None:
    """One that is queued, or whose runner is dead or hung. It goes on from its last checkpoint."""
    params = {"lease": settings.lease_time, "hung": settings.hung_after, "release": release, "automatic": automatic}
    if (claimed := await row(db, _CLAIM, params)) is None:
        return None
    found = claimed._asdict()
    for end in ("source", "destination", "through"):
        side = {part: found[f"{end}_{part}"] for part in Side.__struct_fields__}
        found[end] = side if side["connection"] else None
    return msgspec.convert(found, Claim)
