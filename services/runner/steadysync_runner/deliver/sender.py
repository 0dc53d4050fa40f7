"""Gets a verdict on each record of a batch: repeats requests, splits what is refused, and follows jobs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from steadysync.contract import (
    BatchRefused,
    BatchTooLarge,
    Conflict,
    ConnectorError,
    Delivery,
    Destination,
    Effect,
    Job,
    TooEarly,
    Unauthorized,
    Unavailable,
    Verdicts,
)
from steadysync.contract.upserts import columns_of
from steadysync.jsonvalue import encode
from steadysync.store.database import DatabaseUnavailable
from steadysync_runner.deliver.batch import Batch, Followed
from steadysync_runner.deliver.bisection import Bisection, Part
from steadysync_runner.deliver.slots import Slot
from steadysync_runner.runtime.connector_calls import AttemptFailed, ConnectorCalls, RetryWindow
from steadysync_runner.runtime.lease import Deferred, Lease, Stopped
from steadysync_runner.state.parking import ParkReason

T = TypeVar("T")
StoreJob = Callable[[Batch], Awaitable[None]]

HOLD_REASON = "an earlier request that may still arrive"
_SHORTEST_HOLD_S, _LOOK_AGAIN_S = 0.25, 2
_KEEPS_FAILING = "The destination fails on this record each time, while it takes others."
_REFUSED = "The destination, or our checks before it, refused this record."
_CONFLICT = "The record conflicts with what the destination holds now."
_TOO_LARGE = "The destination refused this record as too large."
_ATTEMPTS_A_JOB = 2


class RequestGate:
    """Stands before each request of a destination, however long its connector has waited for a budget."""

    def __init__(self, lease: Lease) -> None:
        self.passed = 0
        self._lease = lease

    async def __call__(self) -> None:
        await self._lease.ensure_live()
        self.passed += 1


class Sender:
    def __init__(
        self,
        destination: Destination[Any, Any],
        calls: ConnectorCalls,
        gate: RequestGate,
        batch_size: int,
        longest_job_s: float,
    ) -> None:
        self.batch_size = batch_size
        """It shrinks when the destination asks for smaller batches."""
        self.destination = destination
        self._creates = destination.traits.creates
        self._calls = calls
        self._gate = gate
        self._lease = calls.lease
        self._longest_job_s = longest_job_s
        self._taken_at = 0.0
        """When the last request left that succeeded at once: one that fails and then passes shows only flakiness."""
        self._answers = 0

    async def send(self, batch: Batch, slot: Slot, store_job: StoreJob) -> None:
        """Fill in the batch's verdicts. If it raises, those so far stand."""
        changes = batch.records.changes.items()
        known_to_fail = {key for key, change in changes if change.mark and change.mark.cause == "keeps_failing"}
        bisection = Bisection(batch.followed.deliveries if batch.followed else batch.deliveries, known_to_fail)
        window, answers = RetryWindow(self._calls), self._answers
        while bisection.parts:
            part = bisection.take()
            if (wait_s := part.ready_at - time.monotonic()) > 0:
                self._make_way(slot, bisection, len(part.deliveries))
                await self._lease.sleep(wait_s)
            await slot.take()
            left_at = time.monotonic()
            try:
                await self._deliver(batch, part.deliveries, store_job)
            except BatchRefused as error:
                self._refuse(batch, part, bisection, error)
            except TooEarly:
                bisection.put_back(part)
                if not batch.once:
                    slot.make_way(bisection.records)
                left_s = max(batch.lands_by(one.key) for one in part.deliveries) - self._lease.now()
                await self._lease.wait(HOLD_REASON, min(max(left_s, _SHORTEST_HOLD_S), _LOOK_AGAIN_S))
            except Unavailable as error:
                if answers != self._answers:
                    window, answers = RetryWindow(self._calls), self._answers
                await self._fail(batch, part, bisection, error, window, slot)
            except ConnectorError as error:
                raise self._calls.failed(error) from None
            else:
                bisection.note_answer()
                if not part.failures:
                    self._taken_at = max(self._taken_at, left_at)

    async def ask(self, question: Callable[[], Awaitable[T]]) -> T:
        """For a call to the destination that carries no records."""
        return await self._calls.ask(question)

    async def _deliver(self, batch: Batch, deliveries: Sequence[Delivery], store_job: StoreJob) -> None:
        for delivery in deliveries if self._creates else ():
            delivery.may_still_land = batch.lands_by(delivery.key) > self._lease.now()
        answer = batch.followed.job if batch.followed else await self._request(batch, deliveries, self.destination.send)
        if isinstance(answer, Job):
            followed = batch.followed = batch.followed or Followed(answer, deliveries, self._lease.now())
            await store_job(batch)
            answer = await self._job_result(batch, followed, store_job)
        self._answers += 1
        batch.memos |= {key: encode(memo) for key, memo in answer.memos.items()}
        rejected = answer.rejected
        batch.unconfirmed += len(answer.unconfirmed - rejected.keys())
        keys = columns_of(deliveries).keys
        batch.confirmed += [key for key in keys if key not in rejected] if rejected else keys
        for key in rejected.keys() & keys if rejected else ():
            batch.refused[key] = _refusal(rejected[key], is_conflict=key in answer.conflicts)

    async def _request(
        self, batch: Batch, deliveries: Sequence[Delivery], call: Callable[[Sequence[Delivery]], Awaitable[T]]
    ) -> T:
        await self._lease.ensure_live()
        self._lease.raise_if_stopping()
        passed = self._gate.passed
        try:
            with self._calls.measured():
                return await call(deliveries)
        except ConnectorError as error:
            self._note_effect(batch, deliveries, error.effect)
            raise
        except (Stopped, Deferred, DatabaseUnavailable):
            # These come out of a wait for a budget, between requests.
            self._note_effect(batch, deliveries, Effect.NONE if self._gate.passed == passed else Effect.UNKNOWN)
            raise
        except (Exception, asyncio.CancelledError):
            self._note_effect(batch, deliveries, Effect.PENDING)
            raise

    async def _job_result(self, batch: Batch, followed: Followed, store_job: StoreJob) -> Verdicts:
        """A job that gives no verdicts is dropped and its records are in doubt, or it would block every later run."""
        try:
            verdicts = await self._follow(batch, followed, store_job)
        except (Unavailable, Unauthorized) as error:
            is_answer = isinstance(error, Unauthorized) or error.effect is not Effect.NONE
            followed.failed_attempts += is_answer
            if followed.failed_attempts < _ATTEMPTS_A_JOB and not self._is_overdue(followed):
                raise self._calls.failed(error) from None
            verdicts = None
        except BatchRefused:
            batch.followed = None
            await store_job(batch)
            raise
        except (ConnectorError, AttemptFailed):
            batch.followed = None
            self._note_effect(batch, followed.deliveries, Effect.PENDING)
            raise
        batch.followed = None
        if verdicts is None:
            self._note_effect(batch, followed.deliveries, Effect.PENDING)
            await store_job(batch)
            raise Unavailable("The destination's job gave no result.")
        return verdicts

    async def _follow(self, batch: Batch, followed: Followed, store_job: StoreJob) -> Verdicts | None:
        answer: Verdicts | Job | None = followed.job
        window = RetryWindow(self._calls)
        while isinstance(answer, Job):
            if answer.state != followed.job.state:
                # Following can write too, so what the connector has learnt must outlive a crash in the next step.
                followed.job = answer
                await store_job(batch)
            await self._lease.wait("the destination's import job", answer.wait_s)
            try:
                answer = await self._request(batch, followed.deliveries, partial(self.destination.follow, followed.job))
            except Unavailable as error:
                if window.left_s() <= error.retry_after_s:
                    raise
                await window.wait_after(error)
            else:
                window, followed.failed_attempts = RetryWindow(self._calls), 0
            if isinstance(answer, Job) and self._is_overdue(followed):
                return None
        return answer

    def _is_overdue(self, followed: Followed) -> bool:
        return self._lease.now() - followed.since > self._longest_job_s

    def _note_effect(self, batch: Batch, deliveries: Sequence[Delivery], effect: Effect) -> None:
        hold_until = self._lease.now() + self.destination.link.timeout_s if effect is Effect.PENDING else 0
        for delivery in deliveries if effect is not Effect.NONE else ():
            delivery.in_doubt = True
            batch.may_have_landed[delivery.key] = max(batch.may_have_landed.get(delivery.key, 0), hold_until)

    def _refuse(self, batch: Batch, part: Part, bisection: Bisection, error: BatchRefused) -> None:
        self._lease.note_progress()
        bisection.note_answer()
        reason = error.private_detail or error.detail
        if len(part.deliveries) == 1:
            too_large = ParkReason("write", _TOO_LARGE, reason, "refused") if isinstance(error, BatchTooLarge) else None
            batch.refused[part.deliveries[0].key] = too_large or _refusal(
                reason, is_conflict=isinstance(error, Conflict)
            )
        # Where some of it may have been applied, splitting would send those again. They stay in doubt instead.
        elif not batch.once or error.effect is Effect.NONE:
            bisection.split(part)
            if isinstance(error, BatchTooLarge):
                # Not below a tenth a batch: one oversized record must not have all the rest sent singly.
                self.batch_size = min(self.batch_size, max(len(part.deliveries) // 2, len(batch.deliveries) // 10, 1))

    async def _fail(
        self, batch: Batch, part: Part, bisection: Bisection, error: Unavailable, window: RetryWindow, slot: Slot
    ) -> None:
        """Return when it is time for the next part, or raise AttemptFailed."""
        if batch.once and error.effect is not Effect.NONE:
            raise self._calls.failed(error) from None
        if error.effect is Effect.NONE or error.retry_after_s:
            bisection.put_back(part)
            await window.wait_after(error)
            return
        blamed = part.deliveries if bisection.fail(part, time.monotonic(), self._taken_at) else []
        if is_over := not blamed and window.left_s() <= 0:
            blamed = bisection.give_up(self._taken_at)
        why = ParkReason("write", _KEEPS_FAILING, f"{error.detail} {error.private_detail}".strip(), "keeps_failing")
        batch.refused |= {delivery.key: why for delivery in blamed}
        if bisection.parts and (is_over or bisection.must_wait(self._taken_at)):
            if not is_over:
                self._make_way(slot, bisection, 0)
            await window.wait_after(error)

    def _make_way(self, slot: Slot, bisection: Bisection, more_records: int) -> None:
        if bisection.is_stubborn:
            slot.make_way(bisection.records + more_records)


def _refusal(reason: str, *, is_conflict: bool) -> ParkReason:
    return (
        ParkReason("write", _CONFLICT, reason, "conflict")
        if is_conflict
        else ParkReason("write", _REFUSED, reason, "refused")
    )
