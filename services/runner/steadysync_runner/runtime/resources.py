"""What all the attempts in one runner share: the database and its batched statements, links, memory and the CPU."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from steadysync.hosting.links import Links
from steadysync.memory import MemoryBudget
from steadysync.runtime.backoff import backoff_s
from steadysync.runtime.service import Service
from steadysync.store import ledger, parked
from steadysync.store.database import Connection, patiently
from steadysync.store.runs import checkpoint
from steadysync.store.runs.changes import Checkpoint
from steadysync.store.runs.close import Closing, Result, close
from steadysync.store.runs.lease import LeaseState
from steadysync_runner.live.inbox import Inbox
from steadysync_runner.runtime.cpu_share import CpuShare
from steadysync_runner.runtime.query_batcher import QueryBatcher
from steadysync_runner.runtime.trials import Trials
from steadysync_runner.settings import RunnerSettings

T = TypeVar("T")

_LOCKED_WAITS_S = (0.005, 0.5)


class Resources:
    def __init__(self, service: Service, settings: RunnerSettings, links: Links) -> None:
        self.settings = settings
        self.vault = service.vault
        self.links = links
        self.memory = MemoryBudget(settings.memory_budget_bytes)
        self.cpu = CpuShare()
        self.trials = Trials()
        self.inbox = Inbox(service)
        self._service = service
        self._loads = QueryBatcher(self._load)
        self._saves = QueryBatcher(self._save)
        self.wake_conflicts = QueryBatcher(self._wake_conflicts)
        self._closes = QueryBatcher(self._close)

    async def query(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Use our own database. Its outages are waited out: they are not a sync's failures."""
        return await patiently(lambda: self._service.database.run(work))

    async def load(self, ledger_id: int, row_ids: Sequence[bytes]) -> list[bytes | None]:
        return await self._loads((ledger_id, row_ids), len(row_ids))

    async def save(self, wanted: Checkpoint) -> LeaseState:
        waits = backoff_s(*_LOCKED_WAITS_S)
        while (lease := await self._saves(wanted, wanted.changes.rows)).state == "locked":  # noqa: ASYNC110
            await asyncio.sleep(next(waits))
        return lease

    async def close(self, wanted: Closing) -> Result:
        waits = backoff_s(*_LOCKED_WAITS_S)
        while (result := await self._closes(wanted, wanted[0].changes.rows)) == "locked":  # noqa: ASYNC110
            await asyncio.sleep(next(waits))
        return result

    async def _load(self, wanted: Sequence[tuple[int, Sequence[bytes]]]) -> list[list[bytes | None]]:
        ledger_ids = [ledger_id for ledger_id, row_ids in wanted for _ in row_ids]
        all_ids = [row_id for _, row_ids in wanted for row_id in row_ids]
        found = iter(await self._service.database.run(lambda db: ledger.load(db, ledger_ids, all_ids)))
        return [[next(found) for _ in row_ids] for _, row_ids in wanted]

    async def _save(self, wanted: Sequence[Checkpoint]) -> list[LeaseState]:
        leases = await self._service.database.run(lambda db: checkpoint.write(db, wanted, self.settings.lease_time))
        if any(one.changes.reservations for one in wanted):
            await self._service.restores.advance()
        return leases

    async def _wake_conflicts(self, sync_ids: Sequence[int]) -> list[None]:
        await self._service.database.run(lambda db: parked.wake_conflicts(db, sync_ids))
        return [None] * len(sync_ids)

    async def _close(self, wanted: Sequence[Closing]) -> list[Result]:
        lease_time = self.settings.lease_time
        return await self._service.outbox.transaction(lambda db, events: close(db, events, wanted, lease_time))
