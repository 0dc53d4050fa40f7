"""The destination for contacts: many new ones go by import, and the others one by one.

A batch that outlasts one call is a job. Its rows are confirmed only once Brevo shows them as desired, and whatever an
import left out goes singly, which gives Brevo's reason.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence

import msgspec

from steadysync.contract import (
    BatchRefused,
    Delivery,
    Destination,
    Effect,
    Job,
    Json,
    Link,
    Problem,
    Record,
    Traits,
    Unavailable,
    Verdicts,
)
from steadysync_connectors.brevo.api import Refused
from steadysync_connectors.brevo.contacts.attributes import Attribute, create_missing, list_attributes
from steadysync_connectors.brevo.contacts.cache import ContactCache
from steadysync_connectors.brevo.contacts.check import attribute_samples, check_contacts
from steadysync_connectors.brevo.contacts.consent import CHANNELS
from steadysync_connectors.brevo.contacts.contact import identity_of
from steadysync_connectors.brevo.contacts.desired import DesiredContact, Memo, read_desired, read_memo
from steadysync_connectors.brevo.contacts.imports import Imports
from steadysync_connectors.brevo.contacts.job_state import JobState
from steadysync_connectors.brevo.contacts.one_by_one import ContactWriter, Outcome
from steadysync_connectors.brevo.contacts.triage import ROWS_PER_YIELD, Rows, Triage, triage
from steadysync_connectors.brevo.contacts.write_plan import RequiredBlocks
from steadysync_connectors.brevo.options import BrevoOptions, lists_in
from steadysync_connectors.brevo.settings import BrevoSettings

IMPORT_FROM = 200
"""Fewer go singly: an import's progress can be asked for only 100 times an hour."""
SMALLEST_IMPORT = 20
"""For the end of a large change, when the account has been listed already."""
TOO_MANY_TO_LIST = "Were sent one at a time, as the Brevo account has too many contacts for the runner's memory"
_REQUESTS_PER_SINGLE = 3
_SINGLES_PER_CALL = 100
_ROW_BYTES = 2000
_ROW_BYTES_PER_PAYLOAD_BYTE = 5
"""About what a record and its write plan take as Python objects."""
_RETRY_AFTER_S = 15
_ORPHAN_WAIT_S = 3600
_IMPORT_OVERDUE_S = 6 * 3600


class Contacts(Destination[BrevoSettings, BrevoOptions]):
    def __init__(self, settings: BrevoSettings, options: BrevoOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._api = settings.api(link)
        self._writer = ContactWriter(self._api)
        self._cache = ContactCache(self._api, link.memory)
        self._imports = Imports(self._api, options.list_ids)
        self._attributes: dict[str, Attribute] | None = None
        self._first_lists = lists_in(link.first_target or "")
        self._import_from = IMPORT_FROM
        self._planned: dict[str, Rows] = {}
        """By a batch's first delivery key: imports that we know have not been started."""
        self._outcomes: dict[str, Outcome] = {}
        """By delivery key, across a call that fails half way. Sent again, a record would not know its own block."""

    @property
    def traits(self) -> Traits:
        if not self.options.imports:
            return Traits(deletes=True, has_identities=True, batch_size=1, max_batch_size=10_000)
        # Larger batches are more to read again after a crash. Smaller ones use up the requests for their progress.
        return Traits(
            deletes=True,
            has_identities=True,
            batch_size=4000,
            max_batch_size=10_000,
            max_batch_bytes=6_000_000,
            linger_s=30,
        )

    def batch_of(self, waiting: int) -> int:
        return waiting if self.options.imports and waiting >= self._import_from else 1

    def identity(self, key: str, memo: Json) -> str | None:
        contact_id = read_memo(memo, self._first_lists).id
        return identity_of(contact_id) if contact_id else None

    async def send(self, batch: Sequence[Delivery]) -> Verdicts | Job:
        in_doubt = self.options.imports and any(one.in_doubt for one in batch)
        state = JobState(time.time(), in_doubt, self.options.imports and len(batch) >= SMALLEST_IMPORT)
        with self._api.multiple_writes():
            return await self._advance(state, batch)

    async def follow(self, job: Job, batch: Sequence[Delivery]) -> Verdicts | Job:
        state = msgspec.convert(job.state, JobState)
        try:
            with self._api.multiple_writes():
                return await self._follow(state, batch)
        except BatchRefused:
            if not state.may_import:
                raise
            # Brevo refused the import. One by one, each record gets its own reason, and the stored blocks are kept.
            state.may_import = False
            return state.job(0)

    async def _follow(self, state: JobState, batch: Sequence[Delivery]) -> Verdicts | Job:
        if rows := self._planned.pop(batch[0].delivery_key, None):
            return await self._start_import(state, rows)
        unfinished = await self._imports.unfinished(state.processes)
        if not state.imported:
            return await self._advance(state, batch)
        if unfinished:
            return await self._keep_waiting(state, unfinished)
        missing = len((await self._triage(state, batch)).importable)
        if missing >= IMPORT_FROM and state.second_chance:
            state.second_chance = False
            if self._imports.any_failed(state.processes):
                # Stored first: whoever takes over must know that another import may have been started.
                state.imported, state.in_doubt, state.may_import = False, True, True
            return state.job(_RETRY_AFTER_S)
        state.imported, state.processes = False, []
        return await self._advance(state, batch)

    async def _keep_waiting(self, state: JobState, unfinished: list[int]) -> Job:
        if state.age_s > _IMPORT_OVERDUE_S:
            detail = f"Brevo has not finished import {unfinished[0]} in {_IMPORT_OVERDUE_S // 3600} hours."
            raise Unavailable(detail, effect=Effect.NONE)
        # An import of existing contacts may lift a block made while it waits. Any that we see now is set again later.
        if any(held.id for held in state.held.values()) and (index := await self._cache.refresh()):
            for held in state.held.values():
                if contact := index.find("ID", str(held.id)):
                    held.blocks = {channel: None for channel in CHANNELS if contact.blocks(channel)} | held.blocks
        return state.poll_later()

    async def _advance(self, state: JobState, batch: Sequence[Delivery]) -> Verdicts | Job:
        if state.in_doubt and state.age_s < _ORPHAN_WAIT_S and (orphans := await self._imports.orphans()):
            # An import whose answer was lost would otherwise land on top of what we write now.
            state.processes = orphans
            return state.poll_later()
        if state.may_import and (job := await self._import(state, batch)):
            return job
        state.in_doubt = state.may_import = False
        left = [one for one in batch if one.key not in state.memos]
        await self._send_singly(state, left[:_SINGLES_PER_CALL])
        if len(state.memos) < len(batch):
            return state.job(0)
        return Verdicts(state.rejected, {key: memo for key, memo in state.memos.items() if memo})

    async def _import(self, state: JobState, batch: Sequence[Delivery]) -> Job | None:
        upserts = sum(one.op == "upsert" for one in batch)
        if upserts < SMALLEST_IMPORT:
            return None
        if not await self._cache.is_cheaper_than(upserts * _REQUESTS_PER_SINGLE):
            return None
        rows = (await self._triage(state, batch)).importable
        if len(rows) < SMALLEST_IMPORT:
            return None
        is_stored = all(plan.required.is_within(state.held.get(key)) for key, (_, plan) in rows.items())
        if is_stored:
            return await self._start_import(state, rows)
        # The plan is stored first. Whoever finds it after a crash knows our blocks, and that an import may be out.
        state.held |= {key: plan.required for key, (_, plan) in rows.items()}
        state.in_doubt = True
        self._planned[batch[0].delivery_key] = rows
        return state.job(0)

    async def _start_import(self, state: JobState, rows: Rows) -> Job:
        state.processes = await self._imports.start(list(rows.values()))
        self._import_from = SMALLEST_IMPORT
        state.began, state.imported, state.in_doubt, state.may_import = time.time(), True, False, False
        return state.job(3 + len(rows) / 2000)

    async def _triage(self, state: JobState, batch: Sequence[Delivery]) -> Triage:
        attributes = await self._known_attributes()
        upserts = [one for one in batch if one.op == "upsert" and one.key not in state.memos]
        if not (index := await self._cache.refresh()):
            self.link.note(TOO_MANY_TO_LIST, len(upserts))
            return Triage()
        await self.link.memory.take(sum(_ROW_BYTES + _ROW_BYTES_PER_PAYLOAD_BYTE * len(one.payload) for one in upserts))
        rows: dict[str, DesiredContact] = {}
        for number, one in enumerate(upserts):
            if number % ROWS_PER_YIELD == 0:
                await asyncio.sleep(0)
            rows[one.key] = read_desired(one, self._memo(one), attributes, self.options)
        result = await triage(rows, state.held, index, import_updates=self.options.import_updates)
        self._record(state, result.done)
        return result

    async def _send_singly(self, state: JobState, deliveries: Sequence[Delivery]) -> None:
        for one in deliveries:
            if one.delivery_key in self._outcomes:
                continue
            result = await self._send_one(one, state.held.get(one.key))
            if isinstance(result, RequiredBlocks):
                state.held[one.key] = result
            else:
                self._outcomes[one.delivery_key] = result
        done = [one for one in deliveries if one.delivery_key in self._outcomes]
        self._record(state, {one.key: self._outcomes.pop(one.delivery_key) for one in done})

    async def _send_one(self, delivery: Delivery, stored: RequiredBlocks | None) -> Outcome | RequiredBlocks:
        if delivery.op == "delete":
            return await self._writer.delete(delivery, self._memo(delivery), self.options.list_ids)
        desired = read_desired(delivery, self._memo(delivery), await self._known_attributes(), self.options)
        desired.may_be_repair = delivery.is_unchanged or delivery.is_unanswered
        if not (stored or delivery.in_doubt):
            desired.ext_id_is_unused = self._cache.lacks("EXT_ID", desired.identifiers.get("EXT_ID", ""))
        try:
            return await self._writer.upsert(desired, stored)
        except Refused as refused:
            return Outcome(problem=f"Brevo refused to block the contact: {refused.private_detail}")

    def _memo(self, delivery: Delivery) -> Memo:
        return read_memo(delivery.memo, self._first_lists)

    def _record(self, state: JobState, outcomes: Mapping[str, Outcome]) -> None:
        for key, outcome in outcomes.items():
            state.held.pop(key, None)
            state.memos[key] = msgspec.to_builtins(outcome.memo)
            if outcome.problem:
                state.rejected[key] = outcome.problem
            for note in outcome.notes:
                self.link.note(note)

    async def _known_attributes(self) -> Mapping[str, Attribute]:
        if self._attributes is None:
            self._attributes = await list_attributes(self._api)
        return self._attributes

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        return await check_contacts(self._api, self.options, fields, sample)

    async def prepare(self, fields: Record, sample: Sequence[Record]) -> None:
        await create_missing(self._api, attribute_samples(fields, sample), self.options.attribute_types)
