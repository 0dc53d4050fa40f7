"""Sends differing records again. Ordinary resends do the writing, a piece at a time, through the ledger."""

import math
from dataclasses import dataclass
from functools import partial
from uuid import UUID

from steadysync.failures import FailureName
from steadysync.jsonvalue import encode
from steadysync.messaging.events import Event
from steadysync.runtime.backoff import backoff_s
from steadysync.store.changes import timers
from steadysync.store.database import Connection
from steadysync.store.runs import history
from steadysync.store.runs.history import StoredRun
from steadysync.store.runs.queue import NewRun, queue
from steadysync.store.verifications.ledger import hold_on, is_free_for_repair
from steadysync.sync.triggers import REPAIR
from steadysync_runner.runtime.lease import LeaseLost
from steadysync_runner.verify.delivered import Delivered
from steadysync_runner.verify.job import Job
from steadysync_runner.verify.scratch import Sent

_FIRST_PIECE, _LARGEST_PIECE = 2, 20_000
_PIECE_S = 0.5
"""A resend holds the sync, so each is sized to last about this long."""
_MOST_GROWTH = 8
_BETWEEN_PIECES_S = 0.3
"""Long enough for the scheduler to start a run that has waited."""
_NOT_ACTIVE = "Were not repaired, since the sync is paused."
_STOPPED = "Were not repaired, since the run that sent the ones before them did not go through."


@dataclass(slots=True)
class Pace:
    """How many records the next resend takes."""

    size: int
    _quickest_s: float = math.inf
    _has_sent_one: bool = False

    def note(self, records: int, took_s: float) -> None:
        self._quickest_s = min(self._quickest_s, took_s)
        self._has_sent_one |= records == 1
        # Where even one record takes longer, a smaller piece may only mean more pieces that are just as long.
        allowed_s = max(_PIECE_S, 1.25 * self._quickest_s if self._has_sent_one else 0)
        fitting = int(records * allowed_s / max(took_s, allowed_s / _MOST_GROWTH))
        self.size = min(max(fitting, records + 1 if took_s <= allowed_s else 1), _LARGEST_PIECE)


@dataclass(frozen=True, slots=True)
class Repair:
    job: Job
    delivered: Delivered
    can_fetch: bool
    """If not, each resend has to read the source from its start."""

    async def run(self) -> None:
        job, progress = self.job, self.job.progress
        pace = Pace(_FIRST_PIECE if self.can_fetch else _LARGEST_PIECE)
        while piece := await job.scratch.take("repair", pace.size):
            ended = None if progress.no_repair else await self._resend(piece)
            if progress.no_repair:
                job.counts.notes[progress.no_repair] = job.counts.notes.get(progress.no_repair, 0) + len(piece)
            if ended and ended.status in ("failed", "cancelled") and ended.failure != FailureName.DESTINATION_REJECTED:
                progress.no_repair = _STOPPED
            job.scratch.push("last_look", piece)
            await job.save()
            if ended and ended.started_at and ended.finished_at and self.can_fetch:
                pace.note(len(piece), (ended.finished_at - ended.started_at).total_seconds())
            if ended and job.scratch.waiting("repair"):
                await job.lease.sleep(_BETWEEN_PIECES_S)

    async def _resend(self, piece: list[Sent]) -> StoredRun | None:
        """The run that sent them, once it has ended. None if there was none."""
        job, waits = self.job, backoff_s(0.02, 0.5)
        while (is_free := await job.query(partial(is_free_for_repair, sync_id=job.claim.sync_id))) is not None:
            if is_free:
                # Not before the sync is free: the run in the way may be a resend that a killed runner began for these.
                if not (keys := [one.key for one in await self.delivered.unmoved(piece)]):
                    return None
                run = NewRun(job.claim.sync_id, "resend", sealed_keys=job.keyring.seal(encode([REPAIR, *keys])))
                if await job.transaction(partial(self._queue, run)):
                    return await self._end_of(run.id)
            await job.query(partial(timers.make_way, sync_ids=[job.claim.sync_id]))
            await job.lease.wait("the sync's active run to end", next(waits))
        job.progress.no_repair = _NOT_ACTIVE
        return None

    async def _queue(self, run: NewRun, db: Connection, events: list[Event]) -> bool:
        job = self.job
        if not await hold_on(db, job.claim.sync_id, job.claim.id, job.claim.token):
            job.lease.lost = True
            raise LeaseLost
        return bool(await queue(db, events, [run], cap=job.resources.settings.workspace_run_cap))

    async def _end_of(self, run_id: UUID) -> StoredRun | None:
        waits = backoff_s(0.02, 1)
        while run := await self.job.query(partial(history.get, run_id=run_id)):
            if run.finished_at and not run.replaced_by:
                break
            run_id = run.replaced_by or run_id
            await self.job.lease.wait("the run that repairs", next(waits))
        return run
