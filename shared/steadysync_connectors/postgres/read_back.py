"""Reads a destination table back. The server compares, in the columns' own types."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

import msgspec

from steadysync.contract import MISSING, Delivery, Json, Link, Listing, Mismatch, ReadBack, Record
from steadysync.jsonvalue import decode
from steadysync_connectors.postgres import sql
from steadysync_connectors.postgres.forgotten import forgotten
from steadysync_connectors.postgres.options import TableOptions
from steadysync_connectors.postgres.sent_rows import PLACE, SentRows, sent_rows
from steadysync_connectors.postgres.settings import PostgresSettings
from steadysync_connectors.postgres.strangers import list_strangers
from steadysync_connectors.postgres.stretches import not_verbatim, stretch
from steadysync_connectors.postgres.values import rows_of
from steadysync_connectors.postgres.writing.columns import TargetColumn
from steadysync_connectors.postgres.writing.revisions import Revisions, hashed
from steadysync_connectors.postgres.writing.rows import Form
from steadysync_connectors.postgres.writing.target import Target, describe_target

_BY_VALUE = [
    "int2",
    "int4",
    "int8",
    "numeric",
    "float4",
    "float8",
    "money",
    "bool",
    "uuid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "bytea",
    "jsonb",
]
"""Types whose `=` says what their text would, or knows better: 1.50 is 1.5. The rest are compared as text."""
_LONGEST_VALUE = 2000
_ROWS_IN_DETAIL = 1000
_FEWEST_FOR_VERBATIM = 100


class PostgresReadBack(ReadBack[PostgresSettings, TableOptions]):
    batch_size = 10_000
    concurrency = 3
    settle_s = 0
    lists_exactly = True

    def __init__(
        self, settings: PostgresSettings, options: TableOptions, link: Link, ignored: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(settings, options, link, ignored)
        self._pool = settings.pool(link)
        self._described: tuple[Target, Revisions | None] | None = None
        self._describing = asyncio.Lock()
        self._forgotten: Collection[str] | None = None
        self._finding_forgotten = asyncio.Lock()
        self._verbatim_lead = 0
        """How many more records have been found verbatim than not. Once most are not, trying only costs time."""

    async def read(self, batch: Sequence[Delivery]) -> dict[str, Record]:
        target, _ = await self._describe()
        held: dict[str, Record] = {}
        for rows in sent_rows(batch, target.columns):
            names = [name for name in rows.form.fields or target.key_names if name in target.columns]
            shown = {name: _shown(target.columns[name]) for name in names}
            held |= {key: record for key, (record, _) in (await self._rows_held(rows, shown, {})).items()}
        return held

    async def compare(self, batch: Sequence[Delivery]) -> dict[str, Mismatch]:
        target, revisions = await self._describe()
        if len(batch) >= _FEWEST_FOR_VERBATIM and self._verbatim_lead >= 0:
            rest = await not_verbatim(self._pool, self.link, target, batch)
            self._verbatim_lead += len(batch) - 2 * len(rest)
            batch = rest
        suspects = [one for rows in sent_rows(batch, target.columns) for one in await self._suspects(target, rows)]
        found: dict[str, Mismatch] = {}
        writers = await revisions.syncs_of_holders() if revisions and suspects else {}
        for start in range(0, len(suspects), _ROWS_IN_DETAIL):
            for rows in sent_rows(suspects[start : start + _ROWS_IN_DETAIL], target.columns):
                found |= await self._explain(target, rows, writers)
        return found

    async def listing(self, position: Json) -> Listing | None:
        _, revisions = await self._describe()
        return await list_strangers(revisions, position, self.known_keys) if revisions else None

    async def _describe(self) -> tuple[Target, Revisions | None]:
        async with self._describing:
            if not self._described:
                pool, link, options = self._pool, self.link, self.options
                target = await describe_target(pool, link, options)
                revisions = await Revisions.open(pool, link, options, target) if target.facts.has_revisions else None
                self._described = target, revisions
            return self._described

    async def _forgotten_records(self) -> Collection[str]:
        _, revisions = await self._describe()
        async with self._finding_forgotten:
            if self._forgotten is None:
                self._forgotten = await forgotten(revisions, self.known_keys) if revisions and self.known_keys else ()
            return self._forgotten

    def _compared(self, target: Target, form: Form) -> list[TargetColumn]:
        columns = (target.columns.get(name) for name in form.fields if name not in self.ignored)
        return [one for one in columns if one and one.updatable and one.name not in target.key_names]

    def _differs(self, column: TargetColumn) -> str:
        held, sent, prefix = f"t.{column.quoted}", f"c.{column.quoted}", f"{column.name}."
        nested = [path.removeprefix(prefix) for path in sorted(self.ignored) if path.startswith(prefix)]
        if nested and column.shape.is_json:
            return f"{_without(held, nested)} IS DISTINCT FROM {_without(sent, nested)}"
        cast = "" if column.shape.name in _BY_VALUE else '::text COLLATE "C"'
        return f"{held}{cast} IS DISTINCT FROM {sent}{cast}"

    def _dropped(self, target: Target, form: Form) -> list[str]:
        """Fields whose columns have gone since they were written."""
        return [name for name in form.fields if name not in target.columns and name not in self.ignored]

    async def _suspects(self, target: Target, rows: SentRows) -> list[Delivery]:
        """Those that need a closer look. Few do, so this is all that most of them cost."""
        form = rows.form
        if self._dropped(target, form) or not set(target.key_names) <= set(form.fields):
            return rows.deliveries
        compared = self._compared(target, form)
        same = " AND ".join(["true", *(f"NOT ({self._differs(column)})" for column in compared)])
        is_held, left = (
            f"{target.key.same('t', 'c')} AND {same}",
            rows.from_item([*target.key.columns, *compared]),
        )
        if nearby := stretch(target, rows.deliveries, [*target.key.columns, *compared]):
            left = f"(SELECT * FROM {left} WHERE NOT EXISTS (SELECT FROM {nearby} WHERE {is_held}) OFFSET 0) c"
        [result] = await self._pool.read(
            self.link,
            f"""SET LOCAL enable_nestloop = off; SELECT c.{PLACE} - 1 FROM {left}
            WHERE NOT EXISTS (SELECT FROM {target.table} t WHERE {is_held} OFFSET 0)""",
        )
        return [rows.deliveries[place] for (place,) in rows_of(result)]

    async def _explain(self, target: Target, rows: SentRows, writers: Mapping[str, str]) -> dict[str, Mismatch]:
        form = rows.form
        compared = self._compared(target, form)
        shown = {one.name: f"CASE WHEN {self._differs(one)} THEN {_shown(one)} END" for one in compared}
        held, found = await self._rows_held(rows, shown, writers), {}
        # Finding them takes a pass over the ledger, and only matters where the sync's own records share a row.
        if any(self.link.sync_id in later for _, later in held.values()) and (gone := await self._forgotten_records()):
            held = await self._rows_held(rows, shown, writers, gone)
        for sent in rows.deliveries:
            if sent.key not in held:
                found[sent.key] = MISSING
                continue
            values, later = held[sent.key]
            if values := values | dict.fromkeys(self._dropped(target, form)):
                data = sent.data
                fields = {name: (data[name], value) for name, value in values.items()}
                found[sent.key] = Mismatch(fields, later_writers=later)
        return found

    async def _rows_held(
        self, rows: SentRows, shown: Mapping[str, str], writers: Mapping[str, str], gone: Collection[str] = ()
    ) -> dict[str, tuple[Record, set[str]]]:
        """By record key: those of `shown` that are not null, and the syncs that have written the row since.

        Only the records of `writers` count, less this sync's that are `gone`.
        """
        target, revisions = await self._describe()
        columns = [target.columns[name] for name in rows.array_types]
        row_key = target.key.text("c") if set(target.key_names) <= set(rows.form.fields) else "NULL::text"
        entry, later = "", "'[]'::json"
        if revisions:
            # The entry knows where the row is, even if a trigger gave it another key.
            records = ",".join(hashed(one.key) for one in rows.deliveries)
            entry = f"""LEFT JOIN LATERAL (SELECT *, age(xmin) FROM {revisions.table}
                WHERE writer = '{revisions.writer}'
                AND record = ('{{{records}}}'::uuid[])[c.{PLACE}] OFFSET 0) r ON true"""
            row_key = f"coalesce(r.row_key, {row_key})"
            ours = [writer for writer, sync_id in writers.items() if sync_id == self.link.sync_id]
            later = f"""to_json(ARRAY(SELECT w FROM unnest('{{{",".join(writers)}}}'::text[]) w WHERE EXISTS (
                SELECT FROM {revisions.table} o WHERE o.row_key = r.row_key AND o.writer = w::uuid
                AND (o.writer, o.record) <> (r.writer, r.record) AND age(o.xmin) <= r.age
                AND (w <> ALL('{{{",".join(ours)}}}') OR o.record <> ALL('{{{",".join(gone)}}}')) OFFSET 0)))"""
        [result] = await self._pool.read(
            self.link,
            f"""SELECT c.{PLACE} - 1, t.shown, {later} FROM {rows.from_item(columns)} {entry},
            LATERAL (SELECT to_json(ARRAY[{", ".join(shown.values())}]::text[]) AS shown
                {target.row_at(target.key, row_key)}) t""",
        )
        return {
            rows.deliveries[place].key: (
                {name: _value(text) for name, text in zip(shown, decode(texts), strict=True) if text is not None},
                {writers[writer] for writer in decode(since)},
            )
            for place, texts, since in rows_of(result)
        }


def _without(value: str, paths: Sequence[str]) -> str:
    """SQL for a JSON value less these nested fields. `#-` fails on a path that does not fit the value."""
    value = f"{value}::jsonb"
    arrays = (f"ARRAY[{', '.join(map(sql.literal, path.split('.')))}]" for path in paths)
    removals = "".join(f" #- CASE WHEN {value} #> {one} IS NULL THEN '{{}}' ELSE {one} END" for one in arrays)
    return f"(CASE WHEN jsonb_typeof({value}) IN ('object', 'array') THEN {value}{removals} ELSE {value} END)"


def _shown(column: TargetColumn) -> str:
    """SQL for the value as JSON text. A long one ends in its hash, so that a later change to it still shows."""
    value = f"t.{column.quoted}"
    return f"""CASE WHEN length({value}::text) > {_LONGEST_VALUE}
        THEN to_json(left({value}::text, {_LONGEST_VALUE}) || '... md5 ' || md5({value}::text))::text
        ELSE coalesce(to_json({value})::text, 'null') END"""


def _value(text: str) -> Json:
    try:
        return decode(text)
    except (msgspec.DecodeError, RecursionError, ArithmeticError):
        return text
