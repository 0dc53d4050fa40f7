"""`EventConsumer` on a real broker, with a handler that the test controls."""

import asyncio
import contextlib
from types import SimpleNamespace

from prometheus_client import REGISTRY

from steadysync.messaging.consumer import EventConsumer
from steadysync.runtime.service import Service
from steadysync.store.database import DatabaseUnavailable
from tests.harness import async_wait_until


@contextlib.asynccontextmanager
async def consuming(settings, db, outbox, handle, **options):
    service = Service("runner", settings, db, outbox, vault=None, guard=None)
    running = asyncio.create_task(EventConsumer(service, handle, **options).run())
    try:
        await async_wait_until(lambda: not service.not_ready())
        yield
    finally:
        service.stopping.set()
        await running


async def test_events_wait_while_there_is_no_room_and_outlast_a_database_outage(topics, settings, db, outbox, rows):
    state, seen = SimpleNamespace(room=0, outages=4), []

    async def handle(received):
        if state.outages:
            state.outages -= 1
            raise DatabaseUnavailable
        seen.append([event.run.run_id for event in received])

    def lag():
        return REGISTRY.get_sample_value("steadysync_consumer_lag", {"topic": "run.requested"})

    async with consuming(settings, db, outbox, handle, room=lambda: state.room):
        run_ids = await rows.queue(await rows.syncs(7), cap=7)
        await async_wait_until(lambda: lag() == 7)
        state.room = 2
        await async_wait_until(lambda: sum(map(len, seen)) >= 7)

    assert sorted(run_id for batch in seen for run_id in batch) == sorted(run_ids)
    assert max(map(len, seen)) <= 2


async def test_an_event_that_the_handler_fails_on_is_set_aside_alone(topics, settings, db, outbox, rows):
    seen = []

    async def handle(received):
        if any(event.run.run_id == bad for event in received):
            raise ValueError
        seen.extend(event.run.run_id for event in received)

    def set_aside():
        return REGISTRY.get_sample_value("steadysync_invalid_events_total", {"topic": "run.requested"}) or 0

    before, (bad, *others) = set_aside(), await rows.queue(await rows.syncs(7), cap=7)
    async with consuming(settings, db, outbox, handle):
        await async_wait_until(lambda: len(seen) == len(others) and set_aside() > before)
    assert (sorted(seen), set_aside() - before) == (sorted(others), 1)
