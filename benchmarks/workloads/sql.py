"""Sources that are streamed: MariaDB beside dlt, and Postgres without an index."""

from functools import partial

from benchmarks import contacts, report
from benchmarks.alternatives import run_command
from benchmarks.checks import check_arrived, expected
from benchmarks.report import seconds_of
from benchmarks.workloads.bulk import ROWS
from tests.harness.mariadb import MariaDB

_SENDING = {"batch_size": 1000, "concurrency": 4}
_GROWTH = 5
_FLAT = 1.1
"""The most that memory may grow by meanwhile."""


def _make_contacts(db, count):
    """The same rows as `contacts.rows_sql` makes in Postgres."""
    db.execute("SET time_zone = '+00:00'")
    db.execute(f"""CREATE TABLE contacts_{count} (id bigint PRIMARY KEY, email varchar(200), first_name varchar(100),
        last_name varchar(100), phone varchar(30), company varchar(200), city varchar(100), orders int,
        total_spent decimal(12, 2), subscribed boolean, updated_at timestamp, KEY (updated_at))""")
    db.execute(f"""INSERT INTO contacts_{count} SELECT seq, concat('customer', seq, '@example.com'),
        elt(1 + seq % 5, 'Amelia', 'Noah', 'Sofia', 'Mateo', 'Ingrid'),
        concat(upper(left(md5(seq), 1)), substr(md5(seq), 2, 8)), concat('+45', 20000000 + seq % 9000000),
        concat('Company ', seq % 9973), elt(1 + seq % 3, 'Copenhagen', 'Lisbon', 'Rotterdam'), seq % 40,
        seq * 37 % 100000 / 100, seq % 3 > 0, timestamp '2026-01-01 00:00:00' + INTERVAL seq SECOND
        FROM seq_1_to_{count}""")
    return f"contacts_{count}"


def _checked(bench, wanted, sample):
    check_arrived(bench.receiver.take(), wanted)
    return sample


def _load(bench, stack, wanted, definition):
    return _checked(bench, wanted, stack.timed_run(stack.publish(definition)))


def mariadb(bench):
    """200,000 rows from MariaDB to a webhook, beside dlt; then five times as many, for the runner's memory."""
    rows = bench.size(ROWS, 1000)
    wanted = expected(bench.source_db, f"({contacts.rows_sql(1, rows)})")
    options = ("--innodb-log-file-size=256M", "--innodb-buffer-pool-size=512M")
    with MariaDB(bench.folder / "mariadb", *options) as server, server.database() as db, bench.stack() as stack:
        table = _make_contacts(db, rows)
        stack.connect()
        stack.client.put_connection("source", {"type": "sql", "url": db.url})
        ours = partial(_load, bench, stack, wanted, contacts.definition(table, **_SENDING))
        job = {"source": db.url, "table": table, "rows": rows, "fields": [*contacts.MAPPING], **_SENDING}

        def dlt():
            return _checked(bench, wanted, run_command(stack, "dlt_pipeline", hook=bench.receiver.hook(), **job))

        ours()
        samples = bench.take_turns({"ours": ours}, {"dlt": dlt})
        report.say_samples("Steadysync", samples["ours"], rows)
        peak_mb = report.peak_of(samples["ours"], "runner")
        report.say("  runner's peak memory", f"{peak_mb:.0f} MB")
        if not bench.options.alone:
            report.say_samples("dlt as a command", samples["dlt"], rows)
            report.say("  peak memory", f"{report.peak_of(samples['dlt'], 'command'):.0f} MB")
            report.say_speed_up("against dlt as a command", seconds_of(samples["ours"]), seconds_of(samples["dlt"]), 2)
        larger = stack.timed_run(stack.publish(contacts.definition(_make_contacts(db, rows * _GROWTH), **_SENDING)))
        bench.receiver.take()
        assert larger.run["written"] == rows * _GROWTH, larger.run
        report.say_samples(f"{rows * _GROWTH:,} rows", [larger], rows * _GROWTH)
        report.say_under("  runner's peak memory", report.peak_of([larger], "runner"), round(peak_mb * _FLAT), "MB")


def unindexed(bench):
    """A Postgres table with no index, at two sizes. The rate should be about the same."""
    with bench.stack() as stack:
        stack.connect()
        for rows in (bench.size(ROWS // 4, 1000), bench.size(ROWS, 4000)):
            table = f"unindexed_{rows}"
            bench.source_db.execute(f"CREATE TABLE {table} AS {contacts.rows_sql(1, rows)} ORDER BY last_name")
            wanted, definition = expected(bench.source_db, table), contacts.definition(table, **_SENDING)
            samples = [_load(bench, stack, wanted, definition) for _ in range(bench.few_rounds)]
            report.say_samples(f"{rows:,} rows", samples, rows)
            report.say_under("  runner's peak memory", report.peak_of(samples, "runner"), 150, "MB")
