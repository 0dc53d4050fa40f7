"""Opens a claimed run's connections, and puts together what its steps work with."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from steadysync.contract import Link
from steadysync.failures import Failure, FailureName, Step
from steadysync.formats.cursor import Cursor
from steadysync.jsonvalue import decode
from steadysync.ledger.destinations import DestinationId, LedgerFate
from steadysync.ledger.rules import Rules
from steadysync.memory import MemoryAccount
from steadysync.security.credentials import OpenConnection, open_connection
from steadysync.security.vault import Keyring
from steadysync.store import unconfirmed
from steadysync.store.runs.claim import Claim, Side
from steadysync.store.verifications.claim import Claim as VerifyClaim
from steadysync.sync.definition import Definition, End
from steadysync.sync.mapper import Mapper
from steadysync.sync.plan import Plan, make_plan
from steadysync.sync.policy import Policy
from steadysync.sync.triggers import TRIGGERS
from steadysync_runner.deliver.courier import Courier
from steadysync_runner.deliver.route import Route
from steadysync_runner.deliver.sender import RequestGate, Sender
from steadysync_runner.live.bell import Bell
from steadysync_runner.live.deletes import KeyDeletes
from steadysync_runner.live.feed import ChangeFeed
from steadysync_runner.live.following import Following
from steadysync_runner.live.overtaking import Overtaking
from steadysync_runner.live.requests import PassRequests
from steadysync_runner.passing import Passing
from steadysync_runner.read.deletes import DeleteGuard
from steadysync_runner.read.mapping import PageMapper
from steadysync_runner.read.reader import Reader
from steadysync_runner.read.source_watch import SourceWatch
from steadysync_runner.runtime.connector_calls import AttemptFailed, ConnectorCalls
from steadysync_runner.runtime.lease import Lease
from steadysync_runner.runtime.resources import Resources
from steadysync_runner.state.alignment import align
from steadysync_runner.state.holders import Holders
from steadysync_runner.state.parking import Parking
from steadysync_runner.state.sync_state import SyncState
from steadysync_runner.steps import Steps

_NOT_RESENT = "The destination was edited. Records that it has are not sent again, since that would add copies."
_open_connection = lru_cache(maxsize=1024)(open_connection)


@lru_cache(maxsize=4096)
def plan_of(definition: str, source_type: str, destination_type: str) -> Plan:
    return make_plan(Definition.model_validate(decode(definition)), source_type, destination_type)


@dataclass(frozen=True, slots=True)
class Opened:
    connection: OpenConnection
    account: str
    link: Link
    calls: ConnectorCalls


def place_of(plan: Plan, location: str, writing: Opened) -> str:
    """Within it, a destination's identities name the same objects for every sync."""
    return f"{plan.destination_type} {location} {writing.account}"


@dataclass(frozen=True, slots=True)
class Wiring:
    resources: Resources
    stack: contextlib.ExitStack
    """The links stay lent until it closes."""
    state: SyncState
    keyring: Keyring
    memory: MemoryAccount
    bell: Bell

    async def steps(self, plan: Plan, policy: Policy) -> Steps:
        state, sync, settings = self.state, plan.definition, self.resources.settings
        claim, gate = state.claim, RequestGate(state.lease)
        ends = Ends(self.resources, self.stack, claim, state.lease, state.cursor, self.keyring, self.memory)
        reading = await ends.open(claim.source, sync.source, "read", None)
        writing = await ends.open(claim.destination, sync.destination, "write", gate)
        location = await ends.location(writing)
        identified = DestinationId.of(state.codec, plan, claim.destination.address, location, writing.account)
        is_republished = state.cursor.publication != claim.publication
        fate = align(state, plan, reading.account, identified)
        cursor = state.cursor
        cursor.accounts = {end.connection.fingerprint: end.account for end in (reading, writing)}
        cursor.locations = {writing.connection.fingerprint: location}
        if fate is LedgerFate.FORGOTTEN:
            await state.save()

        reading.link.first_load = writing.link.first_load = cursor.first_load
        writing.link.first_target = cursor.first_target
        reading.link.deletes = sync.on_delete == "delete"
        writing.link.deletes = sync.on_delete == "delete" or sync.source.deleted_when is not None
        source = plan.source(reading.connection.settings, reading.link)
        destination = plan.destination(writing.connection.settings, writing.link)
        plan.check_ends(source, destination)
        plan.introduce(source, writing.link)
        traits, cursor.once = destination.traits, plan.delivery(destination) == "at_most_once"
        if fate is LedgerFate.STALE and cursor.once and not (destination.updates_in_place(None) or traits.creates):
            claim.counts.notes[_NOT_RESENT] = 1
        elif fate is not LedgerFate.KEPT or (is_republished and plan.destination_options.takes_acceptance_as_final()):
            await state.query(lambda db: unconfirmed.clear(db, [claim.sync_id]))

        place = place_of(plan, location, writing)
        batch_size = sync.destination.batch_size or traits.batch_size
        route = Route(
            state,
            Parking(state, policy.max_parked, settings.max_record_bytes),
            Holders(state, destination, self.keyring, place) if traits.has_identities else None,
            Sender(destination, writing.calls, gate, batch_size, policy.retry_deadline.total_seconds()),
            self.resources.memory,
            sync.destination.concurrency or traits.concurrency,
            deletes=sync.on_delete == "delete",
        )
        mapper = PageMapper(Mapper(plan, settings.max_record_bytes), state.codec.seed, self.resources.cpu)
        watch = SourceWatch(state, policy.lookback.total_seconds())
        retries_parked = TRIGGERS[claim.trigger].retries_parked
        rules = replace(
            Rules.of(cursor, claim.doubt_below, destination), run_id=claim.id, retries_parked=retries_parked
        )
        reader = Reader(source, reading.calls, plan, mapper, watch, settings.page_records)
        guard = DeleteGuard(policy.max_delete_percent, settings.free_deletes)
        following = self._following(route, reader, guard, policy, is_live=bool(sync.live))
        courier = Courier(sync, route, reader, self.keyring, rules, following.feed)
        return Steps(courier, Passing(policy, courier, guard, following.feed.requests), following)

    def _following(
        self, route: Route, reader: Reader, guard: DeleteGuard, policy: Policy, *, is_live: bool
    ) -> Following:
        state, claim, inbox, bell = self.state, self.state.claim, self.resources.inbox, self.bell
        # An open DLQ entry may be a change run's, whose work this run has to do.
        expects = is_live or TRIGGERS[claim.trigger].reads == "changes" or claim.has_entries
        self.stack.enter_context(inbox.ringing(bell, is_eager=is_live or claim.trigger == "change"))
        if expects:
            bell.ring()
        requests = PassRequests(state, inbox, policy, is_live, expects)
        deletes = KeyDeletes(state, guard, requests, route.deletes)
        feed = ChangeFeed(state, reader, self.keyring, bell, requests, deletes, Overtaking(reader))
        return Following(route, feed, inbox, self.resources.settings)


@dataclass(frozen=True, slots=True)
class Ends:
    """Opens connections, for a run or a verification."""

    resources: Resources
    stack: contextlib.ExitStack
    claim: Claim | VerifyClaim
    lease: Lease
    cursor: Cursor
    keyring: Keyring
    memory: MemoryAccount

    async def open(self, side: Side, end: End, step: Step, gate: Callable[[], Awaitable[None]] | None) -> Opened:
        if side.sealed is None:
            detail = f'The connection "{side.connection}" is gone.'
            raise AttemptFailed(Failure(FailureName.CONNECTION_MISSING, step, detail))
        claim, lease = self.claim, self.lease
        connection = _open_connection(self.keyring, side.type, side.sealed)
        retry_s = self.resources.settings.request_retry_time.total_seconds()
        calls = ConnectorCalls(lease, side.connection, side.type, step, retry_s, self.memory)

        def lend(account: str) -> Link:
            link = self.stack.enter_context(
                self.resources.links.lend(
                    connection,
                    account=account,
                    sync=claim.first_name,
                    sync_id=str(claim.sync_uid),
                    timeout_s=end.request_timeout.total_seconds() if end.request_timeout else None,
                    wait=lease.wait,
                    before_request=gate,
                    memory=self.memory,
                )
            )
            link.renamed_to = claim.sync if claim.sync != claim.first_name else None
            link.notes = claim.counts.notes
            return link

        account = self.cursor.accounts.get(connection.fingerprint)
        if account is None:
            link = lend("")
            account = await calls.ask(lambda: connection.settings.account(link))
        return Opened(connection, account, lend(account), calls)

    async def location(self, end: Opened) -> str:
        known = self.cursor.locations.get(end.connection.fingerprint)
        return await end.calls.ask(lambda: end.connection.settings.location(end.link)) if known is None else known
