"""Opens a claimed verification's connections, and puts together what its steps work with."""

import contextlib
from typing import Any

from steadysync.contract import ReadBack
from steadysync.failures import Failure, FailureName
from steadysync.ledger.destinations import DestinationId
from steadysync.memory import MemoryAccount
from steadysync.store import records
from steadysync.store.verifications import differences, plans
from steadysync.sync.mapper import Mapper
from steadysync.sync.plan import Plan, PlanError
from steadysync.sync.policy import policy_of
from steadysync.verify.plan import CANNOT_BE_READ, VerifyPlan, make_verify_plan, source_connection
from steadysync_runner.read.mapping import PageMapper
from steadysync_runner.read.reader import Reader
from steadysync_runner.runtime.connector_calls import AttemptFailed
from steadysync_runner.verify.delivered import Delivered
from steadysync_runner.verify.job import Job
from steadysync_runner.verify.steps import Steps
from steadysync_runner.verify.target import OwnReadBack, Target
from steadysync_runner.verify.through import Through
from steadysync_runner.wiring import Ends, Opened, place_of, plan_of

_PAGE_FACTOR = 2
"""A page costs a verification a dozen statements, and no request whose size would matter."""
_ACCEPTED_FIELD = "A field that differs in every record has been accepted, and is not compared."


async def steps_for(job: Job, stack: contextlib.ExitStack, memory: MemoryAccount) -> Steps:
    claim, lease = job.claim, job.lease
    plan = plan_of(claim.definition, claim.source.type, claim.destination.type)
    verify = _verify_plan(job, plan)
    lease.hung_after = policy_of(plan.definition, job.resources.settings).hung_after
    cursor = (await job.query(lambda db: records.records_of(db, job.keyring, claim.sync_id))).cursor
    ends = Ends(job.resources, stack, claim, lease, cursor, job.keyring, memory)

    async def before_request() -> None:
        """One call of a read-back can make hundreds of requests."""
        lease.note_progress()

    reading = await ends.open(claim.source, plan.definition.source, "read", None)
    writing = await ends.open(claim.destination, plan.definition.destination, "write", before_request)
    writing.link.first_target = cursor.first_target
    location = await ends.location(writing)
    delivered = Delivered(
        job,
        plan.destination(writing.connection.settings, writing.link),
        DestinationId.of(job.codec, plan, claim.destination.address, location, writing.account),
        place_of(plan, location, writing),
    )
    accepted = await job.query(lambda db: differences.accepted_fields(db, job.codec, claim.sync_id))
    if accepted:
        job.counts.notes[_ACCEPTED_FIELD] = len(accepted)
    ignored = verify.ignored.union(accepted)

    def read_back() -> ReadBack[Any, Any]:
        own = verify.read_back(writing.connection.settings, writing.link, ignored)
        own.known_keys = delivered
        return own

    target: Target
    if verify.through and claim.through:
        through = await ends.open(claim.through, verify.through.definition.source, "read", None)
        if claim.scope != "all" and not job.progress.match:
            # A few records, and missing ones at that, could settle on strangers that have their keys as ids.
            job.progress.match = await job.query(lambda db: plans.match_of(db, claim.sync_id))
        target = Through(job, verify.through, _reader(job, verify.through, through), through.calls, ignored)
    else:
        target = OwnReadBack(job, writing.calls, read_back)
    if verify.rules.settle is not None:
        target.settle_s = verify.rules.settle.total_seconds()
    # Until a run has entered the ledger in `holders`, every object would seem to be nobody's.
    can_list = bool(cursor.identities) or not delivered.destination.traits.has_identities or verify.through is not None
    return Steps(job, _reader(job, plan, reading), delivered, target, ignored, can_list=can_list)


def _verify_plan(job: Job, plan: Plan) -> VerifyPlan:
    through = job.claim.through
    if (name := source_connection(plan.definition)) and through is None:
        detail = f'The connection "{name}" of verify.source is gone.'
        raise AttemptFailed(Failure(FailureName.CONNECTION_MISSING, "read", detail))
    if (verify := make_verify_plan(plan, through.type if through else None)) is None:
        raise PlanError(("verify",), CANNOT_BE_READ)
    return verify


def _reader(job: Job, plan: Plan, end: Opened) -> Reader:
    settings = job.resources.settings
    mapper = PageMapper(Mapper(plan, settings.max_record_bytes), job.codec.seed, job.resources.cpu)
    source = plan.source(end.connection.settings, end.link)
    # A source that has gone back in time needs no watch here: its records are not those that the ledger has.
    return Reader(source, end.calls, plan, mapper, None, settings.page_records * _PAGE_FACTOR)
