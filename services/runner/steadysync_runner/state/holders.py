"""Keeps track of which object at the destination each record stands for, so that no delete removes a live one.

That takes a row in `holders` for each record. A sync whose keys are its objects' ids needs none, since other syncs can
ask its ledger. It gets rows only once it shares an object that it leaves, or another sync leaves one in its collection.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from steadysync.contract import Destination, Identity
from steadysync.formats.ledger import Entry, revision_at, time_of
from steadysync.jsonvalue import decode
from steadysync.ledger.rules import is_present
from steadysync.security.vault import Keyring
from steadysync.store import holders, keyed_ledgers
from steadysync.store.runs.changes import HolderRow
from steadysync_runner.state.sync_state import SyncState

_RECHECKED_S = 600
"""A removal commits a little after its time, so each check starts this long before the last one."""
_UNFINISHED = b"?"
"""A value of `cursor.identities`: the ledger has some rows, and needs the rest."""


class Holders:
    def __init__(self, state: SyncState, destination: Destination[Any, Any], keyring: Keyring, place: str) -> None:
        """`keyring` is the workspace's, and `place` names connector, location and account."""
        self._state = state
        self._destination = destination
        self._keyring = keyring
        self._place = place
        keyed_in = destination.traits.keyed_in
        self._keyed_in = b"" if keyed_in is None else self._hash(keyed_in)

    @property
    def _has_rows(self) -> bool:
        return bool(self._state.cursor.identities or not self._keyed_in)

    async def index(self) -> None:
        """Make sure that other syncs can find the ledger's records, under the destination's present options."""
        state = self._state
        if self._has_rows:
            await self._enter_ledger()
        elif state.cursor.keyed_in != self._keyed_in:
            await state.query(lambda db: keyed_ledgers.register(db, state.claim.sync_id, self._keyed_in))
            state.cursor.keyed_in = self._keyed_in
            state.cursor.timed_from = state.cursor.timed_from or state.next_revision()

    async def may_share(self, leaving: Mapping[str, Entry]) -> bool:
        """False if no live record holds one of their objects. Otherwise the ledger now has rows, to give them up."""
        if not self._has_rows and await self.shared(leaving):
            await self._state.save()
            await self._enter_ledger()
        return self._has_rows

    async def _enter_ledger(self) -> None:
        state = self._state
        options = state.codec.keyring.hash(f"{self._place} {self._destination.options.model_dump_json()}")
        if state.cursor.identities == options:
            return
        state.cursor.identities = _UNFINISHED
        async for entries in state.ledger.scan():
            for key in entries.digests:
                entry = entries.get(key)
                if entry and not entries.bucket:
                    self._put(key, entry)
                elif entry and entry.memo and entries.bucket:
                    row = self._row("", entry)
                    record = holders.record_id_in(state.codec, entries.bucket, key)
                    state.changes.holders[record] = row and row._replace(sealed_key=None)
            state.lease.note_progress()
            if state.changes.holders:
                await state.save()
            state.lease.raise_if_stopping()
        state.cursor.identities, state.cursor.keyed_in = options, b""

    def enter(self, key: str, entry: Entry | None) -> None:
        if entry:
            self._time_write(entry.revision)
        if self._has_rows:
            self._put(key, entry)

    def enter_confirmed(self, keys: Sequence[str], revision: int) -> None:
        """Records that were delivered together, and have no memo."""
        self._time_write(revision)
        if self._has_rows:
            rows = [self._row_of(key, self._identity(key, None), revision) for key in keys]
            self._state.changes.holders.update(zip(holders.record_ids(self._state.codec, keys), rows, strict=True))

    def note_removal(self, key: str, old: Entry, below: int) -> None:
        """Whoever else wrote this record's object under a revision below that one must write it again."""
        if (name := self._name(key, old.memo)) is not None:
            collection = self._hash(name[0]) if isinstance(name, tuple) else None
            self._state.changes.removals[self._hash(name)] = (below, collection)

    async def written_by(self, leaving: Mapping[str, Entry]) -> dict[str, float]:
        """A time by which each record's last write had ended. Its revision says only when that write was reserved."""
        state, keys = self._state, list(leaving)
        records = dict(zip(keys, holders.record_ids(state.codec, keys), strict=True))
        saved = [record for record in records.values() if record not in state.changes.holders]
        times = await state.query(lambda db: holders.entered_at(db, state.ledger_id, saved))
        ended = {key: times.get(record) or state.lease.now() for key, record in records.items()}
        # A row may have been made long after its write.
        for key, entry in leaving.items():
            if 0 < state.cursor.timed_from <= entry.revision:
                ended[key] = min(ended[key], time_of(entry.revision) + state.cursor.longest_write_s)
        return ended

    async def shared(self, leaving: Mapping[str, Entry], from_revision: int = 0) -> set[str]:
        """Those of these records whose object a live record holds. Their own rows must be gone, or be older."""
        names = {key: name for key, entry in leaving.items() if (name := self._name(key, entry.memo)) is not None}
        if not names:
            return set()
        # Ledgers before rows, or a sync that got its rows in between would be found in neither.
        in_ledgers = await self._in_keyed_ledgers(names, from_revision)
        identities = {key: self._hash(name) for key, name in names.items()}
        taken = await self._state.query(lambda db: holders.taken(db, identities.values(), from_revision))
        return in_ledgers | {key for key, identity in identities.items() if identity in taken}

    async def superseded(self, entries: Mapping[str, Entry]) -> list[str]:
        """Those of these records whose object another record of this ledger has been written to since."""
        state = self._state
        identities = {key: found for key, entry in entries.items() if (found := self._identity(key, entry.memo))}
        if not (identities and self._has_rows):
            return []
        last = await state.query(lambda db: holders.last_written(db, state.ledger_id, identities.values()))
        own = dict(zip(identities, holders.record_ids(state.codec, list(identities)), strict=True))
        writes = {key: last[identity] for key, identity in identities.items() if identity in last}
        return [
            key for key, (record, revision) in writes.items() if record != own[key] and revision > entries[key].revision
        ]

    async def overtaken(self) -> list[str]:
        """The records whose object another record has deleted or overwritten since they were delivered."""
        state, now = self._state, self._state.lease.now()
        since, until_revision = state.cursor.removals_checked_at - _RECHECKED_S, revision_at(now)
        workspace_id, keys = state.claim.workspace_id, []
        if not self._has_rows and await state.query(
            lambda db: keyed_ledgers.others_have_removed(db, workspace_id, state.ledger_id, self._keyed_in, since)
        ):
            await state.save()
            await self._enter_ledger()
        if self._has_rows:
            keys = await state.query(
                lambda db: holders.overtaken(
                    db, state.codec, workspace_id, state.ledger_id, since=since, until_revision=until_revision
                )
            )
        if now - state.cursor.removals_checked_at > _RECHECKED_S:
            state.cursor.removals_checked_at = now
        return keys

    async def _in_keyed_ledgers(self, names: Mapping[str, Identity], from_revision: int) -> set[str]:
        objects = {key: (self._hash(name[0]), name[1]) for key, name in names.items() if isinstance(name, tuple)}
        if not objects:
            return set()
        ids, sync_id = defaultdict(list), self._state.claim.sync_id
        for collection, id_ in objects.values():
            ids[collection].append(id_)
        taken = await self._state.query(lambda db: keyed_ledgers.taken(db, self._keyring, sync_id, ids, from_revision))
        return {key for key, one in objects.items() if one in taken}

    def _time_write(self, revision: int) -> None:
        cursor = self._state.cursor
        if 0 < cursor.timed_from <= revision:
            cursor.longest_write_s = max(cursor.longest_write_s, self._state.lease.now() - time_of(revision))

    def _put(self, key: str, entry: Entry | None) -> None:
        (record,) = holders.record_ids(self._state.codec, [key])
        self._state.changes.holders[record] = self._row(key, entry) if entry else None

    def _row(self, key: str, entry: Entry) -> HolderRow | None:
        identity = self._identity(key, entry.memo) if entry.digest and is_present(entry) else None
        return self._row_of(key, identity, entry.revision)

    def _row_of(self, key: str, identity: bytes | None, revision: int) -> HolderRow | None:
        return HolderRow(identity, revision, self._state.codec.keyring.seal(key.encode())) if identity else None

    def _identity(self, key: str, memo: bytes | None) -> bytes | None:
        return None if (name := self._name(key, memo)) is None else self._hash(name)

    def _name(self, key: str, memo: bytes | None) -> Identity | None:
        return self._destination.identity(key, decode(memo) if memo else None)

    def _hash(self, name: Identity) -> bytes:
        return holders.identity_hash(self._keyring, self._place, name)
