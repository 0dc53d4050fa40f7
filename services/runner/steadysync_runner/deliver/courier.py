"""Starts an attempt's pipelines, and delivers the records that are read by key: named, parked or overtaken ones."""

from dataclasses import dataclass, replace

from steadysync.formats.ledger import revision_at
from steadysync.jsonvalue import decode
from steadysync.ledger.rules import Rules
from steadysync.security.vault import Keyring
from steadysync.store import parked
from steadysync.sync.definition import Definition
from steadysync.sync.triggers import REPAIR, TRIGGERS
from steadysync_runner.deliver import overtaken
from steadysync_runner.deliver.diff import Purpose
from steadysync_runner.deliver.pipeline import Pipeline
from steadysync_runner.deliver.route import Route
from steadysync_runner.live.feed import ChangeFeed
from steadysync_runner.read import by_key
from steadysync_runner.read.prefetch import Pages
from steadysync_runner.read.reader import Reader


@dataclass
class Courier:
    sync: Definition
    route: Route
    reader: Reader
    keyring: Keyring
    base_rules: Rules
    changes: ChangeFeed

    def __post_init__(self) -> None:
        self._state, self._parking = self.route.state, self.route.parking
        self._claim, self._cursor = self._state.claim, self._state.cursor

    def rules(self) -> Rules:
        cursor = self._cursor
        reconciling = cursor.current is not None and cursor.current.reconciles
        return replace(self.base_rules, full_passes=cursor.full_passes, reconciling=reconciling, round=cursor.round)

    async def deliver(self, pages: Pages, purpose: Purpose) -> None:
        try:
            is_alone = purpose.together or purpose.rules.resending or TRIGGERS[self._claim.trigger].reads == "named"
            await Pipeline(self.route, purpose, None if is_alone else self.changes).deliver(pages)
        finally:
            self._state.lease.is_pinned = False

    async def send_named(self, sealed_keys: bytes | None, resend_asked_at: float | None) -> None:
        rules = self.rules()
        if resend_asked_at:
            rules = replace(rules, resending=True, resend_below=max(revision_at(resend_asked_at), rules.resend_below))
        if sealed_keys is None:
            await self.deliver(by_key.first_pages(self.reader), Purpose(rules))
            return
        named = decode(self.keyring.unseal(sealed_keys))
        rules = replace(rules, repairing=REPAIR in named)
        if keys := [key for key in named if key != REPAIR]:
            await self.deliver(by_key.named_pages(self._state, self.reader, self.sync, keys), Purpose(rules))

    async def retry_parked(self, selection: parked.Selection) -> None:
        if self._parking.count and (self._claim.parked or selection != "due"):
            await self._state.save()
            rules = replace(self.rules(), retrying=True)
            pages = by_key.parked_pages(self._state, self.reader, self.sync, selection, rules)
            await self.deliver(pages, Purpose(rules, counted=False, together=selection == "conflicts"))

    async def retry_conflicts(self) -> None:
        """Again while that gets anywhere: a row may wait for one that waits for a third."""
        solved = -1
        while solved < self._parking.solved_conflicts and self._parking.may_have_conflicts:
            solved = self._parking.solved_conflicts
            await self.retry_parked("conflicts")

    async def rewrite_overtaken(self, *, asks_destination: bool) -> None:
        was_needed, keys = self._cursor.needs_full_pass, []
        if holders := self.route.holders:
            keys = await overtaken.known_to_holders(self._state, holders, self.base_rules)
        elif asks_destination:
            keys = await overtaken.known_to_destination(self._state, self.route.sender, self.base_rules)
        if keys and (page := await self.reader.fetch(keys)):
            await self.deliver(self.reader.parts(page), Purpose(self.rules(), counted=False))
            self._cursor.needs_full_pass = was_needed
