"""`each`, scrolls, lists sorted by change, NDJSON and CSV, called directly."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from steadysync.contract import ConnectorError, Page, Span, Unavailable
from steadysync.jsonvalue import decode, encode
from steadysync_connectors.http import HttpSettings, HttpSource, HttpSourceOptions
from tests.apis.scrolls import Scrolls
from tests.connectors.fake_api import Answer

FULL = Span(full=True)
NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
BY_PAGE = {"by": "page", "param": "page"}
NEWEST_FIRST = {"paging": BY_PAGE, "cursor": {"field": "changed", "newest_first": True}}
EACH = {"each": {"path": "/issues"}, "path": "/issues/{{ parent.number }}/comments"}


@pytest.fixture
def source(server, link):
    def make(url=server.url, **options):
        options = HttpSourceOptions(**{"path": "/", "key": "id", **options})
        return HttpSource(HttpSettings(base_url=url), options, link)

    return make


async def read(source, span=FULL, position=None, limit=1000):
    """To the end, as a runner does: a call that finds the API unavailable is repeated."""
    whole = Page([], [])
    for _ in range(200):
        with contextlib.suppress(Unavailable):
            page = await source.read(span, position, limit)
            whole.extend(page)
            whole.unlisted = page.unlisted
            if (position := decode(encode(page.position))) is None:
                return whole
    raise AssertionError("The pass does not end.")


def numbered(records):
    return lambda call: records[4 * int(call.query["page"]) - 4 :][:4]


@pytest.mark.parametrize("fault", ["lost", "expired", "throttled"])
async def test_a_scroll_skips_no_page_after_a_fault(server, source, fault):
    scrolls = Scrolls(lambda: [{"id": number} for number in range(20)])

    def answer(call):
        if len(server.calls) != 3:
            return scrolls(call)
        if fault == "expired":
            scrolls.open["scroll0"] = None
        return Answer(status=429) if fault == "throttled" else scrolls(call) if fault == "expired" else lose(call)

    def lose(call):
        scrolls(call)
        return Answer(status=502)

    server.answer = answer
    assert (await read(source(**Scrolls.OPTIONS))).keys == list(map(str, range(20)))
    assert len(scrolls.open) == (1 if fault == "throttled" else 2)


async def test_a_scroll_whose_records_have_moved_begins_again_on_another_runner(server, source):
    records = [{"id": number} for number in range(12)]
    server.answer = Scrolls(lambda: records)
    position = (await source(**Scrolls.OPTIONS).read(FULL, None, 10)).position
    del records[0]
    assert (await read(source(**Scrolls.OPTIONS), position=position)).keys == list(map(str, range(1, 12)))


async def test_a_scrolls_request_is_not_repeated_behind_our_back(source):
    requests = []

    async def answer_once(reader, writer):
        with contextlib.closing(writer):
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            body = b'{"data": [{"id": 1}], "scroll_param": "s"}'
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
            requests.append(await reader.readuntil(b"\r\n\r\n"))

    async with await asyncio.start_server(answer_once, "127.0.0.1") as listening:
        reader = source(f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}", **Scrolls.OPTIONS)
        with pytest.raises(Unavailable):
            await reader.read(FULL, (await reader.read(FULL, None, 10)).position, 10)
    assert len(requests) == 2


async def test_later_pages_can_have_a_request_of_their_own(server, source):
    pages = [[{"id": 1}], [{"id": 2}], []]
    server.answer = lambda call: {"hits": pages.pop(0), "_scroll_id": "s"}
    then = {"method": "POST", "path": "/_search/scroll", "body": {"scroll_id": "{{ page }}"}}
    page = await read(source(records="hits", paging={"by": "scroll", "next": "_scroll_id", "then": then}))
    assert (page.keys, server.calls[2].path, server.calls[2].json) == (
        ["1", "2"],
        "/_search/scroll",
        {"scroll_id": "s"},
    )


@pytest.mark.parametrize(
    ("minutes", "read_to"),
    [
        (range(5, -35, -1), 8),
        (range(-35, 5), 40),
        ([-9] * 39 + [5], 40),
        ([-1, -9, -3, -4, *range(-5, -40, -1), 5], 40),
    ],
    ids=["newest first", "oldest first", "ties, then a change", "by another field"],
)
async def test_a_list_is_left_early_only_if_it_is_seen_to_be_newest_first(server, source, minutes, read_to):
    times = [(NOON + timedelta(minutes=one)).isoformat() for one in minutes]
    server.answer = numbered([{"id": number, "changed": time} for number, time in enumerate(times)])
    assert len((await read(source(**NEWEST_FIRST), Span(False, NOON))).keys) == read_to
    assert len((await read(source(**NEWEST_FIRST))).keys) == 40


async def test_a_time_without_a_zone_may_be_in_any(server, source):
    times = [(NOON - timedelta(hours=hours)).replace(tzinfo=None).isoformat() for hours in range(0, 100, 2)]
    server.answer = numbered([{"id": number, "changed": time} for number, time in enumerate(times)])
    assert len((await read(source(**NEWEST_FIRST), Span(False, NOON))).keys) == 28


async def test_publishing_finds_the_order_that_django_really_gives(source, django):
    for name in "abcdefghi":
        django.call("POST", "/people/", {"name": name, "email": f"{name}@example.com"})
    options = NEWEST_FIRST | {"url": django.url, "path": "/people/", "records": "results"}
    [problem] = await source(**options, query={"ordering": "-misspelt"}).check()
    assert (problem.blocking, "not sorted newest first" in problem.message) == (True, True)
    reader = source(**options, query={"ordering": "-changed"})
    assert not await reader.check()
    later = datetime.now(UTC) + timedelta(hours=1)
    assert [one["name"] for one in (await read(reader, Span(False, later))).records] == list("ihgf")


def family_tree(server, issues):
    """`issues` has each issue's comment ids, or its answer."""

    def answer(call):
        if call.path == "/issues":
            return [{"number": number} for number in issues]
        comments = issues[int(call.path.split("/")[2])]
        return comments if isinstance(comments, Answer) else [{"id": id_, "on": call.path} for id_ in comments]

    server.answer = answer


async def test_children_are_resumed_without_a_gap_when_the_parents_have_moved(server, source):
    family_tree(server, issues := {number: [number] for number in range(30)})
    first = await source(**EACH).read(FULL, None, 5)
    assert (await read(source(**EACH), position=first.position)).keys == list(map(str, range(5, 30)))
    del issues[0]
    assert {*first.keys, *(await read(source(**EACH), position=first.position)).keys} == set(map(str, range(30)))


async def test_a_key_that_is_unique_only_within_its_parent_is_parked_until_it_names_the_parent(server, source):
    family_tree(server, {1: [1, 2], 2: [1]})
    assert [one.key for one in (await read(source(**EACH), limit=1)).unreadable] == ["1"]
    each = {"path": "/issues", "keep": {"issue": "parent.number"}}
    page = await read(source(**EACH | {"each": each, "key": ["parent.number", "id"]}))
    assert (page.keys, [one["issue"] for one in page.records]) == (['["1","1"]', '["1","2"]', '["2","1"]'], [1, 1, 2])


async def test_a_parent_that_is_gone_has_no_children_but_one_that_fails_stops_the_pass(server, source):
    family_tree(server, issues := {1: Answer(status=404), 2: Answer(status=204), 3: [7]})
    page = await read(source(**EACH))
    assert (page.keys, page.unlisted) == (["7"], False)
    issues[2] = Answer(status=400)
    with pytest.raises(ConnectorError, match="HTTP 400"):
        await read(source(**EACH))
    family_tree(server, dict.fromkeys(range(3), Answer(status=404)))
    assert [problem.blocking for problem in await source(**EACH).check()] == [True]


@pytest.mark.parametrize("status", [404, 410])
async def test_a_listed_parent_whose_children_are_hidden_keeps_the_pass_from_deleting(server, source, link, status):
    family_tree(server, issues := {1: Answer(status=status), 2: [6], 3: [7]})
    link.deletes = True
    page = await read(source(**EACH), limit=1)
    assert (page.keys, page.unlisted) == (["6", "7"], True)
    assert not (await read(source(**EACH, fetch={"path": "/comments/{{ key }}"}))).unlisted
    del issues[1]
    assert not (await read(source(**EACH))).unlisted


async def test_children_get_through_a_limit_that_is_met_every_other_request(server, source):
    family_tree(server, {number: [number] for number in range(12)})
    answer, answers = server.answer, iter([True, False] * 100)
    server.answer = lambda call: answer(call) if next(answers) else Answer(status=429)
    assert (await read(source(**EACH))).keys == list(map(str, range(12)))


async def test_a_parent_without_its_value_does_not_list_everybodys_children(server, source):
    server.answer = lambda call: [{"number": None}]
    page = await read(source(each={"path": "/issues"}, query={"issue": "{{ parent.number }}"}))
    assert (page.keys, len(page.unreadable), len(server.calls)) == ([], 1, 1)


@pytest.mark.parametrize(
    "body",
    [
        'id,name,note\n007,"Å, ""B""\nC",\n'.encode(),
        '\ufeffReport\r\n\r\n id ;name;note;\r\n007;"Å, ""B""\nC";;\r\n;;;\r\n'.encode(),
        'id, name, note\r007, "Å, ""B""\nC", '.encode(),
        'sep=\t\nid\tname\tnote\n007\t"Å, ""B""\nC"\t'.encode("utf-16"),
    ],
)
async def test_csv_is_read_as_people_save_it(server, source, body):
    server.answer = lambda call: Answer(body)
    page = await read(source(format="csv"))
    assert (page.records, page.unreadable) == ([{"id": "007", "name": 'Å, "B"\nC', "note": None}], [])


async def test_an_undeclared_charset_parks_its_records_until_it_is_named(server, source):
    server.answer = lambda call: Answer("id,name\n1,Åsa\n2,Bo\n".encode("cp1252"))
    assert (await read(source(format="csv"))).keys == ["2"]
    assert (await read(source(format="csv", charset="windows-1252"))).records[0]["name"] == "Åsa"


@pytest.mark.parametrize(
    ("format_", "body"),
    [("csv", b"id,name\n1,a\n2,b,c\n"), ("ndjson", b'{"id": 1}\n{"id": 2, oops}\n')],
)
async def test_a_bad_line_is_parked_and_keeps_the_whole_pass_from_deleting(server, source, format_, body):
    last = b"id,name\n3,c\n" if format_ == "csv" else b'{"id": 3}'
    server.answer = lambda call: Answer(last) if call.query else Answer(body, headers={"link": "</?p=2>; rel=next"})
    page = await read(source(format=format_, paging={"by": "link"}))
    assert (page.keys, len(page.unreadable), page.unlisted) == (["1", "3"], 1, True)


@pytest.mark.parametrize("format_", ["csv", "ndjson"])
@pytest.mark.parametrize(
    ("paging", "is_believed"), [({"by": "token", "next": "[-1].id", "param": "after"}, True), ({"by": "link"}, False)]
)
async def test_a_blank_page_ends_a_list_unless_a_link_promised_more(server, source, format_, paging, is_believed):
    first = Answer(b"id\n1\n" if format_ == "csv" else b'{"id": 1}\n', headers={"link": "</?after=1>; rel=next"})
    server.answer = lambda call: Answer(b"") if call.query else first
    page = await read(source(format=format_, paging=paging))
    assert (page.keys, page.unlisted) == (["1"], not is_believed)


@pytest.mark.parametrize(
    ("format_", "body", "named"),
    [
        ("csv", b"<html>Down for maintenance</html>", 'no header row with the column "id"'),
        ("csv", b"id,name,note\n1,a,b\n2,b", "cut off"),
        ("csv", b'id,name\n1,"a\n2,b\n', "quotes do not pair up"),
        ("csv", b"id,name,name\n1,a,b\n", "same name"),
        ("ndjson", b'{"id": 1}\n{"id": 2, "na', "cut off"),
        ("ndjson", b"<html>\n</html>\n", "Line 1 is not JSON"),
        ("ndjson", b'{"id": 1}\n{"error": "Timed out."}\n', "reports an error"),
        ("json", b"id,name\n1,a\n", 'Set "format: csv"'),
    ],
)
async def test_a_broken_reply_is_never_the_end_of_the_data(server, source, format_, body, named):
    server.answer = lambda call: Answer(body, headers={"content-type": "text/csv"})
    with pytest.raises(ConnectorError, match=named):
        await source(format=format_).read(FULL, None, 10)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"each": {"path": "/issues"}}, "uses the parent"),
        ({"path": "/{{ parent.id }}"}, 'needs "each"'),
        (EACH | {"key": "parent.id", "fetch": {"path": "/{{ key }}"}}, "without its parent"),
        ({"cursor": {"newest_first": True}}, 'needs "field"'),
        ({"format": "csv", "charset": "klingon"}, "name of a charset"),
    ],
)
async def test_a_mistake_in_the_options_is_named(source, options, named):
    with pytest.raises(ValidationError, match=named):
        source(**options)


def test_the_options_of_an_older_sync_are_written_as_they_were():
    """Their hash is stored, and another would start a full pass."""
    options = HttpSourceOptions(cursor={"param": "s"}, records="r", key="id", method="POST", path="/")
    written = '{"path":"/","method":"POST","key":["id"],"records":"r","cursor":{"param":"s"}}'
    assert options.model_dump_json(exclude_defaults=True) == written
