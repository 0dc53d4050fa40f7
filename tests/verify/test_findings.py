"""What a verification reports, and what it must not."""

from uuid import UUID

import pytest

from steadysync.contract import Unavailable
from steadysync.store.verifications import differences
from steadysync_runner.verify.repair import Pace
from tests.verify.rig import counts, delivered


def spoil(sync):
    objects = sync.store.objects
    objects["2"] = objects["2"] | {"name": "edited", "theirs": 1}
    objects["4"] = objects["4"] | {"theirs": 1}
    objects["777"] = objects.pop("3")


@pytest.mark.parametrize("source", [{}, {"can_fetch": False}])
def test_missing_different_and_extra_records_are_found_and_nothing_is_written(workspace, source):
    sync = delivered(workspace, 250, source=source)
    assert sync.verify() == {"checked": 250}
    spoil(sync)
    sync.store.requests.clear()
    assert sync.verify() == {"checked": 250, "missing": 1, "different": 1, "extra": 1}
    assert {key: (one["kind"], one["fields"], one["sent"], one["held"]) for key, one in sync.report().items()} == {
        "2": ("different", ["name"], {"name": "v1"}, {"name": "edited"}),
        "3": ("missing", [], {"name": "v1", "email": "3@example.com"}, None),
        "777": ("extra", [], None, {"name": "v1", "email": "3@example.com"}),
    }
    assert not sync.store.requests

    assert sync.verify(repair=True) == {"checked": 250, "missing": 1, "different": 1, "extra": 1, "repaired": 2}
    assert sorted(one.key for one in sync.store.sent) == ["2", "3"]
    assert sync.store.names == {str(key): "v1" for key in [*range(1, 251), 777]}
    assert sync.sends("full") == []


def test_changed_parked_filtered_and_unsent_records_are_no_differences(workspace):
    sync = delivered(workspace, filter="name != 'hidden'")
    sync.store.refusals["1"] = "No."
    sync.table.put(1, "refused")
    sync.run()
    sync.table.put(2, "changed")
    sync.table.put(3, "hidden")
    sync.table.put(11)
    sync.table.remove([4])
    assert sync.verify() == {"checked": 6, "skipped": 3}
    assert (sync.last["read"], sync.last["filtered"]) == (10, 1)


@pytest.mark.parametrize("looks_before", [0, 1])
def test_a_record_that_is_delivered_anew_during_a_look_is_no_difference(workspace, looks_before):
    sync = delivered(workspace)
    sync.store.objects["1"] = sync.store.objects["1"] | {"name": "spoiled" if looks_before else "v1"}

    async def deliver():
        sync.table.put(1, "v2")
        await sync.apost("runs")
        await workspace.rig.awork(workspace)

    sync.store.before_read.extend([None] * looks_before + [deliver])
    assert sync.verify() == {"checked": 9, "skipped": 1}
    assert sync.store.names["1"] == "v2"


def test_a_write_that_was_slow_to_show_is_no_difference(workspace):
    sync = delivered(workspace)
    late = sync.store.objects.pop("5")

    async def show():
        sync.store.objects["5"] = late

    sync.store.after_read.append(show)
    assert sync.verify() == {"checked": 10}


def test_records_in_flight_are_neither_different_nor_extra(workspace):
    # The run that recovers waits until the crashed one's request must have timed out.
    sync = delivered(workspace, destination={"request_timeout": "1s"})
    sync.table.put(1, "v2")
    sync.table.put(11)
    sync.store.fails_after.append(workspace.rig.acrash)
    run = sync.post("runs")

    async def crash():
        await workspace.rig.aattempt(*await workspace.rig.aclaim([UUID(run["id"])]))

    async def recover():
        await workspace.rig.awork(workspace)

    workspace.rig.do(crash())
    sync.table.put(1, "v1")
    sync.store.before_listing.append(recover)
    assert sync.verify() == {"checked": 9, "skipped": 2}


def test_records_that_share_an_object_are_judged_by_its_last_write(workspace):
    sync = delivered(workspace, destination={"by": "email"})
    sync.table.put(11, "twin", email="1@example.com")
    sync.sends()
    sync.store.objects["stranger@example.com"] = {"name": "theirs"}
    assert sync.verify() == {"checked": 10, "skipped": 1, "extra": 1}


def test_a_field_that_differs_everywhere_is_reported_once(workspace):
    sync = delivered(workspace, 120)
    for key, data in sync.store.objects.items():
        sync.store.objects[key] = data | {"name": "theirs"} | ({"email": "x"} if key == "7" else {})
    assert sync.verify() == {"checked": 120, "different": 2}
    report = sync.report()
    assert (report[None]["fields"], report[None]["records"], report["7"]["fields"]) == (["name"], 120, ["email"])
    assert "verify.ignore" in report[None]["advice"]

    sync.publish(verify={"ignore": ["name"]})
    assert sync.verify() == {"checked": 120, "different": 1}
    assert sync.standing() == {"7": "different"}


def test_all_differences_are_counted_and_only_some_are_stored(workspace, monkeypatch):
    monkeypatch.setattr(differences, "MOST", 20)
    sync = delivered(workspace, 60)
    sync.store.objects = {f"x{key}": data for key, data in sync.store.objects.items()}
    assert sync.verify() == {"checked": 60, "missing": 60, "extra": 60}
    assert len(sync.report()) == len(sync.standing()) == 40
    assert counts(sync.ended(sync.post("differences/repair")))["repaired"] == 60
    assert len(sync.store.objects) == 120


def test_an_accepted_difference_stays_quiet_until_either_side_changes(workspace):
    sync = delivered(workspace)
    spoil(sync)
    sync.verify()
    assert sync.post("differences/accept", {"keys": ["2", "777"]}) == {"differences": 2}
    assert sync.verify(repair=True) == {"checked": 10, "missing": 1, "repaired": 1, "accepted": 2}
    assert sync.store.names["2"] == "edited"

    sync.store.objects["2"]["name"] = "edited again"
    assert sync.verify() == {"checked": 10, "different": 1, "accepted": 1}
    assert sync.post("differences/reopen") == {"differences": 1}
    assert sync.verify() == {"checked": 10, "different": 1, "extra": 1}


def test_accepting_all_leaves_out_what_was_found_after_the_list_was_read(workspace):
    sync = delivered(workspace)
    del sync.store.objects["1"]
    sync.verify()
    as_of = sync.get("/differences")["as_of"]
    del sync.store.objects["2"]
    sync.verify()
    sync.post("differences/accept", {"as_of": as_of})
    assert sync.standing() == {"2": "missing"}


def test_a_repair_that_does_not_hold_is_not_counted(workspace):
    sync = delivered(workspace)
    spoil(sync)
    sync.store.refusals["3"] = "No."
    assert sync.verify(repair=True)["repaired"] == 1
    assert sync.standing() == {"3": "missing", "777": "extra"}


@pytest.mark.parametrize(
    ("run_s", "record_s", "longest_s", "most_pieces"),
    [(0.02, 0.0001, 0.51, 6), (0.02, 0.1, 0.63, 250), (0.02, 0.45, 0.93, 700), (2, 0, 2, 40), (0, 3, 6, 700)],
)
def test_a_repair_holds_the_sync_briefly_and_still_gets_on(run_s, record_s, longest_s, most_pieces):
    pace, left, held_s = Pace(2), 1000, []
    while size := min(pace.size, left):
        held_s.append(run_s + size * record_s)
        pace.note(size, held_s[-1])
        left -= size
    assert max(held_s) <= longest_s
    assert len(held_s) <= most_pieces


def test_a_repair_adds_no_copy_where_a_record_cannot_be_sent_twice(workspace):
    sync = delivered(workspace, destination={"repeat_is_safe": False})
    spoil(sync)
    sync.store.requests.clear()
    assert sync.verify(repair=True)["repaired"] == 1
    assert [one.key for one in sync.store.sent] == ["3"]


@pytest.mark.parametrize(
    ("hooks", "calls_before"), [("before_read", n) for n in range(1, 6)] + [("before_listing", n) for n in (2, 9)]
)
def test_a_killed_verification_goes_on_from_its_position(workspace, hooks, calls_before):
    sync = delivered(workspace, 300)
    spoil(sync)
    getattr(sync.store, hooks).extend([None] * calls_before + [workspace.rig.akill_verifier])
    sync.store.requests.clear()
    found = sync.verify(repair=calls_before < 5)
    assert found | {"repaired": 2} == {"checked": 300, "missing": 1, "different": 1, "extra": 1, "repaired": 2}
    assert len(sync.store.looked_up) <= 300 + 100 + 6
    assert len(sync.store.sent) == found.get("repaired", 0)
    assert len(sync.report()) == 3


def test_a_destination_that_cannot_be_read_fails_the_verification_and_nothing_else(workspace):
    sync = delivered(workspace)

    async def refuse():
        raise Unavailable("It is down.")

    sync.store.before_read.extend([refuse] * 1000)
    for _ in range(3):
        assert sync.alerts() == []
        failed = sync.ended(sync.post("runs", {"kind": "verify"}))
    assert (failed["status"], failed["failure"]["step"]) == ("failed", "write")
    assert (sync.alerts(), sync.health, sync.entries(), sync.standing()) == (["verification_failed"], "healthy", [], {})
    sync.store.before_read.clear()
    sync.verify()
    assert sync.alerts() == []
