"""Four real packages from PyPI. Each start costs a second or so, which is why there are few."""

import csv
import re
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from steadysync.jsonvalue import decode
from steadysync_cli.config.file_set import load_all
from tests.harness.checkout import ROOT
from tests.harness.mariadb import mariadb  # noqa: F401
from tests.harness.singer import PACKAGES, singer_folder

PAGE = (ROOT / "docs/connectors/singer.md").read_text()


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setenv("STEADYSYNC_SINGER_DIR", str(singer_folder()))


def run(workspace, name):
    workspace.sync_names.append(name)
    started = workspace.call("POST", f"/syncs/{name}/runs", {"kind": "manual"})
    workspace.work()
    ended = workspace.call("GET", f"/runs/{started['id']}")
    assert ended["status"] == "succeeded", ended["failure"]
    return ended["read"], ended["written"]


def test_the_example_of_the_page_copies_postgres_to_json_lines(workspace, source_url, tmp_path, monkeypatch):
    packages = {pinned.partition("==")[0] for pinned in PACKAGES.values()}
    assert set(re.findall(r"singer install ([a-z]\S+)", PAGE)) <= packages
    monkeypatch.setenv("SHOP_URL", source_url)
    monkeypatch.setenv("ARCHIVE_DIR", str(tmp_path))
    (file := tmp_path / "page.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    with psycopg.connect(source_url, autocommit=True) as db:
        db.execute("""
            CREATE TABLE customers (id bigint PRIMARY KEY, owes numeric, tags jsonb, updated_at timestamptz);
            INSERT INTO customers VALUES (9007199254740993, 12345678901234567.89, '{"a": ["Å"]}', '2027-01-01Z'),
                (2, NULL, NULL, '2027-01-02Z'), (3, 1, NULL, '2027-01-03Z')
        """)
        workspace.call("POST", "/apply", load_all([str(file)]).value | {"publish": True, "skip_checks": True})
        assert run(workspace, "customers") == (3, 3)
        db.execute("UPDATE customers SET owes = 5, updated_at = '2027-01-04Z' WHERE id = 2")
        assert run(workspace, "customers") == (2, 1)
    lines = [decode(line) for line in (tmp_path / "customers.jsonl").read_text().splitlines()]
    assert [(line["id"], line["owes"], line["tags"]) for line in lines] == [
        (9007199254740993, Decimal("12345678901234567.89"), {"a": ["Å"]}),
        (2, None, None),
        (3, 1, None),
        (2, 5, None),
    ]


def test_mysql_to_csv_keeps_the_rows_of_earlier_runs(workspace, mariadb, tmp_path):  # noqa: F811
    with mariadb.database() as db:
        db.execute("CREATE TABLE people (id int PRIMARY KEY, name text, version int, seen datetime)")
        db.execute("INSERT INTO people VALUES (1, 'Åsa, \"Ace\"', 1, NULL), (2, 'Bo', 2, '2027-03-00')")
        login = {"host": "127.0.0.1", "port": mariadb.port, "user": "test", "password": mariadb.password}
        connections = {
            "shop": {"type": "singer", "program": "tap-mysql", "config": login | {"filter_dbs": db.name}},
            "files": {"type": "singer", "program": "target-csv", "config": {"output_path": str(tmp_path)}},
        }
        source = {"connection": "shop", "stream": "people", "cursor": "version"}
        mapping = {"id": "id", "name": "name", "seen": "seen", "more": "[version, null, 2.50]"}
        syncs = {"people": {"source": source, "mapping": mapping, "destination": {"connection": "files"}}}
        workspace.call("POST", "/apply", {"connections": connections, "syncs": syncs, "publish": True})
        assert run(workspace, "people") == (2, 2)
        db.execute("INSERT INTO people VALUES (3, 'Cy', 3, '2027-01-01')")
        assert run(workspace, "people") == (2, 1)
    with Path(tmp_path, "people.csv").open(newline="") as file:
        assert [(row["name"], row["seen"], row["more"]) for row in csv.DictReader(file)] == [
            ('Åsa, "Ace"', "", "[1,null,2.50]"),
            ("Bo", "2027-03-00 00:00:00", "[2,null,2.50]"),
            ("Cy", "2027-01-01T00:00:00+00:00", "[3,null,2.50]"),
        ]
