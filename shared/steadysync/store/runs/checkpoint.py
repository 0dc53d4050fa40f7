"""Running to running: the one statement through which runners write ledger, cursor, parked records and counts.

Every part of it hangs on the update of the run's row, which names the token. It can be repeated: values are absolute,
and a checkpoint that arrives after a later one changes nothing.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import msgspec

from steadysync.store.arrays import Bigints, Uuids, table
from steadysync.store.database import Connection, rows
from steadysync.store.runs.changes import Checkpoint
from steadysync.store.runs.checkpoint_tables import PARTS
from steadysync.store.runs.counts import COUNTS, TYPED_COUNTS, counts_of
from steadysync.store.runs.lease import LeaseState, states

# The token, not the status alone: a run that is `running` may by now be another runner's. A locked row is skipped, or
# one slow transaction would hold up every run that shares the statement. The sync is read too, since a pause or a
# publication that commits while a run is being claimed does not find that run. A checkpoint holds only what has
# changed since the one before, so it must not be stored where a failover has lost that one.
_HELD = f"""
WITH held AS (
    UPDATE runs SET checkpoint = c.number, lease_until = now() + %(lease)s, awaits_trial = false,
        progress_at = greatest(progress_at, now() - make_interval(secs => c.idle_s)),
        replacements = CASE WHEN c.moved THEN 0 ELSE replacements END, full_pass = full_pass OR c.was_full,
        ({COUNTS}) = ({counts_of("c")})
    FROM json_to_recordset(%(runs)s::json) AS c(
        run_id uuid, token bigint, number bigint, publication int, may_be_paused boolean, idle_s float8, moved boolean,
        was_full boolean, {TYPED_COUNTS}, ledger_id bigint, revision bigint, first_wait_s float8
    )
    WHERE id = run_id AND runs.token = c.token AND checkpoint BETWEEN number - 1 AND number
      AND finished_at IS NULL AND lease_until IS NOT NULL
      AND id = ANY(ARRAY(SELECT id FROM runs WHERE id = ANY(%(ids)b) FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING c.token, sync_id, workspace_id, ledger_id, revision, make_interval(secs => first_wait_s) AS first_wait,
        coalesce(stop, (
            SELECT 'hand_back' FROM syncs WHERE id = runs.sync_id AND (
                publication <> c.publication OR state = 'paused' AND NOT may_be_paused
                OR (SELECT suspended FROM workspaces WHERE id = runs.workspace_id)
            )
        )) AS stop
)"""


async def write(db: Connection, checkpoints: Sequence[Checkpoint], lease_time: timedelta) -> list[LeaseState]:
    """Store the checkpoints, and renew their leases."""
    params = {
        "runs": table([_run(checkpoint) for checkpoint in checkpoints]),
        "ids": Uuids(checkpoint.run_id for checkpoint in checkpoints),
        "lease": lease_time,
    }
    statement, changing = _HELD, [checkpoint for checkpoint in checkpoints if checkpoint.cursor]
    # Only the parts that have rows: planning the rest would cost more than running these.
    for number, part in enumerate(PARTS):
        if changed := [(checkpoint.token, *row) for checkpoint in changing for row in part.rows_of(checkpoint)]:
            columns = {"token": Bigints, **part.columns}
            for (name, pack), values in zip(columns.items(), zip(*changed, strict=True), strict=True):
                params[f"{name}_{number}"] = pack(values)
            arrays = ", ".join(f"%({name}_{number})b" for name in columns)
            joined = f"unnest({arrays}) AS p({', '.join(columns)}) JOIN held USING (token)"
            statement += f", part_{number} AS ({part.sql.format(rows=joined)})"
    held = dict(await rows(db, statement + " SELECT token, stop FROM held", params, prepare=True))
    leases = await states(db, [(checkpoint.run_id, checkpoint.token) for checkpoint in checkpoints], held)
    if len(held) == len(checkpoints):
        return leases
    stored = dict(await rows(db, "SELECT token, checkpoint FROM runs WHERE id = ANY(%b)", [params["ids"]]))
    return [
        LeaseState("lost") if lease.state == "locked" and stored.get(one.token, 0) < one.number - 1 else lease
        for one, lease in zip(checkpoints, leases, strict=True)
    ]


def _run(checkpoint: Checkpoint) -> dict[str, Any]:
    cursor = checkpoint.cursor
    return msgspec.structs.asdict(checkpoint.counts) | {
        "run_id": checkpoint.run_id,
        "token": checkpoint.token,
        "number": checkpoint.number,
        "publication": checkpoint.publication,
        "may_be_paused": checkpoint.may_be_paused,
        "idle_s": checkpoint.idle_s,
        "moved": checkpoint.moved,
        "was_full": checkpoint.was_full,
        "ledger_id": cursor and cursor.ledger_id,
        "revision": cursor and cursor.revision,
        "first_wait_s": cursor and cursor.first_wait_s,
    }
