"""What a sync remembers between runs, beside its ledger. Times are the database's, in seconds since the epoch."""

from datetime import datetime
from uuid import UUID

import msgspec

from steadysync.contract import CursorValue
from steadysync.formats.ledger import Codec, Tree

KeyRange = tuple[str, str]
"""Its first and its last key."""


class Bound(msgspec.Struct, frozen=True, array_like=True):
    """A cursor value as it is stored."""

    text: str
    is_instant: bool

    @classmethod
    def of(cls, value: CursorValue) -> "Bound":
        return cls(value.isoformat(), True) if isinstance(value, datetime) else cls(value, False)

    @property
    def value(self) -> CursorValue:
        return datetime.fromisoformat(self.text) if self.is_instant else self.text


class Watermark(msgspec.Struct, array_like=True):
    """A highest cursor value, and when it was first seen."""

    bound: Bound
    at: float


class Blocked(msgspec.Struct, array_like=True):
    """A value that the cursor may pass once the source's transactions below a number have ended."""

    bound: Bound
    next_transaction: int
    since: float


class Pass(msgspec.Struct, omit_defaults=True):
    origin: UUID
    """The run that began it, or the first of that run's chain of replacements."""
    began_at: float
    lookback_s: float
    full: bool
    reconciles: bool = False
    """A full pass that also retries parked records and repairs. Every pass over a source with no cursor is full."""
    after: Bound | None = None
    until: Bound | None = None
    position: bytes = b"null"
    """The source's own, as JSON."""
    read_all: bool = False

    lag_s: float = 0
    oldest_open: int | None = None
    next_transaction: int = 0
    version: str | None = None
    """These four are from the source's `Snapshot` when the pass began."""

    first_revision: int = 0
    """Entries from this revision on were written since it began. 0 in a pass that release 0.1.0 began."""
    seen: list[KeyRange] = []
    """Ranges in which it has found every record of the ledger."""
    found_known: bool = False
    """It has found a record that the ledger had."""
    after_fall: bool = False
    """The source's highest value had fallen, so a record that has changed has gone back to an older version."""
    hit_parked_limit: bool = False
    unlisted: bool = False
    """The source ended it without listing its records."""
    answers: list[UUID] = []
    """The notices that asked for it."""
    state: bytes = b"null"
    """A streamed source's bookmark, as JSON."""
    is_resumed: bool = False
    """It broke off and went on from `state`, so it cannot show what is missing."""
    furthest: int = 0
    """The most records that one try at a stream with no positions has settled."""
    until_at: float = 0
    """When a deferred horizon gave `until`."""
    gone_meanwhile: list[int] = []
    """Hashes of the latest keys that a read by key has found gone since it began. The ledger forgets a deleted one."""


class SourceState(msgspec.Struct, omit_defaults=True):
    """The latest that the source's snapshots have shown."""

    system: str = ""
    history: str = ""
    log_position: int = 0
    behind_since: float = 0
    row_rules: str | None = None
    accepted_rules: str | None = ""
    """The rules that a publication or a confirmation has accepted. None accepts those that the next read shows."""
    fields: bytes = b""
    """Stands for the names of its fields, if the sync passes records as they are."""


class Cursor(msgspec.Struct, omit_defaults=True):
    reading: bytes = b""
    """Stands for source, filter and mapping. Another value starts a full pass."""
    key_option: bytes = b""
    is_rekeyed: bool = False
    """The source's `key` has changed, so the next full pass is expected to find none of the ledger's records."""
    target: bytes = b""
    """Stands for the destination's address and options. Another value makes every entry stale."""
    collection: bytes = b""
    """Stands for the destination's location and collection. Another value, or another account, empties the ledger."""
    first_target: str | None = None
    account: str = ""
    accounts: dict[bytes, str] = {}
    locations: dict[bytes, str] = {}
    """These two are by a connection's fingerprint, so that each set of credentials is asked once."""
    publication: int = 0
    once: bool = False
    """Whether the last run delivered at most once."""

    tree: Tree | None = None
    """None for a ledger in format 1."""
    doubt_below: int = 0
    """The last restore that has been given its full pass."""
    stale_below: int = 0
    """Entries with a lower revision were sent before the destination was last edited..."""
    reset_below: int = 0
    """...or before the last reset."""
    holds_until: float = 0
    """The latest `hold_until` in the ledger."""
    identities: bytes = b""
    """Stands for the options under which this ledger's rows in `holders` were made."""
    removals_checked_at: float = 0
    keyed_in: bytes = b""
    """The collection in which the ledger's keys are ids, for as long as it stands in for rows in `holders`."""
    longest_write_s: float = 0
    timed_from: int = 0
    """No write under this revision or a later one ended more than `longest_write_s` after it was reserved."""

    after: Bound | None = None
    """Where the next incremental pass starts."""
    watermarks: list[Watermark] = msgspec.field(default_factory=list, name="sightings")
    """Values that rows may still appear behind, oldest first."""
    blocked: Blocked | None = None
    highest: Bound | None = None
    version: str | None = None
    """These two are from the start of the last pass that ended."""
    source: SourceState = msgspec.field(default_factory=SourceState)
    current: Pass | None = None
    needs_full_pass: bool = True
    first_load: bool = True
    full_passes: int = 0
    reconciled_at: float = 0
    full_pass_s: float = 0
    found_none: bool = False
    """The last full pass found none of the ledger's records."""
    round: int = 0
    """Parked records of an earlier round are tried again."""
    recent_deletes: list[tuple[float, int]] = []
    """When changes have caused deletes, and how many."""
    deletes_await_pass: int = 0
    """Changes cause no deletes until the full pass with this number has ended."""
    source_state: bytes = b"null"
    """A streamed source's bookmark at the end of the last pass, as JSON."""

    @property
    def has_source_state(self) -> bool:
        return self.source_state != b"null"

    def start_over(self) -> None:
        """Forget how far the source has been read."""
        self.after = self.blocked = self.highest = self.version = self.current = None
        self.watermarks, self.needs_full_pass, self.source_state = [], True, b"null"


class FormerDestination(msgspec.Struct, array_like=True):
    """What a cursor of release 0.1.0 lacks, for as long as it has this `target`."""

    target: bytes
    collection: bytes
    first_target: str


_decode = msgspec.msgpack.Decoder(Cursor).decode


def open_cursor(codec: Codec, sealed: bytes | None, former_destination: bytes | None = None) -> Cursor:
    cursor = _decode(codec.keyring.unseal(sealed)) if sealed else Cursor(tree=Tree())
    if former_destination and not cursor.collection:
        former = msgspec.msgpack.decode(codec.keyring.unseal(former_destination), type=FormerDestination)
        if former.target == cursor.target:
            cursor.collection, cursor.first_target = former.collection, former.first_target
    return cursor
