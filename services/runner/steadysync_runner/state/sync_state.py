"""A sync's cursor and ledger as an attempt has them, and the checkpoints that store what it has changed.

Only one task saves at a time, so what is in memory is never behind the database.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

import msgspec

from steadysync.formats.cursor import Cursor, open_cursor
from steadysync.formats.ledger import Codec, new_ledger_id, revision_at
from steadysync.ledger import Ledger, open_ledger
from steadysync.memory import Hold, MemoryAccount
from steadysync.store.ledger import LedgerRows
from steadysync.store.runs.changes import Changes, Checkpoint, CursorRow
from steadysync.store.runs.claim import Claim
from steadysync.sync.source_warnings import SourceWarning
from steadysync.sync.triggers import TRIGGERS
from steadysync_runner.metrics import count_records
from steadysync_runner.runtime.lease import Lease, LeaseLost
from steadysync_runner.runtime.resources import Resources

_MOST_NOTES = 20
_CACHE_BYTES = 8 * 1024 * 1024
_TIGHT_CACHE_BYTES = 32 * 1024
_pack = msgspec.msgpack.Encoder().encode


@dataclass(frozen=True, slots=True)
class _BatchedRows(LedgerRows):
    resources: Resources

    async def load(self, row_ids: Sequence[bytes]) -> Sequence[bytes | None]:
        return await self.resources.load(self.ledger_id, row_ids)


class SyncState:
    def __init__(
        self, resources: Resources, claim: Claim, lease: Lease, codec: Codec, memory: MemoryAccount, first_wait_s: float
    ) -> None:
        self.claim = claim
        self.lease = lease
        self.codec = codec
        self.query = resources.query
        self.changes = Changes()
        """What the next checkpoint stores, beside cursor and ledger."""
        self.saved_at = time.monotonic()
        self.saved_until = 0.0
        """What changed before then is stored."""
        self._resources = resources
        self._cache = Hold(memory)
        self._first_wait_s = first_wait_s
        self._revision = claim.revision
        self._use(open_cursor(codec, claim.sealed_cursor, claim.former_destination), claim.ledger_id or new_ledger_id())
        self._stored = (claim.revision, _pack(self.cursor)) if claim.sealed_cursor else None
        self._has_row = claim.ledger_id is not None
        self._number = 0
        self._moved = self._is_full = False
        self._held_deletes = claim.held_deletes
        self._held_by: UUID | None = None
        self._warning = claim.source_warning
        self._stored_held, self._stored_warning = claim.held_deletes, claim.source_warning
        self._reported = msgspec.structs.replace(claim.counts)

    @property
    def held_deletes(self) -> int:
        return self._held_deletes

    @property
    def source_warning(self) -> SourceWarning | None:
        return self._warning

    def hold_deletes(self, count: int, held_by: UUID | None = None) -> None:
        self._held_deletes, self._held_by = max(count, 0), held_by or self._held_by

    def warn(self, warning: SourceWarning | None) -> None:
        self._warning = warning

    def note_work_done(self) -> None:
        """The next checkpoint holds work that no later attempt has to do again."""
        self._moved = True

    def note_full_pass(self) -> None:
        self._is_full = True

    def next_revision(self) -> int:
        self._revision = max(self._revision + 1, revision_at(self.lease.now()))
        return self._revision

    def start_empty_ledger(self) -> None:
        self._use(open_cursor(self.codec, None), new_ledger_id())
        self.changes.close_all_marks = True
        self.hold_deletes(0)
        self.warn(None)

    def trim_cache(self) -> None:
        self.ledger.trim(_TIGHT_CACHE_BYTES if self._resources.memory.is_tight else _CACHE_BYTES)
        self._cache.resize(self.ledger.cached_bytes)

    async def save(self) -> None:
        checkpoint, asked_at = await self.checkpoint(), time.monotonic()
        answer = await self._resources.save(checkpoint)
        if answer.state != "held":
            self.lease.lost = True
            raise LeaseLost
        self.lease.renewed(asked_at, answer.stop)
        self.ledger.saved(checkpoint.changes.ledger)
        self.trim_cache()
        self.saved_at, self.saved_until = time.monotonic(), asked_at
        if checkpoint.moved and self.lease.must_yield and not self.lease.is_pinned:
            self.lease.stop()

    async def checkpoint(self) -> Checkpoint:
        """Everything that has changed since the last one. The caller must store it."""
        ledger_rows = await self.ledger.changed_rows()
        checkpoint = self.counts_only()
        checkpoint.changes, self.changes = self.changes, Changes()
        checkpoint.changes.ledger = ledger_rows
        checkpoint.moved, checkpoint.was_full, self._moved = self._moved, self._is_full, False
        checkpoint.cursor = self._cursor_row(has_changes=checkpoint.changes != _NO_CHANGES)
        return checkpoint

    def counts_only(self) -> Checkpoint:
        self._number += 1
        count_records(self.claim.counts, self._reported)
        return counts_checkpoint(self.claim, self.lease, self._number)

    def _use(self, cursor: Cursor, ledger_id: int) -> None:
        self.cursor, self.ledger_id = cursor, ledger_id
        self.ledger: Ledger = open_ledger(self.codec, cursor, _BatchedRows(self.query, ledger_id, self._resources))

    def _cursor_row(self, *, has_changes: bool) -> CursorRow | None:
        """None if nothing is to be written, as after most runs that find nothing."""
        stored = (self._revision, packed := _pack(self.cursor))
        held = None if self._held_deletes == self._stored_held else self._held_deletes
        sets_warning = self._warning != self._stored_warning
        if stored == self._stored and held is None and not (has_changes or sets_warning or self._held_by):
            return None
        sealed = self.codec.keyring.seal(packed)
        row = CursorRow(
            not self._has_row,
            self.ledger_id,
            self._revision,
            sealed,
            held,
            self._held_by,
            sets_warning,
            self._warning,
            self._first_wait_s,
        )
        self._stored, self._has_row, self._held_by = stored, True, None
        self._stored_held, self._stored_warning = self._held_deletes, self._warning
        return row


_NO_CHANGES = Changes()


def counts_checkpoint(claim: Claim, lease: Lease, number: int) -> Checkpoint:
    """Checks the token and stores the counts, but leaves ledger and cursor as they are."""
    counts = msgspec.structs.replace(claim.counts, notes=dict(list(claim.counts.notes.items())[:_MOST_NOTES]))
    may_be_paused = TRIGGERS[claim.trigger].runs_while_paused
    idle_s, lease.reported_at = lease.unreported_idle_s(), lease.progressed_at
    return Checkpoint(claim.id, claim.token, number, claim.publication, may_be_paused, counts, idle_s)
