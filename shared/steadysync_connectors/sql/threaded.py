"""Any dialect that the operator allows, through its own SQLAlchemy driver. Each connection has a thread to block."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import sqlalchemy as sa

from steadysync.contract import ConnectorError, Effect, Link, Table, Unavailable
from steadysync_connectors.sql import statements
from steadysync_connectors.sql.database import Database, Field, Row, Session, timed_out
from steadysync_connectors.sql.dialects import DIALECTS, Dialect
from steadysync_connectors.sql.options import SqlOptions
from steadysync_connectors.sql.url import dialect_of, without_secrets

T = TypeVar("T")

_CLOSING_S = 2


class Threaded(Database):
    def __init__(self, url: str, max_connections: int) -> None:
        super().__init__(max_connections)
        self.url, self.dialect = url, DIALECTS.get(dialect_of(url), Dialect)()
        self.name, self.is_metered, self.is_typed = self.dialect.name, self.dialect.is_metered, self.dialect.is_typed
        self.has_blank_times = not self.is_typed
        self._engine: sa.Engine | None = None

    def connect(self) -> sa.Connection:
        if self._engine is None:
            try:
                self._engine = self.dialect.engine(sa.make_url(self.url))
            except (ImportError, sa.exc.NoSuchModuleError):
                detail = f'The driver for "{dialect_of(self.url)}" is not installed. The operator can install it.'
                raise ConnectorError(detail) from None
            except (sa.exc.ArgumentError, ValueError):
                raise ConnectorError("SQLAlchemy cannot read the connection's URL.") from None
        return self._engine.connect()

    @contextlib.asynccontextmanager
    async def _open(self, link: Link) -> AsyncIterator[Session]:
        session = _Session(self, link)
        try:
            await session.begin()
            yield session
        finally:
            await session.end()


class _Session(Session):
    """It never commits."""

    _connection: sa.Connection
    _result: sa.CursorResult[Any]

    def __init__(self, database: Threaded, link: Link) -> None:
        self._database, self._dialect, self._link = database, database.dialect, link
        self._thread = ThreadPoolExecutor(1, "sql")
        self._stack = contextlib.ExitStack()
        self._driver: Any = None
        self._work: Future[Any] | None = None

    async def begin(self) -> None:
        def connect() -> None:
            self._connection = self._stack.enter_context(self._database.connect())
            self._driver = self._connection.connection.dbapi_connection
            self._dialect.prepare(self._connection)

        await self._call(connect, is_connecting=True)

    async def end(self) -> None:
        # A driver that cannot be interrupted finishes its statement first, and nothing waits for that.
        if self._work and self._work.running():
            with contextlib.suppress(Exception):
                self._dialect.interrupt(self._driver)
        closed = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        with contextlib.suppress(Exception):
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(closed)), _CLOSING_S)

    async def describe(self, options: SqlOptions) -> list[Field]:
        def describe() -> list[Field]:
            self._dialect.check(self._connection, statement := statements.describing(options))
            with self._connection.execute(statement) as result:
                description = list(result.cursor.description)
            return self._dialect.fields(self._connection, options, description)

        return await self._call(describe, is_public=True)

    async def execute(self, statement: statements.Select) -> None:
        def execute() -> None:
            result = self._connection.execute(statement, execution_options={"stream_results": True})
            self._result = self._stack.enter_context(result)

        await self._call(execute)

    async def rows(self, count: int) -> Sequence[Row]:
        return await self._call(lambda: self._result.fetchmany(count))

    async def tables(self) -> list[Table]:
        return await self._call(lambda: self._dialect.tables(self._connection), is_public=True)

    async def _call(self, work: Callable[[], T], *, is_connecting: bool = False, is_public: bool = False) -> T:
        """`is_public` says that no row is read, so that an error cannot hold record data."""
        name = self._database.name
        self._work = submitted = self._thread.submit(work)
        try:
            async with asyncio.timeout(self._link.timeout_s):
                return await asyncio.wrap_future(submitted)
        except TimeoutError:
            raise timed_out(name, self._link) from None
        except ConnectorError:
            raise
        except Exception as error:  # noqa: BLE001 - Drivers raise their own errors past SQLAlchemy too.
            text = without_secrets(str(getattr(error, "orig", None) or error), self._database.url)
            if self._dialect.may_pass(error):
                raise Unavailable(f"{name} is busy or out of reach.", private_detail=text, effect=Effect.NONE) from None
            if is_public and not self._dialect.errors_quote_data:
                raise ConnectorError(f"{name} says: {text[:300].rstrip('.')}.") from None
            detail = f"{name} could not be opened." if is_connecting else f"{name} could not run the query."
            raise ConnectorError(detail, private_detail=text) from None
