"""Queued to running: takes the leases of announced runs, and reads all that their attempts start from."""

from collections.abc import Collection, Sequence
from typing import Any, Literal
from uuid import UUID

import msgspec

from steadysync.runtime.settings import Settings
from steadysync.store.arrays import Uuids
from steadysync.store.database import Connection, rows
from steadysync.store.runs.counts import Counts, counts_of
from steadysync.sync.source_warnings import SourceWarning
from steadysync.sync.triggers import Trigger

SUSPECT_AFTER = 2
"""A run that has lost this many runners in a row may be what kills them."""


class Side(msgspec.Struct):
    """One end's connection, as it was published."""

    connection: str
    type: str
    address: bytes
    sealed: bytes | None
    """None if the connection is gone."""


class Claimed(msgspec.Struct):
    """What a run and a verification both start from. Times are the database's, in seconds since the epoch."""

    source: Side
    destination: Side
    id: UUID
    token: int
    now: float

    workspace_id: int
    workspace: str
    data_key: bytes
    suspended: bool

    sync_id: int
    sync_uid: UUID
    sync: str
    first_name: str
    state: Literal["draft", "active", "paused"]
    publication: int
    definition: str


class Claim(Claimed):
    counts: Counts
    origin_id: UUID
    trigger: Trigger
    attempt: int
    full_pass: bool
    allowed_deletes: int
    confirmed_hold: int | None
    sealed_keys: bytes | None
    retry_of: UUID | None
    awaits_trial: bool
    requested_at: float
    delay_s: float | None
    lateness_s: float | None

    row_rules: str | None

    ledger_id: int | None
    revision: int
    doubt_below: int
    quiet_until: float
    sealed_cursor: bytes | None
    former_destination: bytes | None
    held_deletes: int
    source_warning: SourceWarning | None
    has_reservations: bool
    has_marks: bool
    parked: int
    has_unreadable: bool
    has_conflicts: bool
    has_entries: bool
    """The sync has open DLQ entries."""


CLAIMED = """
    s.source_connection, s.source_type, s.source_address,
    (SELECT sealed AS source_sealed FROM connections
     WHERE (workspace_id, name, address) = (w.id, s.source_connection, s.source_address)),
    s.destination_connection, s.destination_type, s.destination_address,
    (SELECT sealed AS destination_sealed FROM connections
     WHERE (workspace_id, name, address) = (w.id, s.destination_connection, s.destination_address)),
    r.id, r.token, date_part('epoch', now()) AS now,
    w.id AS workspace_id, w.name AS workspace, w.data_key, w.suspended,
    s.id AS sync_id, s.uid AS sync_uid, s.name AS sync, coalesce(s.first_name, s.name) AS first_name, s.state,
    s.publication, (SELECT definition::text FROM versions WHERE sync_id = s.id AND version = r.version)
"""
"""The columns of `Claimed`, from the claimed row `r`, its sync `s` and its workspace `w`."""

# The lock rereads a row that has changed, but the rest of the statement keeps its older snapshot. Comparing tokens
# keeps a claim from going ahead with a cursor that was changed in between.
_CLAIM = f"""
WITH seen AS MATERIALIZED (
    SELECT id AS run_id, token AS seen_token, next_attempt_at AS due_at, started_at IS NULL AS is_first FROM runs
    WHERE id = ANY(%(ids)b) AND finished_at IS NULL
      AND CASE status WHEN 'queued' THEN announced_at IS NOT NULL ELSE claim_id = %(claim)s END
), claimed AS (
    UPDATE runs SET status = 'running', token = nextval('lease_tokens'), runner_id = %(runner)s,
        claim_id = %(claim)s, format_2_claim_id = %(claim)s, awaits_trial = replacements >= {SUSPECT_AFTER},
        lease_until = now() + %(lease)s, hung_after = %(hung)s, checkpoint = 0, progress_at = now(),
        started_at = coalesce(started_at, now()), next_attempt_at = NULL, wait_reason = NULL, wait_until = NULL,
        failure = NULL, failure_step = NULL, failure_detail = NULL, sealed_detail = NULL,
        version = (SELECT published_version FROM syncs WHERE id = runs.sync_id)
    FROM seen
    WHERE id = run_id AND token = seen_token AND finished_at IS NULL
      AND id = ANY(ARRAY(SELECT id FROM runs WHERE id = ANY(ARRAY(SELECT run_id FROM seen)) FOR UPDATE SKIP LOCKED))
    RETURNING *
)
SELECT {CLAIMED}, {counts_of("r")},
    r.origin_id, r.trigger, r.attempt, r.full_pass, r.allowed_deletes, r.confirmed_hold, r.sealed_keys,
    r.retry_of, r.awaits_trial, date_part('epoch', r.requested_at) AS requested_at,
    date_part('epoch', now() - r.due_at) AS delay_s,
    CASE WHEN r.is_first AND r.id = r.origin_id THEN date_part('epoch', now() - r.window_at) END AS lateness_s,
    s.row_rules,
    c.ledger_id, coalesce(c.revision, w.revision_floor) AS revision, coalesce(c.doubt_below, 0) AS doubt_below,
    coalesce(date_part('epoch', c.quiet_until), 0) AS quiet_until, c.sealed AS sealed_cursor, c.former_destination,
    coalesce(c.held_deletes, 0) AS waiting_deletes, c.source_warning,
    (SELECT min(revision) FROM reservations WHERE ledger_id = c.ledger_id) IS NOT NULL AS has_reservations,
    p.marks > 0 AS has_marks, p.parked, p.unreadable > 0 AS has_unreadable, p.conflicts > 0 AS has_conflicts,
    (SELECT true FROM dlq WHERE sync_id = s.id AND state = 'open' LIMIT 1) IS NOT NULL AS has_entries
FROM claimed r
CROSS JOIN LATERAL (SELECT * FROM syncs WHERE id = r.sync_id LIMIT 1) s
CROSS JOIN LATERAL (SELECT * FROM workspaces WHERE id = r.workspace_id LIMIT 1) w
CROSS JOIN LATERAL (
    SELECT count(*) AS marks, count(sealed) AS parked, count(sealed) FILTER (WHERE step = 'read') AS unreadable,
        count(sealed) FILTER (WHERE cause = 'conflict') AS conflicts
    FROM parked WHERE sync_id = r.sync_id
) p
LEFT JOIN LATERAL (SELECT * FROM cursors WHERE sync_id = r.sync_id LIMIT 1) c ON true
"""
_DESTINATION_AT = len(Side.__struct_fields__)
_ID_AT = 2 * _DESTINATION_AT
_COUNTS_AT = _ID_AT + len(Claimed.__struct_fields__) - 2
_REST_AT = _COUNTS_AT + len(Counts.__struct_fields__)


async def claim(
    db: Connection, settings: Settings, runner_id: UUID, claim_id: UUID, run_ids: Collection[UUID]
) -> list[Claim]:
    """Those of the runs that were free. Repeated with the same `claim_id`, it finds those whose answer was lost."""
    params = {"claim": claim_id, "runner": runner_id, "lease": settings.lease_time, "hung": settings.hung_after}
    return list(map(_claim_of, await rows(db, _CLAIM, params | {"ids": Uuids(run_ids)}, prepare=True)))


def _claim_of(found: Sequence[Any]) -> Claim:
    rest: list[Any] = [*found[_ID_AT:_COUNTS_AT], Counts(*found[_COUNTS_AT:_REST_AT]), *found[_REST_AT:]]
    return Claim(Side(*found[:_DESTINATION_AT]), Side(*found[_DESTINATION_AT:_ID_AT]), *rest)


async def failed_resends(db: Connection, sync_id: int) -> list[tuple[bytes, float]]:
    """The sealed keys of each resend whose DLQ entry is still open, and when it was asked for."""
    query = """
        SELECT sealed_keys, date_part('epoch', requested_at) AS requested_at
        FROM dlq, LATERAL (SELECT * FROM runs WHERE id = dlq.run_id OFFSET 0) resend
        WHERE dlq.sync_id = %s AND state = 'open' AND NOT caught_up AND sealed_keys IS NOT NULL
    """
    return [tuple(found) for found in await rows(db, query, [sync_id])]
