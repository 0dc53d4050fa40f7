"""Upserts, deletes, bad rows and late writes."""

import asyncio
import dataclasses
import itertools

import psycopg
import pytest

from steadysync.contract import ConnectorError, Effect, Unavailable
from steadysync.jsonvalue import as_text
from steadysync.testing import deletion, read_pass, upsert
from steadysync_connectors.postgres import PostgresDestination, PostgresSettings, TableOptions
from tests.connectors.test_postgres_values import COLUMNS, TYPES
from tests.harness import TcpProxy, async_wait_until


@pytest.fixture
def destination(url, link):
    def make(table="t", key="id", url=url, link=link):
        return PostgresDestination(PostgresSettings(url=url), TableOptions(table=table, key=key), link)

    return make


@pytest.fixture
def rows(sql):
    sql("CREATE TABLE t (id text PRIMARY KEY, name varchar(10), own int DEFAULT 0)")
    return lambda: sql("SELECT * FROM t ORDER BY id").fetchall()


async def test_each_type_comes_back_as_it_went(sql, source, destination):
    sql(f"{TYPES} CREATE TABLE t AS SELECT 1 AS id, {COLUMNS}; CREATE TABLE copy (LIKE t, PRIMARY KEY (id))")
    page = await read_pass(source)
    assert not (await destination("copy").send([upsert("1", page.records[0])])).rejected
    assert (await read_pass(lambda: source(table="copy"))).records == page.records


async def test_the_newest_revision_wins_in_any_order_of_arrival(rows, destination):
    writer = destination()
    for last_is_delete in (False, True):
        for number, order in enumerate(itertools.permutations([1, 2, 3])):
            key = f"{last_is_delete}{number}"
            for revision in order:
                deletes = revision == (3 if last_is_delete else 2)
                one = deletion(key, revision) if deletes else upsert(key, {"id": key, "name": str(revision)}, revision)
                await writer.send([one])
    assert rows() == [(f"False{number}", "3", 0) for number in range(6)]


async def test_a_delete_that_overtakes_a_slow_insert_still_wins(sql, rows, destination, url):
    def waiting():
        return sql(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )

    writer = destination()
    await writer.send([deletion("other")])
    with psycopg.connect(url) as blocker:
        blocker.execute("INSERT INTO t VALUES ('1')")
        slow = asyncio.create_task(writer.send([upsert("1", {"id": "1"}, 1)]))
        await async_wait_until(lambda: waiting().fetchone() == (1,))
        newer = asyncio.create_task(writer.send([deletion("1", 2)]))
        await async_wait_until(lambda: waiting().fetchone() == (2,))
        blocker.rollback()
    await asyncio.gather(slow, newer)
    assert rows() == []


async def test_each_sync_has_revisions_of_its_own(rows, destination, link):
    await destination().send([upsert("1", {"id": "1", "name": "first"}, 900)])
    await destination(link=dataclasses.replace(link, sync_id="other")).send([upsert("1", {"id": "1", "name": "next"})])
    assert rows() == [("1", "next", 0)]


async def test_a_row_follows_its_record_to_a_new_key_and_is_deleted_by_it(sql, rows, destination):
    await destination().send([upsert("7", {"id": "old@example.com", "name": "A"}, 1)])
    sql("UPDATE t SET own = 5")
    await destination().send([upsert("7", {"id": "new@example.com", "name": "B"}, 2)])
    await destination().send([upsert("7", {"id": "old@example.com", "name": "A"}, 1)])
    assert rows() == [("new@example.com", "B", 5)]
    await destination().send([deletion("7", 3)])
    assert rows() == []
    assert sql("SELECT revision, row_key FROM steadysync_revisions WHERE revision > 0").fetchall() == [(3, None)]


async def test_a_delete_spares_a_row_that_another_record_has_taken_over(rows, destination):
    await destination().send([upsert("1", {"id": "a", "name": "gone"})])
    await destination().send([deletion("1", 2), upsert("2", {"id": "a", "name": "heir"}, 3)])
    assert rows() == [("a", "heir", 0)]
    await destination().send([upsert("3", {"id": "a", "name": "heir"}, 4)])
    await destination().send([deletion("2", 5), deletion("3", 6)])
    assert rows() == []


async def test_a_field_that_is_absent_is_left_and_a_null_is_written(rows, destination):
    await destination().send([upsert(key, {"id": key, "name": "x", "own": 1}) for key in "ab"])
    await destination().send([upsert("a", {"id": "a", "own": 2}, 2), upsert("b", {"id": "b", "name": None}, 2)])
    assert rows() == [("a", "x", 2), ("b", None, 1)]


async def test_of_two_records_with_one_key_the_later_stands(rows, destination):
    assert not (await destination().send([upsert(name, {"id": "a", "name": name}) for name in "xy"])).rejected
    assert rows() == [("a", "y", 0)]


@pytest.mark.parametrize("value", ["NULL", "", " a ", "a,{b}", 'a"\\\n', "$$", None, True, 1.5, [1], {"a": "b"}])
async def test_a_value_reaches_a_text_column_as_it_is(sql, destination, value):
    sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    await destination().send([upsert("1", {"id": 1, "v": value})])
    assert sql("SELECT v FROM t").fetchall() == [(None if value is None else as_text(value),)]


async def test_columns_may_have_any_name(sql, destination):
    names = ["key", "old", "new", "v", "t", "c", "k", "r", "record", "row_key", "text", "count", "f0", "it's \\ {} %"]
    columns = ", ".join(f'"{name}"' for name in names)
    sql(f"""CREATE TABLE "v" ({columns.replace(",", " float8,")} float8, PRIMARY KEY ({columns}), found int UNIQUE)""")
    writer = destination("v", names)
    for revision, values in enumerate([(1, 2), (2, 1), (3, 4)]):
        records = [dict.fromkeys(names, value) | {"found": value + 10 * revision} for value in values]
        assert not (await writer.send([upsert(str(key), one, revision) for key, one in enumerate(records)])).rejected
    await writer.send([deletion("0", 9)])
    assert sql("SELECT found FROM v").fetchall() == [(24,)]


async def test_a_record_that_cannot_be_a_row_is_rejected_alone(rows, destination):
    records = [{"id": "a"}, {"id": None}, {"name": "x"}, {"id": "d", "nme": "x"}]
    verdicts = await destination().send([upsert(str(number), one) for number, one in enumerate(records)])
    assert verdicts.rejected == {
        "1": 'The key column "id" would be null.',
        "2": 'No field is mapped to "id", which the table "t" needs.',
        "3": 'The field "nme" is not a column of the table "t". Did you mean "name"?',
    }
    assert rows() == [("a", None, 0)]


async def test_identity_and_generated_columns_and_a_key_of_two(sql, destination):
    sql("""CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, "Day" date,
           twice int GENERATED ALWAYS AS (id * 2) STORED, UNIQUE ("Day", id) INCLUDE (twice))""")
    writer, record = destination(key=["id", "Day"]), {"id": 4, "Day": "2026-01-01", "twice": 0}
    assert [problem.blocking for problem in await writer.check({}, [record])] == [False]
    await writer.send([upsert("a", record), upsert("b", {**record, "id": 5})])
    await writer.send([deletion("a")])
    assert sql("SELECT id, twice FROM t").fetchall() == [(5, 10)]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"key": "idd"}, 'key "idd" is not a column'),
        ({"key": "name"}, r"unique index on exactly \(name\)"),
    ],
)
async def test_a_wrong_table_or_key_is_named(rows, destination, options, named):
    with pytest.raises(ConnectorError, match=named):
        await destination(**options).check({}, [])


async def test_a_missing_table_can_be_fixed(rows, destination):
    [problem] = await destination(table="tt").check({}, [])
    assert ('table "tt" does not exist' in problem.message, problem.blocking, problem.fixable) == (True, True, True)


async def test_a_read_only_server_is_an_outage(rows, destination, url):
    with pytest.raises(Unavailable, match="read-only"):
        await destination(url=f"{url}?options=-c%20default_transaction_read_only%3Don").send([upsert("1", {"id": "1"})])


async def test_a_commit_whose_answer_is_lost_leaves_its_records_in_doubt(rows, destination, url):
    with TcpProxy.to(url) as proxy:
        writer = destination(url=proxy.url(url))
        await writer.send([deletion("other")])
        proxy.swallow_commit()
        with pytest.raises(Unavailable) as caught:
            await writer.send([upsert("1", {"id": "1"})])
    assert caught.value.effect is not Effect.NONE
    assert rows() == [("1", None, 0)]
