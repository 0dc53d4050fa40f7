"""What a checkpoint holds: all that an attempt has changed since the one before."""

from typing import NamedTuple
from uuid import UUID

import msgspec

from steadysync.failures import Step
from steadysync.ledger.rules import ParkedMark
from steadysync.store import held_deletes
from steadysync.store.runs.counts import Counts
from steadysync.sync.source_warnings import SourceWarning


class MarkChange(msgspec.Struct):
    prefix_hash: bytes
    mark: ParkedMark | None
    """None closes the parked record."""
    sealed: bytes | None = None
    """None if only `seen_pass` has changed."""
    step: Step = "write"
    detail: str = ""


class HeldRow(NamedTuple):
    sealed_key: bytes
    cause: held_deletes.Cause
    hold: int
    seen_pass: int


class HolderRow(NamedTuple):
    identity: bytes
    revision: int
    sealed_key: bytes | None


class Changes(msgspec.Struct):
    """Rows of the sync's tables. None deletes one."""

    ledger: dict[bytes, bytes | None] = {}
    reservations: dict[int, bytes | None] = {}
    marks: dict[bytes, MarkChange] = {}
    """By key hash, as `held_deletes` is."""
    held_deletes: dict[bytes, HeldRow | None] = {}
    holders: dict[bytes, HolderRow | None] = {}
    removals: dict[bytes, tuple[int, bytes | None]] = {}
    """By identity: the values of `below` and `collection`."""
    notices: list[UUID] = []
    """The notices of change whose work is done."""
    close_marks_unseen_in: int | None = None
    """Close the parked records that the full pass of this number has not found."""
    close_all_marks: bool = False
    release_held_unseen_in: int | None = None
    """Forget the held deletes that the full pass of this number has not held again."""

    @property
    def rows(self) -> int:
        return len(self.ledger) + len(self.reservations) + len(self.marks) + len(self.held_deletes) + len(self.holders)


class CursorRow(msgspec.Struct):
    is_new: bool
    ledger_id: int
    revision: int
    sealed: bytes
    held_deletes: int | None
    held_by: UUID | None
    """The DLQ entry that stays open for them. Either is None to leave it as it is."""
    sets_warning: bool
    source_warning: SourceWarning | None
    first_wait_s: float
    """Before a record that the destination did not take is tried again."""


class Checkpoint(msgspec.Struct):
    run_id: UUID
    token: int
    number: int
    publication: int
    may_be_paused: bool
    counts: Counts
    idle_s: float | None = None
    """Since the last progress, if there has been any since the checkpoint before."""
    moved: bool = False
    """Work was done for good, so the count of replacements starts again."""
    was_full: bool = False
    cursor: CursorRow | None = None
    """None if neither it nor any row has changed."""
    changes: Changes = msgspec.field(default_factory=Changes)
