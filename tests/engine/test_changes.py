"""Notices of change, from the route that takes them to what the destination holds."""

import asyncio
import random

import pytest

from steadysync.contract import Effect, Unauthorized, Unavailable
from tests.engine.changes import atell, duties, loaded, runs, sent, settle, tell, until, waiting
from tests.engine.systems import MemorySource, Store, Table


def edit_quietly(table, id_, name):
    """The cursor does not move."""
    table.rows[id_] = table.rows[id_] | {"name": name}


def fail_with(error):
    def fails(_batch):
        raise error

    return fails


def test_publishing_loads_and_keys_bring_edits_inserts_and_deletes(workspace):
    sync = loaded(workspace, 30, on_delete="delete")
    sync.assert_in_step()
    edit_quietly(sync.table, 3, "quiet")
    sync.table.put(31)
    sync.table.remove([4])
    reads = sync.table.reads
    assert tell(sync, "3", 31, "4", "3", "5", "no such key") == ["-4", "3", "31"]
    sync.assert_in_step()
    first, second = runs(sync)
    assert [(run["trigger"], run["status"], run["full"]) for run in (first, second)] == [
        ("change", "succeeded", True),
        ("change", "succeeded", False),
    ]
    assert [second[count] for count in ("written", "deleted", "unchanged")] == [2, 1, 1]
    assert (tell(sync, "3", "4"), sync.table.reads, waiting(sync)) == ([], reads, [])


@pytest.mark.parametrize(("on_delete", "expected"), [("ignore", []), ("delete", ["-1", "-2"])])
def test_records_that_are_gone_or_filtered_out_follow_on_delete(workspace, on_delete, expected):
    sync = loaded(workspace, 9, on_delete=on_delete, filter="name != 'hidden'")
    sync.table.remove([1])
    sync.table.put(2, "hidden")
    assert tell(sync, 1, 2) == expected


def test_a_sync_that_is_not_live_takes_keys_and_reads_nothing_else(workspace):
    sync = workspace.sync(5)
    assert (tell(sync, "2"), sync.table.reads, sync.get()["live"]) == (["2"], 0, None)
    assert sync.sends() == ["1", "3", "4", "5"]


def test_requests_for_a_pass_share_one_and_then_rest(workspace):
    sync = loaded(workspace, 5)
    sync.table.put(1, "moved")
    edit_quietly(sync.table, 2, "quiet")
    for _ in range(5):
        sync.post("changes")
    assert waiting(sync) == ["pass"]
    workspace.work()
    assert (len(runs(sync)), sync.store.names["1"], waiting(sync)) == (2, "moved", [])
    sync.stored("UPDATE change_timers SET rest_until = now() + '1h' WHERE sync_id = %(id)s RETURNING 1")
    sync.post("changes", {"full": True})
    assert len(runs(sync)) == 2
    settle(sync)
    sync.assert_in_step()
    assert runs(sync)[-1]["full"]


def test_a_request_that_comes_during_a_pass_gets_another(workspace):
    sync = loaded(workspace, 5, source={"cursor": False})
    sync.table.put(1, "second")

    async def edit_and_ask(_batch):
        sync.table.put(2, "third")
        await sync.apost("changes")

    sync.store.hooks.append(edit_and_ask)
    assert tell(sync) == ["1", "2"]


def test_keys_for_a_source_that_cannot_fetch_become_passes(workspace):
    sync = loaded(workspace, 9, source={"can_fetch": False}, on_delete="delete")
    edit_quietly(sync.table, 1, "quiet")
    sync.table.remove([2])
    assert tell(sync, 1, 2) == ["1"]
    [timer] = sync.stored("SELECT reconcile_at < now() + '5s' AS soon FROM change_timers WHERE sync_id = %(id)s")
    assert timer.soon
    reconcile(sync)
    sync.assert_in_step()


def reconcile(sync):
    sync.stored("UPDATE change_timers SET reconcile_at = now() WHERE sync_id = %(id)s RETURNING 1")
    assert sync.workspace.rig.do(duties(sync.workspace.rig).reconcile()) >= 1
    settle(sync)


def test_it_reconciles_with_no_schedule_and_refills_after_a_reset(workspace):
    sync = loaded(workspace, 3)
    [timer] = sync.stored("SELECT reconcile_at - now() AS left FROM change_timers WHERE sync_id = %(id)s")
    assert 23.8 < timer.left.total_seconds() / 3600 < 24
    sync.post("reset")
    settle(sync)
    assert sent(sync) == ["1", "2", "3"]
    sync.publish(live=False)
    assert sync.stored("SELECT reconcile_at FROM change_timers WHERE sync_id = %(id)s") == [(None,)]


def test_a_key_overtakes_a_first_load_whose_older_copy_is_then_not_sent(workspace):
    sync = workspace.sync(300, live=True, on_delete="delete", destination={"batch_size": 10, "concurrency": 1})

    async def edit(_batch):
        # The first is queued behind others. The next two are on a page that has been read ahead.
        for id_ in (45, 60):
            edit_quietly(sync.table, id_, "edited")
        sync.table.remove([61])
        await atell(sync, 45, 60, 61)
        await until(lambda: not any(bell.is_rung for bell in workspace.rig.resources.inbox._bells.values()))

    sync.store.hooks.append(edit)
    settle(sync)
    sync.assert_in_step()
    order = [(one.key, one.op == "upsert" and one.data["name"]) for one in sync.store.sent]
    assert order.index(("60", "edited")) < 120
    assert [name for key, name in order if key in ("60", "61")] == ["edited"]
    assert len(runs(sync)) == 1


@pytest.mark.parametrize("is_first_load", [True, False])
def test_a_pass_that_resumes_in_an_old_snapshot_undoes_no_change(workspace, monkeypatch, is_first_load):
    sync = workspace.sync(200, source={"cursor": False}, on_delete="delete")
    if not is_first_load:
        sync.run()
    snapshot, read = list(sync.table.rows.values()), MemorySource.read

    async def fail_halfway(source, span, position, limit):
        if position:
            raise Unauthorized("The token has expired.")
        return await read(source, span, position, limit)

    async def from_the_snapshot(source, span, position, limit):
        return source._page(snapshot[position:]) if position else await read(source, span, position, limit)

    monkeypatch.setattr(MemorySource, "read", fail_halfway)
    assert sync.run()["status"] == "failed"
    sync.table.put(150, "edited")
    sync.table.remove([151])
    assert "150" in tell(sync, 150, 151)
    monkeypatch.setattr(MemorySource, "read", from_the_snapshot)
    assert not {"150", "151"} & set(sync.sends())
    sync.assert_in_step()


@pytest.mark.parametrize("seed", range(4))
def test_edits_all_through_a_pass_never_go_back_and_all_arrive(workspace, seed):
    chance, table, store, newest = random.Random(seed), Table(200), Store(), {}
    batching = {"batch_size": 7, "concurrency": 1 + seed}
    sync = workspace.sync(table=table, store=store, live=True, on_delete="delete", destination=batching)

    async def edit(_batch):
        ids = chance.sample(range(1, 220), 4)
        table.remove(ids[:1] if chance.random() < 0.3 else [])
        for id_ in ids[1:]:
            table.put(id_, f"v{table.version:04}")
        telling.append(asyncio.create_task(atell(sync, *ids)))
        await asyncio.shield(telling[-1])  # A crash must not cancel it.
        if chance.random() < 0.05:
            await workspace.rig.acrash()

    def never_back(delivery):
        if delivery.op == "upsert" and (name := delivery.data["name"].replace("v1", "v0")):
            assert name >= newest.get(delivery.key, "")
            newest[delivery.key] = name

    telling = []
    store.hooks.extend([edit] * 25)
    store.on_apply = never_back
    settle(sync)
    workspace.rig.do(until(lambda: all(task.done() for task in telling)))
    settle(sync)
    sync.assert_in_step()
    assert (waiting(sync), runs(sync)[-1]["status"]) == ([], "succeeded")


def test_a_run_lingers_for_further_keys_and_makes_way_for_a_persons_run(workspace):
    sync, rig = loaded(workspace, 5), workspace.rig
    rig.restart_runner(change_linger="10m")

    async def scene():
        sync.table.put(1, "first")
        await atell(sync, 1)
        working = asyncio.create_task(rig.awork(workspace))
        await until(lambda: sync.store.names["1"] == "first")
        sync.table.put(2, "second")
        await atell(sync, 2)
        await until(lambda: sync.store.names["2"] == "second")
        asking = asyncio.create_task(sync.apost("runs"))
        while not asking.done():
            await rig.resources.inbox.poll()
            await asyncio.wait([asking], timeout=0.01)
        await working
        await rig.awork(workspace)
        return asking.result().status_code

    assert rig.do(scene()) == 202
    assert [(run["trigger"], run["status"], run["written"]) for run in runs(sync)[1:]] == [
        ("change", "succeeded", 2),
        ("manual", "succeeded", 0),
    ]
    rig.restart_runner()
    sync.table.put(3, "third")
    assert tell(sync, 3) == ["3"]


def test_a_lingering_run_ends_when_its_runner_stops(workspace):
    sync, rig = loaded(workspace, 1), workspace.rig
    rig.restart_runner(change_linger="10m")
    sync.table.put(1, "edited")
    sync.post("changes", {"keys": [1]})

    async def scene():
        working = asyncio.create_task(rig.awork(workspace))
        await until(lambda: sync.store.names["1"] == "edited")
        for lease in rig.leases.values():
            lease.stop(hurry=True)
        await working

    rig.do(scene())
    assert (runs(sync)[-1]["status"], waiting(sync)) == ("succeeded", [])


def test_a_blip_costs_attempts_and_no_failed_run(workspace):
    sync = loaded(workspace, 1000, on_delete="delete")
    sync.table.remove(range(1, 151))

    def down_for_two_attempts(_batch):
        if [
            claim
            for claim in workspace.rig.leases
            if attempts.setdefault(workspace.rig.leases[claim], len(attempts)) < 2
        ]:
            raise Unavailable("Down.", effect=Effect.NONE)

    attempts, sync.store.fails = {}, down_for_two_attempts
    tell(sync, *range(1, 151))
    sync.assert_in_step()
    assert [(run["status"], run["attempt"]) for run in runs(sync)[1:]] == [("succeeded", 3)]


def test_after_a_failed_run_the_next_waits_and_then_closes_its_entry(workspace):
    sync = loaded(workspace, 3)
    sync.table.put(1, "edited")
    sync.store.fails = fail_with(Unauthorized("Refused."))
    waits = []
    for _ in range(2):
        tell(sync, 1)
        tell(sync, 1)
        [timer] = sync.stored("SELECT retry_wait FROM change_timers WHERE sync_id = %(id)s")
        waits.append(timer.retry_wait.total_seconds())
        sync.stored("UPDATE syncs SET activated_at = now() - interval '2h' WHERE id = %(id)s RETURNING 1")
        sync.stored("UPDATE runs SET finished_at = now() - interval '1h' WHERE sync_id = %(id)s RETURNING 1")
    assert (waits, len(sync.entries()), sync.get()["live"]["waiting"]) == ([60, 120], 2, 4)
    sync.store.fails = lambda _batch: None
    settle(sync)
    assert (sync.store.names["1"], sync.entries(), sync.health) == ("edited", [], "healthy")


def test_a_refused_record_is_parked_and_holds_up_no_later_key(workspace):
    sync = loaded(workspace, 3)
    sync.store.refusals["1"] = "No."
    sync.table.put(1, "bad")
    tell(sync, 1)
    sync.table.put(2, "good")
    assert (tell(sync, 2), list(sync.parked()), len(sync.entries())) == (["2"], ["1"], 1)
    sync.table.remove([1])
    tell(sync, 1)
    assert (sync.parked(), sync.entries()) == ({}, [])


def test_the_guard_on_mass_deletes_counts_across_runs(workspace):
    sync = loaded(workspace, 1000, on_delete="delete")
    for start in range(1, 301, 50):
        sync.table.remove(range(start, start + 50))
        tell(sync, *range(start, start + 50))
    assert (len(sync.store.objects), sync.get()["held_deletes"], len(sync.entries())) == (800, 100, 1)
    sync.table.put(300)
    sync.table.put(999, "still delivered")
    assert (tell(sync, 300, 999), sync.get()["held_deletes"]) == (["999"], 99)
    sync.confirm()
    sync.table.remove([500])
    assert tell(sync, 500) == ["-500"]
    sync.assert_in_step()


@pytest.mark.parametrize("page_records", [50, 2000])
@pytest.mark.parametrize(("rows", "removed", "left"), [(1000, 201, 1000), (30, 30, 30), (1, 1, 0), (1000, 200, 800)])
def test_one_large_delete_is_held_whole_though_it_comes_in_pages(workspace, rows, removed, left, page_records):
    workspace.rig.restart_runner(page_records=page_records)
    sync = loaded(workspace, rows, on_delete="delete")
    sync.table.remove(range(1, removed + 1))
    tell(sync, *range(1, removed + 1))
    assert len(sync.store.objects) == left


def test_a_paused_syncs_backlog_turns_into_a_full_pass(workspace):
    sync, bound = loaded(workspace, 60), duties(workspace.rig, max_paused_keys=50).bound
    sync.post("pause")
    edit_quietly(sync.table, 1, "quiet")
    assert (tell(sync, 1), workspace.rig.do(bound()), waiting(sync)) == ([], 0, ["keys"])
    tell(sync, *range(2, 60))
    workspace.rig.do(bound())
    edit_quietly(sync.table, 2, "quiet")
    assert (tell(sync, 2), waiting(sync)) == ([], ["full"])
    sync.post("resume")
    settle(sync)
    assert sent(sync) == ["1", "2"]


def test_stored_keys_are_encrypted_and_can_be_erased(workspace):
    sync = workspace.sync(2, source={"key": "email"})
    sync.post("pause")
    tell(sync, "1@example.com", "2@example.com")
    assert b"example" not in sync.stored("SELECT sealed FROM changes WHERE sync_id = %(id)s")[0].sealed
    workspace.call("DELETE", f"{sync.path}/records/1@example.com")
    sync.post("resume")
    settle(sync)
    assert sent(sync) == ["2@example.com"]


@pytest.mark.parametrize(
    "body", [{"keys": "1"}, {"keys": [True]}, {"keys": [{}]}, {"keys": ["x" * 4001]}, {"keys": [1], "full": True}]
)
def test_bad_keys_are_refused(workspace, body):
    sync = workspace.sync()
    assert (workspace.rig.do(sync.apost("changes", body)).status_code, waiting(sync)) == (422, [])
