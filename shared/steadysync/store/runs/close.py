"""Ends attempts: each one's last checkpoint commits together with its outcome, or with its return to the queue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from steadysync.failures import Failure
from steadysync.messaging.events import Event
from steadysync.store.arrays import Uuids, table
from steadysync.store.database import Connection, rows
from steadysync.store.runs import finish
from steadysync.store.runs import queue as run_queue
from steadysync.store.runs.changes import Checkpoint
from steadysync.store.runs.checkpoint import write
from steadysync.store.runs.finish import Ending, Outcome
from steadysync.store.runs.lease import states


@dataclass(frozen=True, slots=True)
class Requeue:
    attempt: int
    """The number of the attempt to come."""
    wait_s: float = 0
    wait_reason: str | None = None
    failure: Failure | None = None
    sealed_detail: bytes | None = None


Closing = tuple[Checkpoint, Ending | Requeue]
Result = Outcome | Literal["retried", "handed_back", "lease_lost", "locked"]
"""In the words of the metric `steadysync_attempts_total`. After `locked`, the caller tries again."""
_NOT_HELD: dict[str, Result] = {"locked": "locked", "lost": "lease_lost"}


async def close(
    db: Connection, events: list[Event], closings: Sequence[Closing], lease_time: timedelta
) -> list[Result]:
    # Most runs find nothing. Their counts go with their outcome, which saves a version of the run's row.
    ended = [
        replace(outcome, last_counts=checkpoint.counts, idle_s=checkpoint.idle_s)
        for checkpoint, outcome in closings
        if isinstance(outcome, Ending) and not (checkpoint.cursor or checkpoint.was_full)
    ]
    only_ending = {ending.token for ending in ended}
    saving = [closing for closing in closings if closing[0].token not in only_ending]
    leases = await write(db, [checkpoint for checkpoint, _ in saving], lease_time) if saving else []
    results: dict[int, Result] = {}
    requeued = []
    for (checkpoint, outcome), lease in zip(saving, leases, strict=True):
        if lease.state != "held":
            results[checkpoint.token] = _NOT_HELD[lease.state]
        elif isinstance(outcome, Ending):
            ended.append(outcome)
        elif lease.stop == "cancel":
            ended.append(Ending(checkpoint.run_id, checkpoint.token, "cancelled"))
        else:
            requeued.append((checkpoint, outcome))
            results[checkpoint.token] = "retried" if outcome.failure else "handed_back"
    if ended:
        results |= {run.token: run.status for run in await finish.finish(db, events, ended)}
    if requeued:
        await _requeue(db, events, requeued)
    if left := [(checkpoint.run_id, checkpoint.token) for checkpoint, _ in closings if checkpoint.token not in results]:
        for (_, token), lease in zip(left, await states(db, left, {}), strict=True):
            results[token] = _NOT_HELD[lease.state]
    return [results[checkpoint.token] for checkpoint, _ in closings]


async def _requeue(db: Connection, events: list[Event], requeued: Sequence[tuple[Checkpoint, Requeue]]) -> None:
    wanted = [
        {
            "run_id": checkpoint.run_id,
            "next_attempt": requeue.attempt,
            "wait_s": requeue.wait_s,
            "reason": requeue.wait_reason,
            **finish.failure_columns(requeue.failure, requeue.sealed_detail),
        }
        for checkpoint, requeue in requeued
    ]
    queued = await rows(
        db,
        """
        UPDATE runs SET status = 'queued', attempt = next_attempt, announced_at = NULL, lease_until = NULL, stop = NULL,
            next_attempt_at = now() + make_interval(secs => wait_s), wait_reason = reason,
            wait_until = CASE WHEN reason IS NOT NULL THEN now() + make_interval(secs => wait_s) END,
            failure = name, failure_step = step, failure_detail = detail, sealed_detail = private
        FROM json_to_recordset(%s::json) AS r(
            run_id uuid, next_attempt int, wait_s float8, reason text, name text, step text, detail text, private bytea
        )
        WHERE id = ANY(%b) AND id = run_id RETURNING id, wait_s
        """,
        [table(wanted), Uuids(checkpoint.run_id for checkpoint, _ in requeued)],
    )
    if due := [run.id for run in queued if not run.wait_s]:
        await run_queue.announce(db, events, due)
