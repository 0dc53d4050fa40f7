"""Reads a table or a query with one statement a pass, whose rows are streamed."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING

from steadysync.contract import (
    Column,
    ConnectorError,
    CursorValue,
    Horizon,
    Json,
    Link,
    Page,
    Problem,
    Record,
    Span,
    StreamSource,
)
from steadysync_connectors.postgres.catalog import missing_column
from steadysync_connectors.postgres.values import key_parts
from steadysync_connectors.sql import cursor as cursors
from steadysync_connectors.sql.database import Database, Field, Incomparable, Session
from steadysync_connectors.sql.options import SqlOptions
from steadysync_connectors.sql.pages import Pages
from steadysync_connectors.sql.settings import SqlSettings
from steadysync_connectors.sql.values import KEY_PARSERS, is_odd_time, key_values

if TYPE_CHECKING:
    from steadysync_connectors.sql.statements import Select

_KEYS_A_STATEMENT = 250
_FOUND_BY_EMAIL = 10
_MANY = 100
_OUTSIDE_THE_CURSOR = "Rows whose cursor value is null or in the future are read by every run."


class SqlSource(StreamSource[SqlSettings, SqlOptions]):
    allows_overlap = True

    def __init__(self, settings: SqlSettings, options: SqlOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._fields: list[Field] | None = None
        self._kind: cursors.Kind | None = None

    @property
    def _database(self) -> Database:
        return self.settings.database(self.link)

    @property
    def _is_costly(self) -> bool:
        """Whether even a look at a few rows may be."""
        return self.options.query is not None or self._database.is_metered

    @property
    def has_cursor(self) -> bool:
        return self.options.cursor is not None

    @property
    def lists_exactly(self) -> bool:
        """A second look is still taken where it costs next to nothing: a row may have come back during the pass."""
        return self._is_costly

    async def horizon(self) -> Horizon:
        return Horizon(None, is_deferred=True, fields=await self.fields())

    async def stream(self, span: Span, position: Json, limit: Callable[[], int]) -> AsyncGenerator[Page, None]:
        from steadysync_connectors.sql import statements

        options, fields = self.options, await self._described()
        # Where the driver gives no types, the last pass has left the cursor's as its state.
        after = cursors.start_of(span, kind := self._kind or span.state)
        if after is None:
            select = statements.all_rows(options, fields)
        else:
            blank_below = cursors.FIRST_TIMES.get(kind) if self._database.has_blank_times else None
            select = statements.changed_rows(options, fields, after, blank_below)
        async with self._database.session(self.link, streams=True) as session:
            highest = options.cursor and cursors.Highest(self._kind, await session.clock(), options.timezone, after)
            await session.execute(select)
            pages = Pages(session, self.link, fields, options.key)
            while not pages.is_done:
                page = await pages.next(limit())
                if highest:
                    self._observe(highest, pages)
                if page.keys or page.unreadable:
                    yield page
                del page
            if not highest:
                return
            horizon = highest.horizon() or await self._fallen(session, after)
        if highest.outside >= _MANY and not span.full:
            self.link.note(_OUTSIDE_THE_CURSOR, highest.outside)
        yield Page([], [], state=highest.kind, horizon=horizon)

    async def fetch(self, keys: Sequence[str]) -> Page | None:
        from steadysync_connectors.sql import statements

        fields, is_typed = await self._described(), self._database.is_typed
        types = [self._field(name).type for name in self.options.key]
        if is_typed and not all(type_ in KEY_PARSERS for type_ in types):
            return None
        split = list(filter(None, (key_parts(key, len(types)) for key in keys)))
        sought = (
            values
            for parts in split
            for values in product(*(key_values(*part, is_typed=is_typed) for part in zip(parts, types, strict=True)))
        )
        chunks = iter(lambda: list(islice(sought, _KEYS_A_STATEMENT)), [])
        # A collation may also match other spellings, which are other records.
        wanted = set(keys)
        if not any(any(map(is_odd_time, parts, types)) for parts in split):
            with contextlib.suppress(Incomparable):
                return await self._read([statements.rows_by_key(self.options, fields, one) for one in chunks], wanted)
        # A key that the database cannot look up may still have a row, which must not be taken for deleted.
        return await self._read([statements.all_rows(self.options, fields)], wanted)

    async def find(self, email: str) -> Page | None:
        from steadysync_connectors.sql import statements

        fields = await self._described()
        names = [one.name for one in fields if "mail" in one.name.lower() and one.type in ("text", None)]
        if self._database.is_metered or not names:
            return None
        with contextlib.suppress(Incomparable):
            return await self._read([statements.rows_by_text(self.options, fields, names, email, _FOUND_BY_EMAIL)])
        return None

    async def fields(self) -> Sequence[str]:
        return [field.name for field in await self._described()]

    async def columns(self) -> Sequence[Column]:
        return [Column(field.name, field.type) for field in await self._described() if field.type]

    def cursor_of(self, record: Record) -> CursorValue | None:
        return cursors.to_engine(self._kind, record.get(self.options.cursor or ""))

    async def check(self) -> list[Problem]:
        await self._described()
        return []

    def _field(self, name: str) -> Field:
        return next(field for field in self._fields or () if field.name == name)

    async def _described(self) -> list[Field]:
        if self._fields is None:
            async with self._database.session(self.link) as session:
                fields = await session.describe(self.options)
            _check_names(self.options, [field.name for field in fields])
            if (cursor := self.options.cursor) and self._database.is_typed:
                type_ = next(field.type for field in fields if field.name == cursor)
                if type_ and type_ not in cursors.KINDS:
                    raise cursors.unusable(cursor)
                self._kind = cursors.KINDS.get(type_)
            self._fields = fields
        return self._fields

    async def _read(self, selects: Sequence["Select"], wanted: Collection[str] | None = None) -> Page:
        found, fields = Page([], []), await self._described()
        if selects:
            async with self._database.session(self.link) as session:
                for select in selects:
                    await session.execute(select)
                    pages = Pages(session, self.link, fields, self.options.key)
                    while not pages.is_done:
                        page = await pages.next(_KEYS_A_STATEMENT)
                        found.extend(page if wanted is None else _only(page, wanted))
        return found if wanted is None else _only(found, wanted)

    def _observe(self, highest: cursors.Highest, pages: Pages) -> None:
        name = self.options.cursor or ""
        given = pages.given(name)
        if highest.kind is None and (value := next((one for one in given if one not in (None, "")), None)) is not None:
            if (kind := cursors.kind_of(value)) is None:
                raise cursors.unusable(name)
            highest.kind = self._kind = kind
        highest.add(given, self._field(name).values)

    async def _fallen(self, session: Session, after: object) -> Horizon | None:
        """After a read that found nothing new: an empty horizon, if no row has the value that it began at any more."""
        from steadysync_connectors.sql import statements

        if after is None:
            return Horizon(None)
        if self._is_costly:
            return None
        await session.execute(statements.reached(self.options, after))
        return None if await session.rows(1) else Horizon(None)


def _only(page: Page, wanted: Collection[str]) -> Page:
    """Each of those keys once."""
    records = {key: record for key, record in zip(page.keys, page.records, strict=True) if key in wanted}
    unreadable = {row.key: row for row in page.unreadable if row.key in wanted}
    size_bytes = page.size_bytes * len(records) // max(len(page.keys), 1)
    return Page(list(records), list(records.values()), None, size_bytes, list(unreadable.values()))


def _check_names(options: SqlOptions, names: list[str]) -> None:
    if twice := next((name for index, name in enumerate(names) if name in names[:index]), None):
        raise ConnectorError(f'The query has two columns named "{twice}". Rename one with AS.')
    where = f'the table "{options.table}"' if options.table else "the query"
    for role, name in [*(("key", name) for name in options.key), ("cursor", options.cursor)]:
        if name and name not in names:
            raise missing_column(role, name, names, where)
