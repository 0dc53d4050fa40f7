"""Records on their way: the page that they came on, the queue that they wait in, and the batch that they leave in."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from steadysync.contract import Delivery, Job
from steadysync.formats.ledger import Entry
from steadysync.ledger.rules import ParkedMark, Rules
from steadysync.memory import Hold
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.state.parking import ParkReason


@dataclass(slots=True)
class Change:
    """What is special about a record that is sent. A plain new or changed record has none of this."""

    old: Entry | None = None
    mark: ParkedMark | None = None
    revision: int = 0
    """0 for its batch's."""
    is_outdated: bool = False
    is_unanswered: bool = False
    is_requested: bool = False
    is_salvage: bool = False
    """Only a part of it is sent, and it stays parked."""
    is_read: bool = True
    """False for the delete of a record that no pass has counted as read for it."""


@dataclass(slots=True, eq=False)
class OpenPage:
    """The cursor passes it once it has no unsettled record, and has none that there was no room to park."""

    mapped: MappedPage | None
    rules: Rules
    holds: list[Hold] = field(default_factory=list)
    on_done: list[Callable[[], None]] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)
    """The keys that are neither confirmed nor parked yet."""
    is_stuck: bool = False
    missed: set[str] = field(default_factory=set)
    """The keys whose change the cursor could not have seen."""
    unchanged: int = 0
    filtered: int = 0


@dataclass(slots=True)
class Outgoing:
    """Records to send, as columns."""

    keys: list[str] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)
    since: float = 0
    """When the oldest of them began to wait."""

    def __len__(self) -> int:
        return len(self.keys)

    def append(self, key: str, digest: bytes, payload: bytes, change: Change) -> None:
        self.keys.append(key)
        self.digests.append(digest)
        self.payloads.append(payload)
        self.changes[key] = change

    def extend(self, more: "Outgoing") -> None:
        if not self.keys:
            self.since = time.monotonic()
        self.keys += more.keys
        self.digests += more.digests
        self.payloads += more.payloads
        self.changes |= more.changes

    def pick(self, keys: set[str]) -> "Outgoing":
        """Take out those of these records that are here."""
        picked, rest = Outgoing(), Outgoing()
        if keys.isdisjoint(self.keys):
            return picked
        for key, digest, payload in zip(self.keys, self.digests, self.payloads, strict=True):
            part = picked if key in keys else rest
            part.keys.append(key)
            part.digests.append(digest)
            part.payloads.append(payload)
        picked.changes = {key: self.changes.pop(key) for key in picked.keys if key in self.changes}
        self.keys, self.digests, self.payloads = rest.keys, rest.digests, rest.payloads
        return picked

    def take(self, count: int, most_bytes: int) -> "Outgoing":
        """The first records: one at least."""
        count = max(count, 1)
        while count > 1 and (total := sum(map(len, self.payloads[:count]))) > most_bytes:
            count = max(count * most_bytes // total, 1)
        taken = Outgoing(self.keys[:count], self.digests[:count], self.payloads[:count])
        del self.keys[:count], self.digests[:count], self.payloads[:count]
        if self.changes:
            taken.changes = {key: self.changes.pop(key) for key in taken.keys if key in self.changes}
        self.since = time.monotonic()
        return taken


@dataclass(slots=True)
class Followed:
    job: Job
    deliveries: Sequence[Delivery]
    since: float
    failed_attempts: int = 0


@dataclass(slots=True, eq=False)
class Batch:
    revision: int
    records: Outgoing
    deliveries: Sequence[Delivery]
    once: bool
    confirmed: list[str] = field(default_factory=list)
    refused: dict[str, ParkReason] = field(default_factory=dict)
    memos: dict[str, bytes] = field(default_factory=dict)
    may_have_landed: dict[str, float] = field(default_factory=dict)
    """The keys of requests that failed, each with the time until which one may still land, or 0."""
    unconfirmed: int = 0
    """Of `confirmed`: those that the destination only accepted."""
    followed: Followed | None = None
    """The destination's job, while it has one."""

    def lands_by(self, key: str) -> float:
        """Until when an abandoned request for the record may land, whichever attempt made it."""
        change = self.records.changes.get(key)
        return max(self.may_have_landed.get(key, 0), change.old.hold_until if change and change.old else 0)

    @property
    def is_plainly_confirmed(self) -> bool:
        is_special = self.records.changes or self.memos or self.may_have_landed
        return len(self.confirmed) == len(self.deliveries) and not is_special
