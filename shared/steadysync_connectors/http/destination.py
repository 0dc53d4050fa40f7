"""Writes records with the requests that a sync describes, one record or a batch in each."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property

from steadysync.contract import (
    BatchRefused,
    Conflict,
    ConnectorError,
    Delivery,
    Destination,
    Effect,
    Identity,
    Job,
    Json,
    Link,
    Problem,
    Record,
    Traits,
    Verdicts,
)
from steadysync.expressions import fields_used
from steadysync.jsonvalue import encode
from steadysync.model import did_you_mean
from steadysync_connectors.http.creating import CreateOrUpdate
from steadysync_connectors.http.destination_options import HttpDestinationOptions, Write
from steadysync_connectors.http.identity import Identities, remembered
from steadysync_connectors.http.jobs import Jobs, job_of
from steadysync_connectors.http.matching import Matcher
from steadysync_connectors.http.paths import ends_with_record, names_a_record
from steadysync_connectors.http.settings import HttpSettings
from steadysync_connectors.http.tasks import Progress
from steadysync_connectors.http.template import data_fields_used, names_used
from steadysync_connectors.http.writer import NO_MEMO, Writer

Step = tuple[Callable[[Sequence[Delivery], Progress], Awaitable[None]], Sequence[Delivery]]

_MAKES_COPIES = (
    "Each change to a record sends this request again, which makes a second object unless the API upserts. To update "
    'instead, move the request to "create", and describe the update with {{ memo }}. If the API upserts, set '
    '"repeat_is_safe: true". If each change is meant to add an object, set "allow_duplicates: true".'
)
_MADE_COPIES = (
    "Some changed records were given a new id, so each is probably at the destination twice. "
    'Give the sync a "create" and an update, or set "allow_duplicates".'
)
_NO_MATCH = (
    'Without "match", a record that the destination already has is created a second time, and a create whose answer '
    "is lost is parked for you to look into."
)


class HttpDestination(Destination[HttpSettings, HttpDestinationOptions]):
    def __init__(self, settings: HttpSettings, options: HttpDestinationOptions, link: Link) -> None:
        super().__init__(settings, options, link)
        self._client = settings.client(link)
        self._identities = Identities(options, link.sync)
        self._matcher = Matcher(options.match, self._client, options.body_format) if options.match else None

    # An idle run writes nothing, and so makes none of these.
    @cached_property
    def _upsert(self) -> Writer:
        return self._writer(self.options)

    @cached_property
    def _delete(self) -> Writer | None:
        return self._writer(self.options.delete) if self.options.delete else None

    @cached_property
    def _creating(self) -> CreateOrUpdate | None:
        create = self._writer(write) if (write := self.options.create_write()) else None
        if not (create or self._matcher):
            return None
        return CreateOrUpdate(self._upsert, create, self._matcher, self.link.timeout_s)

    @cached_property
    def _makes_copies(self) -> bool:
        return not (self.options.allow_duplicates or self.updates_in_place("an id"))

    @property
    def traits(self) -> Traits:
        options, safe = self.options, self.options.is_safe_to_repeat
        size = 1 if options.item is None else options.max_batch_size
        return Traits(
            repeat_is_safe=safe,
            deletes=options.delete is not None,
            batch_size=size,
            max_batch_size=size,
            has_identities=bool(safe or options.delete or options.remember or names_a_record(options.path)),
            keyed_in=self._identities.keyed_in,
            creates=options.create is not None,
        )

    def identity(self, key: str, memo: Json) -> Identity | None:
        return self._identities.of(key, memo)

    def updates_in_place(self, memo: Json) -> bool:
        options = self.options
        if options.create or options.match:
            return not self.creates_blindly(memo)
        if remembered(memo) is not None and options.updates_by_memo:
            return True
        if ends_with_record(options.path):
            return options.repeat_is_safe is not False
        # An idempotency key makes a repeat of one delivery safe, but the next delivery has another key.
        has_idempotency_key = bool(names_used([options.headers, options.query]) & {"delivery_key", "batch_key"})
        return options.is_safe_to_repeat and not (options.method == "POST" and has_idempotency_key)

    def creates_blindly(self, memo: Json) -> bool:
        return self.options.creates_blindly and remembered(memo) is None

    async def send(self, batch: Sequence[Delivery]) -> Verdicts | Job:
        progress = Progress()
        for done, (write, group) in enumerate(self._steps(batch)):
            try:
                await write(group, progress)
            except ConnectorError as error:
                if isinstance(error, BatchRefused) and len(group) == 1 < len(batch):
                    progress.verdicts.rejected[group[0].key] = error.private_detail or error.detail
                    progress.verdicts.conflicts |= {group[0].key} if isinstance(error, Conflict) else set()
                    continue
                if progress.tasks:
                    error.effect = Effect.PENDING
                elif done and error.effect is Effect.NONE:
                    error.effect = Effect.UNKNOWN
                raise
        return job_of(progress, batch) if progress.tasks else await self._finish(batch, progress.verdicts)

    async def follow(self, job: Job, batch: Sequence[Delivery]) -> Verdicts | Job | None:
        if not self.options.job:
            return None
        answer = await Jobs(self.options.job, self._client, self._upsert).follow(job, batch)
        if not isinstance(answer, Job):
            return await self._finish(batch, answer)
        if self._creating:
            self._creating.recent.extend([one.key for one in batch], answer.wait_s)
        return answer

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        options = self.options
        if self.settings.check_path or self.settings.oauth:
            await self.settings.check(self.link)
        known = {*fields, *(name for record in sample for name in record)}
        parts = [part for part in (options, options.create, options.match) if part]
        used = data_fields_used([options.item, *(part.templates() for part in parts)])
        problems = [
            Problem(f'A template uses "data.{name}", which no record has.{did_you_mean(name, known)}', bool(fields))
            for name in sorted(used - known)
            if known
        ]
        if self._makes_copies:
            # A sync that keeps the id which the API gave plainly means there to be only one object.
            keeps_id = bool(fields_used(options.remember or "@") & {"reply", "job"})
            problems.append(Problem(_MAKES_COPIES, blocking=keeps_id))
        if options.creates_blindly:
            problems.append(Problem(_NO_MATCH, blocking=False))
        if self._matcher and sample and not any(problem.blocking for problem in problems):
            await self._matcher.prove(self._upsert.context(Delivery("1", "1", 1, "upsert", encode(sample[0]))))
        return problems

    def _writer(self, write: Write) -> Writer:
        return Writer(self.options, write, self._client, self._identities)

    def _steps(self, batch: Sequence[Delivery]) -> list[Step]:
        """Deletes go first: if a later request fails, they are the ones that are safe to repeat."""
        steps: list[Step] = []
        if deletes := [one for one in batch if one.op == "delete"]:
            if not (self.options.delete and self._delete):
                raise ConnectorError('The sync deletes records, but its destination has no "delete" request.')
            steps += [(self._delete.write, group) for group in _groups(self.options.delete, deletes)]
        upserts = [one for one in batch if one.op == "upsert"] if deletes else batch
        write = (self._creating or self._upsert).write
        return steps + [(write, group) for group in _groups(self.options, upserts)]

    async def _finish(self, batch: Sequence[Delivery], verdicts: Verdicts) -> Verdicts:
        if self._creating:
            self._creating.recent.forget(one.key for one in batch if one.op == "delete" or one.key in verdicts.rejected)
        for delivery in batch if self.options.remember else ():
            if delivery.op == "delete" or delivery.key in verdicts.rejected:
                verdicts.memos.pop(delivery.key, None)
                continue
            if self._creating:
                await self._creating.find_new_id(delivery, verdicts)
            if (memo := remembered(verdicts.memos.get(delivery.key, delivery.memo))) is None:
                self.link.note(NO_MEMO)
            elif self._makes_copies and remembered(delivery.memo) not in (None, memo):
                self.link.note(_MADE_COPIES)
        return verdicts


def _groups(write: Write, deliveries: Sequence[Delivery]) -> list[Sequence[Delivery]]:
    return [[one] for one in deliveries] if write.item is None or not deliveries else [deliveries]
