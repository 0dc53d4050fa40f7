"""Feeds one topic's events, in batches, to a handler on the event loop.

An offset is stored only after its handler has returned, so a crash repeats events and loses none. While the handler
waits out a database outage the group cannot rebalance; no other member could do better then.
"""

import asyncio
import base64
import contextlib
import itertools
import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from prometheus_client import Counter, Gauge

from steadysync.messaging.events import Event, InvalidEvent, RunData, Topic, make_event, parse_run_event
from steadysync.messaging.refusals import REFUSALS, RefusalReport
from steadysync.messaging.topics import GROUP_MEMBER, GROUPS, client_config, group_name, topic_name
from steadysync.runtime.backoff import backoff_s
from steadysync.runtime.service import Service
from steadysync.store.database import Connection, DatabaseUnavailable

log = structlog.get_logger()
_INVALID = Counter("steadysync_invalid_events_total", "Events set aside because they could not be handled.", ["topic"])
_LAG = Gauge("steadysync_consumer_lag", "Events that wait on the partitions which this process holds.", ["topic"])

_BATCH = 200
_KEPT_BYTES = 64 * 1024
_PAUSE_AFTER_S = 1
_ASK_S = 0.5
_GATHER_S = 0.02
_HANDLER_TRIES = 3
_LEAVING_S = 1
_REFUSED_WAIT_S = 5
_ACCEPTED_AFTER_S = 3
_SAME_ERROR_S = 60
_FENCED = (KafkaError.FENCED_INSTANCE_ID, KafkaError._FATAL)
_CONSUMER = GROUP_MEMBER | {
    "auto.offset.reset": "earliest",
    "enable.auto.offset.store": False,
    "auto.commit.interval.ms": 1000,
    "fetch.queue.backoff.ms": 50,
    "queued.max.messages.kbytes": 4096,
    "topic.metadata.refresh.interval.ms": 10_000,
}


@dataclass(frozen=True, slots=True)
class Received:
    type: str
    run: RunData
    message: str
    """The same each time that this message is delivered; another for a copy of it."""


class EventConsumer:
    def __init__(
        self,
        service: Service,
        handle: Callable[[Sequence[Received]], Awaitable[object]],
        *,
        also_accept: Sequence[Topic] = (),
        room: Callable[[], int] = lambda: _BATCH,
    ) -> None:
        self._service = service
        self._handle = handle
        self._room = room
        self._topic = GROUPS[service.name]
        self._accepted = (self._topic, *also_accept)
        self._joined_at: float | None = None
        self._paused = False
        self._refusal = RefusalReport(service)
        self._logged_at: dict[int, float] = {}
        self._stop = threading.Event()
        _INVALID.labels(self._topic)
        service.ready_when("kafka", lambda: self._joined_at is not None and self._refusal.cause is None)

    async def run(self) -> None:
        """Consume until the service stops, then leave the group, so that the partitions move at once."""
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = loop.create_future()

        def consume() -> None:
            try:
                while not self._stop.is_set():
                    try:
                        self._consume(loop)
                    except KafkaException as error:
                        self._on_failure(error.args[0])
            except Exception as error:  # noqa: BLE001 - It is raised again on the loop.
                loop.call_soon_threadsafe(done.set_exception, error)
            else:
                loop.call_soon_threadsafe(done.set_result, None)

        # A daemon, since leaving the group hangs while Kafka is down.
        threading.Thread(target=consume, name="consumer", daemon=True).start()
        reporting = asyncio.create_task(self._refusal.keep_stored())
        stopping = asyncio.ensure_future(self._service.stopping.wait())
        either: list[asyncio.Future[Any]] = [done, stopping]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        self._stop.set()
        reporting.cancel()
        await asyncio.wait([done], timeout=3)
        if done.done():
            done.result()

    def _consume(self, loop: asyncio.AbstractEventLoop) -> None:
        settings = self._service.settings
        own: dict[str, Any] = {"group.id": group_name(settings, self._service.name), "error_cb": self._on_error}
        if instance_id := self._service.identity.name:
            own["group.instance.id"] = instance_id
        consumer = Consumer(client_config(settings, _CONSUMER | own))
        try:
            consumer.subscribe([topic_name(settings, self._topic)], on_assign=self._on_assign)
            measured_at = 0.0
            while not self._stop.is_set():
                if messages := self._take(consumer):
                    asyncio.run_coroutine_threadsafe(self._deliver(messages), loop).result()
                    _store_offsets(consumer, messages)
                # A member that may not read its topic is refused only at its first fetch.
                if self._joined_at is not None and time.monotonic() - self._joined_at > _ACCEPTED_AFTER_S:
                    self._refusal.accepted()
                if time.monotonic() - measured_at > 2:
                    measured_at = time.monotonic()
                    with contextlib.suppress(KafkaException):
                        _LAG.labels(self._topic).set(_lag_by_asking(consumer) if self._paused else _lag(consumer))
        except _Stopping:
            return
        finally:
            if instance_id and self._joined_at is not None:
                self._leave(consumer)
            self._joined_at, self._paused = None, False
            consumer.close()

    def _on_failure(self, error: KafkaError) -> None:
        if self._service.identity.name and error.code() in _FENCED:
            # Joining with it again would evict the other process, which would then evict this one.
            log.warning("another process has taken this runner's identity; it goes on without one")
            self._service.identity.release()
        elif error.code() in REFUSALS:
            # The client reports a refusal only once, so only a new client can tell whether it still holds.
            self._refusal.refused(error.str())
            self._stop.wait(_REFUSED_WAIT_S)
        else:
            log.warning("the consumer failed, and starts again", cause=error.str())
            self._stop.wait(1)

    def _leave(self, consumer: Consumer) -> None:
        """A static member that only closes keeps its partitions for a whole session. One that unsubscribes leaves."""
        give_up_at = time.monotonic() + _LEAVING_S
        with contextlib.suppress(KafkaException):
            consumer.unsubscribe()
            while consumer.memberid() and time.monotonic() < give_up_at:
                consumer.poll(0.01)

    def _take(self, consumer: Consumer) -> list[Message]:
        # Resuming takes up to a second, so a short spell without room is waited out instead.
        pause_at = time.monotonic() + _PAUSE_AFTER_S
        while (room := min(self._room(), _BATCH)) <= 0 and not self._paused and time.monotonic() < pause_at:
            time.sleep(0.005)
        if self._paused != (room <= 0):
            self._paused = room <= 0
            (consumer.pause if self._paused else consumer.resume)(consumer.assignment())
        first = consumer.poll(0.1)
        if first is None:
            return []
        messages = [first, *(consumer.consume(room - 1, 0) if room > 1 else ())]
        if 1 < len(messages) < room:
            # A burst comes partition by partition, and is cheaper handled as one batch. A lone event does not wait.
            messages += consumer.consume(room - len(messages), _GATHER_S)
        for error in filter(None, (message.error() for message in messages)):
            if error.fatal() or error.code() in (*_FENCED, *REFUSALS):
                raise KafkaException(error)
            if self._is_news(error):
                log.warning("Kafka reported an error to the consumer", cause=error.str())
        return [message for message in messages if not message.error()]

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._joined_at = self._joined_at or time.monotonic()
        if self._paused:
            consumer.incremental_assign(partitions)
            consumer.pause(partitions)

    def _on_error(self, error: KafkaError) -> None:
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) and self._is_news(error):
            log.error("Kafka refused the connection", cause=error.str())

    def _is_news(self, error: KafkaError) -> bool:
        """The client repeats an error at each retry. One log line a minute is enough."""
        if time.monotonic() - self._logged_at.get(error.code(), -math.inf) < _SAME_ERROR_S:
            return False
        self._logged_at[error.code()] = time.monotonic()
        return True

    async def _deliver(self, messages: list[Message]) -> None:
        received, invalid = [], []
        for message in messages:
            try:
                envelope = parse_run_event(message.value(), *self._accepted)
            except InvalidEvent as error:
                invalid.append(_invalid(message, str(error)))
            else:
                place = f"{message.partition()}:{message.offset()}:{message.timestamp()[1]}"
                received.append((Received(envelope.type, envelope.data, place), message))
        if received and self._topic is Topic.RUN_REQUESTED:
            await self._retry(self._service.restores.confirm, tries=math.inf)
        if received and not await self._retry(partial(self._handle, [event for event, _ in received])):
            # One event must neither block the partition for good, nor take the others with it.
            for event, message in received:
                if not await self._retry(partial(self._handle, [event]), tries=1):
                    invalid.append(_invalid(message, "The service failed on it. Its log has the error."))

        async def set_aside(_: Connection, events: list[Event]) -> None:
            events += invalid

        if invalid and await self._retry(lambda: self._service.outbox.transaction(set_aside)):
            _INVALID.labels(self._topic).inc(len(invalid))
            log.warning("events could not be read or handled, and were set aside", count=len(invalid))

    async def _retry(self, work: Callable[[], Awaitable[object]], tries: float = _HANDLER_TRIES) -> bool:
        """Whether it was done. Outages use up no tries."""
        waits, errors, refusals = backoff_s(0.1, 2), 0, itertools.count()
        while not self._stop.is_set():
            try:
                await work()
            except DatabaseUnavailable:
                pass
            except KafkaException as error:
                if next(refusals) % 10 == 1:
                    log.warning("runs wait until Kafka gives the high-water mark", cause=error.args[0].str())
            except Exception:
                log.exception("events could not be handled")
                errors += 1
                if errors == tries:
                    return False
            else:
                return True
            await asyncio.sleep(next(waits))
        raise _Stopping


class _Stopping(Exception):
    """The events in hand are left to the next consumer."""


def _invalid(message: Message, reason: str) -> Event:
    place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
    value = base64.b64encode((message.value() or b"")[:_KEPT_BYTES]).decode()
    subject = "{topic}/{partition}/{offset}".format(**place)
    return make_event(Topic.INVALID, str(message.topic()), subject, place | {"reason": reason, "value_base64": value})


def _store_offsets(consumer: Consumer, messages: list[Message]) -> None:
    for message in {message.partition(): message for message in messages}.values():
        try:
            consumer.store_offsets(message)
        except KafkaException as error:
            # The partition has moved. Its new owner sees these events again, which does no harm.
            if error.args[0].code() != KafkaError._STATE:
                raise


def _lag(consumer: Consumer) -> int:
    lag = 0
    for partition in consumer.position(consumer.assignment()):
        _, high = consumer.get_watermark_offsets(partition, cached=True)
        lag += max(high - partition.offset, 0) if partition.offset >= 0 else 0
    return lag


def _lag_by_asking(consumer: Consumer) -> int:
    """A paused consumer fetches nothing, so it does not see its partitions grow: just when they do."""
    lag = 0
    for partition in consumer.committed(consumer.assignment(), _ASK_S):
        low, high = consumer.get_watermark_offsets(partition, _ASK_S) or (0, 0)
        lag += max(high - max(partition.offset, low), 0)
    return lag
