"""Upserts into a table and deletes from it, and confirms only what took effect."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence

from steadysync.contract import (
    ConnectorError,
    Delivery,
    Destination,
    Effect,
    Link,
    Overwritten,
    Problem,
    Record,
    Traits,
    Unauthorized,
    Unavailable,
    Verdicts,
)
from steadysync.sync.native import NATIVE
from steadysync_connectors.postgres.catalog import MissingTable, missing_column
from steadysync_connectors.postgres.errors import READ_ONLY, StatementFailed
from steadysync_connectors.postgres.names import REVISIONS, can_name_a_column
from steadysync_connectors.postgres.options import TableOptions
from steadysync_connectors.postgres.settings import PostgresSettings
from steadysync_connectors.postgres.writing.batch import Attempt, Batch
from steadysync_connectors.postgres.writing.faults import Fault
from steadysync_connectors.postgres.writing.overwritten import find_marked
from steadysync_connectors.postgres.writing.revisions import Revisions
from steadysync_connectors.postgres.writing.rows import rows_by_form
from steadysync_connectors.postgres.writing.schema import add_columns, create_table
from steadysync_connectors.postgres.writing.target import Target, describe_target

_DENIED = "42501"
_BROKEN_SQL = (_DENIED, "3F000", "42P01", "42703", "42704", "42883")
"""A grant, schema, table, column, type or function is missing."""


class PostgresDestination(Destination[PostgresSettings, TableOptions]):
    def __init__(self, settings: PostgresSettings, options: TableOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._pool = settings.pool(link)
        self._attempt: Attempt | None = None
        self._describing = asyncio.Lock()

    @property
    def traits(self) -> Traits:
        return Traits(deletes=True, batch_size=2000, concurrency=2)

    async def send(self, batch: Sequence[Delivery]) -> Verdicts:
        try:
            return await self._send(await self._begun(), batch)
        except StatementFailed as error:
            self._attempt = None
            if error.sqlstate == READ_ONLY:
                await self._pool.close()  # After a failover the host's name may lead elsewhere.
                raise Unavailable("Postgres is read-only.", effect=error.effect) from None
            raise

    async def overwritten(self) -> Overwritten | None:
        return await find_marked((await self._begun()).revisions)

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        try:
            target, table = await describe_target(self._pool, self.link, self.options), self.options.table
        except MissingTable as error:
            return [Problem(error.detail, fixable=True)]
        names = _names(fields, sample)
        gained = self._gained(target, names)
        names = [name for name in names if name not in gained]
        messages = self._mismatches(target, names) if names else []
        known = [name for name in names if name in target.columns]
        if denied := [name for name in known if not target.columns[name].writable]:
            messages.append(f'The user lacks SELECT, INSERT or UPDATE on {", ".join(denied)} of "{table}".')
        if self.link.deletes and not target.facts.may_delete:
            messages.append(f'The user lacks DELETE on "{table}", and this sync deletes records.')
        if not target.facts.may_keep_revisions:
            exists = target.facts.has_revisions
            need = "SELECT, INSERT and UPDATE on" if exists else "CREATE on the table's schema, to make"
            messages.append(f"The user needs {need} the table {REVISIONS}, which keeps late writes out.")
        return [Problem(message) for message in messages] + [
            Problem(f'The column "{name}" is generated, so its field is not written.', blocking=False)
            for name in known
            if target.columns[name].generated
        ]

    async def prepare(self, fields: Record, sample: Sequence[Record]) -> None:
        await create_table(self._pool, self.link, self.options, _names(fields, sample), sample)

    def _gained(self, target: Target, names: Iterable[str]) -> list[str]:
        """Those of these fields that are to become new columns."""
        may_add = target.facts.is_ours and self.link.passes_as_is
        return [name for name in names if name not in target.columns and can_name_a_column(name)] if may_add else []

    async def _begun(self) -> Attempt:
        async with self._describing:
            if not self._attempt:
                target = await describe_target(self._pool, self.link, self.options)
                revisions = await Revisions.open(self._pool, self.link, self.options, target)
                await revisions.begin_writing()
                self._attempt = Attempt(revisions, all_new=self.link.first_load)
            return self._attempt

    async def _send(self, attempt: Attempt, deliveries: Sequence[Delivery], *, may_add: bool = True) -> Verdicts:
        target, verdicts, batch = attempt.revisions.target, Verdicts(), Batch(attempt)
        forms = rows_by_form([one for one in deliveries if one.op == "upsert"], target.columns)
        if may_add and (gained := self._gained(target, dict.fromkeys(name for form in forms for name in form.fields))):
            async with self._describing:
                await add_columns(
                    self._pool, self.link, target, gained, [one.data for one in deliveries if one.op == "upsert"]
                )
                self._attempt = None
            return await self._send(await self._begun(), deliveries, may_add=False)
        for form in list(forms):
            if mismatches := self._mismatches(target, form.fields):
                verdicts.rejected |= {one.key: " ".join(mismatches[:3]) for one in forms.pop(form).deliveries}
        try:
            faults = await batch.write([one for one in deliveries if one.op == "delete"], forms)
        except ConnectorError as error:
            if batch.has_committed and error.effect is Effect.NONE:
                error.effect = Effect.UNKNOWN
            raise
        if len(faults) > 1 and not attempt.has_written:
            _raise_if_the_table_is_broken(faults, target)
        verdicts.rejected |= {key: fault.reason for key, fault in faults.items()}
        verdicts.conflicts = {key for key, fault in faults.items() if fault.is_conflict}
        return verdicts

    def _mismatches(self, target: Target, names: Collection[str]) -> list[str]:
        """Why a record with these fields cannot be a row."""
        where = f'the table "{self.options.table}"'
        unknown = [
            missing_column("field", name, target.columns, where).detail for name in names if name not in target.columns
        ]
        return unknown + [
            f'No field is mapped to "{name}", which {where} needs.'
            for name, column in target.columns.items()
            if name not in names and (column.required or name in target.key_names)
        ]


def _names(fields: Record, sample: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys([*fields, *(name for record in sample for name in record if name != NATIVE)]))


def _raise_if_the_table_is_broken(faults: Mapping[str, Fault], target: Target) -> None:
    """A trigger or a default that names something missing or forbidden fails only once it has a row, but for each."""
    first, *others = faults.values()
    if first.raised or first.code not in _BROKEN_SQL or any(one.message != first.message for one in others):
        return
    error = StatementFailed(first.code, first.message, first.detail)
    if first.code != _DENIED:
        raise error
    if not target.facts.row_security:
        raise Unauthorized(error.detail)
