"""`steadysync verify`, and the commands for what it finds."""

import os
from pathlib import Path

import psycopg

from steadysync.jsonvalue import decode


def test_a_difference_is_found_reported_repaired_and_accepted(cli, workspace, source_url):
    os.environ.update(workspace.environment)
    with psycopg.connect(source_url, autocommit=True) as db:
        db.execute("""CREATE TABLE a (id int PRIMARY KEY, name text); CREATE TABLE b (LIKE a INCLUDING ALL);
            INSERT INTO a SELECT n, 'Person ' || n FROM generate_series(1, 30) n""")
        workspace.put_connection("db", {"type": "postgres", "url": source_url})
        source, destination = ({"connection": "db", "table": table, "key": "id"} for table in "ab")
        workspace.put_sync("copy", {"source": source, "destination": destination, "verify": False})
        workspace.publish("copy")
        workspace.run("copy", status="succeeded")
        assert "5 checked, 0 missing, 0 different" in cli.ok("verify", "copy", "--sample", 5)

        db.execute(r"UPDATE b SET name = E'\x1b[2J' WHERE id = 1; UPDATE b SET id = 99 WHERE id = 2")
        result = cli("verify", "copy", "--json", "--csv", "report.csv")
        found = {one["key"]: one["kind"] for one in decode(result.out)["differences"]}
        assert (result.code, found) == (1, {"1": "different", "2": "missing", "99": "extra"})
        assert '"summary","checked","","","","","30"' in Path("report.csv").read_text()
        assert "\x1b" not in cli.ok("differences", "list", "copy") + cli.ok("trace", "copy", "1")
        assert "2 open, 1 extra" in cli.ok("status", "copy")
        assert "has 2 differences" in cli.fails("verify", "copy", "--sample", 1)

        assert "2 repaired" in cli.ok("differences", "repair", "copy")
        assert db.execute("TABLE b EXCEPT TABLE a").fetchall() == [(99, "Person 2")]
        assert "1 extra record" in cli.fails("verify", "copy")
        cli.ok("differences", "accept", "copy", "99")
        cli.ok("verify", "copy")
        assert cli.ok("verifications", "copy").count("succeeded") == 6
