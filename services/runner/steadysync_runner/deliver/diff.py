"""Holds a page against the ledger. Plain records are sorted out as columns, and only the rest one by one."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import ne, not_
from zlib import crc32

from msgspec.structs import replace

from steadysync.formats.cursor import Pass
from steadysync.formats.ledger import DELETED, Entry, revision_at
from steadysync.jsonvalue import Record
from steadysync.ledger.entries import Entries
from steadysync.ledger.rules import Action, ParkedMark, Rules
from steadysync.sync.plan import Dropped
from steadysync.sync.plugin_values import encode_source_record
from steadysync_runner.deliver.batch import Change, OpenPage, Outgoing
from steadysync_runner.read import seen
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.state.parking import IN_DOUBT, Parking, ParkReason
from steadysync_runner.state.sync_state import SyncState

Marks = dict[str, ParkedMark]

_MOST_GONE_MEANWHILE = 1000


@dataclass(frozen=True, slots=True)
class Purpose:
    """Why some pages are read."""

    rules: Rules
    current: Pass | None = None
    """The pass that they belong to."""
    counted: bool | Callable[[Record], bool] = True
    """Whether a record that needs no sending is counted. It is not if the run will read it again."""
    was_missed: Callable[[Record], bool] | None = None
    """During a reconciliation: whether the cursor could not have seen this record's change."""
    was_undone: Callable[[Record], bool] | None = None
    """After the source's highest value has fallen: whether a change to this record is a return to an older version."""
    together: bool = False
    """They go in as few batches as can be, one at a time: two records that swap a unique value must share one."""


def sort_out(
    keys: list[str], digests: list[bytes], known: Entries, special: Collection[str], rules: Rules
) -> tuple[list[bool], list[int]]:
    """For each record whether its payload differs from the ledger's, and the indexes of those that need the rules."""
    are_new = known.digests.keys().isdisjoint(keys)
    differs = [True] * len(keys) if are_new else list(map(ne, map(known.digests.get, keys), digests))
    singled = {*special, *known.flagged}
    if known.revisions and (trusted_from := rules.trusted_from) and min(known.revisions.values()) < trusted_from:
        singled.update([key for key, revision in known.revisions.items() if revision < trusted_from])
    if known.memos:
        singled.update(known.memos.keys() & compress(keys, differs))
    return differs, list(compress(range(len(keys)), map(singled.__contains__, keys))) if singled else []


class Differ:
    def __init__(self, state: SyncState, parking: Parking, purpose: Purpose, *, deletes: bool) -> None:
        self._state = state
        self._parking = parking
        self._purpose = purpose
        self._rules = purpose.rules
        self._deletes = deletes
        self._own_from = revision_at(state.claim.requested_at)
        """What the ledger has under this revision or a later one, the run has counted already."""
        current = purpose.current
        self._tracked = current if current and current.full and deletes else None
        self._resumed = current if current and current.position != b"null" else None
        self._last_seen = [current.seen[-1][1]] if current and current.seen else []

    async def look_up(self, mapped: MappedPage) -> tuple[Entries, Marks]:
        keys = mapped.all_keys
        known = await self._state.ledger.look_up(keys + self._last_seen if self._last_seen else keys)
        self._state.trim_cache()
        return known, await self._parking.marks(keys)

    async def changed_meanwhile(self, mapped: MappedPage) -> list[str]:
        """In a resumed pass: the records that have got another version, or gone, since the pass began."""
        if not self._resumed:
            return []
        known, since = await self._state.ledger.look_up(mapped.all_keys), self._resumed.first_revision
        read = dict.fromkeys(mapped.others) | dict(zip(mapped.keys, mapped.digests, strict=True))
        written = [key for key in read if known.revisions.get(key, 0) >= since and known.digests[key] != read[key]]
        gone = set(self._resumed.gone_meanwhile)
        return written + [key for key in (mapped.keys if gone else ()) if crc32(key.encode()) in gone]

    def held(self, mapped: MappedPage, known: Entries, deleted: Dropped = Dropped.DELETED) -> dict[str, float]:
        """The records that an abandoned request could overwrite if this page sent them, each with until when."""
        if not known.flagged or self._state.cursor.holds_until <= (now := self._state.lease.now()):
            return {}
        wanted = dict(zip(mapped.keys, mapped.digests, strict=True))
        wanted |= {key: DELETED for key, why in mapped.others.items() if why is deleted}
        return {
            key: entry.hold_until
            for key, entry in known.flagged.items()
            if entry.hold_until > now and wanted.get(key, entry.digest) != entry.digest
        }

    def open(self, mapped: MappedPage, known: Entries, marks: Marks) -> tuple[OpenPage, Outgoing, Outgoing]:
        """The page, with its upserts and its deletes. What needs no sending is dealt with here."""
        page = OpenPage(mapped, self._rules, mapped.holds, [mapped.on_done] if mapped.on_done else [])
        if self._purpose.current:
            self._observe(self._purpose.current, mapped, known, marks, page)
        elif mapped.others and (current := self._state.cursor.current):
            gone = [*current.gone_meanwhile, *(crc32(key.encode()) for key in mapped.others)]
            current.gone_meanwhile = gone[-_MOST_GONE_MEANWHILE:]
        deletes = Outgoing()
        for key, why in mapped.others.items():
            if isinstance(why, ParkReason):
                self._park(page, mapped, key, why, marks)
            elif why is Dropped.DELETED and (entry := known.get(key)):
                if change := self._decide(page, mapped, key, DELETED, entry, marks.get(key)):
                    change.is_read = self._purpose.current is not None
                    deletes.append(key, DELETED, b"null", change)
            else:
                self._drop(page, mapped, key, known.get(key), marks.get(key))
        upserts = self._upserts(page, mapped, known, marks)
        page.unsettled = set(upserts.keys)
        page.unsettled.update(deletes.keys)
        if was_missed := self._purpose.was_missed:
            page.missed = {key for key in upserts.keys if was_missed(mapped.record(key) or {})}
        return page, upserts, deletes

    def _upserts(self, page: OpenPage, mapped: MappedPage, known: Entries, marks: Marks) -> Outgoing:
        keys, digests, changes = mapped.keys, mapped.digests, {}
        is_sent, singled = sort_out(keys, digests, known, [*marks, *mapped.others], self._rules)
        for index in singled:
            is_sent[index] = True
        if not all(is_sent):
            page.unchanged += self._count_unchanged(mapped, list(compress(keys, map(not_, is_sent))), known)
        for index in singled:
            key = keys[index]
            decide = self._salvage if key in mapped.others else self._decide
            if change := decide(page, mapped, key, digests[index], known.get(key), marks.get(key)):
                changes[key] = change
            is_sent[index] = change is not None
        if all(is_sent):
            return Outgoing(keys, digests, mapped.payloads, changes)
        if not any(is_sent):
            return Outgoing()
        payloads = list(compress(mapped.payloads, is_sent))
        return Outgoing(list(compress(keys, is_sent)), list(compress(digests, is_sent)), payloads, changes)

    def _decide(
        self, page: OpenPage, mapped: MappedPage, key: str, digest: bytes, entry: Entry | None, mark: ParkedMark | None
    ) -> Change | None:
        action = self._rules.action(digest, entry, mark)
        if entry and digest != DELETED and (entry.missed_in or entry.filtered_in):
            self._state.ledger.put(key, entry := replace(entry, missed_in=0, filtered_in=0))
        if mark and action is not Action.LEAVE and mark.digest == digest:
            self._parking.keep(key, mark)
        elif mark and (action is Action.LEAVE or self._purpose.current):
            # The cursor holds the new payload from here on. Outside a pass nothing does, so the mark awaits a verdict.
            self._parking.close(key, mark)
            mark = None
        if action is Action.PARK_IN_DOUBT:
            self._parking.park(key, digest, mapped.record(key), IN_DOUBT, mark, self._rules)
        elif action is Action.LEAVE or action is Action.KEEP_PARKED:
            is_own = mark.last_run_id == self._state.claim.id if mark else entry and entry.revision >= self._own_from
            page.unchanged += not is_own and self._is_counted(mapped, key)
        elif entry:
            rules, revision = self._rules, entry.revision if action is Action.REPEAT else 0
            facts = rules.is_outdated(entry), rules.is_unanswered(entry), rules.is_requested(entry)
            return Change(entry, mark, revision, *facts)
        else:
            return Change(None, mark)
        return None

    def _salvage(
        self, page: OpenPage, mapped: MappedPage, key: str, digest: bytes, entry: Entry | None, mark: ParkedMark | None
    ) -> Change | None:
        """The record has been parked and counted. The part that must arrive is sent, unless that was refused too."""
        action = self._rules.action(digest, entry, None)
        if action not in (Action.SEND, Action.REPEAT) or (mark and mark.cause):
            return None
        return Change(entry, mark, entry.revision if entry and action is Action.REPEAT else 0, is_salvage=True)

    def _drop(self, page: OpenPage, mapped: MappedPage, key: str, entry: Entry | None, mark: ParkedMark | None) -> None:
        if mark and not (mark.is_delete and entry and self._deletes):
            self._parking.close(key, mark)
        if entry and self._tracked:
            self._state.ledger.put(key, replace(entry, filtered_in=self._rules.full_passes))
        page.filtered += self._is_counted(mapped, key)

    def _park(self, page: OpenPage, mapped: MappedPage, key: str, why: ParkReason, marks: Marks) -> None:
        record, mark = mapped.record(key), marks.get(key)
        digest = self._state.codec.digest(why.detail.encode(errors="replace") + encode_source_record(record))
        if mark and self._rules.action(digest, None, mark) is Action.KEEP_PARKED:
            self._parking.keep(key, mark)
            page.unchanged += mark.last_run_id != self._state.claim.id and self._purpose.counted is True
        elif parked := self._parking.park(key, digest, record, why, mark, self._rules):
            marks[key] = parked
        else:
            page.is_stuck = True

    def _count_unchanged(self, mapped: MappedPage, keys: list[str], known: Entries) -> int:
        if keys and max(known.revisions.values()) >= self._own_from:
            keys = [key for key in keys if known.revisions[key] < self._own_from]
        if self._purpose.counted is True:
            return len(keys)
        return sum(self._is_counted(mapped, key) for key in keys)

    def _is_counted(self, mapped: MappedPage, key: str) -> bool:
        counted = self._purpose.counted
        return mapped.has_record(key) and (counted if isinstance(counted, bool) else counted(mapped.record(key) or {}))

    def _observe(self, current: Pass, mapped: MappedPage, known: Entries, marks: Marks, page: OpenPage) -> None:
        """Note what the page shows of the source as a whole."""
        if not current.found_known and min(known.revisions.values(), default=math.inf) < current.first_revision:
            revisions = map(known.revisions.get, mapped.all_keys)
            current.found_known = min(filter(None, revisions), default=current.first_revision) < current.first_revision
        if (was_undone := self._purpose.was_undone) and any(
            known.digests.get(key, digest) != digest
            and key not in marks
            and key not in known.flagged
            and was_undone(mapped.record(key) or {})
            for key, digest in zip(mapped.keys, mapped.digests, strict=True)
        ):
            self._state.warn("went_back")
        if self._tracked and not known.digests.keys().isdisjoint(mapped.all_keys):
            page.on_done.insert(0, self._seen_recorder(current, mapped, known))

    def _seen_recorder(self, current: Pass, mapped: MappedPage, known: Entries) -> Callable[[], None]:
        found = mapped.keys + [key for key, why in mapped.others.items() if why is not Dropped.FILTERED]
        if not known.stretches:
            return partial(self._record_seen, current, [], [key for key in found if key in known.digests])
        before = self._last_seen + [key for key, number in known.seen.items() if number == self._rules.full_passes]
        if max(known.revisions.values()) >= current.first_revision:
            written = [key for key, revision in known.revisions.items() if revision >= current.first_revision]
            before += [key for key in written if key not in known.flagged]
        if runs := seen.runs_of(known, found, before):
            self._last_seen = runs[-1][-1:]
        return partial(self._record_seen, current, runs, [])

    def _record_seen(self, current: Pass, runs: list[list[str]], keys: list[str]) -> None:
        current.seen, left_over = seen.add_runs(current.seen, runs)
        self._state.ledger.mark_seen(keys + left_over, self._rules.full_passes)
