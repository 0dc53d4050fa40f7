"""The checker on what users do and on failovers: each excuses what the manual says, and no more."""

from dataclasses import replace

import pytest

from tests.chaos.examples import BAD, EARLIER, MANY, NEW_KEY, SWEPT, A, B, broken_rules, fresh, history, with_runs
from tests.chaos.history import Action, Fault, Parked, Version

PAUSE, RESET, EDIT = Action("pause", 20, 30), Action("reset", 14, 14), Action("edit", 14, 14)
ERASE, ERASE_ANOTHER = Action("erase", 14, 14, "1"), Action("erase", 14, 14, "2")
LOSS, LATER_LOSS = Action("loss", 8, 14), Action("loss", 18, 24)
TAKEN_OVER = replace(SWEPT, failure="lease_lost")
ENDED_BY_THE_LOSS = replace(TAKEN_OVER, finished_at=16)
CANCELLED = replace(SWEPT, status="cancelled", failure=None, replaced_by=None)
FAILED = replace(EARLIER, status="failed", failure="provider_unavailable")


def sent_at(*instants, **sync):
    """One payload, under a new delivery key each time."""
    return history(*(fresh(at, A) for at in instants), **sync)


def repeated(**sync):
    return history(fresh(10, A), fresh(20, A, reserved_at=10), **sync)


def left_behind(**sync):
    return history(fresh(10, A), versions=[A, None], **sync)


def paused_with(keys, *earlier):
    return history(*earlier, fresh(21, A, reserved_at=15, keys=keys), keys=keys, actions=[PAUSE])


def overwritten(**sync):
    return history(fresh(15, B), fresh(15.5, A, reserved_at=13), versions=[A, B], reconciles=True, **sync)


def ended_twice(loss):
    events = {"good": {"succeeded"}, "earlier": {"succeeded", "failed"}}
    return replace(with_runs(EARLIER, losses=[loss]), finished_events=events, dlq_events={"earlier"})


def accepted_and_dropped(loss):
    return replace(with_runs(losses=[loss]), accepted_runs={"dropped": Action("run", 20, 20)})


def changed_back(loss, **sync):
    return history(fresh(5, A), fresh(20, B), versions=[A, B, A], losses=[loss], **sync)


def erased_at_14(version, *requests, **sync):
    return history(fresh(2, A), *requests, versions=[Version(A, 1, version.since), version], actions=[ERASE], **sync)


PERMITTED = {
    "reserved batches arrive in a pause": paused_with(MANY[:16]),
    "so do records that had stepped aside": paused_with(MANY, fresh(15, A, 500, keys=MANY[:4])),
    "a record after the resume": history(fresh(31, A), actions=[PAUSE]),
    "a pause that a failover lost": history(fresh(27, A), actions=[PAUSE], losses=[LATER_LOSS]),
    "once more after a reset": sent_at(10, 20, actions=[RESET]),
    "once more after an edit": sent_at(10, 20, actions=[EDIT]),
    "once more after an erasure": sent_at(10, 20, actions=[ERASE]),
    "once more after lost commits": sent_at(5, 20, losses=[LOSS]),
    "once more after a loss that was noticed late": sent_at(15, 20, losses=[LOSS], runs=[ENDED_BY_THE_LOSS]),
    "once more for each": sent_at(10, 16, 30, actions=[RESET], losses=[LATER_LOSS]),
    "at most once, after a reset": sent_at(10, 20, actions=[RESET], once=True),
    "at most once, after a failover lost the delivery": sent_at(10, 20, losses=[LOSS], once=True),
    "a repeat after an erasure took over the run": repeated(runs=[TAKEN_OVER], actions=[ERASE_ANOTHER]),
    "a repeat after a lost confirmation": repeated(losses=[LOSS]),
    "a repeat after a crash in a cancellation": repeated(
        runs=[CANCELLED], faults=[Fault("kill runner", "2-runner", 11, 12)]
    ),
    "left behind by an erasure": left_behind(actions=[ERASE]),
    "left behind by lost commits": left_behind(losses=[LOSS]),
    "erased while parked": erased_at_14(Version(BAD, 5)),
    "erased while a request was on its way": overwritten(actions=[ERASE]),
    "at most once, changed back after a lost delivery": changed_back(LATER_LOSS, once=True),
    "a run whose first ending was lost": ended_twice(LATER_LOSS),
    "a run that a failover dropped": accepted_and_dropped(LATER_LOSS),
}
BROKEN = [
    ({"a pause did not hold"}, history(fresh(21, A), actions=[PAUSE])),
    ({"a pause did not hold"}, history(fresh(21, A), actions=[PAUSE], losses=[LOSS])),
    ({"a pause did not hold"}, paused_with(MANY)),
    ({NEW_KEY}, sent_at(10, 40, actions=[PAUSE])),
    ({NEW_KEY}, sent_at(10, 20, 30, actions=[RESET])),
    ({NEW_KEY}, sent_at(16, 20, actions=[RESET])),
    ({NEW_KEY}, sent_at(5, 10, actions=[EDIT])),
    ({NEW_KEY}, sent_at(10, 20, actions=[ERASE_ANOTHER])),
    ({NEW_KEY}, sent_at(15, 20, losses=[LOSS])),
    ({NEW_KEY}, sent_at(17, 20, losses=[LOSS], runs=[ENDED_BY_THE_LOSS])),
    ({NEW_KEY}, sent_at(5, 20, 30, losses=[LOSS])),
    ({NEW_KEY}, sent_at(5, 20, losses=[LOSS], once=True)),
    ({NEW_KEY}, sent_at(10, 20, faults=[Fault("fail over, losing nothing", "postgres", 8, 14)])),
    ({"repeated without a cause"}, repeated(runs=[CANCELLED])),
    ({"repeated without a cause"}, repeated(runs=[TAKEN_OVER], actions=[EDIT])),
    ({"repeated without a cause"}, repeated(actions=[Action("pause", 11, 15)])),
    ({"repeated without a cause"}, repeated(losses=[LATER_LOSS])),
    ({"lost"}, left_behind(actions=[RESET])),
    ({"lost"}, left_behind(actions=[EDIT])),
    ({"lost"}, left_behind(actions=[ERASE_ANOTHER])),
    ({"lost"}, left_behind(losses=[LATER_LOSS])),
    ({"lost"}, history(fresh(20, A), versions=[A, None], actions=[ERASE])),
    ({"lost"}, history(fresh(2, A), fresh(10, B), versions=[A, B, None], losses=[LOSS])),
    ({"lost"}, changed_back(LATER_LOSS)),
    ({"lost"}, changed_back(LOSS, once=True)),
    ({"lost"}, erased_at_14(Version(BAD, 20))),
    ({"lost"}, erased_at_14(Version(BAD, 5), reconciles=True)),
    ({"lost", "skipped"}, erased_at_14(Version(B, 5))),
    ({"lost", "an old version overwrote a newer one"}, overwritten(actions=[RESET])),
    ({"parked for nothing"}, history(parked={"1": Parked()}, losses=[LOSS])),
    ({"two outcomes", "a DLQ event for nothing"}, ended_twice(LOSS)),
    ({"not one run for each accepted request"}, accepted_and_dropped(LOSS)),
    ({"silent"}, with_runs(FAILED, losses=[LATER_LOSS])),
]


@pytest.mark.parametrize("permitted", PERMITTED.values(), ids=PERMITTED)
def test_what_the_promise_permits_passes(permitted):
    assert broken_rules(permitted) == set()


@pytest.mark.parametrize(("rules", "broken"), BROKEN, ids=[min(rules) for rules, _ in BROKEN])
def test_a_bad_history_breaks_just_its_rules(rules, broken):
    assert broken_rules(broken) == rules
