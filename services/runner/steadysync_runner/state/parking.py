"""Parks records and closes them, and keeps the run's counts in step."""

from collections.abc import Sequence
from dataclasses import dataclass

from steadysync.failures import Failure, FailureName, Step
from steadysync.formats.ledger import DELETED, ParkedRecord
from steadysync.jsonvalue import Record
from steadysync.ledger.rules import Cause, ParkedMark, Rules
from steadysync.store import parked
from steadysync.store.runs.changes import MarkChange
from steadysync.sync.plugin_values import encode_source_record
from steadysync.sync.triggers import TRIGGERS
from steadysync_runner.state.sync_state import SyncState

_MOST_TEXT = 2000


@dataclass(frozen=True, slots=True)
class ParkReason:
    step: Step
    detail: str
    private_detail: str = ""
    """A provider's text or the record's values."""
    cause: Cause | None = None
    in_doubt: bool = False


IN_DOUBT = ParkReason(
    "write",
    "The destination may or may not have this record, and a repeat is not safe. Resend or dismiss it.",
    in_doubt=True,
)


class ParkedLimit(Exception):
    """A record could not be parked for lack of room."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def failure_of(step: Step, detail: str) -> Failure:
    """For a run that failed because of the records that it parked at this step."""
    return Failure(FailureName.DESTINATION_REJECTED if step == "write" else FailureName.NODE_FAILED, step, detail)


class Parking:
    def __init__(self, state: SyncState, max_parked: int, max_record_bytes: int) -> None:
        is_same_ledger = state.ledger_id == state.claim.ledger_id
        self.has_marks = is_same_ledger and state.claim.has_marks
        self.count = state.claim.parked if is_same_ledger else 0
        self.may_have_conflicts = is_same_ledger and state.claim.has_conflicts
        self.limit_reached: ParkedLimit | None = None
        self.unsaved_bytes = 0
        self.new_conflicts = 0
        self.solved_conflicts = 0
        self._state = state
        self._max_parked = max_parked
        self._max_record_bytes = max_record_bytes

    @property
    def has_room(self) -> bool:
        return self.count < self._max_parked

    async def recount(self) -> None:
        self.count = await self._state.query(lambda db: parked.count(db, self._state.claim.sync_id))

    async def marks(self, keys: Sequence[str]) -> dict[str, ParkedMark]:
        """Those of these records that are parked or dismissed."""
        if not self.has_marks:
            return {}
        state = self._state
        by_hash: dict[bytes, ParkedMark | None] = {}
        by_hash |= await state.query(lambda db: parked.marks(db, state.codec, state.claim.sync_id, keys))
        by_hash |= {key_hash: change.mark for key_hash, change in state.changes.marks.items()}
        return {key: mark for key in keys if (mark := by_hash.get(state.codec.key_hash(key)))} if by_hash else {}

    def keep(self, key: str, mark: ParkedMark) -> None:
        """The source still has the record, so the end of a full pass must not close it."""
        state = self._state
        if mark.seen_pass != state.cursor.full_passes:
            mark.seen_pass = state.cursor.full_passes
            state.changes.marks.setdefault(state.codec.key_hash(key), MarkChange(state.codec.prefix_hash_of(key), mark))

    def close(self, key: str, mark: ParkedMark) -> None:
        state, counts = self._state, self._state.claim.counts
        state.changes.marks[state.codec.key_hash(key)] = MarkChange(state.codec.prefix_hash_of(key), None)
        self.count -= not mark.dismissed
        self.solved_conflicts += mark.cause == "conflict"
        self.new_conflicts -= mark.cause == "conflict" and mark.last_run_id == state.claim.id
        if mark.last_run_id == state.claim.id and not mark.dismissed and counts.failed:
            # This run parked it, and now counts it by what has become of it instead.
            counts.failed -= 1
            counts.read -= not mark.is_delete

    def park(
        self, key: str, digest: bytes, record: Record | None, why: ParkReason, old: ParkedMark | None, rules: Rules
    ) -> ParkedMark | None:
        """None if the sync has too many already. There is always room for one in doubt: it cannot be read again."""
        state, claim = self._state, self._state.claim
        old = None if old and old.dismissed else old
        if old is None and not why.in_doubt and not self.has_room:
            detail = f"{self.count:,} records are parked, which is the limit. The next one: {why.detail}"
            self.limit_reached = self.limit_reached or ParkedLimit(failure_of(why.step, detail))
            return None
        behaviour = TRIGGERS[claim.trigger]
        # A try that nobody asked for is no news when it fails: it must not make an ordinary run partial.
        is_quiet = old is not None and old.digest == digest and not why.in_doubt and not rules.is_asked_for(old)
        reported = old if old and not old.by_test else None
        mark = ParkedMark(
            digest=digest,
            run_id=reported.run_id if reported else claim.retry_of or claim.id,
            last_run_id=old.last_run_id if old and is_quiet and behaviour.reads != "parked" else claim.id,
            cause=why.cause,
            is_delete=digest == DELETED,
            in_doubt=why.in_doubt,
            by_test=behaviour.is_test and not (reported and reported.digest == digest),
            round=reported.round if reported and behaviour.is_test else state.cursor.round,
            seen_pass=state.cursor.full_passes,
            dismissed=False,
        )
        kept = encode_source_record(record)
        kept = kept if len(kept) <= self._max_record_bytes else b"null"
        sealed = state.codec.seal(ParkedRecord(key, kept, _storable(why.private_detail)))
        change = MarkChange(state.codec.prefix_hash_of(key), mark, sealed, why.step, _storable(why.detail))
        state.changes.marks[state.codec.key_hash(key)] = change
        self.has_marks = True
        self.count += old is None
        self.unsaved_bytes += len(sealed)
        self.may_have_conflicts |= why.cause == "conflict"
        self.new_conflicts += why.cause == "conflict" and old is None
        if mark.last_run_id == claim.id and not (old and old.last_run_id == claim.id):
            claim.counts.read += not mark.is_delete
            claim.counts.failed += 1
        return mark


def _storable(text: str) -> str:
    return text[:_MOST_TEXT].replace("\0", "").encode(errors="replace").decode()
