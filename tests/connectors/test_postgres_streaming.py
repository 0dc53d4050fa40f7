"""Where no index serves paging, the rows come from one query."""

import pytest

from steadysync.contract import Page, Reading, Span, Unavailable
from steadysync.testing import read_pass

FULL = Span(full=True)
SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
HOLDERS = f"{SESSIONS} AND state = 'idle in transaction'"


async def in_one_go(source, span=FULL, limit=10):
    whole = Page([], [])
    async with Reading(source, span) as reading:
        while not reading.is_done:
            whole.extend(await reading.next(limit))
    return whole


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, counted(n) AS n FROM t",
        "SELECT id, sum(counted(n)) AS n FROM t GROUP BY id",
        "SELECT id, sum(counted(n)) OVER (ORDER BY id) AS n FROM indexed",
    ],
)
async def test_the_work_grows_no_faster_than_the_rows(sql, source, query):
    sql("""CREATE TABLE t AS SELECT id, 1 AS n FROM generate_series(1, 500) id ORDER BY md5(id::text);
           CREATE TABLE indexed AS TABLE t; CREATE INDEX ON indexed (id);
           CREATE FUNCTION counted(n int) RETURNS int LANGUAGE sql AS 'SELECT n'""")
    made, statements = source(query=query), []
    read = made._pool.read

    async def counting(link, text, **more):
        statements.append(text)
        return await read(link, text, **more)

    made._pool.read = counting
    assert (await in_one_go(made)).keys == [str(id_) for id_ in range(1, 501)]
    assert len(statements) < 15, "fifty pages"


@pytest.mark.parametrize(("cursor", "keyless", "runs"), [(None, 0, 1), ("n", 0, 2), (None, 1, 2)])
async def test_a_full_pass_runs_a_grouped_query_once_for_its_rows(sql, source, cursor, keyless, runs):
    sql(f"CREATE TABLE t AS SELECT nullif(id, 0) AS id FROM generate_series({1 - keyless}, 60) id")
    made = source(query="SELECT id, count(*) AS n FROM t GROUP BY id", cursor=cursor)
    if cursor:
        made.expect(FULL, 10, None)
        await made.horizon()
    page = await in_one_go(made, limit=1000)
    # A session reports its scans when it ends.
    sql(f"SELECT pg_terminate_backend(pid, 5000) FROM ({SESSIONS} AND pid <> pg_backend_pid()) s")
    [(scans,)] = sql("SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 't'")
    assert (page.keys, len(page.unreadable), scans) == ([str(id_) for id_ in range(1, 61)], keyless, runs)


async def test_a_sample_of_a_query_opens_no_stream(sql, source):
    sql("CREATE TABLE t AS SELECT id FROM generate_series(1, 200) id")
    made = source(query="SELECT id FROM t GROUP BY id")
    await made.check()
    async with Reading(made, FULL) as reading:
        assert (len((await reading.next(100)).keys), sql(HOLDERS).fetchall()) == (100, [])


@pytest.mark.parametrize("full", [True, False])
async def test_a_stream_gives_what_paging_gives(sql, source, full):
    sql("""CREATE TABLE t AS SELECT nullif(mod(n, 90), 50) AS id, 'é' || mod(n, 2) AS part, nullif(mod(n, 7), 3) AS at,
               CASE WHEN n = 60 THEN repeat('x', 1100000) ELSE n::text END AS body FROM generate_series(1, 100) n""")

    def make():
        return source(key=["id", "part"], cursor="at")

    span = FULL if full else Span(False, "0", "6")
    paged, streamed = await read_pass(make, span), await in_one_go(make(), span)
    assert (streamed.keys, list(streamed.records)) == (paged.keys, paged.records)
    assert set(streamed.unreadable) == set(paged.unreadable) != set()
    whole = await in_one_go(source(query="TABLE t", key=["id", "part"], cursor="at"), span, limit=1000)
    assert (whole.keys, list(whole.records)) == (paged.keys, paged.records)
    assert set(whole.unreadable) == set(paged.unreadable)


@pytest.mark.parametrize("limit", [10, 1000])
async def test_a_row_that_raises_an_error_is_set_apart(sql, source, limit):
    sql("CREATE TABLE t AS SELECT id FROM generate_series(1, 60) id")
    page = await in_one_go(source(query="SELECT id, 1 / (id - 35) AS n FROM t"), limit=limit)
    assert (len(page.keys), [row.key for row in page.unreadable]) == (59, ["35"])


async def test_a_broken_stream_goes_on_from_its_position(sql, source):
    sql("CREATE TABLE t AS SELECT id FROM generate_series(1, 60) id")
    async with Reading(source(), FULL) as reading:
        keys = [key for _ in range(3) for key in (await reading.next(10)).keys]
        assert sql(f"SELECT pg_terminate_backend(pid, 5000) FROM ({HOLDERS}) h").fetchall() == [(True,)]
        with pytest.raises(Unavailable):
            await reading.next(10)
        while not reading.is_done:
            keys += (await reading.next(10)).keys
    assert keys == [str(id_) for id_ in range(1, 61)]


async def test_wide_rows_after_narrow_ones_make_no_huge_page(sql, source):
    sql("CREATE TABLE t AS SELECT id, repeat('x', id / 3000 * 500000) FROM generate_series(1, 3030) id")
    async with Reading(source(), FULL) as reading:
        while not reading.is_done:
            assert (await reading.next(1000)).size_bytes < 5_000_000
