"""Reads the ledger beside the runs that write it, to say which records the destination should have as they are."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from steadysync.contract import Destination, Identity
from steadysync.jsonvalue import decode
from steadysync.ledger.destinations import DestinationId, LedgerFate
from steadysync.ledger.entries import Entries
from steadysync.ledger.rules import Rules
from steadysync.store import holders, ledger, records
from steadysync.store.database import Connection
from steadysync.store.verifications.ledger import held, last_writes, unsettled
from steadysync_runner.deliver.diff import sort_out
from steadysync_runner.verify.job import Job
from steadysync_runner.verify.scratch import Sent


@dataclass(frozen=True, slots=True)
class LedgerView:
    """Some records' entries at one moment."""

    entries: Entries
    rules: Rules
    unsettled: set[str]
    """The keys that are in flight, parked or dismissed."""

    def delivered(self, keys: list[str], digests: list[bytes], but: Collection[str] = ()) -> list[bool]:
        """For each record, whether the destination has confirmed just this payload."""
        excluded = self.unsettled.union(but)
        differs, singled = sort_out(keys, digests, self.entries, excluded, self.rules)
        is_delivered = [not one for one in differs]
        for index in singled:
            key = keys[index]
            state = self.rules.state(digests[index], self.entries.get(key), None)
            is_delivered[index] = state == "delivered" and key not in excluded
        return is_delivered

    def memo(self, key: str) -> bytes | None:
        flagged = self.entries.flagged.get(key)
        return flagged.memo if flagged else self.entries.memos.get(key)

    def confirmed_since(self, sent: Sent) -> bytes | None:
        """The digest of a later delivery that is confirmed, if there is one."""
        entry = self.entries.get(sent.key)
        if entry and entry.revision > sent.revision and self.delivered([sent.key], [entry.digest])[0]:
            return entry.digest
        return None


@dataclass(frozen=True, slots=True)
class Delivered:
    job: Job
    destination: Destination[Any, Any]
    identified: DestinationId
    place: str

    async def view(self, keys: list[str]) -> LedgerView:
        job = self.job

        async def read(db: Connection) -> LedgerView:
            # A run splits nodes, and moves records from a reservation into the ledger, while this reads.
            async with records.one_snapshot(db):
                stored = await records.records_of(db, job.keyring, job.claim.sync_id)
                if self.identified.fate(stored.cursor) is not LedgerFate.KEPT:
                    return LedgerView(Entries(), Rules(), set())
                entries = await stored.open(lambda work: work(db)).look_up(keys)
                rules = Rules.of(stored.cursor, stored.doubt_below, self.destination)
                return LedgerView(entries, rules, await unsettled(db, stored, keys))

        return await job.query(read)

    async def unmoved(self, batch: Sequence[Sent]) -> list[Sent]:
        """Those that nothing has been sent for since. A run reserves a record before its request leaves."""
        keys, digests = [one.key for one in batch], [self.job.codec.digest(one.payload) for one in batch]
        view = await self.view(keys)
        still = zip(batch, view.delivered(keys, digests), strict=True)
        return [one for one, is_delivered in still if is_delivered and view.entries.revisions[one.key] == one.revision]

    async def scan(self) -> AsyncIterator[Entries]:
        """It can miss a few entries that a run moves meanwhile."""
        job = self.job
        stored = await job.query(lambda db: records.records_of(db, job.keyring, job.claim.sync_id))
        async for entries in stored.open(job.query).scan():
            job.lease.note_progress()
            job.lease.raise_if_stopping()
            yield entries

    @property
    def fewest(self) -> int:
        return self.job.counts.checked

    async def each(self, take: Callable[[Collection[str]], None]) -> bool:
        """With `fewest`, this is a read-back's `KnownKeys`."""
        # First, since a run moves records from there into the ledger.
        for keys in (await self.in_flight()).values():
            take(keys)
        has_keys = True
        async for entries in self.scan():
            has_keys &= not entries.bucket
            take(entries.digests)
        return has_keys

    async def in_flight(self) -> dict[int, list[str]]:
        """The keys of each batch that is on its way, by its revision."""
        job = self.job

        async def read(db: Connection) -> dict[int, list[str]]:
            stored = await records.records_of(db, job.keyring, job.claim.sync_id)
            batches = await ledger.reservations(db, job.codec, stored.ledger_id)
            return {revision: batch.keys for revision, batch in batches.items()}

        return await job.query(read)

    async def held(self, identities: Iterable[Identity]) -> set[Identity]:
        """Those of these objects that a live record of any sync holds."""
        names = {self._hash(name): name for name in identities}
        return {names[one] for one in await self.job.query(lambda db: held(db, names))} if names else set()

    async def later_writers(self, batch: Sequence[Sent]) -> dict[str, list[str]]:
        """By key, the uids of the syncs that have written another record to the same object since."""
        if not (batch and self.destination.traits.has_identities):
            return {}
        names = {one.key: self.destination.identity(one.key, decode(one.memo) if one.memo else None) for one in batch}
        hashes = {key: self._hash(name) for key, name in names.items() if name}
        last = await self.job.query(lambda db: last_writes(db, self.job.claim.workspace_id, hashes.values()))
        return {
            one.key: [uid for uid, revision in last[hashes[one.key]].items() if revision > one.revision]
            for one in batch
            if hashes.get(one.key) in last
        }

    def _hash(self, identity: Identity) -> bytes:
        return holders.identity_hash(self.job.keyring, self.place, identity)
