"""`match`, `job` and form bodies, called directly: the replies that are easy to misread."""

import asyncio
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest
from pydantic import ValidationError

from steadysync.contract import BatchRefused, ConnectorError, Effect, Job, Unauthorized
from steadysync.testing import deletion, upsert
from steadysync_connectors.http import HttpDestination, HttpDestinationOptions, HttpSettings
from tests.connectors.fake_api import Answer

UPDATE = {"method": "PATCH", "path": "/people/{{ memo }}", "remember": "reply.id", "create": {"path": "/people"}}
MATCH = {"path": "/people", "query": {"email": "{{ data.email }}"}, "id": "found[0].id"}
JOB = {"path": "/tasks/{{ reply.task }}", "done": "status == 'done'", "failed": "status == 'failed'", "reason": "error"}
ANN = {"name": "Ann", "email": "ann@example.com"}
TWO = [upsert("1", ANN), upsert("2", ANN)]


@pytest.fixture
def api(server, link):
    def make(url=server.url, **options):
        return HttpDestination(HttpSettings(base_url=url), HttpDestinationOptions(**options), link)

    return make


def writes(server):
    return [f"{call.method} {call.path}" for call in server.calls if call.method != "GET"]


def matching(server, reply):
    """Ann gets `reply`, and nobody else has a match."""
    found = {ANN["email"]: reply}
    server.answer = lambda call: found.get(call.query["email"], []) if call.method == "GET" else {"id": 7}


async def followed(destination, batch):
    answer = await destination.send(batch)
    while isinstance(answer, Job):
        answer = await destination.follow(answer, batch)
    return answer


@pytest.mark.parametrize(
    ("reply", "written"),
    [
        ({"found": [{"id": 7}]}, "PATCH /people/7"),
        ([{"id": 7}], "PATCH /people/7"),
        ({"found": []}, "POST /people"),
        ({"found": [], "links": [{"rel": "self"}]}, "POST /people"),
        ({}, "POST /people"),
        (Answer(status=204), "POST /people"),
    ],
)
async def test_a_match_is_updated_and_no_match_is_created(server, api, reply, written):
    matching(server, reply)
    assert (await api(**UPDATE, match=MATCH).send(TWO[:1])).memos == {"1": 7}
    assert writes(server) == [written]


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ({"results": [{"id": 7}]}, "has nothing at"),
        ({"error": "Too busy."}, "reports an error"),
        ({"found": [{"id": 7}, {"id": 8}]}, "Several objects"),
        (Answer(status=404), "not_found"),
        (Answer(status=500), "HTTP 500"),
        (Answer(b'{"found": ['), "not JSON"),
    ],
)
async def test_a_reply_that_may_hide_a_match_creates_nothing(server, api, reply, named):
    matching(server, reply)
    with pytest.raises(ConnectorError, match=named):
        await api(**UPDATE, match=MATCH | {"id": "found[].id"}).send(TWO[:1])
    assert not writes(server)


@pytest.mark.parametrize("email", [None, ""])
async def test_an_empty_value_matches_nobody(server, api, email):
    with pytest.raises(BatchRefused, match="null or empty"):
        await api(**UPDATE, match=MATCH).send([upsert("1", {"email": email})])
    assert not server.calls


async def test_two_records_with_one_address_make_one_object(api, django):
    options = UPDATE | {"path": "/people/{{ memo }}/", "create": {"path": "/people/"}}
    destination = api(django.url, **options, match=MATCH | {"path": "/people/", "id": "results[0].id"})
    await asyncio.gather(*(destination.send([one]) for one in TWO))
    assert len(django.people()) == 1


async def test_a_create_that_gave_no_id_is_not_made_again_for_an_edit(server, api):
    destination = api(**UPDATE)
    memo = (await destination.send(TWO[:1])).memos["1"]
    with pytest.raises(BatchRefused, match="would make a copy"):
        await destination.send([upsert("1", ANN, 2, memo)])
    assert writes(server) == ["POST /people"]


@pytest.mark.parametrize("options", [UPDATE, UPDATE | {"path": "/people/{{ key }}"}], ids=["memo", "key"])
async def test_an_update_that_always_gets_404_stops_the_run(server, api, options):
    server.answer = lambda call: {"id": 8} if call.method == "POST" else Answer(status=404)
    with pytest.raises(ConnectorError, match="each change would make a copy") as caught:
        await api(**options).send([upsert("1", ANN, 2, 7)])
    assert type(caught.value) is ConnectorError


@pytest.mark.parametrize("remember", ["job.result", "reply.id"])
async def test_a_create_that_is_a_job_gets_its_id_afterwards(server, api, remember):
    def answer(call):
        if call.path == "/people" and call.method == "GET":
            return [{"id": 7}] if writes(server) and call.query["email"] == ANN["email"] else []
        return Answer({"task": 1}, 202) if call.method == "POST" else {"status": "done", "result": 7}

    server.answer = answer
    options = UPDATE | {"remember": remember, "job": JOB} | ({"match": MATCH} if remember == "reply.id" else {})
    assert (await followed(api(**options), TWO[:1])).memos == {"1": 7}


async def test_a_location_is_followed_and_the_errors_of_its_job_are_read(server, api):
    answers = [Answer(status=202, headers={"location": "jobs/9"}), Answer(status=404), Answer(status=202)]
    answers += [{"status": "running"}, {"status": "done", "bad": [{"at": 1, "why": "No."}]}]
    server.answer = lambda call: answers.pop(0)
    job = JOB | {"path": None, "errors": {"at": "bad", "index": "at", "reason": "why"}}
    verdicts = await followed(api(path="/v1/import", item="{{ data }}", job=job), TWO)
    assert (verdicts.rejected, verdicts.unconfirmed, server.calls[-1].path) == ({"2": "No."}, set(), "/v1/jobs/9")


async def test_a_batch_is_split_only_once_all_its_tasks_have_ended(server, api):
    polls = {"/tasks/DELETE": [{"status": "failed", "error": "No."}], "/tasks/POST": [{}, {"status": "done"}]}
    server.answer = lambda call: polls[call.path].pop(0) if call.path in polls else Answer({"task": call.method}, 202)
    destination = api(path="/in", item="{{ data }}", job=JOB, delete={"path": "/in", "item": "{{ key }}"})
    with pytest.raises(BatchRefused) as caught:
        await followed(destination, [*TWO, deletion("3"), deletion("4")])
    assert (caught.value.effect, caught.value.private_detail, polls["/tasks/POST"]) == (Effect.UNKNOWN, "No.", [])


async def test_a_job_that_is_misdescribed_confirms_nothing(server, api):
    destination = api(path="/in", item="{{ data }}", job=JOB)
    server.answer = lambda call: Answer({"taskUid": 1}, 202)
    with pytest.raises(ConnectorError, match="does not name a job"):
        await destination.send(TWO)
    server.answer = lambda call: {"taskUid": 1}
    assert (await destination.send(TWO)).unconfirmed == {"1", "2"}
    server.answer = lambda call: {"task": 1, "status": "succeeded"}
    job = await destination.send(TWO)
    with pytest.raises(ConnectorError, match="neither done nor failed after 1h"):
        await destination.follow(Job(job.state | {"since": 1}, 0), TWO)
    server.answer = lambda call: Answer(status=202, headers={"location": "http://elsewhere.invalid/1"})
    with pytest.raises(ConnectorError, match="leads away"):
        await followed(api(path="/in", job=JOB | {"path": None}), TWO[:1])


@pytest.mark.parametrize(
    ("body_format", "tags"),
    [("form", [("tags[0]", "a"), ("tags[1]", "b")]), ("form_repeat", [("tags", "a"), ("tags", "b")])],
)
async def test_a_form_keeps_each_values_meaning(server, api, body_format, tags):
    data = {"q": "a&b=å +", "tags": ["a", "b"], "on": True, "no": None, "items": [{"price": Decimal("1E-7")}]}
    destination = api(path="/in", body_format=body_format)
    await destination.send([upsert("1", data)])
    assert parse_qsl(server.calls[0].body.decode(), keep_blank_values=True) == [
        *[("q", "a&b=å +"), *tags],
        *[("on", "true"), ("no", ""), ("items[0][price]", "0.0000001")],
    ]
    assert list((await destination.send([upsert("1", {"meta": {"a][admin": 1}})])).rejected) == ["1"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (UPDATE | {"path": "/people"}, "must name its object"),
        (UPDATE | {"path": "/people", "item": {"id": "{{ memo }}"}}, "one record a request"),
        (UPDATE | {"path": "/people/{{ key }}", "match": MATCH}, "must use as"),
        (UPDATE | {"match": MATCH | {"query": {}}}, "which record to look for"),
        (UPDATE | {"match": MATCH | {"where": "title == data.title"}}, "can only use candidate"),
        (UPDATE | {"body": {"id": "{{ memo }}"}}, "body of its own"),
        ({"path": "/in", "job": JOB | {"path": "/tasks"}}, "must name the task"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, named):
    with pytest.raises(ValidationError, match=named):
        HttpDestinationOptions(**options)


async def test_publishing_tries_the_credentials_where_the_connection_says_how(server, link):
    server.answer = lambda call: Answer(status=401)
    options = HttpDestinationOptions(method="PUT", path="/people/{{ key }}")
    unconnected = {"token_url": server.url, "authorize_url": server.url, "client_id": "us"}
    for settings, named in (({"check_path": "/me"}, "HTTP 401"), ({"oauth": unconnected}, "press Connect")):
        with pytest.raises(Unauthorized, match=named):
            await HttpDestination(HttpSettings(base_url=server.url, **settings), options, link).check({}, [ANN])
    assert await HttpDestination(HttpSettings(base_url=server.url), options, link).check({}, [ANN]) == []
    assert [call.path for call in server.calls] == ["/me"]
