"""Reads a table or a query by keyset paging, or by a stream where no index serves that. A pass is not one snapshot."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from steadysync.contract import (
    Column,
    CursorValue,
    Horizon,
    Json,
    Link,
    Page,
    Problem,
    Record,
    Source,
    Span,
)
from steadysync_connectors.postgres import cursor as cursors
from steadysync_connectors.postgres import look_up, row_security, sql
from steadysync_connectors.postgres.bad_rows import ROW_FAILED, read_after
from steadysync_connectors.postgres.discovery import columns_of
from steadysync_connectors.postgres.errors import PermissionDenied, StatementFailed
from steadysync_connectors.postgres.horizon import Highest, find_highest, unchanged
from steadysync_connectors.postgres.indexes import Paging, paging_of
from steadysync_connectors.postgres.options import SourceOptions
from steadysync_connectors.postgres.pool import Result
from steadysync_connectors.postgres.reader import KEYLESS, Reader
from steadysync_connectors.postgres.relation import Relation
from steadysync_connectors.postgres.relation_cache import RelationCache
from steadysync_connectors.postgres.server import Facts, snapshot_of
from steadysync_connectors.postgres.session import Altered
from steadysync_connectors.postgres.settings import PostgresSettings
from steadysync_connectors.postgres.stages import Position, Stage, bounds, range_after, stages_of, still_holds
from steadysync_connectors.postgres.streaming import stream_stage
from steadysync_connectors.postgres.values import TIMES

_MANY = 100
_WHOLE_PAGE = 1000
"""A check or a preview asks for fewer rows, and should not wait until all are sorted."""
_SMALL_PAGE_BYTES = 256 * 1024
_OUTSIDE_THE_CURSOR = {
    "null": "Rows whose cursor value is null are read by every run.",
    "future": "Rows whose cursor value is in the future are read by every run.",
}


class _Early(NamedTuple):
    """The first stage of a pass, which came with its horizon."""

    span: Span
    result: Result
    facts: Facts


class PostgresSource(Source[PostgresSettings, SourceOptions]):
    allows_overlap = True

    def __init__(self, settings: PostgresSettings, options: SourceOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._pool = settings.pool(link)
        self._server = settings.server(link)
        self._relation = RelationCache(settings, options, link, self._forget_horizon)
        self._expected: tuple[Span, str | None] | None = None
        self._early: _Early | None = None
        self._highest: Highest | None = None
        self._paging: dict[bool, Paging] = {}
        """By whether the order is the cursor's. A table is asked for it once a stage has more than one page."""

    def keep_native(self) -> None:
        self._relation.keep_native()

    @property
    def has_cursor(self) -> bool:
        return self.options.cursor is not None

    @property
    def _zone(self) -> str:
        return self.options.timezone or self._pool.timezone

    def expect(self, span: Span, limit: int, version: str | None) -> None:
        self._expected = span, version

    async def horizon(self) -> Horizon:
        return await self._relation.with_reader(self._horizon)

    async def read(self, span: Span, position: Json, limit: int) -> Page:
        at = None if position is None else msgspec.convert(position, Position)
        return await self._relation.with_reader(lambda reader: self._read(reader, span, at, limit))

    def is_streamed(self, span: Span, position: Json) -> bool:
        if position is None:
            # A first page by itself would run a grouped query twice. If an index serves, `stream` pages after all.
            relation = self._relation.known
            is_derived = not (relation.is_plain or relation.has_primary_key) if relation else bool(self.options.query)
            return span.full and is_derived
        at = msgspec.convert(position, Position)
        paging = self._paging.get(at.stage != "all") if at.stage != "keyless" else None
        return paging is not None and paging.is_quadratic and self._pool.can_hold

    async def stream(self, span: Span, position: Json, limit: Callable[[], int]) -> AsyncGenerator[Page, None]:
        if position is None and limit() >= _WHOLE_PAGE:
            position = msgspec.to_builtins(await self._relation.with_reader(self._start_of_full_pass))
        elif position is None:
            page = await self.read(span, None, limit())
            position = page.position
            yield page
        while position is not None:
            at, relation, any_keyless = msgspec.convert(position, Position), self._relation.in_use, True
            # A page that is read by itself deals with a row that raises an error, and with an altered table.
            with contextlib.suppress(Altered, StatementFailed, PermissionDenied):
                if relation and still_holds(relation, at) and self.is_streamed(span, position):
                    async with self._pool.hold(self.link) as transaction:
                        reader = Reader(transaction, self._server, self.link, relation)
                        where = bounds(relation, span, at.stage, await self._present(reader, at.stage))
                        async with contextlib.aclosing(stream_stage(reader, at, where, limit)) as pages:
                            async for page, saw_keyless in pages:
                                position, any_keyless = page.position, saw_keyless
                                yield page
                    following = self._next_stage(relation, span, at.stage)
                    if following is None or (following.stage == "keyless" and not any_keyless):
                        return
                    position = msgspec.to_builtins(following)
            page = await self.read(span, position, limit())
            position = page.position
            yield page

    async def fetch(self, keys: Sequence[str]) -> Page:
        async def by_keys(reader: Reader) -> Page:
            page = await look_up.by_keys(reader, keys)
            page.snapshot = reader.snapshot()
            return page

        self._early = None  # Its rows would be older than these, and be delivered after them.
        return await self._relation.with_reader(by_keys)

    async def find(self, email: str) -> Page | None:
        return await self._relation.with_reader(lambda reader: look_up.by_email(reader, email))

    async def fields(self) -> Sequence[str]:
        async def names(reader: Reader) -> list[str]:
            if not self._highest:  # The horizon has checked them.
                await reader.ask(())
            return reader.relation.names

        return await self._relation.with_reader(names)

    async def columns(self) -> Sequence[Column]:
        async def described(reader: Reader) -> list[Column]:
            await reader.ask(())
            return await columns_of(self._pool, self.link, reader.relation.signature, self.options.key)

        return await self._relation.with_reader(described)

    def cursor_of(self, record: Record) -> CursorValue | None:
        column = relation.cursor if (relation := self._relation.in_use) else None
        return cursors.to_engine(column, record.get(column.name)) if column else None

    async def check(self) -> list[Problem]:
        self._relation.forget()
        page = await self.read(Span(full=True), None, _MANY)
        details = list(dict.fromkeys(one.detail for one in page.unreadable))[:3]
        problems = [
            Problem(f"{detail} Such rows are parked.", blocking=not page.keys and detail.startswith(ROW_FAILED))
            for detail in details
        ]
        if (relation := self._relation.in_use) and relation.row_rules:
            found = bool(page.all_keys)
            problems.append(await row_security.check(self._pool, self.link, relation.secured_oids, found_rows=found))
        for by_cursor in (False, True) if self.has_cursor else (False,):
            if warning := (await self._relation.with_reader(partial(paging_of, by_cursor=by_cursor))).warning:
                problems.append(Problem(warning, blocking=False))
        return problems

    def _forget_horizon(self) -> None:
        self._early = self._highest = None

    async def _horizon(self, reader: Reader) -> Horizon:
        relation, column = reader.relation, reader.relation.cursor
        assert column
        span, version = self._expected or (None, None)
        found = await unchanged(reader, version)
        if not found and span and not self.is_streamed(span, None):
            stage = stages_of(relation, span)[0]
            range_ = range_after(relation, Position(stage), bounds(relation, span, stage, None))
            try:
                found = await find_highest(reader, column, self._zone, reader.early_statement(range_))
            except StatementFailed:
                # One of the rows is at fault, or a cut fell inside a character. The read itself will deal with it.
                relation.observed.long_values = True
        found = found or await find_highest(reader, column, self._zone, "")
        oldest_open = await self._server.oldest_open(self.link, found.facts)
        snapshot = snapshot_of(
            found.facts, relation.storage, relation.row_rules, oldest_open=oldest_open, version=found.version
        )
        # Rows in the future came along, and would be counted as changes.
        is_usable = span and found.results and (span.full or not found.any_future)
        self._early = _Early(span, found.results.pop(), found.facts) if span and is_usable else None
        self._expected, self._highest = None, found
        value = cursors.to_engine(column, found.text)
        extra_lookback = cursors.extra_lookback(column, self.options.timezone, found.now, value)
        return Horizon(value, extra_lookback, snapshot, fields=relation.names)

    async def _start_of_full_pass(self, reader: Reader) -> Position:
        self._paging[False] = await paging_of(reader, by_cursor=False)
        return Position("all", order=reader.relation.order)

    async def _read(self, reader: Reader, span: Span, at: Position | None, limit: int) -> Page:
        """Stages that end early share a page, so that a small pass is one page and one checkpoint."""
        relation, early, self._early = reader.relation, self._early, None
        start = Position(stages_of(relation, span)[0])
        page = None
        if early and not at and early.result.ntuples <= limit and _same_start(early.span, span):
            page = await reader.early_page(early.result, sees_twins=span.full)
        if early and page is not None:
            at = self._next_stage(relation, span, start.stage)
            reader.seen.append(early.facts)
        else:
            at, page = at if at and still_holds(relation, at) else start, Page([], [])
        while at and not (len(page.keys) * 2 > limit or page.size_bytes > _SMALL_PAGE_BYTES):
            part, following = await self._read_stage(reader, span, at, limit)
            if not (page.keys or page.unreadable):
                page = part
            elif added := part.all_keys:
                if not set(page.all_keys).isdisjoint(added):
                    break  # A row moved between two stages. The next page takes it, since keys in one must differ.
                page.extend(part)
            if at.stage in _OUTSIDE_THE_CURSOR and (at.key or len(part.keys) >= _MANY):
                self.link.note(_OUTSIDE_THE_CURSOR[at.stage], len(part.keys))
            at = following or self._next_stage(relation, span, at.stage)
            if at and at.key:
                break
        page.position, page.snapshot = msgspec.to_builtins(at), reader.snapshot()
        return page

    def _next_stage(self, relation: Relation, span: Span, ended: Stage) -> Position | None:
        stages, found = stages_of(relation, span), self._highest
        # A row that gets into a stage which the horizon saw empty is found by the next pass.
        has_rows = {"future": found.any_future, "null": found.any_null} if found else {}
        later = stages[stages.index(ended) + 1 :] if ended in stages else []
        return next((Position(stage, order=relation.order) for stage in later if has_rows.get(stage, True)), None)

    async def _read_stage(self, reader: Reader, span: Span, at: Position, limit: int) -> tuple[Page, Position | None]:
        relation = reader.relation
        where = bounds(relation, span, at.stage, await self._present(reader, at.stage))
        if at.stage == "keyless":
            rows = await reader.keyless(where, f"> {sql.literal(at.key[0] if at.key else '')}", limit)
            last = [rows[-1].key.removeprefix(KEYLESS)] if len(rows) == limit else None
            return Page([], [], unreadable=rows), Position("keyless", key=last, order=relation.order) if last else None
        try:
            page, following = await read_after(reader, at, where, limit, expect_more=at.key is not None)
        except StatementFailed:
            if not at.key or await _can_be_parsed(reader, at):
                raise
            # An enum's label has been renamed, say.
            return Page([], []), Position(at.stage, order=relation.order)
        if following and (by_cursor := at.stage != "all") not in self._paging:
            paging = self._paging[by_cursor] = await paging_of(reader, by_cursor=by_cursor)
            if paging.warning:
                self.link.note(paging.warning)
        return page, following

    async def _present(self, reader: Reader, stage: Stage) -> str | None:
        if not (column := reader.relation.cursor):
            return None
        if stage == "future" and column.type not in TIMES and not self._highest:
            self._highest = await find_highest(reader, column, self._zone, "")
        return cursors.present(column, self._zone, self._highest.ceiling if self._highest else None)


def _same_start(one: Span, other: Span) -> bool:
    return one.full == other.full and (one.full or one.after == other.after)


async def _can_be_parsed(reader: Reader, at: Position) -> bool:
    relation = reader.relation
    await reader.ask(())
    try:
        await reader.select_unchecked(relation.rows({"one": "1"}, range_after(relation, at, "false"), 0))
    except StatementFailed as error:
        return not error.may_be_a_rows
    return True
