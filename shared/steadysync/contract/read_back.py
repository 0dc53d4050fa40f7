"""Reads a destination back, so that a verification can hold it against what was sent. It writes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol

from steadysync.contract.connection import Link
from steadysync.contract.destination import Delivery, Identity, Options, S
from steadysync.contract.same_value import differing_fields
from steadysync.jsonvalue import Json, Record


@dataclass(frozen=True, slots=True)
class Mismatch:
    fields: Mapping[str, tuple[Json, Json]] | None
    """By field that differs: what was sent, and what the destination holds. None if it lacks the record."""
    can_repair: bool = True
    """False if sending the record again could do harm, such as lifting an opt-out."""
    later_writers: Collection[str] = ()
    """The `Link.sync_id` of each sync that has since written the same object, for another record."""


MISSING = Mismatch(None)


@dataclass(frozen=True, slots=True)
class Listed:
    """A record of the destination. It is extra unless its `key` or its `identity` is a delivered record's."""

    name: str
    """What a person would look it up by there."""
    record: Record
    key: str | None = None
    identity: Identity | None = None
    """As `Destination.identity` gives it."""


@dataclass(frozen=True, slots=True)
class Listing:
    records: Sequence[Listed]
    """Those that are known to be ours may be left out."""
    position: Json = None
    """Where the next page starts; None after the last. It must survive JSON."""


class KnownKeys(Protocol):
    """The sync's ledger, for a destination that keeps track of the sync's records too, and does not forget any."""

    @property
    def fewest(self) -> int:
        """It has at least this many."""

    async def each(self, take: Callable[[Collection[str]], None]) -> bool:
        """Give `take` the keys of the records that are delivered or in flight. False if it does not have them all.

        It can repeat a key, or miss one, that a run moves meanwhile.
        """


class ReadBack(ABC, Generic[S, Options]):
    """Made for one look at the destination, so it may keep what it has read. A second look gets a new one."""

    batch_size: ClassVar[int] = 500
    concurrency: ClassVar[int] = 1
    settle_s: ClassVar[float] = 5
    """How long a confirmed write may take to show. The second look waits this long."""
    lists_exactly: ClassVar[bool] = False
    """Whether `listing` gives only records that are certain to be extra. They then need no second look."""
    known_keys: KnownKeys | None = None
    """A verification sets it."""

    def __init__(self, settings: S, options: Options, link: Link, ignored: frozenset[str] = frozenset()) -> None:
        self.settings = settings
        self.options = options
        self.link = link
        self.ignored = ignored
        """The fields that are not to be compared."""

    @classmethod
    def supports(cls, options: Options) -> bool:
        """Whether a destination with these options can be read."""
        return True

    @abstractmethod
    async def read(self, batch: Sequence[Delivery]) -> Mapping[str, Record]:
        """By key, what the destination holds of these records, under the payloads' field names.

        Leave a record out only if the destination has shown that it lacks it. A `delivery_key` is empty here.
        """

    async def compare(self, batch: Sequence[Delivery]) -> Mapping[str, Mismatch]:
        """By key, the records that the destination does not hold as they were sent."""
        return mismatches(batch, await self.read(batch), self.ignored)

    async def listing(self, position: Json) -> Listing | None:
        """A page of all that the destination holds, from `position` (None: the start). None if it cannot be listed."""
        return None

    def close(self) -> None:
        """Give back what was kept of `link.memory`."""


def mismatches(batch: Sequence[Delivery], held: Mapping[str, Record], ignored: frozenset[str]) -> dict[str, Mismatch]:
    found = {}
    for sent in batch:
        if sent.key not in held:
            found[sent.key] = MISSING
        elif fields := differing_fields(sent.data, held[sent.key], ignored):
            found[sent.key] = Mismatch(fields)
    return found
