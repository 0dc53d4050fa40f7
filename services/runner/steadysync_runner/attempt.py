"""One attempt at a run, from its claim to its outcome."""

import asyncio
import contextlib
import random
import time
from datetime import timedelta
from functools import lru_cache, partial

import structlog

from steadysync.failures import Failure, FailureName, Step
from steadysync.formats.ledger import Codec
from steadysync.hosting.registry import UnknownConnector
from steadysync.memory import MemoryAccount
from steadysync.security.vault import Keyring, Vault, WrongSecretKey
from steadysync.store import parked
from steadysync.store.changes import timers
from steadysync.store.database import DatabaseUnavailable
from steadysync.store.runs.changes import Checkpoint
from steadysync.store.runs.claim import Claim
from steadysync.store.runs.close import Requeue
from steadysync.store.runs.finish import Ending
from steadysync.sync.plan import PlanError
from steadysync.sync.policy import Policy, policy_of
from steadysync.sync.triggers import TRIGGERS
from steadysync_runner import metrics
from steadysync_runner.live.bell import Bell
from steadysync_runner.retries import next_wait_s
from steadysync_runner.runtime.connector_calls import AttemptFailed, unclassified
from steadysync_runner.runtime.lease import Deferred, Lease, LeaseLost, Stopped
from steadysync_runner.runtime.resources import Resources
from steadysync_runner.state.parking import ParkedLimit, failure_of
from steadysync_runner.state.sync_state import SyncState, counts_checkpoint
from steadysync_runner.steps import Steps
from steadysync_runner.wiring import Wiring, plan_of

log = structlog.get_logger()

_STEPS: dict[str | int, Step] = {"source": "read", "destination": "write"}
_REST_AFTER_YIELD_S = 3
"""Kafka keeps no order between partitions: announced at once, a run that yields could take its own place again."""
_keyring_of = lru_cache(maxsize=1024)(Vault.keyring)
_codec_of = lru_cache(maxsize=4096)(Codec)


class Attempt:
    def __init__(self, resources: Resources, claim: Claim, lease: Lease) -> None:
        self._resources = resources
        self._claim = claim
        self._lease = lease
        self._memory = MemoryAccount(resources.memory)
        self._keyring: Keyring | None = None
        self._policy: Policy | None = None
        self._state: SyncState | None = None
        self._is_state_whole = True
        self._steps: Steps | None = None
        self._has_finished = False
        self._bell = Bell(claim.sync_id)

    async def run(self) -> None:
        claim, lease = self._claim, self._lease
        structlog.contextvars.bind_contextvars(workspace=claim.workspace, sync=claim.sync, run_id=claim.id)
        working = asyncio.create_task(self._outcome())
        lease.on_lost = working.cancel
        result, failure = "lease_lost", None
        try:
            outcome = await working
            failure = outcome.failure
            await self._hold_off_changes(outcome)
            result = await self._resources.close((await self._last_checkpoint(), outcome))
        except (LeaseLost, asyncio.CancelledError):
            if not lease.lost:
                raise
        finally:
            self._memory.close()
        duration_s = time.monotonic() - lease.claimed_at
        metrics.ATTEMPTS[result].inc()
        metrics.ATTEMPT_DURATION.observe(duration_s)
        if result == "lease_lost":
            metrics.LEASES_LOST.inc()
        counts = {"read": claim.counts.read, "written": claim.counts.written, "failed": claim.counts.failed}
        why = {"failure": failure.name, "step": failure.step, "detail": failure.detail} if failure else {}
        log.info("attempt ended", result=result, attempt=claim.attempt, seconds=round(duration_s, 3), **counts, **why)
        if self._bell.was_used:
            with contextlib.suppress(DatabaseUnavailable):  # The scheduler does it too, a little later.
                await self._resources.inbox.start_runs([claim.sync_id])

    async def _hold_off_changes(self, outcome: Ending | Requeue) -> None:
        """The notices of a change run that fails for good stay, and would start the next one at once."""
        claim = self._claim
        if claim.trigger != "change" or isinstance(outcome, Requeue):
            return
        if outcome.failure and outcome.stands and not (self._has_finished and outcome.excused):
            wait = max((self._policy or self._resources.settings).retry_first_wait, timedelta(seconds=1))
            await self._resources.query(lambda db: timers.hold_off(db, claim.sync_id, claim.id, wait))

    async def _last_checkpoint(self) -> Checkpoint:
        if self._state is None:
            return counts_checkpoint(self._claim, self._lease, 1)
        return await self._state.checkpoint() if self._is_state_whole else self._state.counts_only()

    async def _outcome(self) -> Ending | Requeue:
        try:
            if not self._claim.awaits_trial:
                return await self._work()
            async with self._resources.trials.trial(self._lease):
                return await self._work()
        except LeaseLost:
            raise
        except (Stopped, DatabaseUnavailable):
            return Requeue(self._claim.attempt, _REST_AFTER_YIELD_S if self._lease.must_yield else 0)
        except Deferred as wait:
            return Requeue(self._claim.attempt, wait.wait_s, wait.reason)
        except ParkedLimit as limit:
            return Ending(self._claim.id, self._claim.token, "failed", limit.failure, excused=True)
        except AttemptFailed as error:
            return self._failed(error.failure, error.retry_after_s)
        except PlanError as error:
            return self._failed(Failure(FailureName.NODE_FAILED, _STEPS.get(error.path[0], "transform"), str(error)))
        except (UnknownConnector, WrongSecretKey) as error:
            return self._failed(Failure(FailureName.UNCLASSIFIED_EXCEPTION, detail=str(error)))
        except Exception as error:  # noqa: BLE001 - It is logged, and fails the run by name.
            # It may have struck half way through a change to the state. What was saved last is known to be whole.
            self._is_state_whole = False
            return self._failed(unclassified(error))

    async def _work(self) -> Ending:
        claim, resources = self._claim, self._resources
        if claim.state == "draft":
            raise AttemptFailed(Failure(FailureName.PUBLICATION_NOT_ATTESTED))
        if claim.suspended or (claim.state == "paused" and not TRIGGERS[claim.trigger].runs_while_paused):
            detail = "The workspace is suspended." if claim.suspended else ""
            raise AttemptFailed(Failure(FailureName.RULE_NOT_ACTIVE, detail=detail))
        keyring = self._keyring = _keyring_of(resources.vault, claim.data_key)
        plan = plan_of(claim.definition, claim.source.type, claim.destination.type)
        policy = self._policy = policy_of(plan.definition, resources.settings)
        self._lease.hung_after = policy.hung_after
        codec, first_wait_s = _codec_of(keyring, claim.sync_id), max(policy.retry_first_wait.total_seconds(), 1)
        state = self._state = SyncState(resources, claim, self._lease, codec, self._memory, first_wait_s)
        if claim.awaits_trial:
            await state.save()  # From here on, a crash is blamed on this run.
        with contextlib.ExitStack() as stack:
            wiring = Wiring(resources, stack, state, keyring, self._memory, self._bell)
            steps = self._steps = await wiring.steps(plan, policy)
            await steps.run()
        self._has_finished = True
        if steps.may_solve_conflicts:
            await resources.wake_conflicts(claim.sync_id)
        counts, failure = claim.counts, None
        ending = partial(Ending, claim.id, claim.token, caught_up=steps.caught_up, took_changes=steps.took_changes)
        if counts.failed and not (counts.written or counts.deleted):
            await state.save()
            failure = await self._blame(state)
        if failure:
            # Refusals of single records say nothing of the sync as a whole, so the breaker leaves them out.
            is_refusal = failure.name is not FailureName.PROVIDER_UNAVAILABLE
            return ending("failed", failure, excused=is_refusal)
        is_partial = counts.failed or counts.held_deletes
        return ending("partial" if is_partial else "succeeded")

    async def _blame(self, state: SyncState) -> Failure | None:
        """Why a run that parked records delivered none. None if they have all been closed since."""
        reasons = await state.query(lambda db: parked.reasons(db, self._claim.id))
        if not reasons:
            return None
        commonest = min(reasons, key=lambda reason: (reason.in_doubt, reason.step != "write"))
        count = self._claim.counts.failed
        detail = f"{count:,} {'record was' if count == 1 else 'records were'} parked. {commonest.detail}"
        if commonest.in_doubt:
            return Failure(FailureName.PROVIDER_UNAVAILABLE, "write", detail)
        return failure_of(commonest.step, detail)

    def _failed(self, failure: Failure, asked_s: float = 0) -> Ending | Requeue:
        claim = self._claim
        private = failure.private_detail.encode(errors="replace")
        sealed = self._keyring.seal(private) if self._keyring and private else None
        attempt = 1 if self._steps and self._steps.got_further else claim.attempt
        if TRIGGERS[claim.trigger].has_attempts and self._policy:
            age_s = self._lease.now() - claim.requested_at
            wait_s = next_wait_s(
                self._policy, failure.name, attempt=attempt, age_s=age_s, asked_s=asked_s, chance=random.random()
            )
            if wait_s is not None:
                return Requeue(attempt + 1, wait_s, None, failure, sealed)
        return Ending(claim.id, claim.token, "failed", failure, sealed)
