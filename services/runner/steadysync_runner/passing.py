"""Takes an attempt through one pass: begins it, reads and delivers it, and ends a full one with its deletes."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from steadysync.contract import Horizon, Span
from steadysync.formats.cursor import Pass
from steadysync.formats.ledger import revision_at
from steadysync.jsonvalue import Record, decode
from steadysync.ledger.rules import is_present
from steadysync.sync.policy import Policy
from steadysync_runner.deliver.courier import Courier
from steadysync_runner.deliver.diff import Purpose
from steadysync_runner.live.requests import PassRequests
from steadysync_runner.read import passes, recent_deletes
from steadysync_runner.read.deletes import DeleteGuard, Deletes
from steadysync_runner.read.progress import Progress
from steadysync_runner.read.reader import BadPosition
from steadysync_runner.state.parking import ParkedLimit

_OPEN_TRANSACTION_WAITS_S = (0.02, 0.1, 0.3, 0.6)
_RESTARTED = "The source rejected the saved position, so the pass restarted."
_BLOCKED = "A transaction that has long been open at the source holds the cursor back, so rows are read again."


@dataclass
class Passing:
    policy: Policy
    courier: Courier
    guard: DeleteGuard
    requests: PassRequests

    got_further: bool = False
    has_first_misses: bool = False
    """The next full pass may delete some records that the last one could not."""
    _restarted: bool = False

    def __post_init__(self) -> None:
        self.route, self.reader = self.courier.route, self.courier.reader
        self._state, self._parking = self.route.state, self.route.parking
        self._claim, self._cursor = self._state.claim, self._state.cursor

    def starts_again(self, current: Pass) -> bool:
        """Whether it is a stream that has left nothing to go on from."""
        has_place = current.read_all or current.position != b"null" or (current.full and current.state != b"null")
        return not has_place and self.reader.source.is_streamed(passes.span_of(current), None)

    def is_read_only_by(self, inherited: Pass) -> bool | Callable[[Record], bool]:
        """Which of this pass's records the pass after it will not read again."""
        later, source = copy.deepcopy(self._cursor), self.reader.source
        passes.end(later, inherited, now := self._state.lease.now())
        if passes.reconciliation_is_due(later, self.policy.reconcile_every, now):
            return False
        if not source.has_cursor:
            return later.has_source_state
        return lambda record: passes.was_passed(source.cursor_of(record), later.after)

    async def begin(self, *, full: bool) -> Pass:
        state, cursor = self._state, self._cursor

        def reconciles() -> bool:
            return full or passes.reconciliation_is_due(cursor, self.policy.reconcile_every, state.lease.now())

        requests = await self.requests.begin()
        is_whole = any(request.is_full for request in requests)
        horizon = await self._horizon(full=is_whole or reconciles()) if self.reader.source.has_cursor else None
        has_fallen = horizon is not None and self.reader.has_fallen(horizon)
        origin, now, lookback = self._claim.origin_id, state.lease.now(), self.policy.lookback
        begun = passes.begin(cursor, origin, now, horizon, lookback, reconciles=reconciles(), full=is_whole)
        begun.answers = [request.id for request in requests]
        begun.after_fall = has_fallen
        begun.first_revision = state.next_revision() if begun.full else revision_at(begun.began_at)
        begun.read_all = not begun.full and begun.version is not None and begun.version == cursor.version
        return begun

    async def _horizon(self, *, full: bool) -> Horizon:
        cursor = self._cursor
        expected = Span(full, cursor.after.value if cursor.after and not full else None)
        horizon = await self.reader.horizon(expected, None if full else cursor.version)
        # If a first pass begins beside an open transaction, the second has to read everything again. Most end at once.
        for wait_s in _OPEN_TRANSACTION_WAITS_S if full and cursor.after is None else ():
            if not horizon.snapshot or horizon.snapshot.oldest_open is None:
                break
            await self._state.lease.sleep(wait_s)
            later = await self.reader.horizon(expected, None)
            if later.snapshot and (later.snapshot.oldest_open or 2**64) >= horizon.snapshot.next_transaction:
                return replace(horizon, snapshot=replace(horizon.snapshot, oldest_open=None))
        return horizon

    async def go_through(self, current: Pass, *, counted: bool | Callable[[Record], bool] = True) -> None:
        state, cursor = self._state, self._cursor
        if current.reconciles or (current.full and current.answers and self.reader.source.has_cursor):
            state.note_full_pass()
        # A full pass meets the parked records by itself. What it does not meet is retried after it.
        if not current.full:
            await self.courier.retry_parked("due")
        while not current.read_all:
            await self._read(current, counted)
        if current.full and current.unlisted:
            cursor.current, cursor.needs_full_pass = None, cursor.needs_full_pass or current.reconciles
            await self.requests.end(current)
            return
        if current.full and current.is_resumed:
            cursor.needs_full_pass |= self.route.deletes and not cursor.first_load
            await self.courier.retry_parked("due")
        elif current.full:
            await self._end_full_pass(current)
        passes.end(cursor, current, state.lease.now())
        await self.requests.end(current)
        if cursor.blocked and current.began_at - cursor.blocked.since > current.lookback_s:
            self._claim.counts.notes[_BLOCKED] = 1

    async def _read(self, current: Pass, counted: bool | Callable[[Record], bool]) -> None:
        """Read on to the end of the pass, or until something has been put right so that it can go on."""
        source, counts = self.reader.source, self._claim.counts
        purpose = Purpose(self.courier.rules(), current, counted)
        if current.reconciles and current.after:
            purpose = replace(purpose, was_missed=lambda one: passes.was_passed(source.cursor_of(one), current.after))
        if current.after_fall:
            purpose = replace(purpose, was_undone=lambda one: passes.was_passed(source.cursor_of(one), current.until))
        current.hit_parked_limit = False
        if current.furthest and self.starts_again(current) and current.state == b"null":
            self._uncount_unsent()
        progress = Progress(self._state, current)
        pages = self.reader.pages(passes.span_of(current), decode(current.position), progress.advance)
        try:
            await self.courier.deliver(pages, purpose)
        except BadPosition:
            current.position, self._restarted = b"null", True
            self._uncount_unsent()
            counts.notes[_RESTARTED] = 1
        except ParkedLimit:
            current.hit_parked_limit = True
            if not await self._make_room(current):
                raise
        finally:
            # A pass that fails at the same page each time, and begins again, must still use up its attempts.
            self.got_further |= progress.got_further and not self._restarted

    def _uncount_unsent(self) -> None:
        """The pass is about to read those records again."""
        counts = self._claim.counts
        counts.read -= counts.unchanged + counts.filtered
        counts.unchanged = counts.filtered = 0

    async def _make_room(self, current: Pass) -> bool:
        """At the limit: try every parked record again, since those that were fixed lie behind the position."""
        await self.courier.retry_parked("others")
        await self.courier.retry_conflicts()
        if not self._parking.has_room and await self.reader.fetch([]) is None:
            current.position = b"null"  # Only reading from the start can show that they were fixed.
        return self._parking.has_room

    async def _end_full_pass(self, current: Pass) -> None:
        state, cursor, claim = self._state, self._cursor, self._claim
        if self._parking.has_marks and self.reader.source.shows_all:
            # In two checkpoints, since one statement cannot see its own changes.
            await state.save()
            state.changes.close_marks_unseen_in = cursor.full_passes
            await state.save()
            await self._parking.recount()
        await self._judge_source(current)
        if self.route.deletes and claim.ledger_id is not None:
            await state.save()
            rules = self.courier.rules()
            deletes = Deletes(state, self.reader, self._parking, self.route.holders, self.guard, current, rules)
            if await deletes.plan():
                await self.courier.deliver(deletes.pages(), Purpose(rules))
            self.has_first_misses = deletes.has_first_misses
            if deletes.unconfirmed and current.answers:
                recent_deletes.add(cursor, state.lease.now(), deletes.unconfirmed)
        elif state.held_deletes:
            state.changes.release_held_unseen_in = cursor.full_passes
            state.hold_deletes(0)
        if claim.allowed_deletes and state.source_warning and state.source_warning == claim.source_warning:
            cursor.source.accepted_rules = cursor.source.row_rules
            state.warn(None)
        cursor.is_rekeyed = False
        await self.courier.retry_parked("due")

    async def _judge_source(self, current: Pass) -> None:
        state, cursor = self._state, self._cursor
        found_none = not current.found_known and self.reader.source.shows_all and await self._had_records(current)
        if found_none and not (cursor.found_none or cursor.is_rekeyed or state.source_warning):
            state.warn("none_found")
        elif not found_none and state.source_warning == "none_found":
            state.warn(None)
        cursor.found_none = found_none

    async def _had_records(self, current: Pass) -> bool:
        if self._claim.ledger_id is None:
            return False
        await self._state.save()
        async for entries in self._state.ledger.scan():
            self._state.lease.note_progress()
            older = (key for key, revision in entries.revisions.items() if revision < current.first_revision)
            if any(is_present(entries.get(key)) for key in older):
                return True
        return False
