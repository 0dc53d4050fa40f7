"""One sync's requests by record, and the causes that the promise accepts for a repeat or a difference.

A pause, a cancellation and a publication are not among the causes.
"""

import json
from collections import defaultdict
from functools import cached_property

from tests.chaos.history import BATCH_SIZE, CONCURRENCY, LEASE_S, REQUEST_TIMEOUT_S, Violation

SLACK_S = 1
"""How long a request or its answer may be on the way."""
_NOTICED_WITHIN_S = 30


def overlaps(span, since, until):
    return span.at - SLACK_S <= until and since <= span.until + SLACK_S


def touches(request, span):
    return overlaps(span, request.at, request.ended_at)


def email_of(payload):
    return payload and json.loads(payload)["email"]


class Evidence:
    def __init__(self, sync, history):
        self.sync = sync
        self.history = history
        self.losses = history.losses
        self.most_reserved = 2 * CONCURRENCY * (1 if sync.destination == "http" else BATCH_SIZE)
        self.arrivals, self.applied = defaultdict(list), defaultdict(list)
        """By key: each request with its record, in the order in which they ended."""
        for request in sorted(sync.requests, key=lambda request: request.ended_at):
            for record in request.records:
                self.arrivals[record.key].append((request, record))
            for record in request.applied:
                self.applied[record.key].append((request, record))
        self._freezes = [fault for fault in history.faults if fault.kind.startswith("freeze runner")]
        way = "warehouse link" if sync.destination == "postgres" else "receiver"
        self._closures = [fault for fault in history.faults if fault.target == way]

    def payloads(self, key):
        return [version.payload for version in self.sync.versions.get(key, [])]

    def is_unanswered(self, request):
        is_late = request.ended_at - request.at > REQUEST_TIMEOUT_S - SLACK_S
        return request.status != 200 or is_late or any(touches(request, fault) for fault in self._closures)

    def met_a_freeze(self, request):
        """It was on its way as a runner froze, or left as one woke."""
        instants = (instant for fault in self._freezes for instant in (fault.at, fault.until))
        return any(request.at - SLACK_S <= instant <= request.ended_at + SLACK_S for instant in instants)

    def lost_run(self, request):
        """The run that may have sent it, and then lost its lease."""
        return next((run for run, until in self._lost_runs if run.started_at <= request.at <= until), None)

    def is_unconfirmed(self, request):
        """Whether the ledger may never have got its answer."""
        is_lost = self.lost_run(request) or any(touches(request, loss) for loss in self.losses)
        return bool(is_lost or self.is_unanswered(request) or self.met_a_freeze(request))

    def has_failed(self, record, before):
        """A batch that keeps failing steps aside, and no longer counts among those reserved."""
        tries = (request for request, sent in self.arrivals[record.key] if sent == record and request.at < before)
        return any(map(self.is_unanswered, tries))

    def lost_a_batch(self, since, until):
        """Whether a batch may have been reserved in that time and never have arrived."""
        ends = [run.finished_at for run, _ in self._lost_runs] + [one.until for one in self._freezes + self._closures]
        return any(since - SLACK_S <= end <= until + SLACK_S for end in ends)

    def was_reserved_in_a_loss(self, request, record):
        return any(overlaps(loss, record.reserved_after, request.at) for loss in self.losses)

    def erasures(self, key):
        return [action for action in self.sync.actions if action.kind == "erase" and action.key == key]

    def was_forgotten(self, request, record):
        """Whether the ledger has lost all trace of this delivery."""
        is_erased = any(record.reserved_after <= erasure.until for erasure in self.erasures(record.key))
        return is_erased or self.was_reserved_in_a_loss(request, record)

    def overrulings(self, key):
        """What overrules the ledger, oldest first. Each may have the record sent once more."""
        own = [action for action in self.sync.actions if action.kind in ("reset", "edit")] + self.erasures(key)
        losses = [] if self.sync.once else list(map(self._until_noticed, self.losses))
        return sorted(own + losses, key=lambda action: action.until)

    def _until_noticed(self, loss):
        """A run may deliver after a failover, until a service notices the loss and so ends that run."""
        ends = (run.finished_at for run in self.sync.runs if run.failure == "lease_lost" and run.finished_at)
        noticed_at = min(
            (end for end in ends if loss.until < end <= loss.until + _NOTICED_WITHIN_S), default=loss.until
        )
        return loss._replace(until=noticed_at)

    def was_reconciling(self, request):
        """A run that a failover dropped is no longer listed."""
        is_dropped = any(touches(request, loss) for loss in self.losses)
        full = (run for run in self.sync.runs if run.full and run.started_at)
        is_listed = any(run.started_at <= request.at <= (run.finished_at or request.at) + LEASE_S for run in full)
        return self.sync.reconciles or is_dropped or is_listed

    def violation(self, rule, key, detail=""):
        seen = [
            f"{request.at % 1000:.2f}-{request.ended_at % 1000:.2f} r{record.reserved_after % 1000:.4f} "
            f"{record.payload} {request.status}{'' if record in request.applied else ' unapplied'}"
            for request, record in self.arrivals.get(key, [])[-8:]
        ]
        return Violation(rule, f"{self.sync.name} key {key}: {detail} [{'; '.join(seen)}]")

    @cached_property
    def _lost_runs(self):
        """Each with the time until which its runner may have gone on sending."""
        ended = [run for run in self.sync.runs if run.started_at and run.finished_at]
        return [(run, run.finished_at + wait_s) for run in ended if (wait_s := self._sends_on_for_s(run))]

    def _sends_on_for_s(self, run):
        """None for a run that kept its lease to the end."""
        if run.failure == "stale_job_swept":
            return SLACK_S
        if run.failure != "lease_lost" and run.status != "cancelled":
            return None
        end, takeovers = run.finished_at, [one for one in self.sync.actions if one.kind in ("reset", "erase")]
        is_restored = any(loss.at <= end <= loss.until + _NOTICED_WITHIN_S for loss in self.losses)
        if is_restored or any(overlaps(action, end, end) for action in takeovers):
            return LEASE_S + SLACK_S
        # A run that is swept while it is being cancelled shows only as cancelled.
        fatal = (fault for fault in self.history.faults if "runner" in fault.target or fault.target == "postgres")
        is_swept = run.status == "cancelled" and any(overlaps(fault, run.started_at, end) for fault in fatal)
        return SLACK_S if is_swept else None
