"""The runner service."""

import asyncio
import gc
from functools import partial

from steadysync.hosting.links import Links
from steadysync.messaging.consumer import EventConsumer
from steadysync.messaging.events import Topic
from steadysync.runtime.service import Service, serve
from steadysync_runner.dispatcher import Dispatcher
from steadysync_runner.listen.listeners import listening
from steadysync_runner.metrics import start_providers_at_zero
from steadysync_runner.runtime.resources import Resources
from steadysync_runner.settings import RunnerSettings
from steadysync_runner.verify.worker import Verifier

__all__ = ["RunnerSettings", "main"]

_KEPT_BLOCK_BYTES = 12 * 1024 * 1024


def main() -> None:
    settings = RunnerSettings()
    # A page is thousands of dicts with no cycle among them. At the default of 700, each would be walked many times.
    gc.set_threshold(50_000)
    # Freeing a block this large makes glibc keep twice as much (see mallopt). Each page would otherwise fault its
    # buffers in anew.
    bytes(_KEPT_BLOCK_BYTES)
    start_providers_at_zero()
    serve("runner", settings, partial(_run, settings))


async def _collect_garbage() -> int:
    """An error's traceback is a cycle that holds the whole page or reply. Python counts objects, not their size."""
    return gc.collect()


async def _run(settings: RunnerSettings, service: Service) -> None:
    async with Links(settings, service.database, service.guard) as links:
        resources = Resources(service, settings, links)
        dispatcher, listeners = Dispatcher(service, resources), asyncio.create_task(listening(service, resources))
        verifier = Verifier(service, resources, dispatcher.renewer)
        service.every(0.3, "verify", verifier.run_once, busy_s=0.02)
        service.every(10, "close_idle_connections", links.close_idle)
        service.every(1, "make_room", dispatcher.make_room)
        service.every(5, "collect_garbage", _collect_garbage)
        consumer = EventConsumer(service, dispatcher.handle, also_accept=[Topic.RUN_DLQ], room=dispatcher.room)
        stopping = asyncio.ensure_future(service.stopping.wait())
        stopping.add_done_callback(lambda _: dispatcher.hand_back())
        try:
            async with resources.inbox.watching():
                await consumer.run()
        finally:
            service.stopping.set()
            await asyncio.gather(dispatcher.drain(), listeners, verifier.hand_back())
