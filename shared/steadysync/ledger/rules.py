"""The rules for one record, as pure functions. Runs, previews and traces all follow them.

docs/architecture.md has them as a table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal
from uuid import UUID

import msgspec

from steadysync.contract import Destination
from steadysync.formats.cursor import Cursor
from steadysync.formats.ledger import DELETED, Entry
from steadysync.jsonvalue import decode

State = Literal["delivered", "due", "in_doubt", "parked", "dismissed"]
Cause = Literal["refused", "conflict", "keeps_failing"]
"""Why the destination did not take a record. Such records are tried again by themselves."""


class ParkedMark(msgspec.Struct, gc=False):
    """What a run needs to know of a parked record, none of it record data."""

    digest: bytes
    run_id: UUID
    last_run_id: UUID
    cause: Cause | None
    is_delete: bool
    in_doubt: bool
    by_test: bool
    """Only a test run has tried it, so no DLQ entry holds it."""
    round: int
    seen_pass: int
    dismissed: bool


class Action(Enum):
    SEND = auto()
    REPEAT = auto()
    """Send it under the revision and delivery key that it had."""
    LEAVE = auto()
    KEEP_PARKED = auto()
    PARK_IN_DOUBT = auto()


class Result(Enum):
    """What came of sending a record."""

    CONFIRMED = auto()
    REFUSED = auto()
    UNANSWERED = auto()


@dataclass(frozen=True, slots=True)
class Rules:
    once: bool = False
    resend_below: int = 0
    """Entries below this revision are sent again whatever the destination is like: someone has asked for that."""
    doubt_below: int = 0
    """Entries below this one date from before a restore of our database."""
    stale_below: int = 0
    """Entries below this one date from before an edit of the destination."""
    updates_in_place: Callable[[bytes | None], bool] = bool
    creates_blindly: Callable[[bytes | None], bool] = lambda _: False
    full_passes: int = 0
    reconciling: bool = False

    run_id: UUID | None = None
    round: int = 0
    retries_parked: bool = False
    """The run tries each parked record once."""
    retrying: bool = False
    """These records were picked to be tried again, whether or not the run would otherwise."""
    resending: bool = False
    """These records were named by someone, so even one that is dismissed or in doubt is sent."""
    repairing: bool = False
    """It was a verification that named them, and no person."""

    @classmethod
    def of(cls, cursor: Cursor, doubt_below: int, destination: Destination[Any, Any] | None = None) -> "Rules":
        """Without the destination, a record is taken to be updated in place if it has a memo."""

        def updates_in_place(memo: bytes | None) -> bool:
            return destination.updates_in_place(decode(memo) if memo else None) if destination else memo is not None

        def creates_blindly(memo: bytes | None) -> bool:
            return destination is not None and destination.creates_blindly(decode(memo) if memo else None)

        return cls(cursor.once, cursor.reset_below, doubt_below, cursor.stale_below, updates_in_place, creates_blindly)

    @property
    def trusted_from(self) -> int:
        """No entry with this revision or a higher one is outdated by its age."""
        return max(self.resend_below, self.stale_below, 0 if self.once else self.doubt_below)

    def is_outdated(self, entry: Entry) -> bool:
        """Whether the entry no longer says what the destination holds."""
        if entry.must_resend or entry.revision < self.resend_below:
            return True
        if not self.once:
            return entry.revision < self.trusted_from
        # Sending it again must not make a second copy.
        return entry.revision < self.stale_below and not entry.in_doubt and self.updates_in_place(entry.memo)

    def state(self, digest: bytes, entry: Entry | None, mark: ParkedMark | None) -> State:
        """Where the payload with this digest stands."""
        is_last_sent = self._is_last_sent(digest, entry)
        if entry and is_last_sent and not (entry.in_doubt or self.repair_is_due(entry)):
            return "delivered"
        if mark and mark.digest == digest:
            return "dismissed" if mark.dismissed else "parked"
        return "in_doubt" if entry and is_last_sent and entry.in_doubt else "due"

    def action(self, digest: bytes, entry: Entry | None, mark: ParkedMark | None) -> Action:
        state = self.state(digest, entry, mark)
        if state == "delivered":
            return Action.LEAVE
        if mark and mark.digest == digest and not self.tries_again(mark):
            return Action.KEEP_PARKED
        if entry and entry.in_doubt and self._is_last_sent(digest, entry):
            return Action.PARK_IN_DOUBT if self.once else Action.REPEAT
        if entry and digest != DELETED and self.is_unanswered(entry) and self.creates_blindly(entry.memo):
            return Action.PARK_IN_DOUBT
        return Action.SEND

    def is_unanswered(self, entry: Entry | None) -> bool:
        """Whether it is in doubt, and nobody has asked since to have it sent again."""
        return entry is not None and entry.in_doubt and entry.revision >= self.resend_below

    def is_requested(self, entry: Entry) -> bool:
        """Whether a person has asked to have it sent again."""
        return entry.revision < self.resend_below and not self.repairing

    def tries_again(self, mark: ParkedMark) -> bool:
        """Whether a parked record whose payload has not changed is tried now."""
        if self.resending:
            return mark.last_run_id != self.run_id
        return not (mark.dismissed or mark.in_doubt) and (self.retrying or self.is_asked_for(mark))

    def is_asked_for(self, mark: ParkedMark) -> bool:
        """Whether a retry, a publication or a reconciliation calls for another try, whose failure the run reports."""
        is_called_for = self.retries_parked or self.resending or mark.by_test or mark.round < self.round
        return is_called_for and mark.last_run_id != self.run_id

    def repair_is_due(self, entry: Entry) -> bool:
        return self.reconciling and 0 < entry.repair <= self.full_passes

    def entry_after(self, old: Entry | None, sent: Entry, result: Result) -> Entry | None:
        """`sent` has the digest, revision, hold and new memo. It is in doubt if a try may have landed."""
        if result is not Result.CONFIRMED and not sent.in_doubt:
            is_still_owed = old and old.digest == sent.digest and result is Result.REFUSED
            return msgspec.structs.replace(old, must_resend=True) if old and is_still_owed else old
        in_doubt = result is not Result.CONFIRMED
        # A receiver may remember its refusal by the delivery key, so the next try needs another.
        entry = Entry(sent.digest, sent.revision, 0, in_doubt, sent.hold_until, 0, sent.memo, result is Result.REFUSED)
        if old:
            entry.memo = entry.memo or memo_for(sent.digest, old)
            entry.repair = 0 if self.repair_is_due(old) else old.repair
            if old.digest == sent.digest:
                entry.hold_until = max(old.hold_until, sent.hold_until)
            elif old.hold_until and not self.once:
                # A runner that froze after checking its lease can still get the old payload out, at any time.
                entry.repair = self.full_passes + 1
        return entry if is_present(entry) or entry.hold_until or entry.repair else None

    def _is_last_sent(self, digest: bytes, entry: Entry | None) -> bool:
        return entry is not None and entry.digest == digest and not self.is_outdated(entry)


def memo_for(digest: bytes, old: Entry) -> bytes | None:
    """A deleted record keeps its memo, since its delete may be sent again. If it returns, it is a new object."""
    return old.memo if digest == DELETED or is_present(old) else None


def is_present(entry: Entry | None) -> bool:
    """Whether the destination has a version of the record, or may have."""
    return entry is not None and (entry.in_doubt or entry.digest != DELETED)
