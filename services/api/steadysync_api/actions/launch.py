"""Queues a run that a user asks for: the one way in for manual runs, tests, retries, resends and confirmed deletes."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from steadysync.failures import FailureName
from steadysync.messaging.events import Event
from steadysync.store.database import Connection, row
from steadysync.store.runs import history
from steadysync.store.runs import queue as run_queue
from steadysync.sync.triggers import TRIGGERS, Trigger
from steadysync_api.access import Caller
from steadysync_api.actions.making_way import past_unasked_run
from steadysync_api.actions.run_views import failure_named, run_view, view_of, waiting_to_start
from steadysync_api.context import Context
from steadysync_api.refusal import Refusal
from steadysync_api.views.runs import Run

Work = Callable[[Connection, list[Event]], Awaitable[Run]]


@dataclass(frozen=True, slots=True)
class Once:
    """An `Idempotency-Key`, and what was asked for under it."""

    key: str | None
    request: str


def refused(name: FailureName, detail: str = "", **members: Any) -> Refusal:
    failure = failure_named(name, detail=detail)
    said = (
        failure.what_happened if name is FailureName.LEASE_CONFLICT else f"{failure.what_happened} {failure.what_to_do}"
    )
    return Refusal(409, said, failure=failure, **members)


def _require_runnable(sync: Any, trigger: Trigger) -> None:
    if sync.state == "draft":
        raise refused(FailureName.PUBLICATION_NOT_ATTESTED)
    if sync.state == "paused" and not TRIGGERS[trigger].runs_while_paused:
        raise refused(FailureName.RULE_NOT_ACTIVE)


async def busy(db: Connection, ctx: Context, caller: Caller, sync_id: int) -> Refusal | None:
    active = await history.active(db, sync_id)
    if active is None:
        return None
    detail = f"Run {active.id} is {active.status}."
    return refused(FailureName.LEASE_CONFLICT, detail, run_id=active.id, run=run_view(ctx, caller, active))


async def queue(
    db: Connection, events: list[Event], ctx: Context, caller: Caller, sync: Any, new: run_queue.NewRun
) -> Run:
    """`sync` is a row with `now`, read in this transaction. The run is not read back: that would delay its start."""
    _require_runnable(sync, new.trigger)
    # The run in the way may end before it can be named.
    while not await run_queue.queue(db, events, [new], cap=ctx.settings.workspace_run_cap):
        if refusal := await busy(db, ctx, caller, sync.id):
            raise refusal
        if not await row(db, "SELECT id FROM syncs WHERE id = %s", [sync.id]):
            raise Refusal(404, "The sync has just been deleted.")
    return Run(
        id=new.id,
        workspace=sync.workspace,
        sync=sync.name,
        trigger=new.trigger,
        status="queued",
        version=sync.published_version,
        full=new.full_pass,
        queued_at=sync.now,
        next_attempt_at=sync.now,
        retry_of=new.retry_of,
        waiting=waiting_to_start(ctx),
    )


async def launch(ctx: Context, caller: Caller, once: Once, work: Work) -> Run:
    """Commit `work`, unless it has been done under this key: then answer with that run as it is now."""
    if once.key is None:
        return await past_unasked_run(ctx, lambda: ctx.outbox.transaction(work))
    key = hashlib.sha256(f"{caller.workspace_id} {once.key}".encode()).digest()
    # The request can name records, so a plain hash of it could be guessed.
    request = hashlib.sha256(f"{once.key} {once.request}".encode()).digest()

    async def remembering(db: Connection, events: list[Event]) -> Run:
        # A twin that is under way holds this row, so the insert waits for its outcome.
        taken = await db.execute("INSERT INTO idempotency_keys VALUES (%s, %s) ON CONFLICT DO NOTHING", [key, request])
        if taken.rowcount:
            run = await work(db, events)
            await db.execute("UPDATE idempotency_keys SET run_id = %s WHERE hash = %s", [run.id, key])
            return run
        first = await row(db, "SELECT request, run_id FROM idempotency_keys WHERE hash = %s", [key])
        if first is None or first.request != request:
            raise Refusal(422, "This Idempotency-Key was used for another request. Send a new one.")
        return await view_of(db, ctx, caller, first.run_id)

    return await past_unasked_run(ctx, lambda: ctx.outbox.transaction(remembering))
