"""What the source asks of a database, whichever driver reaches it."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Literal

from steadysync.contract import ColumnType, ConnectorError, Effect, Json, Link, Table, Unavailable
from steadysync.contract.rows import Column, values_of
from steadysync_connectors.sql.options import SqlOptions

if TYPE_CHECKING:
    from steadysync_connectors.sql.statements import Select

Row = Sequence[Any]
ReadAs = Literal["double", "text"]


class Incomparable(ConnectorError):
    """The database will not compare a column with a value: a Latin-1 column with an emoji, say."""


@dataclass(frozen=True, slots=True)
class Field:
    """A column, and how its values become JSON."""

    name: str
    type: ColumnType | None
    """None if the driver does not say."""
    convert: Callable[[Sequence[Any]], Column] | None = None
    is_long: bool = True
    """Whether one value can take megabytes."""
    read_as: ReadAs | None = None
    """MySQL would round a single to six digits, and DuckDB's driver would change times and the numbers in JSON."""

    def column(self, given: Sequence[Any]) -> Column:
        return self.convert(given) if self.convert and given else given

    def values(self, given: Sequence[Any]) -> Sequence[Json]:
        return values_of(self.column(given))


@dataclass(frozen=True, slots=True)
class Clock:
    now: datetime
    zone: tzinfo = UTC
    """That of times which have none."""
    oldest_open: timedelta = timedelta(0)
    """The age of the oldest transaction that has written and not ended, where the server tells."""


class Session(ABC):
    """One connection that only reads. It runs one statement at a time."""

    @abstractmethod
    async def describe(self, options: SqlOptions) -> list[Field]:
        """The columns, without reading a row."""

    @abstractmethod
    async def execute(self, statement: "Select") -> None: ...

    @abstractmethod
    async def rows(self, count: int) -> Sequence[Row]:
        """The statement's next rows. There are none only once the database has said that it has sent them all."""

    @abstractmethod
    async def tables(self) -> list[Table]: ...

    async def clock(self) -> Clock:
        return Clock(datetime.now(UTC))


class Database(ABC):
    """One for a connection in each process. It keeps no idle connection, so a file is never left locked."""

    name: str
    is_metered = False
    """Whether each query may cost money."""
    is_typed = True
    """Whether a column's values all have its type."""
    has_blank_times = False
    """Whether a time can be blank without being null: the zero date, or empty text."""

    def __init__(self, max_connections: int) -> None:
        self._connections = asyncio.Semaphore(max_connections)
        # One is kept for look-ups, which a run may need while its own stream is open.
        self._streams = asyncio.Semaphore(max_connections - 1)

    @contextlib.asynccontextmanager
    async def session(self, link: Link, *, streams: bool = False) -> AsyncIterator[Session]:
        """Leaving it ends the statement that is under way."""
        async with self._streams if streams else contextlib.nullcontext(), self._connections, self._open(link) as one:
            yield one

    @abstractmethod
    def _open(self, link: Link) -> AbstractAsyncContextManager[Session]: ...

    async def close(self) -> None:  # noqa: B027 - Most have nothing to close.
        pass


def timed_out(name: str, link: Link) -> Unavailable:
    detail = f"{name} did not answer within {link.timeout_s:g} s. For a slow query, raise the source's request_timeout."
    return Unavailable(detail, effect=Effect.NONE)
