"""Enters a batch in the sync's state: first as reserved, then with what became of each record."""

from collections.abc import Iterable
from itertools import repeat
from operator import add

from xxhash import xxh3_128_hexdigest

from steadysync.contract import Delivery
from steadysync.contract.upserts import Upserts
from steadysync.formats.ledger import DELETED, Entry, PendingJob, Reservation, revision_at
from steadysync.jsonvalue import Record, decode, encode
from steadysync.ledger.rules import Result, memo_for
from steadysync.sync.plugin_values import encode_source_record
from steadysync_runner.deliver.batch import Batch, Change, OpenPage, Outgoing
from steadysync_runner.state.holders import Holders
from steadysync_runner.state.parking import IN_DOUBT, Parking, ParkReason
from steadysync_runner.state.sync_state import SyncState

_PLAIN = Change()
_SPARED = "Some records have left the source, but were not deleted: a live record has the same identity there."


class Outcomes:
    def __init__(
        self, state: SyncState, parking: Parking, holders: Holders | None, pages: Iterable[OpenPage], timeout_s: float
    ) -> None:
        """`pages` are those that are open, now and later."""
        self._state = state
        self._counts = state.claim.counts
        self._parking = parking
        self._holders = holders
        self._pages = pages
        self._timeout_s = timeout_s

    def batch_of(self, records: Outgoing, revision: int, *, once: bool) -> Batch:
        """Give each record its revision and delivery key. Any run derives the same key for the same delivery."""
        keys, changes, seed = records.keys, records.changes, self._state.codec.seed
        revisions = [changes.get(key, _PLAIN).revision or revision for key in keys] if changes else repeat(revision)
        seeds = map(seed.__xor__, revisions) if changes else repeat(seed ^ revision)
        delivery_keys = map(xxh3_128_hexdigest, map(add, records.digests, map(str.encode, keys)), seeds)
        if not changes:
            return Batch(revision, records, Upserts(keys, list(delivery_keys), revision, records.payloads), once)
        deliveries = list(map(Delivery, keys, delivery_keys, revisions, repeat("upsert"), records.payloads))  # type: ignore[arg-type]
        for delivery, digest in zip(deliveries, records.digests, strict=True):
            if digest == DELETED:
                delivery.op = "delete"
            if (change := changes.get(delivery.key)) and change.old:
                delivery.memo = decode(memo) if (memo := memo_for(digest, change.old)) else None
                delivery.in_doubt = change.old.in_doubt or change.is_outdated
                delivery.is_unanswered = change.is_unanswered
                delivery.is_unchanged = change.old.digest == digest and not change.is_requested
        return Batch(revision, records, deliveries, once)

    def reserve(self, batch: Batch) -> None:
        """Have the next checkpoint store the batch's reservation as it stands."""
        records = batch.records
        revisions = [delivery.revision for delivery in batch.deliveries] if records.changes else []
        self._reserve(batch, Reservation(records.keys, records.digests, revisions, self._timeout_s), is_at_rest=False)

    def settle(self, batch: Batch) -> None:
        """A record that was never sent leaves no trace, and keeps its page from being passed."""
        state, records = self._state, batch.records
        state.changes.reservations[batch.revision] = None
        if batch.confirmed or batch.refused:
            state.note_work_done()
        self._counts.unconfirmed += batch.unconfirmed
        if batch.is_plainly_confirmed:
            state.ledger.confirm(records.keys, records.digests, batch.revision)
            if self._holders:
                self._holders.enter_confirmed(records.keys, batch.revision)
            self._counts.read += len(records)
            self._counts.written += len(records)
            self._cross_off(records.keys)
            return
        confirmed = set(batch.confirmed)
        followed = {delivery.key for delivery in batch.followed.deliveries} if batch.followed else set()
        for delivery, digest in zip(batch.deliveries, records.digests, strict=True):
            if delivery.key in confirmed:
                self._enter(batch, delivery, digest, Result.CONFIRMED)
            elif why := batch.refused.get(delivery.key):
                # Failing is not refusing: any of those requests may have been applied, so the delivery key must stay.
                result = Result.UNANSWERED if why.cause == "keeps_failing" else Result.REFUSED
                self._enter(batch, delivery, digest, result, why)
            elif delivery.key in batch.may_have_landed and delivery.key not in followed:
                self._enter(batch, delivery, digest, Result.UNANSWERED, IN_DOUBT if batch.once else None)
        if followed:
            self._keep_job(batch, followed)

    def spare(self, key: str, change: Change, written_by: float) -> None:
        """Forget a record whose object another one holds, and send no delete."""
        if self._holders and change.old:
            self._holders.note_removal(key, change.old, revision_at(max(written_by, change.old.hold_until)))
        if change.mark:
            self._parking.close(key, change.mark)
        self._state.ledger.put(key, None)
        self._state.note_work_done()
        self._counts.note(_SPARED)
        self._page_of(key).unsettled.discard(key)

    def _cross_off(self, confirmed: list[str]) -> None:
        """A key is unsettled in one page only, and most often a batch is all from the first."""
        left = len(confirmed)
        for page in self._pages:
            if left and (before := len(page.unsettled)):
                self._counts.repaired += len(page.missed & page.unsettled.intersection(confirmed)) if page.missed else 0
                page.unsettled.difference_update(confirmed)
                left -= before - len(page.unsettled)

    def _enter(
        self, batch: Batch, sent: Delivery, digest: bytes, result: Result, why: ParkReason | None = None
    ) -> None:
        state, key = self._state, sent.key
        page, change = self._page_of(key), batch.records.changes.get(key, _PLAIN)
        hold_until = batch.may_have_landed.get(key, 0)
        in_doubt = key in batch.may_have_landed or (change.old is not None and change.old.in_doubt)
        delivered = Entry(digest, sent.revision, in_doubt=in_doubt, hold_until=hold_until, memo=batch.memos.get(key))
        entry = page.rules.entry_after(change.old, delivered, result)
        if entry is not change.old:
            state.ledger.put(key, entry)
            state.cursor.holds_until = max(state.cursor.holds_until, entry.hold_until if entry else 0)
            self._tell_holders(key, digest, change.old, entry, hold_until)
        if result is Result.CONFIRMED:
            self._count_confirmed(page, key, digest, change)
        elif why is None:
            return
        else:
            parked_digest = change.mark.digest if change.mark and change.is_salvage else digest
            page.is_stuck |= not self._parking.park(key, parked_digest, self._record(key), why, change.mark, page.rules)
        page.unsettled.discard(key)

    def _tell_holders(self, key: str, digest: bytes, old: Entry | None, entry: Entry | None, hold_until: float) -> None:
        if self._holders and digest != DELETED:
            self._holders.enter(key, entry)
        elif self._holders and old:
            self._holders.note_removal(key, old, revision_at(max(self._state.lease.now(), hold_until)))

    def _count_confirmed(self, page: OpenPage, key: str, digest: bytes, change: Change) -> None:
        counts = self._counts
        if not change.is_salvage:
            counts.read += change.is_read
            if change.mark:
                self._parking.close(key, change.mark)
        counts.deleted += digest == DELETED
        counts.written += digest != DELETED
        counts.repaired += key in page.missed

    def _keep_job(self, batch: Batch, keys: set[str]) -> None:
        """A job outlives the attempt. Its reservation stays, for the next attempt to follow up."""
        reservation = Reservation([], [], [], self._timeout_s)
        for delivery, digest in zip(batch.deliveries, batch.records.digests, strict=True):
            if delivery.key in keys:
                reservation.keys.append(delivery.key)
                reservation.digests.append(digest)
                reservation.revisions.append(delivery.revision)
        self._reserve(batch, reservation, is_at_rest=not any(batch.may_have_landed.get(key) for key in keys))

    def _reserve(self, batch: Batch, reservation: Reservation, *, is_at_rest: bool) -> None:
        reservation.once = batch.once
        if batch.once or batch.followed:
            reservation.records = {key: encode_source_record(self._record(key)) for key in reservation.keys}
        if job := batch.followed:
            payloads = {delivery.key: delivery.payload for delivery in job.deliveries}
            reservation.job = PendingJob(encode(job.job.state), job.since, payloads, is_at_rest, job.failed_attempts)
        self._state.changes.reservations[batch.revision] = self._state.codec.seal(reservation)

    def _record(self, key: str) -> Record | None:
        mapped = self._page_of(key).mapped
        return mapped.record(key) if mapped else None

    def _page_of(self, key: str) -> OpenPage:
        return next(page for page in self._pages if key in page.unsettled)
