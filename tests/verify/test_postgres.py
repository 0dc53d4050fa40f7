"""A Postgres table as the destination, judged by what is in it."""

import asyncio
import random

import psycopg
import pytest

from steadysync.testing import ReadBackContract
from steadysync_connectors import postgres
from tests.verify.rig import RealSync, counts


@pytest.fixture
def sql(source_url):
    with psycopg.connect(source_url, autocommit=True) as db:
        yield db.execute


@pytest.fixture
def copy(workspace, source_url):
    """Publishes a sync from the table `a` to the table `b`, and runs it."""

    def make(source=None, destination=None, **definition):
        connection = {"type": "postgres", "url": source_url}
        sync = RealSync(workspace, connection, connection, **definition)
        sync.publish(
            source={"table": "a", "key": "id"} | (source or {}),
            destination={"table": "b", "key": "id"} | (destination or {}),
        )
        assert sync.run()["status"] == "succeeded"
        return sync

    return make


@pytest.fixture
def people(sql):
    sql("""CREATE TABLE a AS SELECT n AS id, 'Person ' || n AS name, n * 1.5 AS spent FROM generate_series(1, 200) n;
        ALTER TABLE a ADD PRIMARY KEY (id);
        CREATE TABLE b (id int PRIMARY KEY, name text, spent numeric(9, 2), theirs text DEFAULT random())""")


class TestContract(ReadBackContract):
    connector = postgres.connector

    @pytest.fixture(autouse=True)
    def _table(self, source_url, sql):
        self.url, self.sql = source_url, sql
        sql("CREATE TABLE t (id int PRIMARY KEY, name text CHECK (name <> 'REFUSED'), email text)")

    def connection(self):
        return {"url": self.url}

    def options(self):
        return {"table": "t", "key": "id"}

    def names(self):
        return dict(self.sql("SELECT id::text, name FROM t").fetchall())

    def tamper(self, key, name):
        self.sql("INSERT INTO t VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET name = excluded.name", [key, name])
        self.sql("DELETE FROM t WHERE name IS NULL")


def test_a_changed_a_deleted_and_an_added_row(people, sql, copy):
    sync = copy()
    sql("UPDATE b SET name = NULL WHERE id = 1; DELETE FROM b WHERE id = 2; INSERT INTO b VALUES (999)")
    assert sync.verify() == {"checked": 200, "missing": 1, "different": 1, "extra": 1}
    assert (sync.report()["1"]["held"], sync.report()["999"]["kind"]) == ({"name": None}, "extra")
    traces = [sync.get(f"/records/{key}") for key in (1, 2, 3)]
    assert [trace["state"] for trace in traces] == ["different", "missing", "delivered"]
    assert traces[0]["destination"]["record"] == {"id": 1, "name": None, "spent": 1.5}

    assert sync.verify(repair=True)["repaired"] == 2
    assert sql("SELECT id, name, spent FROM b EXCEPT TABLE a").fetchall() == [(999, None, None)]
    assert not sql("TABLE a EXCEPT SELECT id, name, spent FROM b").fetchall()


def test_another_table_with_the_same_keys_hides_no_difference(people, sql, copy):
    sync = copy()
    sql("CREATE TABLE c (LIKE b INCLUDING ALL)")
    copy(destination={"table": "c"})
    sql("UPDATE b SET name = 'Spoiled' WHERE id = 1; INSERT INTO c VALUES (999); DELETE FROM c WHERE id = 2")
    assert sync.verify() == {"checked": 200, "different": 1}


def test_a_row_that_another_sync_wrote_later_is_no_difference(people, sql, copy):
    sync = copy()
    copy(filter="id == 1", mapping={"id": "id", "name": "upper(name)"})
    sql("UPDATE b SET name = 'Spoiled' WHERE id = 2")
    assert sync.verify()["different"] == 1
    assert list(sync.report()) == ["2"]


def test_another_sync_excuses_only_the_columns_that_it_writes(people, sql, copy):
    sync = copy()
    copy(mapping={"id": "id", "spent": "`0`"})
    sql("UPDATE b SET name = 'Spoiled' WHERE id = 2")
    assert sync.verify() == {"checked": 1, "skipped": 199, "different": 1}
    assert sync.report()["2"]["fields"] == ["name"]


def test_the_row_of_an_erased_record_is_extra_unless_another_record_holds_it(people, sql, copy):
    sync = copy()
    copy(filter="id == 2")
    sql("DELETE FROM a WHERE id <= 4; DELETE FROM b WHERE id = 3")
    for key in (1, 2, 3):
        sync.workspace.call("DELETE", f"{sync.path}/records/{key}")
    assert (sync.verify(), sync.standing()) == ({"checked": 196, "extra": 1}, {"1": "extra"})


def test_an_erased_record_does_not_excuse_what_it_left_in_a_shared_row(people, sql, copy):
    sync = copy(mapping={"id": "floor(spent)", "name": "name"})
    sql("INSERT INTO a VALUES (201, 'Twin', 3)")
    sync.run()
    assert sync.verify() == {"checked": 200, "skipped": 1}
    sql("DELETE FROM a WHERE id = 201")
    sync.workspace.call("DELETE", f"{sync.path}/records/201")
    assert sync.verify(repair=True) == {"checked": 200, "different": 1, "repaired": 1}
    assert sql("SELECT name FROM b WHERE id = 3").fetchone() == ("Person 2",)


def test_rows_that_are_held_verbatim_hide_no_difference(sql, copy):
    sql(r"""CREATE TABLE a AS SELECT n AS id, CASE WHEN n < 7 THEN E'a\nb' ELSE E'Zo\u00eb' END AS t,
            (n / 4.0)::numeric(9, 2) AS line, now() AS at, n > 9 AS flag, n / 8.0::float8 + 0.01 AS share,
            nullif(n % 3, 0) AS some_null FROM generate_series(1, 300) n;
        ALTER TABLE a ADD PRIMARY KEY (id); CREATE TABLE b (LIKE a, PRIMARY KEY (id))""")
    sync = copy()
    assert sync.verify() == {"checked": 300}
    sql(r"""UPDATE b SET t = 'a\nb' WHERE id = 5; UPDATE b SET flag = NULL WHERE id = 20;
        UPDATE b SET t = repeat(t, 999) WHERE id = 1; UPDATE b SET at = at + '1 microsecond' WHERE id = 2;
        UPDATE b SET some_null = 0 WHERE id = 3; UPDATE b SET id = 999 WHERE id = 4; DELETE FROM b WHERE id = 300""")
    assert sync.verify() == {"checked": 300, "different": 5, "missing": 2, "extra": 1}


def test_a_field_inside_a_json_column_can_be_ignored(sql, copy):
    sql("""CREATE TABLE a (id int PRIMARY KEY, doc jsonb); CREATE TABLE b (LIKE a, PRIMARY KEY (id));
        INSERT INTO a VALUES (1, '{"seen": {"at": 1}, "city": "A"}'), (2, '{"seen": [], "city": "A"}'), (3, '7'),
            (4, NULL), (5, '[1]')""")
    sync = copy(verify={"ignore": ["doc.seen.at"]})
    sql("""UPDATE b SET doc = jsonb_set(doc, '{seen, at}', '2') WHERE id = 1;
        UPDATE b SET doc = doc || '{"city": "B"}' WHERE id = 2""")
    assert (sync.verify(), list(sync.report())) == ({"checked": 5, "different": 1}, ["2"])


def test_a_table_that_was_emptied_is_filled_again(people, sql, copy):
    sync = copy()
    sql("TRUNCATE b")
    assert sync.verify(repair=True) == {"checked": 200, "missing": 200, "repaired": 200}
    assert sql("SELECT count(*) FROM b").fetchone() == (200,)


STORED_AS = [
    # The source's value, the destination's type, and another value for it.
    ("1.5::numeric", "numeric(9, 2)", "1.51"),
    ("1.005::numeric", "numeric(9, 2)", "1.00"),
    ("0.1::float8", "real", "0.1001"),
    ("'NaN'::float8", "float8", "0"),
    ("9007199254740993::bigint", "bigint", "9007199254740992"),
    ("7", "text", "'07'"),
    ("'007'::text", "int", "8"),
    ("'ab'::text", "char(5)", "'AB'"),
    ("'ab'::text", "varchar(5)", "'ab '"),
    ("''::text", "text", "NULL"),
    ("NULL::text", "text", "''"),
    ("'2024-03-01 12:00:00.123456+05:30'::timestamptz", "timestamptz(3)", "'2024-03-01 12:00:00.123Z'"),
    ("'2024-03-01T12:00:00+02:00'::text", "timestamptz", "'2024-03-01 12:00:00Z'"),
    ("'infinity'::date", "date", "'2024-03-01'"),
    ("'1 mon 25 hours'::interval", "interval", "'31 days 1 hour'"),
    ("""'{"b": 1.50, "a": [null]}'::jsonb""", "jsonb", """'{"b": 1.5, "a": []}'"""),
    ("""'{"b": 1, "a": 2}'::json""", "json", "'{}'"),
    ("""'"text"'::jsonb""", "jsonb", "'1'"),
    ("""ARRAY['a,b', NULL, '"']""", "text[]", "'{}'"),
    ("ARRAY[[1.5], [2]]", "numeric(4, 2)[]", "'{1.5, 2}'"),
    (r"'\x00ff'::bytea", "bytea", r"'\x00'"),
    ("upper(md5('a')::uuid::text)", "uuid", "md5('b')::uuid"),
    ("'sad'::text", "mood", "'glad'"),
    ("3", "positive", "4"),
    ("'10.0.0.1'::inet", "inet", "'10.0.0.2'"),
    ("int4range(1, 5)", "int4range", "int4range(1, 6)"),
    ("to_tsvector('simple', 'a cat')", "tsvector", "'dog'"),
    ("point(1, 2)", "point", "point(2, 1)"),
    ("true", "boolean", "false"),
    ("repeat('long', 2000)", "text", "repeat('long', 2000) || '.'"),
]


def test_values_are_compared_as_their_columns_store_them(sql, copy):
    values, types, others = ([f"{one[part]}" for one in STORED_AS] for part in range(3))
    names = [f"c{number}" for number in range(len(STORED_AS))]
    sql(f"""CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TABLE a (id, {", ".join(names)}) AS SELECT n, {", ".join(values)} FROM generate_series(0, 40) n;
        ALTER TABLE a ADD PRIMARY KEY (id);
        CREATE TABLE b (id int PRIMARY KEY, {", ".join(map(" ".join, zip(names, types, strict=True)))})""")
    sync = copy()
    assert sync.verify() == {"checked": 41}
    for number, other in enumerate(others):
        sql(f"UPDATE b SET c{number} = {other} WHERE id = {number}")
    sync.verify()
    assert {key: one["fields"] for key, one in sync.report().items()} == {name[1:]: [name] for name in names}


def test_a_key_of_two_columns_in_a_partitioned_table_that_two_syncs_share(sql, copy):
    sql("""CREATE TABLE a AS SELECT n AS id, n % 2 AS shop, 'x' AS name FROM generate_series(1, 20) n;
        ALTER TABLE a ADD PRIMARY KEY (id);
        CREATE TABLE b (shop int, id int, name text, PRIMARY KEY (shop, id)) PARTITION BY LIST (shop);
        CREATE TABLE b0 PARTITION OF b FOR VALUES IN (0); CREATE TABLE b1 PARTITION OF b DEFAULT""")
    even, odd = (copy(destination={"key": ["shop", "id"]}, filter=f"shop == `{shop}`") for shop in (0, 1))
    assert even.verify() == odd.verify() == {"checked": 10}
    sql("INSERT INTO b VALUES (1, 2, 'theirs'); DELETE FROM b WHERE id = 3")
    assert odd.verify() == {"checked": 10, "missing": 1, "extra": 1}
    assert odd.standing() == {"3": "missing", '["1","2"]': "extra"}


def test_what_a_trigger_rewrites_is_reported_once_and_can_be_accepted(people, sql, copy):
    sql("""CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.name = upper(NEW.name); RETURN NEW; END';
        CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON b FOR EACH ROW EXECUTE FUNCTION shout()""")
    sync = copy()
    assert counts(sync.wait_out()) == {"checked": 200, "different": 1}
    sync.post("differences/accept", {"fields": ["name"]})
    assert (sync.verify(), sync.health) == ({"checked": 200}, "healthy")


def test_a_dropped_column_is_a_difference_and_a_dropped_table_a_failure(people, sql, copy):
    sync = copy()
    sql("ALTER TABLE b DROP name")
    assert (sync.verify(), sync.report()[None]["fields"]) == ({"checked": 200, "different": 1}, ["name"])
    sql("DROP TABLE b")
    assert sync.ended(sync.post("runs", {"kind": "verify"}))["failure"]["step"] == "write"


def test_no_false_alarm_under_constant_writes(workspace, people, sql, copy):
    sync, chance, rig = copy(on_delete="delete"), random.Random(0), workspace.rig

    async def write():
        while True:
            for key in chance.sample(range(1, 220), 30):
                # Few values, so that a record often returns to the one that a verification has read.
                upsert = "INSERT INTO a VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET name = excluded.name"
                sql(upsert, [key, chance.choice("ab")])
            sql("DELETE FROM a WHERE id = %s", [chance.randrange(220)])
            await sync.apost("runs", {"kind": "full"})
            await rig.awork(workspace)

    async def verify():
        writing = asyncio.create_task(write())
        for _ in range(10):
            await sync.apost("runs", {"kind": "verify"})
            await rig.averify(workspace)
        assert not writing.done()
        writing.cancel()

    rig.do(verify())
    found = [counts(run) for run in sync.get("/verifications")["items"]]
    assert [set(one) - {"skipped"} for one in found] == [{"checked"}] * 10
