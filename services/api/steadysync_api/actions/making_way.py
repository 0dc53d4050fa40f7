"""Lets a run that a person asks for wait out a short one that nobody asked for, in place of being refused."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from steadysync.runtime.backoff import backoff_s
from steadysync.store.changes import timers
from steadysync.store.database import Connection
from steadysync.store.runs import history
from steadysync_api.context import Context
from steadysync_api.refusal import Refusal
from steadysync_api.views.runs import Run

_UNASKED = ("change", "redeliver")


async def past_unasked_run(ctx: Context, start: Callable[[], Awaitable[Run]]) -> Run:
    """Repeat `start` while such a run is in its way, and may soon end. A change run is told to end."""
    waits, ends_at = backoff_s(0.01, 0.1), time.monotonic() + timers.MAKE_WAY_S
    while True:
        try:
            return await start()
        except Refusal as refusal:
            run: Run | None = refusal.members.get("run")
            if run is None or run.trigger not in _UNASKED or time.monotonic() > ends_at:
                raise
            if not await ctx.database.run(partial(_may_end_soon, run)):
                raise
        await asyncio.sleep(next(waits))


async def _may_end_soon(run: Run, db: Connection) -> bool:
    stored = await history.get(db, run.id)
    if stored is None or stored.finished_at:
        return True
    await timers.make_way(db, [stored.sync_id])
    return stored.next_attempt_at is None or stored.next_attempt_at <= stored.now
