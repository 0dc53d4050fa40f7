"""The end of a full pass: finds the ledger's records that the pass did not, and holds their deletes or makes them."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from steadysync.contract import Page
from steadysync.formats.cursor import KeyRange, Pass
from steadysync.formats.ledger import Entry, revision_at
from steadysync.ledger.rules import Rules, is_present
from steadysync.store import held_deletes
from steadysync.store.runs.changes import HeldRow
from steadysync.sync.plan import Dropped
from steadysync_runner.read import recent_deletes, seen
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.read.prefetch import Pages
from steadysync_runner.read.reader import Reader
from steadysync_runner.state.holders import Holders
from steadysync_runner.state.parking import Parking
from steadysync_runner.state.sync_state import SyncState

_PAGE_KEYS = 1000
_KEYLESS = "Some records left the source under release 0.1.0, which did not keep their keys, so they stay."
_FIRST_MISS = "Some records were missing, and the source cannot look them up. The next run deletes those still missing."


@dataclass(frozen=True, slots=True)
class DeleteGuard:
    """A source that is broken looks like one that was emptied. Only a person can tell."""

    max_percent: float
    free: int

    def is_too_many(self, missing: int, present: int) -> bool:
        """`present` counts the missing ones too."""
        return missing > 0 and (
            missing == present or (missing > self.free and missing * 100 > present * self.max_percent)
        )


@dataclass(slots=True)
class _Unseen:
    """Of some thousands of the ledger's entries."""

    missing: dict[str, Entry] = field(default_factory=dict)
    unguarded: list[str] = field(default_factory=list)
    """Deletes that have been through the guard before, or whose object another record has taken over."""
    kept: int = 0
    keyless: int = 0


@dataclass
class Deletes:
    state: SyncState
    reader: Reader
    parking: Parking
    holders: Holders | None
    guard: DeleteGuard
    current: Pass
    rules: Rules

    has_first_misses: bool = False
    """The next full pass may delete some records that this one may not."""
    unconfirmed: int = 0
    """About how many it deletes that no person has confirmed."""
    _holds_all: bool = False
    _confirms_all: bool = False
    _can_fetch: bool = True

    async def plan(self) -> bool:
        """Hold the deletes that must wait for a person. True if there are others, for `pages`."""
        state, claim = self.state, self.state.claim
        missing, kept, unguarded, example = await self._count(self.current.seen)
        if claim.allowed_deletes:
            state.cursor.recent_deletes = []
        recent = recent_deletes.count(state.cursor, state.lease.now()) if missing else 0
        if missing + recent > self.guard.free and self.current.seen:
            missing, kept, unguarded, example = await self._count(())
        elif self.current.seen:
            kept += 1
        is_doubted = state.source_warning is not None or (state.cursor.found_none and not state.cursor.is_rekeyed)
        self._holds_all = is_doubted or self.guard.is_too_many(missing + recent, missing + recent + kept)
        if state.held_deletes and not (await state.query(lambda db: held_deletes.summary(db, claim.sync_id))).hold:
            # Release 0.1.0 held these, and kept only their number.
            self._holds_all, self._confirms_all = True, missing <= claim.allowed_deletes
        is_exact = example is None or self.reader.source.lists_exactly
        self._can_fetch = is_exact or await self.reader.fetch([example or ""]) is not None
        listed = waiting = 0
        if missing and (self._holds_all or state.held_deletes or not self._can_fetch):
            listed, waiting = await self._hold()
        if listed or state.held_deletes:
            state.changes.release_held_unseen_in = state.cursor.full_passes
        state.hold_deletes(listed, (claim.retry_of or claim.id) if waiting else None)
        claim.counts.held_deletes = waiting
        self.unconfirmed = 0 if self._holds_all or self.has_first_misses else missing - listed
        return missing > waiting or unguarded > 0

    async def pages(self) -> Pages:
        warning = self.state.source_warning
        keys: list[str] = []
        listed: set[str] = set()
        async for unseen in self._unseen(self.current.seen):
            holds = await self._holds(unseen)
            keys += unseen.unguarded
            keys += [key for key, entry in unseen.missing.items() if self._may_go(entry, holds.get(key))]
            listed.update(holds)
            while len(keys) >= _PAGE_KEYS:
                async for part in self._second_look(keys[:_PAGE_KEYS], listed, warning):
                    yield part
                del keys[:_PAGE_KEYS]
            listed.intersection_update(keys)
        async for part in self._second_look(keys, listed, warning):
            yield part

    async def _second_look(self, keys: list[str], listed: set[str], warning: str | None) -> Pages:
        """A record that has come back since the pass went by is delivered, not deleted."""
        page = (await self.reader.fetch(keys) if keys and not self.reader.source.lists_exactly else None) or Page(
            [], []
        )
        if not keys or self.state.source_warning != warning:
            return
        async for part in self.reader.parts(page):
            part.others |= {key: Dropped.DELETED for key, why in part.others.items() if why is Dropped.FILTERED}
            yield part
        found, release = set(page.all_keys), partial(self._release, listed.intersection(keys))
        yield MappedPage(
            Page([], []), others={key: Dropped.DELETED for key in keys if key not in found}, on_done=release
        )

    def _release(self, keys: set[str]) -> None:
        state = self.state
        state.changes.held_deletes |= dict.fromkeys(map(state.codec.key_hash, keys))
        state.hold_deletes(state.held_deletes - len(keys))

    async def _count(self, skipping: Sequence[KeyRange]) -> tuple[int, int, int, str | None]:
        missing = kept = unguarded = keyless = 0
        example = None
        async for unseen in self._unseen(skipping):
            missing, kept = missing + len(unseen.missing), kept + unseen.kept
            unguarded, keyless = unguarded + len(unseen.unguarded), keyless + unseen.keyless
            example = next(iter(unseen.missing), example)
        if keyless:
            self.state.claim.counts.notes[_KEYLESS] = keyless
        return missing, kept, unguarded, example

    async def _hold(self) -> tuple[int, int]:
        """Returns how many deletes are listed as held, and how many of those this run may not make."""
        state, number, listed, waiting, first_misses = self.state, self.state.cursor.full_passes, 0, 0, 0
        async for unseen in self._unseen(self.current.seen):
            holds, hold = await self._holds(unseen), state.next_revision()
            for key, entry in unseen.missing.items():
                if not self._is_certain(entry):
                    state.ledger.put(key, replace(entry, missed_in=number))
                    first_misses += 1
                if key in holds or (self._holds_all and not self._confirms_all):
                    cause: held_deletes.Cause = "filtered" if entry.filtered_in == number else "gone"
                    row = HeldRow(state.codec.keyring.seal(key.encode()), cause, hold, number)
                    state.changes.held_deletes[state.codec.key_hash(key)] = row
                    listed += 1
                    waiting += not self._is_confirmed(holds.get(key))
            if state.changes.held_deletes:
                state.hold_deletes(max(state.held_deletes, listed))
            if unseen.missing:
                await state.save()
        if first_misses > waiting:
            self.has_first_misses = True
            state.claim.counts.notes[_FIRST_MISS] = first_misses
            state.cursor.needs_full_pass |= self.reader.source.has_cursor or self.current.state != b"null"
        return listed, waiting

    def _may_go(self, entry: Entry, hold: int | None) -> bool:
        is_free = hold is None and not self._holds_all
        return self._is_certain(entry) and (is_free or self._confirms_all or self._is_confirmed(hold))

    def _is_confirmed(self, hold: int | None) -> bool:
        claim = self.state.claim
        # A confirmation that names no hold covers what was held when it was given.
        confirmed = claim.confirmed_hold or (revision_at(claim.requested_at) if claim.allowed_deletes else 0)
        return hold is not None and hold <= confirmed

    def _is_certain(self, entry: Entry) -> bool:
        """One pass can miss a record. A second look, a second pass or the filter's own word has to agree."""
        number = self.state.cursor.full_passes
        return self._can_fetch or entry.filtered_in == number or 0 < entry.missed_in < number

    async def _holds(self, unseen: _Unseen) -> dict[str, int]:
        state = self.state
        if not (state.held_deletes and unseen.missing):
            return {}
        return await state.query(lambda db: held_deletes.holds(db, state.codec, state.ledger_id, list(unseen.missing)))

    async def _unseen(self, skipping: Sequence[KeyRange]) -> AsyncIterator[_Unseen]:
        state = self.state
        async for entries in state.ledger.scan(skipping):
            state.lease.note_progress()
            state.lease.raise_if_stopping()
            deleted = {key: entry for key, entry in entries.flagged.items() if not is_present(entry)}
            keys = [key for key in seen.unseen(entries, self.current, state.cursor.full_passes) if key not in deleted]
            unseen = _Unseen(kept=len(entries.digests) - len(deleted) - len(keys))
            if entries.bucket:
                unseen.keyless = len(keys)
            else:
                unseen.missing = {key: entry for key in keys if (entry := entries.get(key))}
                unseen.unguarded = [key for key, entry in deleted.items() if self.rules.repair_is_due(entry)]
                for key in await self._past_the_guard(unseen.missing):
                    del unseen.missing[key]
                    unseen.unguarded.append(key)
            yield unseen

    async def _past_the_guard(self, missing: dict[str, Entry]) -> set[str]:
        if not missing:
            return set()
        refused = {key for key, mark in (await self.parking.marks(list(missing))).items() if mark.is_delete}
        older = {key: entry for key, entry in missing.items() if entry.revision < self.current.first_revision}
        return refused | (await self.holders.shared(older, self.current.first_revision) if self.holders else set())
