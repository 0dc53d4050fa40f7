"""A connection's settings, and what the engine lends to a connector."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from steadysync.contract.discovery import Column, Table
from steadysync.jsonvalue import Record
from steadysync.memory import MemoryAccount
from steadysync.model import Model
from steadysync.net.guard import AddressGuard
from steadysync.net.http import Http
from steadysync.net.oauth import Grant, TokenCache
from steadysync.net.oauth_client import OAuthClient


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that a check found. It holds no credential and no record data."""

    message: str
    blocking: bool = True
    """False for a warning, which does not stop a sync from being published."""
    fixable: bool = False
    """Whether `Destination.prepare` can fix it, on `--fix`."""


@dataclass(frozen=True, slots=True)
class Rate:
    """A bucket that holds `burst` units and refills at `per_second`."""

    per_second: float
    burst: float = 1


class Budget(Protocol):
    """Rate budgets of one provider account. Everything that uses the account, in any process, spends from them."""

    async def take(self, group: str, rate: Rate, cost: float = 1) -> None:
        """Wait until the group of endpoints can afford `cost`. `rate` holds until a reply corrects it."""

    async def correct(
        self, group: str, *, rate: Rate | None = None, available: float | None = None, blocked_s: float = 0
    ) -> None:
        """Apply what a reply said: the true rate, what is left in the bucket, or how long to keep away."""


class Closeable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closeable)


class Shared(Protocol):
    def __call__(self, name: str, make: Callable[[], C], /) -> C:
        """The object (a pool, a token) that this process keeps for this connection's current settings.

        It is made on first use, and closed once no run has used the connection for a while.
        """


async def _no_peers(_mentioning: str) -> Mapping[str, Record]:
    return {}


async def _no_columns() -> Sequence[Column]:
    return ()


@dataclass(slots=True)
class Link:
    """What a connector reaches the outside world with, for one run or one check."""

    http: Http
    guard: AddressGuard
    """For other protocols than HTTP: resolve the host through it, and connect to the address that it returns."""
    budget: Budget
    shared: Shared
    sync: str
    """The name that the sync was first published under; empty while a connection is checked by itself."""
    sync_id: str
    """Stands for the sync among all workspaces, and is never used again."""
    timeout_s: float
    max_record_bytes: int
    max_reply_bytes: int
    renamed_to: str | None = None
    """The sync's name now, if it has been renamed. Build no path or id from it: nothing is sent again on a rename."""
    first_load: bool = False
    """True until the sync has finished its first pass to this destination."""
    first_target: str | None = None
    """The earliest `target()` that the sync's ledger is known to have been written under."""
    peers: Callable[[str], Awaitable[Mapping[str, Record]]] = _no_peers
    """By `sync_id`, the `destination` of each published sync to this connector that has the given text in an option."""
    deletes: bool = False
    """Whether the sync deletes records, so that a destination's check can ask for that right.

    For a source: whether it deletes those that a full pass does not list.
    """
    passes_as_is: bool = False
    """Whether the sync has no mapping, so that a destination's fields are the source's."""
    source_columns: Callable[[], Awaitable[Sequence[Column]]] = _no_columns
    """For a destination: the fields whose types are known, under their delivered names. It asks the source."""
    memory: MemoryAccount = field(default_factory=MemoryAccount)
    """Take from it before holding a lot of data. Replies to `http` are counted already."""
    notes: dict[str, int] = field(default_factory=dict)
    grant: Grant | None = None
    """The connection's stored OAuth tokens, if it has a refresh token or was connected in the console."""

    def tokens(self, client: OAuthClient) -> TokenCache:
        """The access tokens of the connection's `oauth_client()`, fetched and renewed as needed."""
        return self.shared("token", lambda: TokenCache(client, self.grant))

    def note(self, text: str, count: int = 1) -> None:
        """Have the run show the sentence `text`, for `count` more records. It holds no record data."""
        self.notes[text] = self.notes.get(text, 0) + count


class ConnectionSettings(Model, ABC):
    """A connection's entry in the configuration file, less its `type`. Each secret is a `SecretStr`."""

    @abstractmethod
    def address(self) -> str:
        """Where the credentials go, without them. A destination at another address gets every record."""

    def oauth_client(self) -> OAuthClient | None:
        """How the connection gets OAuth tokens, if it does. The engine then stores its refresh tokens."""
        return None

    def forbidden(self) -> Mapping[str, str]:
        """By field: why this installation does not allow its value. Saving the connection is then refused.

        A validator would also run in `steadysync validate`, and on stored settings, where the answer may differ.
        """
        return {}

    async def location(self, link: Link) -> str:
        """Which system the address leads to. It is asked once for each set of credentials.

        Only a destination at another location starts an empty ledger, so leave out whatever can differ between two
        addresses of one system, such as a token in a URL's query.
        """
        return self.address()

    async def account(self, link: Link) -> str:
        """Whose data the credentials open. It is asked once for each set of credentials.

        A destination with another account starts an empty ledger. Connections with the same address and account
        share their rate budgets, across workspaces too; with no account, only those with the same settings do.
        """
        return ""

    async def check(self, link: Link) -> list[Problem]:
        """Try the credentials without writing anything, and say what access is missing."""
        return []

    async def discover(self, link: Link) -> Sequence[Table] | None:
        """The tables or streams that a source could read, or None if the system cannot list them."""
        return None
