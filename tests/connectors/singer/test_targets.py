"""A target as a destination: only its echoed state and a clean exit confirm a batch."""

import sys

import pytest

from steadysync.contract import ConnectorError
from steadysync_connectors.singer import csv_files


@pytest.fixture
def target(scripted):
    return scripted("target-store")


def ids(call):
    return [message["record"]["id"] for message in call["input"] if message["type"] == "RECORD"]


def test_each_batch_is_a_schema_its_records_and_a_state(target, sync_of):
    sync = sync_of(3, target.will(["echo"]), destination={"stream": "people", "batch_size": 2})
    sync.table.rows[1] |= {"name": None, "more": {"a": [1]}, "version": 1.5}
    assert (sync.run()["written"], [ids(call) for call in target.calls]) == (3, [[1, 2], [3]])
    schema, *_, state = target.calls[1]["input"]
    assert (schema["stream"], schema["key_properties"], state["type"]) == ("people", ["id"], "STATE")
    types = {name: field["type"][:-1] for name, field in schema["schema"]["properties"].items()}
    assert types == {
        "id": ["integer"],
        "name": ["string"],
        "email": ["string"],
        "version": ["number"],
        "more": ["object"],
    }
    assert (sync.run("full")["written"], len(target.calls)) == (0, 2)


@pytest.mark.parametrize(
    ("steps", "detail"),
    [
        ([], "without echoing the state"),
        ([{"bookmarks": {"people": {"steadysync_batch": "another"}}}], "without echoing the state"),
        ([["echo"], ["exit", 1]], "exited with code 1"),
        ([["die"]], "died of a signal"),
        ([["write", "people.jsonl", "{}"], ["echo"]], "Give it an absolute path"),
    ],
)
def test_what_is_not_confirmed_is_sent_again(target, sync_of, steps, detail):
    sync = sync_of(2, target.will(*steps), destination={"stream": "people"})
    run = sync.run()
    assert (run["written"], detail in run["failure"]["detail"]) == (0, True)
    target.will("a line of its own\n", ["echo"])
    assert (sync.run()["written"], ids(target.calls[0])) == (2, [1, 2])


def test_a_record_without_its_key_is_parked(target, sync_of):
    sync = sync_of(2, target.will(["echo"]), destination={"key": "email"})
    sync.table.rows[1]["email"] = None
    sync.run()
    schema = target.calls[0]["input"][0]
    assert (list(sync.parked()), ids(target.calls[0])) == (["1"], [2])
    assert (schema["stream"], schema["key_properties"]) == (sync.name, ["email"])


def test_csv_rows_are_added_only_to_a_whole_file_with_their_header(tmp_path):
    staging, out = tmp_path / "staging", tmp_path / "out"
    staging.mkdir()

    def deliver(content):
        (staging / "people.csv").write_bytes(content)
        csv_files.deliver(staging, out)

    for content in (b"id\r\n1\r\n", b"id,name\r\n2,Bo\r\n", b"id\r\n3\r\n4", b"id\r\n5\r\n"):
        deliver(content)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {
        "people.csv": b"id\r\n1\r\n3\r\n4",
        "people-2.csv": b"id,name\r\n2,Bo\r\n",
        "people-3.csv": b"id\r\n5\r\n",
    }


@pytest.mark.parametrize(
    ("folder", "name", "detail"),
    [
        ("stack/new", "people.csv", "Choose another"),
        ("link", "people.csv", "Choose another"),
        ("out/..", "stack/people.csv", "Choose another"),
        ("absent", "people.csv", "Choose another"),
        ("programs", "people.csv", "Choose another"),
        ("python/lib", "people.csv", "Choose another"),
        ("out", "people.pth", "must end in .csv"),
        ("out", "link.csv", "must end in .csv"),
    ],
)
def test_csv_rows_are_never_added_to_our_own_files(tmp_path, monkeypatch, folder, name, detail):
    for made in ("stack", "out", "staging/stack"):
        (tmp_path / made).mkdir(parents=True)
    (tmp_path / "link").symlink_to("stack")
    (tmp_path / "out/link.csv").symlink_to("../.profile")
    (tmp_path / "staging" / name).write_bytes(b"id\r\n1\r\n")
    monkeypatch.setenv("STEADYSYNC_SINGER_HIDDEN", f"{tmp_path}/stack:{tmp_path}/absent")
    monkeypatch.setenv("STEADYSYNC_SINGER_DIR", f"{tmp_path}/programs")
    monkeypatch.setattr(sys, "prefix", f"{tmp_path}/python")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ConnectorError, match=detail):
        csv_files.output_folder({"output_path": str(tmp_path / folder), "file_naming_scheme": name})
    with pytest.raises(ConnectorError, match=detail):
        csv_files.deliver(tmp_path / "staging", tmp_path / folder)
    assert set(tmp_path.rglob("*")) == before


def test_the_csv_target_itself_writes_nothing_outside_its_own_folder(scripted, sync_of, tmp_path):
    """A date's format or a stream's alias can lead it anywhere, and it empties the file that it finds there."""
    target = scripted("target-csv", output_path=str(tmp_path / "out"), calls="calls.log")
    (other := tmp_path / "other.csv").write_text("kept")
    sync = sync_of(1, target.will(["write", str(other), "lost"], ["echo"]))
    assert "PermissionError" in sync.run()["failure"]["private_detail"]
    target.will(["echo"])
    assert ("wrote no file" in sync.run()["failure"]["detail"], other.read_text()) == (True, "kept")
