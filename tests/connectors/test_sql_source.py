"""The `sql` source, against MariaDB, SQLite and DuckDB."""

import contextlib
import sqlite3
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pytest

from steadysync.contract import ConnectorError, Reading, Span, Unauthorized, Unavailable
from steadysync.sync.mapper import Mapper
from steadysync.testing import SourceContract, open_link, read_pass
from steadysync_connectors import sql
from steadysync_connectors.sql import SqlOptions, SqlSettings, SqlSource
from tests.expressions.test_columns import plan_of
from tests.harness import wait_until
from tests.harness.certificates import loopback_certificate
from tests.harness.mariadb import MariaDB

FULL = Span(full=True)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return loopback_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory, certificate):
    folder = tmp_path_factory.mktemp("mariadb")
    (folder / "key.pem").write_bytes(certificate.key_pem)
    tls = [f"--ssl-cert={certificate.file}", f"--ssl-key={folder / 'key.pem'}"]
    with MariaDB(folder, *tls, "--default-time-zone=+05:00") as server:
        yield server


@pytest.fixture
def db(mariadb):
    with mariadb.database() as made:
        yield made


@pytest.fixture
def make(link, monkeypatch):
    monkeypatch.setenv("STEADYSYNC_SQL_DIALECTS", "sqlite,duckdb")

    def source(url, **options):
        options = {"key": "id", **({} if "query" in options else {"table": "t"}), **options}
        return lambda: SqlSource(SqlSettings(url=url), SqlOptions(**options), link)

    return source


def in_file(kind, path, *statements):
    with contextlib.closing(sqlite3.connect(path) if kind == "sqlite" else duckdb.connect(path)) as file:
        for statement in statements:
            file.execute(statement)
        file.commit()
    return f"{kind}:///{path}"


def by_key(page):
    return dict(zip(page.keys, page.records, strict=True))


class TestMariaDbTable(SourceContract):
    connector = sql.connector

    @pytest.fixture(autouse=True)
    def _table(self, db):
        self.db = db
        db.execute("""CREATE TABLE t (id int PRIMARY KEY, name text, email text,
                      changed timestamp(6) NOT NULL DEFAULT now(6) ON UPDATE now(6))""")

    def connection(self):
        return {"url": self.db.url}

    def options(self):
        return {"table": "t", "key": "id", "cursor": "changed"}

    def put(self, records):
        for record in records:
            self.db.execute("REPLACE INTO t (id, name, email) VALUES (%(id)s, %(name)s, %(email)s)", record)

    def remove(self, key):
        self.db.execute("DELETE FROM t WHERE id = %s", [key])


async def test_mariadb_values_keep_their_meaning(db, make):
    db.execute("SET sql_mode = ''")
    db.execute("""CREATE TABLE `a %:b` (id bigint unsigned PRIMARY KEY, d decimal(30,10), f float, g double,
        ts timestamp(3), dt datetime, zero date, t time, j json, b varbinary(9),
        bits bit(9), `50%` text CHARSET latin1, e enum('x'))""")
    db.execute(r"""INSERT INTO `a %:b` VALUES (18446744073709551615, 12345678901234567890.0123456789, 1234567.9, 0.1,
        '2026-01-01 05:00:00.25', '2026-03-29 02:30', '0000-00-00', '-100:00:01', '{"a": [1.10]}',
        0x00ff, 257, 'é', 'x')""")
    source = make(db.url, table="a %:b")
    page = await read_pass(source)
    assert by_key(page) == {
        "18446744073709551615": {
            "id": 2**64 - 1,
            "d": Decimal("12345678901234567890.0123456789"),
            "f": Decimal("1234567.9"),
            "g": Decimal("0.1"),
            "ts": "2026-01-01T00:00:00.250+00:00",
            "dt": "2026-03-29T02:30:00",
            "zero": None,
            "t": "-100:00:01",
            "j": {"a": [Decimal("1.10")]},
            "b": "\\x00ff",
            "bits": 257,
            "50%": "é",
            "e": "x",
        }
    }
    types = "decimal decimal float float instant timestamp date text json binary integer text text"
    assert [column.type for column in await source().columns()] == types.split()
    for key in ("id", "d", "ts", "dt", "b", "50%", ["bits", "e"]):
        keyed = make(db.url, table="a %:b", key=key)
        keys = (await read_pass(keyed)).keys
        assert (await keyed().fetch([*keys, "x", "É"])).keys == keys, key


@pytest.mark.parametrize(
    ("type_", "stored", "written"),
    [
        ("decimal(8, 2)", ["-1.5", "NULL", "0"], ["-1.50", "null", "0.00"]),
        ("decimal(8, 2) ZEROFILL", ["123456", "1.5", "NULL"], ["123456.00", "1.50", "null"]),
        ("decimal(20, 10)", ["1", "0.00000001"], ["1.0000000000", "1.00E-8"]),
        ("decimal(65)", ["9" * 65, "1"], ["9" * 65, "1"]),
    ],
)
async def test_decimals_that_are_never_parsed_give_the_same_payloads(db, make, type_, stored, written):
    db.execute(f"CREATE TABLE t (id serial, d {type_})")
    db.execute(f"INSERT INTO t (d) VALUES ({'), ('.join(stored)})")
    async with Reading(make(db.url)(), FULL) as reading:
        records = (await reading.next(10)).records
    expected = [f'{{"d":{text}}}'.encode() for text in written]
    for given in (records, list(records)):
        assert Mapper(plan_of({"d": "d"}), 1000).map(given).payloads == expected


async def test_a_query_keeps_its_colons_and_percent_signs(db, make):
    page = await read_pass(make(db.url, query="SELECT 1 AS id, ':a %s 5% \\\\:b ::c' AS text -- a comment\n;"))
    assert page.records == [{"id": 1, "text": ":a %s 5% \\:b ::c"}]


@pytest.mark.parametrize("limit", [1, 2, 7])
async def test_rows_that_cannot_be_records_are_set_apart(db, make, limit):
    db.execute("CREATE TABLE t (id int, n longtext)")
    db.execute("INSERT INTO t VALUES (1, ''), (2, 'a'), (2, 'b'), (2, 'c'), (NULL, ''), (3, repeat('x', 2e6)), (4, '')")
    page = await read_pass(make(db.url), limit=limit)
    assert page.keys == ["1", "4"]
    assert sorted({row.key[:8] for row in page.unreadable}) == ["2", "3", "keyless:"]


@pytest.mark.parametrize(
    ("type_", "value", "key", "absent"),
    [
        ("varchar(9) CHARSET latin1", "'é'", "é", "😀"),
        ("date", "'2020-02-00'", "2020-02-00", "0000-01-01"),
        ("datetime", "'2020-01-01'", "2020-01-01T00:00:00", "0001-01-01T00:00:00+05:00"),
        ("bigint INVISIBLE", -(2**63), str(-(2**63)), str(2**63)),
    ],
)
async def test_a_row_is_found_by_its_key_beside_a_key_that_no_row_can_have(db, make, type_, value, key, absent):
    db.execute(f"CREATE TABLE t (id {type_}, n int)")
    db.execute(f"INSERT INTO t (id, n) VALUES ({value}, 1), (NULL, 2)")
    found = await make(db.url)().fetch([key, absent])
    assert (found.keys, found.records[0]["n"], found.unreadable) == ([key], 1, [])


async def test_null_future_and_wild_cursor_values_do_not_move_the_horizon(db, make):
    db.execute("CREATE TABLE t (id bigint, at timestamp NULL)")
    db.execute("INSERT INTO t VALUES (1, '2026-01-01 05:00'), (2, NULL), (2147483647, now() + interval 1 day)")
    at = datetime(2026, 1, 1, tzinfo=UTC)
    assert (await read_pass(make(db.url, cursor="at"))).horizon.value == at
    later = await read_pass(make(db.url, cursor="at"), Span(False, at))
    assert (later.keys, later.horizon) == (["2", "2147483647"], None)
    assert (await read_pass(make(db.url, cursor="id"), Span(False, "2"))).horizon.value == "2"
    db.execute("DELETE FROM t")
    assert (await read_pass(make(db.url, cursor="id"), Span(False, "2"))).horizon.value is None, "it has fallen"


@pytest.mark.parametrize("type_", ["timestamp NOT NULL", "timestamp(6) NULL", "datetime", "date"])
async def test_a_row_whose_cursor_is_the_zero_date_is_read_and_the_index_still_used(db, make, type_):
    db.execute("SET sql_mode = ''")
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, name text, at {type_}, KEY (at))")
    db.execute("INSERT INTO t SELECT seq, '', IF(seq, '2020-01-01', '0000-00-00') FROM seq_0_to_2000")
    db.execute("ANALYZE TABLE t")
    before = int(db.execute("SHOW GLOBAL STATUS LIKE 'Rows_read'")[0][1])
    assert (await read_pass(make(db.url, cursor="at"), Span(False, datetime(2026, 1, 1, tzinfo=UTC)))).keys == ["0"]
    assert int(db.execute("SHOW GLOBAL STATUS LIKE 'Rows_read'")[0][1]) - before < 2000


async def test_a_row_whose_cursor_is_empty_text_is_read(make, tmp_path):
    rows = "INSERT INTO t VALUES (1, '2026-01-01'), (2, '')"
    source = make(in_file("sqlite", tmp_path / "a.db", "CREATE TABLE t (id, at datetime)", rows), cursor="at")
    assert (await read_pass(source, Span(False, "2026-01-01", state="text"))).keys == ["2"]


async def test_an_open_transaction_lengthens_the_lookback(db, mariadb, make):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    with mariadb.connect(db.name) as other:
        other.query("BEGIN")
        other.query("INSERT INTO t VALUES (2)")
        # The server refreshes this list only once nobody has read it for a tenth of a second.
        wait_until(
            lambda: db.execute("SELECT sleep(0.11)") and db.execute("SELECT 1 FROM information_schema.innodb_trx")
        )
        assert 0 < (await read_pass(make(db.url, cursor="id"))).horizon.extra_lookback.total_seconds() < 600


async def test_a_query_runs_once_and_the_server_waits_for_the_reader(db, make):
    source = make(db.url, query="SELECT seq AS id, repeat('x', 1000) AS pad FROM seq_1_to_100000")()
    running = "SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT `id`%seq_1%'"
    async with Reading(source, FULL) as reading:
        await reading.next(10)
        [(thread,)] = db.execute(running)
        for _ in range(20):
            await reading.next(10)
        assert db.execute(running) == [(thread,)]
        db.execute(f"KILL {thread}")
        with pytest.raises(Unavailable):
            while not reading.is_done:
                await reading.next(5000)


async def test_a_slow_query_times_out_and_is_ended_at_the_server(db, make, link):
    source = make(db.url, query="SELECT seq AS id, sleep(60) AS s FROM seq_1_to_2")()
    await source.fields()
    link.timeout_s = 0.5
    with pytest.raises(Unavailable, match="request_timeout"):
        await read_pass(lambda: source)
    wait_until(lambda: not db.execute("SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"))


async def test_a_query_cannot_write(db, make):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    db.execute("CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM t; RETURN 1; END")
    for query in ("DELETE FROM t", "SELECT wipe() AS id", "SELECT 1 AS id) s; DELETE FROM t; SELECT * FROM (SELECT 1"):
        with pytest.raises(ConnectorError, match="MySQL says"):
            await read_pass(make(db.url, query=query))
    assert db.execute("SELECT * FROM t") == [(1,)]


async def test_mistakes_are_named(db, make):
    db.execute("CREATE TABLE t (id int, name text)")
    for options, words in [
        ({"table": "u"}, "doesn't exist"),
        ({"key": "Id2"}, "Did you"),
        ({"cursor": "name"}, "time"),
    ]:
        with pytest.raises(ConnectorError, match=words):
            await make(db.url, **options)().check()
    async with open_link() as other:
        with pytest.raises(Unauthorized):
            await SqlSettings(url=db.url.replace("test:", "test:x")).check(other)


async def test_a_certificate_is_checked_against_the_hosts_name(db, certificate):
    async def check(url, **more):
        async with open_link() as link:
            return await SqlSettings(url=url, **more).check(link)

    trusted = {"ca_certificate": certificate.pem.decode()}
    assert await check(db.url, **trusted) == await check(f"{db.url}?ssl-mode=REQUIRED") == []
    for url, more in [(db.url.replace("127.0.0.1", "localhost"), trusted), (f"{db.url}?ssl-mode=VERIFY_CA", {})]:
        with pytest.raises(ConnectorError, match="trusted certificate"):
            await check(url, **more)


@pytest.mark.parametrize(
    "end", ["h/d?unix_socket=x", "h/d?read_default_file=x", "h/d?local_infile=1", "/d", "h", "h:x/d"]
)
def test_a_mysql_url_names_only_a_host_and_a_database(end):
    with pytest.raises(ValueError, match="url") as caught:
        SqlSettings(url=f"mysql+pymysql://user:hunter2@{end}")
    assert "hunter2" not in str(caught.value)


async def test_other_dialects_need_the_operators_word(link, tmp_path):
    with pytest.raises(ConnectorError, match="STEADYSYNC_SQL_DIALECTS"):
        await SqlSettings(url=in_file("sqlite", tmp_path / "a.db")).check(link)


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
async def test_a_file_is_read_by_cursor_and_by_key_and_discovered(make, link, tmp_path, kind):
    url = in_file(
        kind,
        tmp_path / "shop.db",
        "CREATE TABLE t (id integer PRIMARY KEY, email text, b blob, updated_at timestamp)",
        "INSERT INTO t VALUES (1, 'A@x.dk', NULL, '2026-01-01 00:00:00'), (2, NULL, NULL, '2026-01-02 00:00:00')",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    source = make(url, cursor="updated_at")
    first = await read_pass(source)
    in_file(kind, tmp_path / "shop.db", "INSERT INTO t VALUES (3, NULL, NULL, '2026-01-03 00:00:00')")
    later = await read_pass(source, Span(False, first.horizon.value, state=first.state))
    assert (first.keys, later.keys) == (["1", "2"], ["3"])
    assert (await source().fetch(["2", "9", "x"])).keys == ["2"]
    assert (await source().find("a@X.dk")).keys == ["1"]
    table, view = await SqlSettings(url=url).discover(link)
    assert (table.options, list(table.key), table.cursor, bool(view.left_out)) == ({"table": "t"}, ["id"], None, True)
    assert [column.type for column in table.columns][:3] == ["integer", "text", "binary"]
    with pytest.raises(ConnectorError):
        await read_pass(make(url, query="SELECT 1 AS id) s; DELETE FROM t; SELECT * FROM (SELECT 1"))
    assert len((await read_pass(source)).keys) == 3


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
async def test_a_missing_file_is_an_error_and_is_not_created(make, tmp_path, kind):
    with pytest.raises(ConnectorError, match="could not be opened"):
        await read_pass(make(f"{kind}:///{tmp_path}/none.db"))
    assert list(tmp_path.iterdir()) == []


async def test_sqlite_parks_broken_text_and_stops_an_endless_query(make, link, tmp_path):
    url = in_file(
        "sqlite", tmp_path / "a.db", "CREATE TABLE t (id, n)", "INSERT INTO t VALUES (1, CAST(x'ff' AS text)), ('b', 2)"
    )
    page = await read_pass(make(url))
    assert (page.keys, [row.key for row in page.unreadable]) == (["b"], ["1"])
    source = make(
        url, query="WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id FROM n) SELECT max(id) id FROM n"
    )()
    await source.fields()
    link.timeout_s = 0.2
    with pytest.raises(Unavailable, match="request_timeout"):
        await read_pass(lambda: source)


async def test_a_column_that_sqlite_loses_during_a_run_is_not_read_as_its_name(make, tmp_path):
    url = in_file("sqlite", tmp_path / "f", 'CREATE TABLE t (id int, "a`""b" text)', "INSERT INTO t VALUES (1, 'x')")
    source = make(url)()
    assert (await source.fetch(["1"])).records == [{"id": 1, 'a`"b': "x"}]
    in_file("sqlite", tmp_path / "f", 'ALTER TABLE t RENAME "a`""b" TO c')
    with pytest.raises(ConnectorError, match="could not run the query"):
        await source.fetch(["1"])


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ("'infinity'::date", "infinity"),
        ("'0044-03-15 (BC) 12:00:00'::timestamp", "0044-03-15T12:00:00 BC"),
        ("'2020-01-01 00:00:00.123456789'::timestamp_ns", "2020-01-01T00:00:00.123456789"),
        ("'2020-01-01 02:00:00.5+02'::timestamptz", "2020-01-01T00:00:00.5+00:00"),
    ],
)
async def test_duckdb_values_that_python_cannot_hold_are_read_and_found(make, value, read):
    source = make("duckdb:///:memory:", query=f"SELECT {value} AS id, INTERVAL 1 MONTH AS i, 0.1::float AS f")
    assert (await source().fetch([read])).records == [{"id": read, "i": "1 month", "f": 0.1}]


async def test_parquet_values_keep_their_meaning(make, tmp_path):
    row = """SELECT 9007199254740993 AS id, 1.10::decimal(20,2) AS d, timestamptz '2026-01-01 05:00+05' AS "at",
        {'a': [1.5::double, 'nan'::double]} AS s, '\\x00'::blob AS b, '{"x": 1}'::json AS j"""
    duckdb.connect().execute(f"COPY ({row}) TO '{tmp_path}/a.parquet'")
    source = make("duckdb:///:memory:", query=f"SELECT * FROM '{tmp_path}/a.parquet'", cursor="at")
    page = await read_pass(source)
    assert page.records == [
        {
            "id": 2**53 + 1,
            "d": Decimal("1.10"),
            "at": "2026-01-01T00:00:00+00:00",
            "s": {"a": [Decimal("1.5"), "NaN"]},
            "b": "\\x00",
            "j": {"x": 1},
        }
    ]
    assert (await read_pass(source, Span(False, page.horizon.value))).keys == []


async def test_mariadb_cursors_are_trusted_only_where_the_server_keeps_them(db, link):
    stamp = "updated_at timestamp NOT NULL DEFAULT now() ON UPDATE now()"
    db.execute(f"CREATE TABLE kept (id int PRIMARY KEY, {stamp})")
    db.execute(
        "CREATE TABLE by_hand (a int NOT NULL, b int NOT NULL, UNIQUE (b, a), updated_at datetime DEFAULT now())"
    )
    db.execute(f"CREATE TABLE child (id int PRIMARY KEY, {stamp}, p int REFERENCES kept (id) ON DELETE SET NULL)")
    db.execute("CREATE TABLE log (line int UNIQUE)")
    found = {table.name: (table.key, table.cursor) for table in await SqlSettings(url=db.url).discover(link)}
    assert found == {
        "kept": (["id"], "updated_at"),
        "by_hand": (["b", "a"], None),
        "child": (["id"], None),
        "log": ([], None),
    }
