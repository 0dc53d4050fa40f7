"""A row stays for as long as a live record holds it, follows its record to a new key, and goes with the last holder."""

import asyncio
import hashlib
import json
import random

import psycopg
import pytest

from steadysync_connectors.postgres import TableOptions
from steadysync_connectors.postgres.writing import revisions
from tests.harness import async_wait_until

SPELLINGS = [
    ("int", 7, "007"),
    ("text", 7, "7"),
    ("numeric", "1.0", "1.00"),
    ("elsewhere.citext", "Ann@x", "ann@X"),
    ("text COLLATE blind", "Résumé", "resume"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc999c0b4ef8bb6d6bb9bd380a11"),
    ("timestamptz", "2026-01-01T01:00:00+01:00", "2026-01-01T00:00:00Z"),
    ("char(5)", "a", "a  "),
    ("interval", "1 day", "24 hours"),
    ("float8", "0", "-0"),
    ("jsonb", {"a": 1, "b": 2}, {"b": 2, "a": 1.0}),
    ("int[]", [1, 2], "{1,2}"),
]


@pytest.fixture
def types(sql):
    sql("""DROP SCHEMA IF EXISTS elsewhere CASCADE; CREATE SCHEMA elsewhere; CREATE EXTENSION citext SCHEMA elsewhere;
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)""")


def written_by_the_first_release(sql, one, target, entries):
    """Its table, its hashes, and keys as the payload spelt them."""

    def hashed(text):
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    sql("""CREATE TABLE IF NOT EXISTS steadysync_revisions (
            writer uuid, record uuid, revision bigint NOT NULL, row_key text, PRIMARY KEY (writer, record));
        CREATE INDEX IF NOT EXISTS steadysync_revisions_row_key ON steadysync_revisions USING hash (row_key)""")
    for record, key in entries.items():
        values = [hashed(f"{one.id} {target}"), hashed(str(record)), json.dumps(key, separators=(",", ":"))]
        sql("INSERT INTO steadysync_revisions VALUES (%s, %s, 1, %s)", values)


@pytest.mark.parametrize(("type_", "one", "other"), SPELLINGS)
async def test_a_row_that_two_syncs_hold_goes_with_the_last(sql, types, sync, type_, one, other):
    sql(f"CREATE TABLE t (id {type_}, n int, name text, UNIQUE (id, n))")
    a, b = sync("t", ["id", "n"]), sync("public.t", ["n", "id"])
    written_by_the_first_release(sql, b, '"public"."t" ("n", "id")', {1: {"n": "1", "id": other}})
    for first, last in ((a, b), (b, a)):
        await a.write({1: {"id": one, "n": 1, "name": "a"}})
        if first is b:
            await b.write({1: {"id": other, "n": 1, "name": "b"}})
        await first.write({1: None})
        assert sql("SELECT name FROM t").fetchall() == [("a" if first is a else "b",)]
        await last.write({1: None})
        assert sql("TABLE t").fetchall() == []
    assert list(a.link.notes.values()) == [1]


async def test_the_first_delete_does_not_go_through_a_new_syncs_entries(sql, sync, table):
    sql("CREATE TABLE t (id int PRIMARY KEY)")
    one = sync()
    await one.write({1: {"id": 1}, 2: {"id": 2}})
    # Respelling would put this right.
    sql("""UPDATE steadysync_revisions SET row_key = '{"id":"02"}' WHERE row_key = '{"id":2}'""")
    await one.write({1: None})
    assert table() == [(2,)]
    assert sql("""SELECT FROM steadysync_revisions WHERE row_key = '{"id":"02"}'""").fetchall() == [()]


async def test_the_same_key_in_another_table_or_of_a_deleted_sync_holds_nothing(sql, sync, table):
    sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE tt (id int PRIMARY KEY)")
    ours, elsewhere, deleted = sync(), sync("tt"), sync()
    for one in (ours, elsewhere, deleted):
        await one.write({1: {"id": 1}})
    del ours.published[deleted.id]
    await ours.write({1: None})
    assert (table(), table("tt")) == ([], [(1,)])


async def test_a_sync_with_another_key_holds_the_row_too(sql, sync, table):
    sql("CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE)")
    by_id, by_email = sync(), sync(key="email")
    await by_id.write({1: {"id": 1, "email": "a"}, 2: {"id": 2, "email": "b"}})
    await by_email.write({"a": {"id": 1, "email": "a"}})
    await by_id.write({1: None, 2: None})
    assert table() == [(1, "a")]


async def test_a_delete_waits_for_another_sync_that_is_taking_the_row(sql, sync, table, url):
    def waiting():
        query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        return sql(query).rowcount

    sql("CREATE TABLE t (id int PRIMARY KEY)")
    a, b = sync(), sync()
    await a.write({1: {"id": 1}})
    with psycopg.connect(url) as blocker:
        blocker.execute("INSERT INTO t VALUES (2)")
        taking = asyncio.create_task(b.write({1: {"id": 1}, 2: {"id": 2}}))
        await async_wait_until(lambda: waiting() == 1)
        deleting = asyncio.create_task(a.write({1: None}))
        await async_wait_until(lambda: waiting() == 2)
        blocker.rollback()
    await asyncio.gather(taking, deleting)
    assert table() == [(1,), (2,)]
    await a.write({1: {"id": 1}})
    await asyncio.gather(a.write({1: None}), b.write({1: None}))
    assert table() == [(2,)]


async def test_old_entries_work_for_a_role_that_does_not_own_them(sql, sync, table, role, monkeypatch):
    monkeypatch.setattr(revisions, "_RESPELT_AT_ONCE", 3)
    sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 12)")
    a, b = sync(url=role[1]), sync(url=role[1])
    written_by_the_first_release(sql, a, '"t" ("id")', {number: {"id": number} for number in range(1, 13)})
    entries = {number: {"id": str(number)} for number in range(1, 11)} | {"old": {"id": "no number"}}
    written_by_the_first_release(sql, b, '"t" ("id")', entries)
    sql(f"GRANT ALL ON t TO {role[0]}; GRANT SELECT, INSERT, UPDATE ON steadysync_revisions TO {role[0]}")
    await a.write(dict.fromkeys(range(1, 12)))
    a.start_run()
    await a.write({12: None})
    assert table() == [(number,) for number in range(1, 11)]


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        ("public.t", "id", ""),
        ("t", "email", ""),
        ("t", "email", "ALTER TABLE t DROP CONSTRAINT t_pkey"),
        ("t", ["email", "id"], "CREATE UNIQUE INDEX ON t (id, email)"),
    ],
)
async def test_deletes_and_moves_outlive_a_change_of_spelling_or_key(sql, sync, table, name, key, change):
    sql("CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE, own int)")
    one = sync()
    await one.write({number: {"id": number, "email": str(number)} for number in (1, 2, 3)})
    sql(f"UPDATE t SET own = id; {change}")
    one.publish(name, key)
    assert one.destination.options.collection() == TableOptions(table="t", key="id").collection()
    await one.write({2: {"id": 2, "email": "moved"}})
    await one.write({"three": {"id": 3, "email": "3"}})
    await one.write({1: None, 3: None})
    assert table() == [(2, "moved", 2), (3, "3", 3)]
    await one.write({2: None, "three": None})
    assert table() == []


def test_a_table_in_another_schema_is_another_collection():
    assert len({TableOptions(table=name, key="id").collection() for name in ("t", "a.t", "b.t", "u")}) == 4


@pytest.mark.parametrize("type_", ["elsewhere.citext", "text COLLATE blind"])
async def test_a_row_outlives_new_spellings_of_its_key(sql, types, sync, table, type_):
    sql(f"CREATE TABLE t (id {type_} PRIMARY KEY, own int)")
    one = sync()
    await one.write({1: {"id": "ann"}})
    sql("UPDATE t SET own = 5")
    await one.write({1: {"id": "Ann"}})
    assert table() == [("Ann", 5)]
    await one.write({1: None, 2: {"id": "ANN"}, 3: {"id": "bo"}, 4: {"id": "BO"}})
    await one.write({5: {"id": "cy"}, 6: {"id": "CY"}})
    await one.write({3: None, 5: None})
    assert [(key.lower(), own) for key, own in table()] == [("ann", 5), ("bo", None), ("cy", None)]
    await one.write({2: None, 4: None, 6: None})
    assert table() == []


@pytest.mark.parametrize("moves", ["bc", "cb", "ba", "bca", "bcd", "dab"])
@pytest.mark.parametrize("apart", [False, True])
async def test_rows_follow_keys_that_move_in_a_chain_or_a_cycle(sql, sync, table, moves, apart):
    sql("""CREATE TABLE t (id char PRIMARY KEY, record int, own int);
        CREATE TABLE child (id char REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE, record int)""")
    one = sync()
    await one.write({number: {"id": "abc"[number], "record": number} for number in range(len(moves))})
    sql("UPDATE t SET own = record; INSERT INTO child SELECT id, record FROM t")
    records = {str(number): {"id": key, "record": number} for number, key in enumerate(moves)}
    for key in list(records) if apart else []:
        if not (await one.send({key: records[key]})).conflicts:
            del records[key]
    await one.write(records)
    assert table() == sorted((key, number, number) for number, key in enumerate(moves))
    assert table("child") == sorted((key, number) for number, key in enumerate(moves))


async def test_rows_stay_put_when_the_source_numbers_them_another_way(sql, sync, table):
    sql("CREATE TABLE t (id int PRIMARY KEY, name text, own int)")
    one, rows = sync(), [{"id": number, "name": str(number)} for number in range(3)]
    await one.write(dict(enumerate(rows)))
    sql("UPDATE t SET own = id")
    renumbered = dict(zip("120", rows, strict=True))
    await one.write({key: renumbered[key] for key in (await one.send(renumbered)).conflicts})
    await one.write({"0": None})
    assert table() == [(0, "0", 0), (1, "1", 1)]


@pytest.mark.parametrize("id_", ["int", "int GENERATED ALWAYS AS IDENTITY", "numeric(3, 1)", "float8"])
async def test_any_history_of_two_syncs_leaves_just_the_rows_of_live_records(sql, sync, id_):
    sql(f"CREATE TABLE t (id {id_} PRIMARY KEY)")
    choices, live = random.Random(id_), {sync(): {}, sync(): {}}
    for _ in range(15):
        one = choices.choice(list(live))
        keys = choices.sample(range(5), choices.randint(1, 4))
        records = {str(key): choices.choice([None, *({"id": number} for number in range(7))]) for key in keys}
        one.start_run()
        await one.write({key: records[key] for key in (await one.send(records)).rejected})
        live[one] |= records
        expected = {record["id"] for records in live.values() for record in records.values() if record}
        assert {row[0] for row in sql("TABLE t")} == expected


@pytest.mark.parametrize("when", ["INSERT", "INSERT OR UPDATE"])
async def test_a_row_whose_key_a_trigger_rewrites_is_still_found(sql, sync, trigger, table, when):
    sql("CREATE TABLE t (id text PRIMARY KEY, n int, own int)")
    trigger(f"BEFORE {when}", "NEW.id := lower(NEW.id); RETURN NEW;")
    one = sync()
    await one.write({1: {"id": "Ann", "n": 1}, 2: {"id": "Bo", "n": 1}})
    sql("UPDATE t SET own = 5")
    await one.write({1: {"id": "Ann", "n": 2}, 2: None})
    assert table() == [("ann", 2, 5)]
