"""A tap as a source: its catalog, its state, and every way in which it can fail."""

import json
import os
import shutil
import subprocess
import sys
import time
from decimal import Decimal

import psutil
import pytest

from steadysync.contract import Unauthorized
from tests.harness import wait_until

SCHEMA = {"type": "SCHEMA", "stream": "people", "schema": {}, "key_properties": ["id"]}
PEOPLE = {"stream": "people"}
PASSWORD = "correct'horse"


def catalog(**said):
    properties = {"id": {"type": "integer"}, "name": {"type": ["string", "null"]}, "at": {"type": "integer"}}
    metadata = [{"breadcrumb": [], "metadata": {"table-key-properties": ["id"], "selected-by-default": True} | said}]
    entries = [("people", properties), ("orders", {})]
    return {
        "streams": [
            {"tap_stream_id": f"shop-{name}", "stream": name, "schema": {"properties": fields}, "metadata": metadata}
            for name, fields in entries
        ]
    }


INCREMENTAL = catalog(**{"valid-replication-keys": ["at"]})
FULL_TABLE = catalog(**{"forced-replication-method": "FULL_TABLE"})


def record(id_, name="v1", stream="people"):
    return {"type": "RECORD", "stream": stream, "record": {"id": id_, "name": name}}


def state(at):
    return {"type": "STATE", "value": {"at": at}}


@pytest.fixture
def tap(scripted):
    return scripted("tap-shop", password=PASSWORD).will(catalog=INCREMENTAL)


def test_the_stream_is_selected_and_its_state_is_the_cursor(tap, sync_of):
    exact = '{"type": "RECORD", "stream": "shop-people", "record": {"id": 9007199254740993, "name": 0.10}}'
    lines = [SCHEMA, record(1, "old"), record(7, stream="orders"), "\r\n", record(1), state(1), exact]
    sync = sync_of(tap.will(*lines, catalog=INCREMENTAL), source=PEOPLE)
    assert sync.run()["status"] == "succeeded"
    assert sync.store.names == {"1": "v1", "9007199254740993": Decimal("0.10")}
    [call] = tap.calls
    people, orders = (stream["metadata"] for stream in call["catalog"]["streams"])
    root = next(one["metadata"] for one in people if not one["breadcrumb"])
    assert (root["replication-method"], root["replication-key"]) == ("INCREMENTAL", "at")
    assert [one["metadata"]["selected"] for one in people + orders] == [True] * 4 + [False]

    tap.will(SCHEMA, record(1) | {"record": {"name": "v1", "id": 1}}, record(2), state(2), catalog=INCREMENTAL)
    assert [sync.sends(), sync.sends(), sync.sends("full")] == [["2"], [], []]
    assert [call.get("state") for call in tap.calls] == [{"at": 1}, {"at": 2}, None]

    wider = catalog(**{"valid-replication-keys": ["at"]})
    wider["streams"][0]["schema"]["properties"]["city"] = {}
    tap.will(SCHEMA, state(2), catalog=wider)
    assert [sync.sends(), sync.sends()] == [[], []]
    assert [call.get("state") for call in tap.calls] == [None, {"at": 2}]


def test_discovered_streams_reach_a_target_with_their_keys_and_types(tap, scripted, workspace):
    target = scripted("target-store").will(["echo"])
    workspace.call("POST", "/apply", {"connections": {"tap": tap.entry, "target": target.entry}})
    syncs = workspace.call("POST", "/connections/tap/discover", {"to": "target", "tables": ["shop-people"]})["syncs"]
    assert syncs["shop-people"]["source"] == {"connection": "tap", "stream": "shop-people", "key": "id", "cursor": "at"}
    tap.will(record(1) | {"record": {"id": 1, "at": None}}, catalog=INCREMENTAL)
    workspace.call("POST", "/apply", {"syncs": syncs, "publish": True})
    workspace.call("POST", "/syncs/shop-people/runs", {"kind": "manual"})
    workspace.sync_names.append("shop-people")
    workspace.work()
    schema, sent, _ = target.calls[0]["input"]
    assert (schema["key_properties"], schema["schema"]["properties"]["at"]) == (["id"], {"type": ["integer", "null"]})
    assert (sent["stream"], sent["record"]) == ("shop-people", {"id": 1, "at": None})


@pytest.mark.parametrize(("marks", "on_delete"), [({}, None), ({"is-view": False}, "delete")])
def test_only_a_databases_table_is_discovered_with_deletes(tap, workspace, marks, on_delete):
    tap.will(catalog=catalog(**{"table-key-properties": ["id"]} | marks))
    hook = {"type": "webhook", "url": "http://127.0.0.1:9/unused", "secret": "whsec_" + "A" * 32}
    workspace.call("POST", "/apply", {"connections": {"tap": tap.entry, "hook": hook}})
    syncs = workspace.call("POST", "/connections/tap/discover", {"to": "hook", "tables": ["shop-people"]})["syncs"]
    assert syncs["shop-people"].get("on_delete") == on_delete


def test_a_state_waits_for_the_records_before_it(tap, sync_of):
    def refuse(batch):
        raise Unauthorized("No.")

    sync = sync_of(tap.will(SCHEMA, record(1), state(1), catalog=INCREMENTAL), source=PEOPLE)
    sync.run()
    tap.will(SCHEMA, record(2), state(2), catalog=INCREMENTAL)
    sync.store.fails = refuse
    assert sync.run()["status"] == "failed"
    sync.store.fails = lambda batch: None
    assert sync.sends() == ["2"]
    assert [call["state"] for call in tap.calls] == [{"at": 1}] * 2


@pytest.mark.parametrize(
    ("ending", "detail"),
    [
        ([["exit", 3]], "exited with code 3"),
        (['{"type": "REC', ["die"]], "died of a signal (Killed)"),
        (['{"type": "REC'], "not a Singer message, on line 4"),
        (["INFO done\n", record(2), record(3)], "not a Singer message"),
        ([{"type": "RECORD", "stream": "people", "record": [2]}], "not a Singer message"),
        ([{"type": "BATCH", "stream": "people"}], "batch files"),
        ([["log", "INFO | tap | Gracefully shutting down..."]], "stopped by a signal"),
        ([["allocate", 2**31]], "ran out of memory at its limit of 1,024 MB"),
    ],
)
def test_a_broken_read_is_never_the_end_of_the_data(tap, sync_of, ending, detail):
    whole = [SCHEMA, record(1), record(2), record(3)]
    sync = sync_of(tap.will(*whole, catalog=FULL_TABLE), source=PEOPLE, on_delete="delete")
    sync.run()
    tap.will(SCHEMA, record(1, "v2"), state(1), *ending, catalog=FULL_TABLE)
    for _ in range(2):
        assert detail in sync.run()["failure"]["detail"]
    assert sync.store.names == {"1": "v2", "2": "v1", "3": "v1"}
    assert "state" not in tap.calls[-1]


def test_deletes_follow_only_unbroken_full_reads(tap, sync_of):
    first, rest = [SCHEMA, record(1), state(1)], [SCHEMA, record(2), state(2)]
    sync = sync_of(tap.will(*first, *rest, record(3), catalog=INCREMENTAL), source=PEOPLE, on_delete="delete")
    sync.run()
    for _ in range(2):
        tap.will(*first, ["die"], catalog=INCREMENTAL)
        assert sync.run("full")["status"] == "failed"
    tap.will(*rest, ["die"], catalog=INCREMENTAL)
    sync.run()
    assert (tap.calls[0]["state"], sorted(sync.store.names)) == ({"at": 1}, ["1", "2", "3"])
    tap.will(*first, *rest, catalog=INCREMENTAL)
    assert sync.sends("full") + sync.sends() == ["-3"]


@pytest.mark.parametrize("steps", [[], [record(1, stream="persons"), state(1)]])
def test_a_tap_that_never_prints_the_stream_has_failed(tap, sync_of, steps):
    run = sync_of(tap.will(*steps, catalog=INCREMENTAL), source=PEOPLE).run()
    assert 'ended without printing the stream "people"' in run["failure"]["detail"]


def test_bad_records_are_parked_and_the_others_delivered(tap, sync_of):
    nan = '{"type": "RECORD", "stream": "people", "record": {"id": 2, "name": NaN}}\n'
    lines = [record(1, "a"), nan, record(None, None), record(4, "x" * 2**20), record(5, "\ud800"), record(6, "a")]
    sync = sync_of(tap.will(SCHEMA, *lines, catalog=FULL_TABLE), source=PEOPLE)
    assert (sync.run()["failure"], sync.store.names) == (None, {"1": "a", "6": "a"})
    assert sorted(key.partition(":")[0] for key in sync.parked()) == ["2", "4", "5", "keyless"]

    tap.will(
        "".join(
            f'{{"type":"RECORD","stream":"people","record":{{"id":{n},"name":"{"ab"[n // 3]}"}}}}\n' for n in (1, 2, 3)
        ),
        catalog=FULL_TABLE,
    )
    by_name = sync_of(tap, source=PEOPLE | {"key": "name"})
    by_name.run()
    assert (list(by_name.store.names), list(by_name.parked())) == (["b"], ["a"])


def test_a_tap_with_no_discovery_gives_its_key_in_its_schema(tap, sync_of):
    sync = sync_of(tap.will(SCHEMA | {"key_properties": ["id", "name"]}, record(1), state(1)), source=PEOPLE)
    assert [sync.sends(), sync.sends()] == [['["1","v1"]'], []]
    assert (tap.calls[1]["state"], "catalog" in tap.calls[1]) == ({"at": 1}, False)


def test_publishing_names_a_wrong_stream_key_or_cursor(tap, sync_of, workspace):
    sync = sync_of(tap.will(SCHEMA, catalog=catalog(**{"is-view": False})), source=PEOPLE)
    for source, message in [
        ({"key": "ID"}, 'no field "ID". Did you mean "id"?'),
        ({"key": "id", "cursor": "updated"}, 'no field "updated"'),
        ({"stream": "shop-peple"}, 'Did you mean "shop-people"?'),
    ]:
        workspace.rig.do(sync.asave(source=source))
        assert message in workspace.rig.do(sync.apost("publish")).json()["detail"]


@pytest.mark.parametrize(
    "name", ["tap-absent", "../programs/tap-shop", "/bin/sh", "sh", "tap-shop --x", "tap-shop.json"]
)
def test_only_an_installed_program_can_be_named(tap, workspace, name):
    reply = workspace.rig.do(workspace.arequest("PUT", "/connections/tap", tap.entry | {"program": name}))
    assert (reply.status_code, reply.json()["errors"][0]["path"]) == (422, ["program"])


def test_a_removed_program_fails_its_runs_and_nothing_else(tap, sync_of):
    sync = sync_of(tap, source=PEOPLE)
    tap.executable.unlink()
    assert '"tap-shop" is not installed' in sync.run()["failure"]["detail"]
    assert len(sync.workspace.call("GET", "/connections")["items"]) == 2


def test_only_a_new_credential_keeps_the_address(tap, workspace):
    def changed(**config):
        entry = tap.entry | {"config": {"url": "db://u:p@one", "auth": {"api_key": "k"}} | config}
        [item] = workspace.call("POST", "/apply", {"connections": {"tap": entry}})["connections"]
        return [change["path"][0] for change in item["changes"]]

    changed()
    assert changed() == []
    assert changed(url="db://u:q@one", auth={"api_key": "l"}, password="new") == ["config"]
    assert changed(url="db://u:p@two") == ["address", "config"]


def test_config_and_log_are_secret(tap, sync_of, workspace, capsys, monkeypatch):
    monkeypatch.setenv("STEADYSYNC_SECRET_KEY", "ours")
    tap.will(SCHEMA, ["log", f"Ada's login with {PASSWORD} failed"], ["exit", 1], catalog=INCREMENTAL)
    sync = sync_of(tap, source=PEOPLE)
    run = sync.run()
    assert run["failure"]["private_detail"] == "Ada's login with ********** failed"
    call = tap.calls[0]
    assert (sorted(call["environment"]), call["mode"]) == (
        ["HOME", "LANG", "PATH", "PYTHONHASHSEED", "TMPDIR", "TZ"],
        0o600,
    )
    viewer = type(workspace)(workspace.rig, workspace.call("POST", "/keys", {"name": "v", "role": "viewer"})["api_key"])
    shown = [viewer.call("GET", f"/runs/{run['id']}"), workspace.call("GET", "/connections"), call["argv"]]
    stored = [workspace.rig.sql(f"SELECT t::text FROM {table} t") for table in ("runs", "audit_log", "outbox")]
    everything = repr([shown, stored, workspace.call("GET", "/audit-log"), capsys.readouterr()])
    assert not [secret for secret in ("horse", "Ada", "tap-shop.calls") if secret in everything]


def test_a_failure_shows_its_cause_without_frames_and_metrics(tap, sync_of):
    metric = ["log", 'INFO METRIC: {"type": "counter"}\n' * 20]
    sync = sync_of(tap.will(SCHEMA, metric, ["write", "/", ""], catalog=INCREMENTAL), source=PEOPLE)
    assert sync.run()["failure"]["private_detail"] == "IsADirectoryError: [Errno 21] Is a directory: '/'"


def test_a_tap_reads_any_file_but_ours_and_other_programs(tap, sync_of, tmp_path, scratch, monkeypatch):
    files = {
        "stack/env": "our key",
        "stack/postgres/data": "our data",
        "named.env": "our settings",
        "scratch/steadysync-singer-other/config.json": "their password",
        "scratch/steadysync-singer.csv": "temporary",
        "exports/people.csv": "theirs to read",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("stack")
    (tmp_path / "exports/link").symlink_to("../stack/env")
    (programs := tmp_path / "stack/singer").mkdir()
    shutil.copy(tap.executable, programs)
    monkeypatch.setenv("STEADYSYNC_SINGER_DIR", str(tmp_path / "link/singer"))
    monkeypatch.setenv("STEADYSYNC_SINGER_HIDDEN", f"/nowhere:{tmp_path}/link")
    monkeypatch.setenv("STEADYSYNC_ENV_FILE", str(tmp_path / "named.env"))
    paths = [str(tmp_path / name) for name in [*files, "link/env", "exports/link"]]
    paths += [f"/proc/self/root{paths[0]}", f"/proc/{os.getpid()}/environ"]
    sync = sync_of(tap.will(SCHEMA, ["try_reading", *paths], catalog=FULL_TABLE), source=PEOPLE)
    assert sync.sends() == ["temporary", "theirs to read"]
    shutil.rmtree(scratch / "steadysync-singer-other")
    (scratch / "steadysync-singer.csv").unlink()


def are_gone(path):
    processes = [psutil.Process(int(pid)) for pid in path.read_text().split() if psutil.pid_exists(int(pid))]
    return not any(process.status() != psutil.STATUS_ZOMBIE for process in processes)


@pytest.mark.parametrize("limit", ["request_timeout", "STEADYSYNC_SINGER_TIME_LIMIT"])
def test_a_tap_that_hangs_is_stopped_with_its_children(tap, sync_of, tmp_path, monkeypatch, limit):
    tap.entry["catalog"], pids = "none", tmp_path / "pids"
    pids.touch()
    monkeypatch.setenv(limit, "1s")
    source = PEOPLE | ({limit: "1s"} if limit.islower() else {})
    run = sync_of(tap.will(["daemon", str(pids)], SCHEMA, record(1), ["hang"]), source=source).run()
    assert (run["failure"]["name"], limit in run["failure"]["detail"]) == ("provider_unavailable", True)
    assert are_gone(pids)


def test_a_tap_ends_with_its_run(tap, sync_of, tmp_path, scratch):
    pids = tmp_path / "pids"
    sync = sync_of(tap.will(["daemon", str(pids)], SCHEMA, record(1), ["hang"], catalog=INCREMENTAL), source=PEOPLE)
    run = sync.post("runs", {"kind": "manual"})

    async def cancel(batch):
        await sync.workspace.arequest("POST", f"/runs/{run['id']}/cancel")
        for lease in sync.workspace.rig.leases.values():
            lease.renewed(time.monotonic(), "cancel")

    sync.store.hooks.append(cancel)
    assert sync.finish(run)["status"] == "cancelled"
    wait_until(lambda: not list(scratch.iterdir()))
    assert are_gone(pids)


RUNNER = """
import asyncio, sys
from steadysync_connectors.singer.config import Config
from steadysync_connectors.singer.program import confined

async def main():
    async with confined("tap-shop", config := Config(sys.argv[1]), "tap", 60) as tap:
        tap.start({"config": config.values})
        await tap.read()
        print(flush=True)
        await tap.read()

asyncio.run(main())
"""


def test_a_tap_ends_with_a_runner_that_is_killed(tap, tmp_path, scratch, monkeypatch):
    pids = tmp_path / "pids"
    tap.will(["daemon", str(pids)], SCHEMA, ["hang"])
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = [sys.executable, "-c", RUNNER, json.dumps(tap.entry["config"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as runner:
        assert runner.stdout.readline()
        assert not are_gone(pids)
        runner.kill()
    wait_until(lambda: not list(scratch.iterdir()))
    assert are_gone(pids)
