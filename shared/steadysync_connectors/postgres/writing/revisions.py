"""The table `steadysync_revisions`: for each record, the revision last applied and the key of the row that it holds.

A writer is a sync with one spelling of the table's name and one key. Entries of deleted records stay, without a key,
so that a late write cannot bring a row back. Writers and records are hashes, which stored entries depend on.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations, product

from pydantic import ValidationError

from steadysync.contract import Link
from steadysync_connectors.postgres import sql
from steadysync_connectors.postgres.names import REVISIONS
from steadysync_connectors.postgres.options import TableOptions, target_of
from steadysync_connectors.postgres.pool import Pool
from steadysync_connectors.postgres.values import rows_of
from steadysync_connectors.postgres.writing.columns import RowKey
from steadysync_connectors.postgres.writing.target import Target

Writers = Mapping[str, RowKey]
_BLAKE = hashlib.blake2b(digest_size=16)
_RESPELT_AT_ONCE = 5000
_MOST_COLUMNS_REORDERED = 4
_LOWEST, _HIGHEST = "0" * 32, "f" * 32


def hashed(text: str) -> str:
    digest = _BLAKE.copy()  # A third quicker than a new one.
    digest.update(text.encode())
    return digest.hexdigest()


def _writer(sync_id: str, table: str, key: Sequence[str]) -> str:
    return hashed(f"{sync_id} {target_of(table, key)}")


@dataclass(slots=True)
class Revisions:
    pool: Pool
    link: Link
    target: Target
    writer: str
    former: Writers = field(default_factory=dict)
    """This sync under other options. Each entry is taken over when its record is next sent."""
    _respelt: set[str] = field(default_factory=set)
    _peers: dict[str, str] = field(default_factory=dict)
    """The sync's id for each writer that `holders` has found among the published syncs."""
    _present: set[str] = field(default_factory=set)
    """The writers that had entries at the start."""

    @classmethod
    async def open(cls, pool: Pool, link: Link, options: TableOptions, target: Target) -> "Revisions":
        revisions = cls(pool, link, target, _writer(link.sync_id, options.table, options.key))
        await (revisions._find_former_writers() if target.facts.has_revisions else revisions._create())
        return revisions

    async def begin_writing(self) -> None:
        """A new writer has no older entries. Stored now, that saves `holders` from going through all its later ones."""
        progress = self._progress(self.writer, self.target.key)
        if self._present.isdisjoint((self.writer, progress)):
            done = f"VALUES ('{progress}', '{progress}', 0, '{_HIGHEST}')"
            await self.pool.write(self.link, f"INSERT INTO {self.table} {done} ON CONFLICT DO NOTHING")

    @property
    def table(self) -> str:
        return f"{sql.name(self.target.facts.schema)}.{REVISIONS}"

    def locks(self, *, exclusive: bool) -> str:
        """A batch that removes or moves rows waits for all others, of any sync: they may be taking the same rows.

        The first lock is the one that the first release takes. Batches that share the locks are kept in order by the
        locks on their entries.
        """
        lock = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        names = (self.writer, f"{REVISIONS} {self.target.facts.oid}")
        return "; ".join(f"SELECT {lock}(hashtextextended('{name}', 0))" for name in names)

    def entry(self, record: str, writer: str | None = None) -> str:
        """A FROM item `r`. OFFSET 0 keeps it a look-up, as in `Target.row_at`."""
        own = f"writer = '{writer or self.writer}' AND record = {record}"
        return f"LATERAL (SELECT * FROM {self.table} WHERE {own} OFFSET 0) r"

    def held(self, holders: Writers, keys: str, but: str = "NULL::uuid[]", selected: str = "c.key") -> str:
        """A query for those of the row keys in the array `keys` whose row is held by a live record.

        The array `but` gives, for each key, a record of ours that does not count. `selected` can name that as
        `c.record`, and the holder's entry as `o`.
        """
        target, selects = self.target, []
        for key in {tuple(key.names): key for key in holders.values()}.values():
            writers = sql.row(f"'{writer}'" for writer, its_key in holders.items() if its_key == key)
            selects.append(
                f"""SELECT {selected} FROM unnest({keys}, {but}) c (key, record),
                LATERAL (SELECT {key.text("t")} AS row_key {target.row_at(target.key, "c.key")}) t,
                LATERAL (SELECT * FROM {self.table} WHERE row_key = t.row_key OFFSET 0) o
                WHERE o.writer IN {writers} AND (o.writer, o.record) IS DISTINCT FROM ('{self.writer}', c.record)"""
            )
        return " UNION ALL ".join(selects)

    async def holders(self) -> Writers:
        """The writers whose entries count: this sync's, and those of the published syncs that write to this table."""
        target = self.target
        writers = {self.writer: target.key, **self.former}
        # A table's name is written with its double quotes doubled, or as it is.
        for sync_id, end in (await self.link.peers(target.facts.name.split('"')[0])).items():
            try:
                options = TableOptions(table=end["table"], key=end["key"])
            except (KeyError, ValidationError):
                continue
            if sql.table(options.table) in map(sql.table, self._spellings()) and target.indexes_on(options.key):
                writer = _writer(sync_id, options.table, options.key)
                writers[writer], self._peers[writer] = target.key_on(options.key), sync_id
        for writer, key in writers.items():
            if writer not in self._respelt and (key.is_canonical or target.indexes_on(key.names)):
                await self._respell(writer, key)
                self._respelt.add(writer)
        return writers

    async def syncs_of_holders(self) -> dict[str, str]:
        """The same writers, each with its sync's id."""
        return {writer: self._peers.get(writer, self.link.sync_id) for writer in await self.holders()}

    async def _create(self) -> None:
        body = f"""BEGIN
            CREATE TABLE {self.table} (
                writer uuid, record uuid, revision bigint NOT NULL, row_key text, PRIMARY KEY (writer, record));
            CREATE INDEX {REVISIONS}_row_key ON {self.table} USING hash (row_key);
        EXCEPTION WHEN duplicate_table THEN END"""
        # Two sessions that create one table at once collide in the catalog.
        lock = f"SELECT pg_advisory_xact_lock(hashtext('{REVISIONS}'))"
        await self.pool.write(self.link, f"{lock}; DO {sql.literal(body)}")

    def _spellings(self) -> list[str]:
        return [sql.name(self.target.facts.name), self.target.table]

    async def _find_former_writers(self) -> None:
        following = f"SELECT writer FROM {self.table} WHERE writer > w.writer ORDER BY writer LIMIT 1"
        [result] = await self.pool.read(
            self.link,
            f"""WITH RECURSIVE w (writer) AS (
                SELECT '{_LOWEST}'::uuid UNION ALL SELECT ({following}) FROM w WHERE writer IS NOT NULL)
            SELECT replace(writer::text, '-', '') FROM w WHERE writer > '{_LOWEST}'""",
        )
        self._present = {writer for (writer,) in rows_of(result)}
        if others := self._present - {self.writer}:
            self.former = {
                writer: self.target.key_on(key)
                for table, key in product(self._spellings(), set(self._possible_keys()))
                if (writer := _writer(self.link.sync_id, table, key)) in others
            }

    def _possible_keys(self) -> Iterator[tuple[str, ...]]:
        """A hash does not give its key away, so the likely ones are tried, whether or not their index still exists."""
        columns, own = [name for name, column in self.target.columns.items() if column.writable], self.target.key_names
        for name in columns:
            yield (name,)
            if name not in own:
                yield from ((*own[:place], name, *own[place:]) for place in range(len(own) + 1))
        for names in (own, *self.target.facts.indexes):
            yield tuple(names)
            for count in range(2, len(names) + 1) if len(names) <= _MOST_COLUMNS_REORDERED else ():
                yield from permutations(names, count)

    def _progress(self, writer: str, key: RowKey) -> str:
        """The writer, and the record, of the entry that says how far `_respell` has got."""
        return hashed(f"respelt {writer} {key.text('t')} {[column.type for column in key.columns]}")

    async def _respell(self, writer: str, key: RowKey) -> None:
        """Older entries have keys as their payloads spelt them, which the index cannot find from a row.

        A writer with many entries is done once: how far it has got is kept in an entry of its own.
        """
        progress, spelt = self._progress(writer, key), self.target.spelt(key, "r.row_key")
        respell = f"""UPDATE {self.table} r SET row_key = {spelt}
            WHERE writer = '{writer}' AND row_key <> {spelt} AND record"""
        after = f"coalesce((SELECT row_key FROM {self.entry(sql.literal(progress), progress)}), '{_LOWEST}')::uuid"
        body = f"""DECLARE after uuid := {after}; last uuid; one uuid; BEGIN
            last := (SELECT record FROM {self.table} WHERE writer = '{writer}' AND record > after
                ORDER BY record OFFSET {_RESPELT_AT_ONCE} LIMIT 1);
            PERFORM set_config('steadysync.result', (last IS NULL)::text, true);
            last := coalesce(last, '{_HIGHEST}');
            BEGIN
                {respell} BETWEEN after AND last;
            EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                FOR one IN SELECT record FROM {self.table} WHERE writer = '{writer}' AND record BETWEEN after AND last
                LOOP
                    BEGIN
                        {respell} = one;
                    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN -- No row can have this key.
                    END;
                END LOOP;
            END;
            IF after <> last AND (after, last) <> ('{_LOWEST}', '{_HIGHEST}') THEN
                INSERT INTO {self.table} VALUES ('{progress}', '{progress}', 0, last)
                ON CONFLICT (writer, record) DO UPDATE SET row_key = excluded.row_key;
            END IF;
        END"""
        script = f"""{self.locks(exclusive=True)}; SET LOCAL enable_seqscan = off; DO {sql.literal(body)};
            SELECT WHERE current_setting('steadysync.result')::bool"""
        while not (await self.pool.write(self.link, script))[-1].ntuples:
            pass
