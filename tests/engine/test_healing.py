"""What goes wrong is tried again by itself, and nothing that is stored can block every later run."""

import asyncio
import weakref
from datetime import timedelta

import pytest

from steadysync.contract import BatchRefused, ConnectorError, Effect, Job, Unauthorized, Unavailable, Verdicts
from steadysync_runner.deliver import bisection
from tests.runner.table import counts

RETRY_AT = "SELECT retry_at - now() AS wait FROM parked WHERE sync_id = %(id)s"


def raising(error):
    async def hook(*_):
        raise error

    return hook


def fail_on(keys):
    def fails(batch):
        if keys & {delivery.key for delivery in batch}:
            raise Unavailable("HTTP 500", effect=Effect.UNKNOWN)

    return fails


def later(sync, wait):
    """Let that much time pass for the sync's parked records, and do what the scheduler then would."""
    back = f"interval '{wait.total_seconds()} s'"
    sync.stored(f"UPDATE cursors SET redeliver_at = redeliver_at - {back} WHERE sync_id = %(id)s RETURNING 1")
    sync.stored(
        f"UPDATE parked SET retry_at = retry_at - {back}, parked_at = parked_at - {back}"
        " WHERE sync_id = %(id)s RETURNING 1"
    )
    sync.workspace.rig.redeliver()
    sync.workspace.work()


def test_a_refused_record_is_tried_again_after_waits_that_double_to_a_day(workspace):
    sync = workspace.sync(3, retry={"first_wait": "4h"})
    sync.store.refusals = {"2": "not yet"}
    sync.run()
    [entry] = sync.entries()
    later(sync, timedelta(hours=3))
    assert len(sync.store.sent) == 3
    later(sync, timedelta(hours=1))
    waits = []
    for _ in range(3):
        [(wait,)] = sync.stored(RETRY_AT)
        waits.append(round(wait / timedelta(hours=1)))
        later(sync, wait)
    assert (waits, len(sync.store.sent), sync.entries()) == ([8, 16, 24], 7, [entry])
    sync.store.refusals = {}
    sync.table.put(1, "nobody asked for a run")
    later(sync, timedelta(days=1))
    assert sync.store.names == {"1": "v1", "2": "v1", "3": "v1"}
    assert (sync.entries(), sync.health) == ([], "healthy")


def test_a_persons_run_waits_for_an_automatic_retry_and_is_not_refused(workspace):
    sync, rig = workspace.sync(1), workspace.rig
    sync.store.refusals = {"1": "not yet"}
    sync.run()
    sync.stored("UPDATE cursors SET redeliver_at = now() WHERE sync_id = %(id)s RETURNING 1")
    sync.stored("UPDATE parked SET retry_at = now() WHERE sync_id = %(id)s RETURNING 1")
    assert rig.redeliver()

    async def ask_meanwhile():
        asking = asyncio.create_task(sync.apost("runs", {"kind": "manual"}))
        await asyncio.wait([asking], timeout=0.1)
        await rig.awork(workspace)
        return await asking

    sync.table.put(2, "new")
    assert sync.finish(rig.do(ask_meanwhile()).raise_for_status().json())["written"] == 1


def test_a_due_record_that_is_refused_again_does_not_make_an_ordinary_run_partial(workspace):
    sync = workspace.sync(2)
    sync.store.refusals = {"2": "no"}
    sync.run()
    sync.stored("UPDATE parked SET retry_at = now() WHERE sync_id = %(id)s RETURNING 1")
    assert (sync.sends(), sync.sends(), len(sync.entries())) == (["2"], [], 1)


@pytest.mark.parametrize("max_parked", [1000, 60])
def test_rows_that_wait_for_later_rows_arrive_in_the_same_run(workspace, max_parked):
    sync = workspace.sync(200, max_parked=max_parked, destination={"batch_size": 50, "concurrency": 1})
    sync.store.conflicts = lambda one: int(one.key) % 5 and str(int(one.key) + 1) not in sync.store.objects
    run = sync.run()
    assert (run["status"], run["read"], run["written"], run["failed"]) == ("succeeded", 200, 200, 0)
    sync.assert_in_step()


def test_a_child_table_over_the_limit_follows_its_parent_unaided(workspace, rig):
    parents = workspace.sync(0)
    children = workspace.sync(200, store=parents.store, max_parked=30, source={"key": "email"})
    parents.store.conflicts = lambda one: "@" in one.key and "1" not in parents.store.objects
    assert children.run()["failure"]["name"] == "destination_rejected"
    parents.table.put(1)
    parents.run()
    assert rig.redeliver() == 1
    workspace.work()
    assert (len(parents.store.objects), children.entries(), children.health) == (201, [], "healthy")


def test_a_value_that_a_deleted_row_still_holds_is_freed_by_a_full_pass(workspace, monkeypatch):
    monkeypatch.setattr("steadysync_runner.steps._REST_BETWEEN_EXTRA_PASSES", 0)
    sync = workspace.sync(3, on_delete="delete")
    sync.run()
    sync.table.remove([1])
    sync.table.put(4)
    sync.store.conflicts = lambda one: one.key == "4" and "1" in sync.store.objects
    assert sync.run()["status"] == "succeeded"
    sync.assert_in_step()


@pytest.mark.parametrize(("batch_size", "bad"), [(1, range(11, 15)), (10, range(11, 51)), (200, range(1, 101))])
def test_neighbours_that_always_fail_hold_up_no_other(workspace, rig, monkeypatch, batch_size, bad):
    monkeypatch.setattr(bisection, "_FIRST_WAIT_S", 0.01)
    monkeypatch.setattr(bisection, "_BLAME_AFTER_S", 0.1)
    rig.restart_runner(request_retry_time="2s", page_records=200)
    sync = workspace.sync(200, destination={"batch_size": batch_size})
    sync.store.fails = fail_on(set(map(str, bad)))
    assert counts(sync.run()) == ("partial", {"read": 200, "written": 200 - len(bad), "failed": len(bad)})
    sync.assert_in_step(without=bad)


def test_four_quick_failures_park_no_good_record(workspace, rig):
    rig.restart_runner(request_retry_time="30s")
    sync, failures = workspace.sync(200, destination={"batch_size": 1}), iter(range(4))
    sync.store.fails = lambda batch: batch[0].key == "7" and next(failures, None) is not None and fail_on({"7"})(batch)
    assert counts(sync.run()) == ("succeeded", {"read": 200, "written": 200})


def test_refusals_of_single_records_do_not_count_for_the_breaker(workspace):
    sync = workspace.sync(1)
    sync.store.refusals = {"1": "no"}
    for version in range(3):
        sync.table.put(1, f"v{version}")
        assert sync.run()["status"] == "failed"
    assert sync.stored("SELECT id FROM runs WHERE sync_id = %(id)s AND counted") == []


@pytest.mark.parametrize("error", [ConnectorError("expired"), Unavailable("HTTP 500"), KeyError("items")])
def test_a_saved_position_that_the_source_no_longer_takes_is_dropped(workspace, error):
    sync = workspace.sync(120, source={"cursor": False})
    sync.table.hooks.extend([None, raising(Unauthorized("no"))])
    assert sync.run()["written"] == 50
    is_expired = True

    async def refuse_the_old_token(position):
        nonlocal is_expired
        if is_expired := is_expired and position is not None:
            raise error

    sync.table.hooks.extend([refuse_the_old_token] * 20)
    assert counts(sync.run()) == ("succeeded", {"read": 120, "written": 70, "unchanged": 50})


@pytest.mark.parametrize("error", [ConnectorError("gone"), Unavailable("HTTP 500"), BatchRefused("no"), KeyError()])
def test_a_job_that_cannot_be_followed_is_dropped(workspace, error):
    sync, jobs = workspace.sync(2), iter(range(100))

    def follow(job, _batch):
        if job and job.state == 0:
            raise error
        return Verdicts() if job else Job(next(jobs), 0)

    sync.store.follow = follow
    sync.run()
    sync.table.put(3)
    assert (sync.run()["status"], sync.entries()) == ("succeeded", [])
    sync.assert_in_step()


@pytest.mark.parametrize("can_fetch", [True, False])
@pytest.mark.parametrize("fixed_at", ["source", "destination"])
def test_a_full_pass_at_the_limit_goes_on_once_its_records_are_fixed(workspace, fixed_at, can_fetch):
    sync = workspace.sync(300, max_parked=3, source={"can_fetch": can_fetch})
    for id_ in (1, 2, 3, 120):
        sync.table.put(id_, "bad")
    is_strict = True
    sync.store.fails = lambda batch: is_strict and any(b"bad" in one.payload for one in batch) and _refuse()
    assert sync.run()["failure"]["name"] == "destination_rejected"
    for id_ in (1, 2, 3) if fixed_at == "source" else ():
        sync.table.put(id_, "fixed")
    is_strict = fixed_at == "source"
    sync.run() if is_strict else sync.retry()
    sync.assert_in_step(without={120} if is_strict else ())


def _refuse():
    raise BatchRefused("bad")


@pytest.mark.parametrize("how", ["outage", "refusal"])
def test_the_retry_of_a_failed_resend_sends_it(workspace, how):
    sync = workspace.sync(3)
    sync.run()
    if how == "outage":
        sync.store.hooks.append(raising(Unauthorized("no")))
    else:
        sync.store.refusals = {"2": "no"}
    assert sync.finish(sync.post("records/2/resend"))["status"] == "failed"
    del sync.store.objects["2"]
    sync.store.refusals = {}
    assert (sync.retry()["written"], sync.entries()) == (1, [])
    sync.assert_in_step()
    assert sync.sends("full") == []


@pytest.mark.parametrize("cursor", [True, False])
def test_a_run_that_finishes_anothers_pass_counts_each_row_once(workspace, cursor):
    sync = workspace.sync(200, source={"cursor": cursor}, filter="id > 20 && id < 181")
    sync.table.hooks.extend([None, None, raising(Unauthorized("no"))])
    assert sync.run()["read"] == 100
    assert counts(sync.run()) == ("succeeded", {"read": 200, "written": 80, "unchanged": 80, "filtered": 40})


def test_a_run_on_a_full_runner_saves_some_work_before_it_yields(workspace, rig):
    sync = workspace.sync(200, on_delete="delete", source={"can_fetch": False})

    async def runner_is_full(_position):
        for lease in rig.leases.values():
            lease.must_yield = True
        await asyncio.sleep(0)

    sync.table.hooks.extend([runner_is_full] * 100)
    assert sync.run()["written"] == 200
    assert sync.finish(sync.post("records/199/resend"))["written"] == 1


def test_requests_that_fail_with_one_shared_error_all_go_on(workspace):
    sync = workspace.sync(4, destination={"batch_size": 1, "concurrency": 4})
    sync.store.hooks.extend([raising(Unavailable("The token's server is down.", effect=Effect.NONE))] * 4)
    assert sync.run()["status"] == "succeeded"
    assert len(sync.store.names) == 4


def test_a_failed_call_frees_its_reply_at_once(workspace):
    class Reply:
        pass

    replies, alive = weakref.WeakSet(), []

    async def fails(*_):
        reply = Reply()
        replies.add(reply)
        raise Unavailable("HTTP 503", effect=Effect.NONE)

    async def counts_replies(*_):
        alive.append(len(replies))

    sync = workspace.sync(1)
    sync.store.hooks.extend([fails, counts_replies])
    sync.run()
    assert alive == [0]


@pytest.mark.parametrize("at_request", [2, 6], ids=["half way", "before the last checkpoint"])
def test_a_run_stores_nothing_on_top_of_checkpoints_that_a_failover_lost(workspace, at_request):
    sync = workspace.sync(6, destination={"batch_size": 1, "concurrency": 1})
    lost = []

    async def lose_checkpoints(*_):
        lost.extend(workspace.rig.leases)
        statement = "UPDATE runs SET checkpoint = -1 WHERE id = ANY(%s)"
        await workspace.rig.database.run(lambda db: db.execute(statement, [lost]))

    sync.store.hooks.extend([None] * (at_request - 1) + [lose_checkpoints])
    sync.run()
    [run] = workspace.rig.sql("SELECT checkpoint, replaced_by FROM runs WHERE id = ANY(%s)", [lost])
    assert (run.checkpoint, run.replaced_by is not None) == (-1, True)
    sync.assert_in_step()
