"""A destination takes a batch and gives a verdict on each record. Retrying and splitting are the engine's."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

import msgspec

from steadysync.contract.connection import ConnectionSettings, Link, Problem
from steadysync.jsonvalue import Json, Record, decode
from steadysync.model import Model


class DestinationOptions(Model):
    @classmethod
    def for_table(cls, schema: str, name: str, key: Sequence[str]) -> Record:
        """The options that `steadysync discover` writes for the copy of a table. `schema` may be empty."""
        return {}

    @classmethod
    def for_column(cls, name: str) -> str:
        """What such a copy calls a column. If any gets another name, `steadysync discover` writes a mapping."""
        return name

    def target(self) -> str:
        """Everything in the options that decides what arrives, and where. Another value sends every record again."""
        return ""

    def collection(self) -> str:
        """The part of `target` that says where records are kept: a table, say. Another value starts an empty ledger.

        While it stays the same, pending deletes and memos outlive a change of `target`.
        """
        return self.target()

    def takes_acceptance_as_final(self) -> bool:
        """If so, publishing clears what earlier runs left in `Verdicts.unconfirmed`."""
        return False


Identity = str | tuple[str, str]
"""A name for an object at a destination, or the name of its collection and its id there."""

S = TypeVar("S", bound=ConnectionSettings)
Options = TypeVar("Options", bound=DestinationOptions)


class Delivery(msgspec.Struct, gc=False):
    key: str
    delivery_key: str
    """The same each time that this version of this record is sent."""
    revision: int
    """Rises with each version of the record."""
    op: Literal["upsert", "delete"]
    payload: bytes
    """The mapped record as JSON; `null` for a delete."""
    memo: Json = None
    """What the destination asked to have kept when it last confirmed this record."""
    in_doubt: bool = False
    """An earlier request for this record may have been applied since that memo, or may still be."""
    may_still_land: bool = False
    """Only with `Traits.creates`: a request for this record was abandoned less than a request timeout ago."""
    is_unanswered: bool = False
    """An earlier run's request for this record got no answer, and nobody has asked for a resend or a reset since."""
    is_unchanged: bool = False
    """This payload was sent before, and nobody has asked for a resend or a reset: it is part of a repair, say."""

    @property
    def data(self) -> Record:
        """The payload, parsed anew on each use."""
        record: Record = decode(self.payload)
        return record


@dataclass(slots=True)
class Verdicts:
    """Each record of the batch that is not in `rejected` is confirmed."""

    rejected: dict[str, str] = field(default_factory=dict)
    """Reasons, by record key."""
    memos: dict[str, Json] = field(default_factory=dict)
    """By record key: small values to keep, encrypted, for the next delivery. A record left out keeps its memo."""
    conflicts: set[str] = field(default_factory=set)
    """Keys in `rejected` that may pass once other records have been written, as with a foreign key."""
    unconfirmed: set[str] = field(default_factory=set)
    """Keys that it accepted without saying that it applied them. They are not sent again, but the sync shows them."""


@dataclass(frozen=True, slots=True)
class Job:
    """The destination has taken the batch, and works on it in its own time."""

    state: Json
    """What `follow` needs. It is stored with the batch, so that any runner can follow the job up."""
    wait_s: float
    """How long to wait before asking."""


@dataclass(frozen=True, slots=True)
class Overwritten:
    """Delivered records whose object shows the values of another record, which has left it since."""

    has: Callable[[str], bool]
    """Whether the record with this key is among them."""
    forget: Callable[[], Awaitable[None]]
    """Called once the engine has stored that they must be sent again."""


@dataclass(frozen=True, slots=True)
class Traits:
    repeat_is_safe: bool = True
    """Whether it upserts or honours the delivery key. If not, `at_most_once` is the default."""
    deletes: bool = False
    batch_size: int = 500
    """The default; a sync may set another, up to `max_batch_size`."""
    max_batch_size: int = 50_000
    max_batch_bytes: int = 4 * 1024 * 1024
    concurrency: int = 4
    linger_s: float = 0.2
    """How long a batch that is not full waits for the source to bring more."""
    has_identities: bool = False
    """Whether two records can stand for one object at the destination. If so, it must implement `identity`."""
    keyed_in: str | None = None
    """A collection, if every record's identity is `(keyed_in, key)`. The engine then stores nothing more for it."""
    creates: bool = False
    """Whether it makes an object for a new record, and updates that later. The engine then drops a record's memo once
    another record of the sync has been written to the same identity: an emptied destination may use an id again."""


class Destination(ABC, Generic[S, Options]):
    """Made for one attempt. `send` is called for several batches at once, never with one key in two of them."""

    def __init__(self, settings: S, options: Options, link: Link) -> None:
        self.settings = settings
        self.options = options
        self.link = link

    @property
    def traits(self) -> Traits:
        return Traits()

    def batch_of(self, waiting: int) -> int:
        """How many of the `waiting` records, a full batch at most, go into the next request."""
        return waiting

    def identity(self, key: str, memo: Json) -> Identity | None:
        """The destination's own name for the object that a delete of this record would remove, or None if unknown.

        The engine sends no delete while a live record, of any sync of the workspace, has the same identity at the same
        location and account. So the name must not depend on the sync.
        """
        return None

    def updates_in_place(self, memo: Json) -> bool:
        """Whether sending a delivered record again, with this memo, changes the object that it made and adds none."""
        return self.traits.repeat_is_safe

    def creates_blindly(self, memo: Json) -> bool:
        """Whether a record with this memo gets a new object with no look for an earlier one.

        While such a record is in doubt, its next version is parked and not sent.
        """
        return False

    @abstractmethod
    async def send(self, batch: Sequence[Delivery]) -> Verdicts | Job:
        """Deliver the batch, or raise a `ConnectorError` whose `effect` says what may have been applied."""

    async def follow(self, job: Job, batch: Sequence[Delivery]) -> Verdicts | Job | None:
        """The job's verdicts, the job again while it lasts, or None if it ended without any: the batch is in doubt."""
        raise NotImplementedError("A destination that returns jobs must follow them.")

    async def overwritten(self) -> Overwritten | None:
        """For a destination that spares shared objects by itself, without `identity`.

        It is asked at the end of each run that has sent something, and of each reconciliation.
        """
        return None

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        """Say, when a sync is published, what it could not deliver.

        `fields` is the mapping (empty if records pass as they are), and `sample` a few mapped records.
        """
        return []

    async def prepare(self, fields: Record, sample: Sequence[Record]) -> None:
        """Fix the problems that `check` called fixable."""
        raise NotImplementedError("A destination that reports fixable problems must implement `prepare`.")
