"""Reads a source, by pass or by key, and gives mapped pages."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

from steadysync.contract import ConnectorError, Horizon, Page, Reading, Source, Span, Unavailable
from steadysync.failures import FailureName
from steadysync.jsonvalue import Json, Record
from steadysync.memory import Hold
from steadysync.sync.plan import Plan
from steadysync_runner.read.mapping import MappedPage, PageMapper
from steadysync_runner.read.progress import Reached
from steadysync_runner.read.source_watch import SourceWatch
from steadysync_runner.runtime.connector_calls import AttemptFailed, ConnectorCalls

Seen = TypeVar("Seen", Page, Horizon, Page | None)

_FIRST_RECORDS = 1000
_PAGE_BYTES, _TIGHT_PAGE_BYTES = 2 * 1024 * 1024, 32 * 1024
_PART_BYTES, _TIGHT_PART_BYTES = 4 * 1024 * 1024, 64 * 1024
_MEMORY_A_RECORD_BYTE, _MEMORY_A_PAYLOAD_BYTE = 5, 3
"""What a byte on the wire becomes as objects; and a payload with its copies in a request."""
_MOST_EMPTY_PAGES = 1000
_NOT_THE_POSITIONS_FAULT = (FailureName.CONNECTION_UNAUTHORIZED, FailureName.PROVIDER_RATE_LIMITED)


class BadPosition(Exception):
    """The source fails on a saved position, but can be read from the start."""


class Reader:
    def __init__(
        self,
        source: Source[Any, Any],
        calls: ConnectorCalls,
        plan: Plan,
        mapper: PageMapper,
        watch: SourceWatch | None,
        page_records: int,
    ) -> None:
        self.source = source
        self.mapper = mapper
        self._watch = watch
        self._calls = calls
        self._budget = calls.memory.budget
        self._page_records = page_records
        self._record_bytes = 0.0
        self._empty_pages = 0
        self._plan = plan
        self._turns = contextlib.nullcontext() if source.allows_overlap else asyncio.Lock()
        self._must_check_fields = bool(plan.fields_used)

    async def horizon(self, expected: Span, version: str | None) -> Horizon:
        self.source.expect(expected, self.limit(), version)
        horizon = await self._ask(self.source.horizon)
        if self._watch and horizon.fields is not None and not self._plan.mapping:
            self._watch.check_fields(horizon.fields)
        return horizon

    def has_fallen(self, horizon: Horizon) -> bool:
        """Whether the source's highest value has. The cursor then comes down with it."""
        return self._watch is not None and self._watch.check_horizon(horizon)

    async def pages(
        self, span: Span, position: Json, advance: Callable[[Reached], None]
    ) -> AsyncGenerator[MappedPage, None]:
        """To the end of the span. Once a page is dealt with, `advance` is told how far that is."""
        hold, reading, lease = self._hold(), Reading(self.source, span, position), self._calls.lease
        ahead: asyncio.Task[Page] | None = None
        try:
            page = await self._read_first(reading, span, hold)
            while True:
                reached, page_hold, hold = Reached.by(reading, page), hold, self._hold()
                lease.is_pinned = not reading.can_repeat
                if not reached.is_end and not self._budget.is_tight:
                    # The source works on the next page while we map this one.
                    ahead = asyncio.create_task(self._read(reading, hold))
                    await asyncio.sleep(0)
                async with contextlib.aclosing(self.parts(page, page_hold, partial(advance, reached))) as parts:
                    del page
                    async for part in parts:
                        yield part
                        del part
                if reached.is_end:
                    return
                page, ahead = await (ahead or self._read(reading, hold)), None
        finally:
            if ahead:
                ahead.cancel()
                await asyncio.gather(ahead, return_exceptions=True)
            hold.release()
            await reading.close()

    async def parts(
        self, page: Page, hold: Hold | None = None, on_done: Callable[[], None] | None = None
    ) -> AsyncGenerator[MappedPage, None]:
        """The page, mapped in as many parts as keep each of them small. The last takes over the page's memory."""
        end, holds = 0, [hold] if hold else []
        try:
            while True:
                most_bytes = _TIGHT_PART_BYTES if self._budget.is_tight else _PART_BYTES
                part, end = await self.mapper.map_part(page, end, most_bytes)
                part.holds.append(payloads := self._hold())
                await self._wait_for_memory(payloads, part.payload_bytes * _MEMORY_A_PAYLOAD_BYTE)
                if end < len(page.keys):
                    yield part
                    continue
                part.on_done, part.holds, holds = on_done, part.holds + holds, []
                yield part
                return
        finally:
            for unused in holds:
                unused.release()

    async def fetch(self, keys: Collection[str]) -> Page | None:
        """Those of the records that exist now, or None if the source cannot look up by key."""
        await self._check_fields()
        return await self._ask(lambda: self.source.fetch(list(keys)))

    async def fetch_held(self, keys: list[str]) -> tuple[Page | None, Hold]:
        """As `fetch`, with the page's memory, for `parts`."""
        page, hold = await self.fetch(keys), self._hold()
        if page and page.keys:
            hold.resize(page.size_bytes * _MEMORY_A_RECORD_BYTE)
            self._record_bytes = max(page.size_bytes / len(page.keys), 1)
            if len(set(page.keys)) != len(page.records) or page.unreadable:
                _drop_repeats(page)
        return page, hold

    async def search(self, is_wanted: Callable[[str, Record], bool], most: int) -> Page:
        """The first `most` wanted records, found by reading from the start."""
        found: dict[str, Record] = {}
        async with Reading(self.source, Span(full=True)) as reading:
            while not reading.is_done and len(found) < most:
                hold = self._hold()
                page = await self._read(reading, hold)
                for key, record in zip(page.keys, page.records, strict=True):
                    if (len(found) < most or key in found) and is_wanted(key, record):
                        found[key] = record
                hold.release()
        return page_of(found)

    async def _read_first(self, reading: Reading, span: Span, hold: Hold) -> Page:
        position = reading.position
        try:
            return await self._read(reading, hold)
        except AttemptFailed as error:
            # A page token can expire, and every later run would then fail on it too.
            if position is not None and error.failure.name not in _NOT_THE_POSITIONS_FAULT:
                with contextlib.suppress(ConnectorError, AttemptFailed):
                    async with Reading(self.source, span) as anew, self._calls.lease.interruptible():
                        with self._calls.measured():
                            await self._watched(lambda: anew.next(1))
                    raise BadPosition from None
            raise

    async def _next(self, reading: Reading) -> Page:
        position, can_repeat = reading.position, reading.can_repeat
        try:
            return await self._watched(lambda: reading.next(self.limit()))
        except Unavailable as error:
            if not can_repeat:
                raise self._calls.failed(error) from None
            await reading.go_back(position)
            raise

    async def _read(self, reading: Reading, hold: Hold) -> Page:
        await self._check_fields()
        position = reading.position
        page = await self._calls.ask(partial(self._next, reading), hold)
        await self._wait_for_memory(hold, page.size_bytes * _MEMORY_A_RECORD_BYTE - hold.size_bytes)
        count = len(page.keys) + len(page.unreadable)
        self._empty_pages = 0 if count else self._empty_pages + 1
        # Either would go on for ever, and look like progress.
        if page.position is not None and page.position == position:
            raise self._calls.failed(ConnectorError("Paging is stuck: the source returned the same page twice."))
        if page.position is not None and self._empty_pages > _MOST_EMPTY_PAGES:
            detail = f"Paging is stuck: the source returned {_MOST_EMPTY_PAGES:,} empty pages in a row."
            raise self._calls.failed(ConnectorError(detail))
        if len(page.keys) != len(page.records) or len(set(page.all_keys if page.unreadable else page.keys)) != count:
            _drop_repeats(page)
        if count:
            self._record_bytes = max(page.size_bytes / count, 1)
        return page

    async def _ask(self, call: Callable[[], Awaitable[Seen]]) -> Seen:
        return await self._calls.ask(partial(self._watched, call))

    async def _watched(self, call: Callable[[], Awaitable[Seen]]) -> Seen:
        log_position = self._watch.log_position if self._watch else 0
        async with self._turns:
            seen = await call()
        if seen and self._watch:
            self._watch.check(seen.snapshot, log_position)
        return seen

    async def _check_fields(self) -> None:
        """A column that was dropped or renamed since publishing would otherwise erase its values everywhere."""
        # Not before the first read: once it has given its horizon, a source may know its fields without asking.
        if self._must_check_fields:
            self._plan.check_fields(await self._calls.ask(self.source.fields))
            self._must_check_fields = False

    async def _wait_for_memory(self, hold: Hold, size_bytes: int) -> None:
        if size_bytes > 0 and not hold.try_take(size_bytes):
            async with self._calls.lease.interruptible():
                await hold.take(size_bytes)

    def _hold(self) -> Hold:
        return Hold(self._calls.memory)

    def limit(self) -> int:
        """How many records to ask for at a time."""
        page_bytes = _TIGHT_PAGE_BYTES if self._budget.is_tight else _PAGE_BYTES
        affordable = int(page_bytes / self._record_bytes) + 1 if self._record_bytes else _FIRST_RECORDS
        return min(affordable, self._page_records)


def page_of(records: Mapping[str, Record]) -> Page:
    return Page(list(records), list(records.values()))


def _drop_repeats(page: Page) -> None:
    """Two versions of a record must never be in flight together, whatever a plug-in returns. The later one stands."""
    records = dict(zip(page.keys, page.records, strict=True))
    for row in page.unreadable:
        records.pop(row.key, None)
    page.keys, page.records = list(records), list(records.values())
