"""MySQL and MariaDB, through asyncmy: it parses rows ten times as fast as PyMySQL, and needs no thread.

It has no public way to stop reading a socket, to turn off multiple statements or to give a column's flags. So three
private attributes are used here, and its version is capped.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import asyncmy
from asyncmy.constants import CLIENT
from asyncmy.cursors import SSCursor
from asyncmy.errors import MySQLError
from sqlalchemy.dialects.mysql import asyncmy as dialects

from steadysync.contract import ConnectorError, Effect, Link, Table, Unauthorized, Unavailable
from steadysync_connectors.postgres.sql import table_parts
from steadysync_connectors.postgres.url import is_public
from steadysync_connectors.sql import mysql_catalog, mysql_types, statements
from steadysync_connectors.sql.database import Clock, Database, Field, Incomparable, Row, Session, timed_out
from steadysync_connectors.sql.options import SqlOptions
from steadysync_connectors.sql.url import MySqlUrl

_Connection: Any = asyncmy.Connection
"""Its stub lacks most of its attributes."""

_DIALECT = dialects.MySQLDialect_asyncmy(paramstyle="format")
_KILL_S, _NO_TLS_S = 2, 600
_RECEIVE_BYTES = 256 * 1024
"""The driver turns all that has arrived into rows at once, which take ten times the room."""
# The server must wait for a slow destination, and must not cut a result short.
_SETTINGS = "SET time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615"
_IDENTITY = "SELECT CONNECTION_ID(), @@hostname, @@port"
_OLDEST_WRITER = """SELECT TIMESTAMPDIFF(SECOND, MIN(trx_started), CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) + 1
    FROM information_schema.innodb_trx WHERE trx_rows_modified > 0"""
_REFUSED_LOGIN = (1044, 1045, 1130, 1251, 1698, 1820, 1862, 3118, 4151)
_DENIED = (1142, 1143, 1227, 1370)
_PASSING = (1021, 1037, 1040, 1041, 1053, 1129, 1203, 1205, 1213, 1226, 1317, 1412, 1927, 1969, 3024, 4031)
_OF_COLLATIONS = (1267, 1270, 1271, 3854, 3988)
_OF_THE_CLIENT = range(2000, 3000)
_ABOUT_THE_STATEMENT = (1049, 1052, 1054, 1060, 1064, 1146, 1305, 1356, 1792, 3159)


class _NamedContext(ssl.SSLContext):
    """The driver is given the address that the guard passed, but a certificate is made out to the host's name."""

    host = ""

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
        return super().wrap_bio(incoming, outgoing, server_hostname=self.host)


class MySql(Database):
    name = "MySQL"
    has_blank_times = True

    def __init__(self, url: MySqlUrl, ca_certificate: str | None, max_connections: int) -> None:
        super().__init__(max_connections)
        self._url, self._ca_certificate = url, ca_certificate
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lacks_tls_until = 0.0
        """Each try at TLS costs such a server a connection, and a warning in its log."""

    @contextlib.asynccontextmanager
    async def _open(self, link: Link) -> AsyncIterator[Session]:
        session = _Session(await self._connect(link), link, self._url.database)
        try:
            await session.begin()
            yield session
        finally:
            await session.end()
            if session.is_busy and session.identity:
                await self._kill(link, session.identity)

    async def _kill(self, link: Link, identity: Row) -> None:
        """The server would notice that we have gone only when it has a row to send."""
        with contextlib.suppress(ConnectorError, TimeoutError):
            async with asyncio.timeout(_KILL_S):
                other = _Session(await self._connect(link), link, self._url.database)
                try:
                    await other.kill(identity)
                finally:
                    await other.end()

    async def _connect(self, link: Link) -> Any:
        url = self._url
        addresses = await link.guard.resolve(url.host, url.port)
        is_checked = self._ca_certificate or any(map(is_public, addresses))
        mode = url.ssl_mode or ("VERIFY_IDENTITY" if is_checked else "PREFERRED")
        mode = "DISABLED" if mode == "PREFERRED" and time.monotonic() < self._lacks_tls_until else mode
        for address in addresses[:-1]:
            with contextlib.suppress(Unavailable):
                return await self._log_in(address, mode, link.timeout_s / len(addresses))
        return await self._log_in(addresses[-1], mode, link.timeout_s / len(addresses))

    async def _log_in(self, address: str, mode: str, timeout_s: float) -> Any:
        url, server = self._url, f"MySQL at {self._url.host}:{self._url.port}"
        connection = _Connection(
            host=address,
            port=url.port,
            user=url.user,
            password=url.password.encode(),
            database=url.database,
            conv=mysql_types.CONVERSIONS,
            autocommit=None,
            ssl=None if mode == "DISABLED" else self._context(mode),
            allow_public_key_retrieval=True,
        )
        connection._client_flag &= ~CLIENT.MULTI_STATEMENTS
        try:
            async with asyncio.timeout(timeout_s):
                await connection.connect()
        except BaseException as error:
            connection.close()
            if not isinstance(error, Exception):
                raise
            has_greeted = hasattr(connection, "server_capabilities")
            lacks_tls = has_greeted and mode != "DISABLED" and not connection.server_capabilities & CLIENT.SSL
            self._lacks_tls_until = time.monotonic() + _NO_TLS_S if lacks_tls else 0
            if lacks_tls and mode == "PREFERRED":
                return await self._log_in(address, "DISABLED", timeout_s)
            if lacks_tls or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConnectorError(_untrusted(server, mode), private_detail=str(error)) from None
            raise _login_error(error, server, url) from None
        return connection

    def _context(self, mode: str) -> ssl.SSLContext:
        if mode not in self._contexts:
            context = self._contexts[mode] = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
            context.host, context.check_hostname = self._url.host, mode == "VERIFY_IDENTITY"
            if not mode.startswith("VERIFY"):
                context.verify_mode = ssl.CERT_NONE
            elif self._ca_certificate:
                context.load_verify_locations(cadata=self._ca_certificate)
            else:
                context.load_default_certs()
        return self._contexts[mode]


class _Session(Session):
    def __init__(self, connection: Any, link: Link, database: str) -> None:
        self.is_busy = False
        """Whether the server may still be working on a statement."""
        self.identity: Row = ()
        """The connection's id, and which server it is on."""
        self._connection, self._link, self._database = connection, link, database
        self._cursor = connection.cursor(SSCursor)

    async def begin(self) -> None:
        if transport := self._connection._transport:
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BYTES)
        await self._all(_SETTINGS)
        await self._all("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        [self.identity] = await self._all(_IDENTITY)

    async def end(self) -> None:
        with contextlib.closing(self._connection), contextlib.suppress(MySQLError, OSError):
            if not self.is_busy:  # Without a goodbye, the server logs an aborted connection.
                async with asyncio.timeout(_KILL_S):
                    await self._connection.ensure_closed()

    async def kill(self, identity: Row) -> None:
        """Behind a load balancer this may be another server, where the same id is someone else's."""
        [own] = await self._all(_IDENTITY)
        if own[1:] == identity[1:]:
            await self._all(f"KILL QUERY {identity[0]:d}")

    async def describe(self, options: SqlOptions) -> list[Field]:
        place = [self._database, *table_parts(options.table)][-2:] if options.table else []
        invisible = await mysql_catalog.invisible_columns(self._all, *place) if place else []
        await self.execute(statements.describing(options, invisible))
        described = list(self._connection._result.fields)
        await self.rows(1)
        json_names: set[str] = set()
        if place and any(map(mysql_types.is_long_text, described)):
            json_names = await self._json_columns(*place)
        return [mysql_types.field_of(one, is_json=one.name in json_names) for one in described]

    async def execute(self, statement: statements.Select) -> None:
        compiled = statement.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
        values = [compiled.params[name] for name in compiled.positiontup or ()]
        await self._execute(str(compiled), tuple(map(_in_utc, values)))

    async def rows(self, count: int) -> Sequence[Row]:
        async with self._answering():
            rows: Sequence[Row] = await self._cursor.fetchmany(count)
        self.is_busy = len(rows) == count
        return rows

    async def clock(self) -> Clock:
        local = "CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', @@global.time_zone)"
        [(now, offset_s)] = await self._all(f"SELECT UTC_TIMESTAMP(6), TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), {local})")
        open_s = None
        with contextlib.suppress(Unauthorized):  # It takes the PROCESS privilege.
            [(open_s,)] = await self._all(_OLDEST_WRITER)
        zone = timezone(timedelta(seconds=offset_s or 0))
        return Clock(datetime.fromisoformat(now).replace(tzinfo=UTC), zone, timedelta(seconds=max(open_s or 0, 0)))

    async def tables(self) -> list[Table]:
        return await mysql_catalog.tables(self._all)

    async def _json_columns(self, schema: str, table: str) -> set[str]:
        """MariaDB's JSON is text with a check."""
        is_mariadb = "MariaDB" in self._connection.server_version
        return await mysql_catalog.json_columns(self._all, schema, table) if is_mariadb else set()

    async def _all(self, sql: str, values: tuple[object, ...] | None = None) -> list[Row]:
        await self._execute(sql, values)
        found: list[Row] = []
        while self.is_busy:
            found += await self.rows(1000)
        return found

    async def _execute(self, sql: str, values: tuple[object, ...] | None) -> None:
        self.is_busy = True
        async with self._answering():
            await self._cursor.execute(sql, values)
        self.is_busy = self._cursor.description is not None

    @contextlib.asynccontextmanager
    async def _answering(self) -> AsyncIterator[None]:
        """The socket is read only in here. Otherwise the driver would buffer the whole result."""
        transport = self._connection._transport
        try:
            if transport and not transport.is_closing():
                transport.resume_reading()
            async with asyncio.timeout(self._link.timeout_s):
                yield
        except TimeoutError:
            raise timed_out(MySql.name, self._link) from None
        except UnicodeDecodeError:
            raise ConnectorError("A text column holds bytes that are not valid UTF-8.") from None
        except (MySQLError, OSError) as error:
            self.is_busy = False
            raise _statement_error(error) from None
        if transport and not transport.is_closing():
            transport.pause_reading()


def _in_utc(value: object) -> object:
    """The driver drops an offset."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def _code_and_text(error: Exception) -> tuple[int, str]:
    """0 if the error is not the server's."""
    code = error.args[0] if isinstance(error, MySQLError) and error.args else 0
    return code if isinstance(code, int) and code not in _OF_THE_CLIENT else 0, str(
        error.args[-1] if error.args else ""
    )


def _statement_error(error: Exception) -> ConnectorError:
    code, text = _code_and_text(error)
    if code in _DENIED:
        return Unauthorized(f"MySQL says: {text[:300]}.")
    if code in _ABOUT_THE_STATEMENT:
        return ConnectorError(f"MySQL says: {text[:300]}.")
    if code in _PASSING or not code:
        detail = f"MySQL could not go on just now (error code {code})." if code else "The connection to MySQL broke."
        return Unavailable(detail, private_detail=text, effect=Effect.NONE)
    kind = Incomparable if code in _OF_COLLATIONS else ConnectorError
    return kind(f"MySQL failed with error code {code}.", private_detail=text)


def _login_error(error: Exception, server: str, url: MySqlUrl) -> ConnectorError:
    code, text = _code_and_text(error)
    if code in _REFUSED_LOGIN:
        return Unauthorized(f'{server} refused the user "{url.user}" access to "{url.database}".', private_detail=text)
    if code in _ABOUT_THE_STATEMENT:
        return _statement_error(error)
    return Unavailable(f"Could not connect to {server}.", private_detail=text, effect=Effect.NONE)


def _untrusted(server: str, mode: str) -> str:
    return (
        f"{server} does not offer the TLS, or the trusted certificate, that the connection asks for (ssl-mode={mode}). "
        "Give the server's certificate authority as ca_certificate, and use the host name that is in its certificate. "
        "Or end the URL with ?ssl-mode=REQUIRED to encrypt without checking the certificate, or with "
        "?ssl-mode=DISABLED to send the rows unencrypted."
    )
