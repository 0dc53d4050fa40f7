"""`each`, `create`, `match` and `job` in one sync, while runners stop and the API fails."""

import asyncio

import pytest

from tests.apis.crm import Crm
from tests.connectors.fake_api import Answer
from tests.engine.changes import settle
from tests.verify.conftest import rig, workspace  # noqa: F401
from tests.verify.rig import RealSync

PATIENT = {"request_timeout": "10s"}
SOURCE = {"each": {"path": "/issues"}, "path": "/issues/{{ parent.number }}/comments", "key": "id"} | PATIENT
JOB = {"path": "/tasks/{{ reply.task }}", "done": "status == 'done'", "failed": "status == 'failed'", "reason": "error"}
MATCH = {"path": "/people", "query": {"email": "{{ data.email }}"}, "id": "found[0].id"}
DESTINATION = {
    "method": "PATCH",
    "path": "/people/{{ memo }}",
    "remember": "reply.id",
    "create": {"method": "POST", "path": "/people"},
    "match": MATCH,
    "job": JOB,
    "delete": {"path": "/people/{{ memo }}"},
    "request_timeout": "2s",
}


def person(name, email=None):
    return {"id": name, "name": name, "email": f"{email or name}@x.example"}


@pytest.fixture
def crm():
    with Crm() as running:
        running.issues[1] = [person("a")]
        yield running


@pytest.fixture
def publish(workspace, crm):  # noqa: F811
    workspace.rig.restart_runner(request_retry_time="5s")

    def make(source=None, destination=None, **more):
        connection = {"type": "http", "base_url": crm.url}
        sync = RealSync(workspace, connection, connection, mapping={"name": "name", "email": "email"}, **more)
        return sync.publish(source=SOURCE | (source or {}), destination=DESTINATION | (destination or {}))

    return make


def succeed(sync, kind="manual"):
    run = sync.run(kind)
    assert run["status"] == "succeeded", run


def creates(crm):
    return [call.method for call in crm.calls].count("POST")


@pytest.mark.parametrize("how", ["lose", "stop"])
@pytest.mark.parametrize("during", ["POST people", "GET tasks"])
def test_a_runner_that_is_killed_or_hands_back_makes_no_copy(publish, crm, during, how):
    sync = publish()
    engine = sync.workspace.rig

    async def interrupt():
        for lease in engine.leases.values():
            getattr(lease, how)()

    def hook(usual):
        answer = usual()
        if during == "POST people":
            crm.tasks[0].pop()()
        asyncio.run_coroutine_threadsafe(interrupt(), engine._loop.get_loop()).result()
        return answer

    crm.hooks[during] = hook
    succeed(sync)
    crm.issues[1][0] |= {"email": "new@x.example"}
    succeed(sync)
    assert (crm.held, creates(crm)) == ([("new@x.example", "a")], 1)


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (Answer({"status": "running"}, headers={"retry-after": "86400"}), "neither done nor failed"),
        (Answer(status=410), "forgotten the job"),
    ],
)
def test_a_task_without_an_end_fails_one_run(publish, crm, answer, named):
    def for_ever(usual):
        usual()
        crm.hooks["GET tasks"] = for_ever
        return answer

    sync = publish(destination={"job": JOB | {"timeout": "1s"}})
    crm.hooks["GET tasks"] = for_ever
    assert named in sync.run()["failure"]["detail"]
    crm.hooks.clear()
    for step in crm.tasks[0]:
        step()
    succeed(sync)
    assert crm.held == [("a@x.example", "a")]


def test_a_create_that_got_a_500_is_found_by_a_search_that_lags(publish, crm):
    def fail_halfway(usual):
        crm.add(person("a"))
        crm.hooks["GET people"] = lambda usual: {"found": []}
        return Answer(status=500)

    crm.hooks["POST people"] = fail_halfway
    succeed(publish(destination=PATIENT))
    assert crm.held == [("a@x.example", "a")]


def test_a_create_that_always_fails_holds_up_no_other(publish, crm):
    def people(call, *rest, usual=crm._people):
        return Answer(status=500) if call.method == "POST" and call.json["name"] == "a" else usual(call, *rest)

    crm.issues[2], crm._people = [person("b")], people
    sync = publish(destination={"concurrency": 1})
    sync.workspace.rig.restart_runner(request_retry_time="1s")
    sync.run()
    assert (crm.held, list(sync.parked())) == ([("b@x.example", "b")], ["a"])


def test_a_create_that_is_answered_with_a_redirect_is_not_repeated(publish, crm):
    crm.hooks["POST people"] = lambda usual: (crm.add(person("a")), Answer(status=303))[1]
    sync = publish(destination={"match": None})
    sync.run()
    sync.run()
    assert (crm.held, list(sync.parked())) == ([("a@x.example", "a")], ["a"])


def test_two_records_with_one_address_wait_for_one_task(publish, crm):
    crm.issues[2] = [person("b", "a")]
    succeed(publish(destination=PATIENT))
    assert (len(crm.people), creates(crm)) == (1, 1)


def test_an_update_that_fails_once_stays_with_its_object(publish, crm):
    crm.add(person("stranger"))
    succeed(sync := publish())
    crm.issues[1] = [person("a", "stranger")]
    crm.hooks["PATCH people"] = lambda usual: Answer(status=500)
    succeed(sync)
    expected = [("stranger@x.example", "a"), ("stranger@x.example", "stranger")]
    assert crm.held == expected
    for id_ in ("found[0].id", "found[].id"):
        sync.publish(destination={"match": MATCH | {"id": id_}}).post("reset")
        succeed(sync)
        assert crm.held == expected


def test_an_id_that_another_record_has_just_matched_is_not_updated(publish, crm):
    succeed(sync := publish(destination={"concurrency": 1}))
    crm.people[1] |= {"name": "old b", "email": "b@x.example"}
    crm.issues[1].insert(0, person("b"))
    sync.post("reset")
    succeed(sync)
    assert crm.held == [("a@x.example", "a"), ("b@x.example", "b")]


@pytest.mark.parametrize("reply", [{"data": {"people": [{"id": 1}]}}, {"id": 1}])
def test_a_match_in_another_place_of_the_reply_creates_nothing(publish, crm, reply):
    crm.hooks["GET people"] = lambda usual: reply
    assert "nothing at" in publish().run()["failure"]["detail"]
    assert not creates(crm)


@pytest.mark.parametrize("unreadable", [{None: []}, {2: Answer(status=404)}])
def test_children_are_deleted_with_their_parent_but_not_while_it_cannot_be_read(publish, crm, unreadable):
    crm.issues |= {2: [person("b")], 3: [person("c")]}
    succeed(sync := publish(on_delete="delete"))
    del crm.issues[2]
    crm.issues |= unreadable
    for _ in range(2):
        sync.run("full")
    assert len(crm.people) == 3
    del crm.issues[next(iter(unreadable))]
    for _ in range(2):
        sync.run("full")
    assert [name for _, name in crm.held] == ["a", "c"]


@pytest.mark.parametrize("paging", [{"by": "link"}, {"by": "page", "param": "page"}])
def test_a_parent_may_vanish_between_pages_of_its_children(publish, crm, paging):
    def issues(call, number=None, _=None, usual=crm._issues):
        if number == "1" and 1 in crm.issues:
            return Answer(crm.issues.pop(1), headers={"link": '<?page=2>; rel="next"'})
        return [] if number == "2" and call.query.get("page", "1") != "1" else usual(call, number)

    crm.issues[2], crm._issues = [person("b")], issues
    succeed(publish({"paging": paging}))
    assert ("b@x.example", "b") in crm.held


def test_a_live_sync_is_verified_and_repaired_through_a_source(publish, crm):
    sync = publish(live=True)
    read_back = {"connection": f"{sync.name}-destination", "path": "/people", "records": "found", "key": "id"}
    settle(sync.publish(verify={"source": read_back | PATIENT, "settle": "0s"}))
    crm.issues[1] += [person("b"), person("c")]
    sync.post("changes", {"keys": ["b", "c"]})
    settle(sync)
    assert sync.verify() == {"checked": 3}
    del crm.people[1]
    crm.people[2] |= {"name": "changed", "email": "changed@x.example"}
    assert sync.verify(repair=True)["repaired"] == 2
    assert crm.held == [(f"{name}@x.example", name) for name in "abc"]
