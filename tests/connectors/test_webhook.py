"""The webhook's body and signature, and what each answer means. The receiver checks every signature."""

import base64
import contextlib
import hmac
import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from pydantic import ValidationError

from steadysync.contract import (
    BatchRefused,
    BatchTooLarge,
    ConnectorError,
    DestinationOptions,
    Effect,
    Throttled,
    Unauthorized,
    Unavailable,
)
from steadysync.contract.upserts import Upserts
from steadysync.security.signing import signed_headers
from steadysync.testing import deletion, upsert
from steadysync_connectors.webhook import WebhookDestination, WebhookSettings
from tests.connectors.fake_api import Answer
from tests.harness import Reply

BATCH = [upsert("1", {"n": 1}), deletion('"2"')]


@pytest.fixture
def send(receiver, link):
    return WebhookDestination(
        WebhookSettings(url=receiver.url, secret=receiver.secret), DestinationOptions(), link
    ).send


async def test_a_batch_kept_by_column_is_sent_as_its_deliveries_are(send, receiver):
    batch = Upserts(["1", 'a"\n'], ["first", "second"], 7, [b'{"n":1.10}', b"{}"])
    await send(batch)
    await send([*batch[:1], batch[-1]])
    one, other = receiver.requests
    assert (one.body, one.headers["webhook-id"]) == (other.body, other.headers["webhook-id"])
    assert one.json["records"][1] == {
        "key": 'a"\n',
        "delivery_key": "second",
        "revision": 7,
        "op": "upsert",
        "data": {},
    }


async def test_the_body_holds_each_payload_byte_for_byte(send, receiver):
    payload = b'{"price":1.10,"id":18446744073709551616}'
    await send([msgspec.structs.replace(BATCH[0], payload=payload), BATCH[1]])
    assert payload in receiver.requests[0].body
    assert receiver.requests[0].json == {
        "sync": "test",
        "records": [
            {
                "key": "1",
                "delivery_key": BATCH[0].delivery_key,
                "revision": 1,
                "op": "upsert",
                "data": {"price": 1.1, "id": 2**64},
            },
            {"key": '"2"', "delivery_key": BATCH[1].delivery_key, "revision": 2, "op": "delete", "data": None},
        ],
    }


async def test_a_repeat_has_the_same_message_id_and_another_batch_does_not(send, receiver):
    for batch in (BATCH, BATCH, BATCH[:1]):
        await send(batch)
    first, repeat, other = (request.headers["webhook-id"] for request in receiver.requests)
    assert first == repeat != other


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, BatchRefused) for status in (400, 422)],
        (413, BatchTooLarge),
        *[(status, Unauthorized) for status in (401, 403)],
        *[(status, Throttled) for status in (423, 429)],
        *[(status, Unavailable) for status in (408, 500, 502, 503, 504)],
        *[(status, ConnectorError) for status in (301, 404, 405, 409, 410)],
    ],
)
async def test_each_status_has_its_meaning(send, receiver, status, kind):
    receiver.queue(Reply(status=status, body=b"private"))
    with pytest.raises(ConnectorError, match=f"HTTP {status}") as caught:
        await send(BATCH)
    error = caught.value
    assert (
        type(error),
        error.private_detail,
    ) == (kind, "private")
    assert (error.effect is Effect.NONE) == (kind is not Unavailable)


@pytest.mark.parametrize("status", [301, 400, 401, 403, 404, 409, 413, 422, 423, 429, 477, 408, 500, 503])
async def test_any_status_with_retry_after_is_a_wait(send, receiver, status):
    receiver.queue(Reply(status=status, headers={"Retry-After": "7"}))
    with pytest.raises(Unavailable) as caught:
        await send(BATCH)
    may_have_applied = status == 408 or status >= 500
    assert (caught.value.retry_after_s, caught.value.effect is not Effect.NONE) == (7, may_have_applied)


@pytest.mark.parametrize(
    "body",
    [
        *[b"", b"OK", b"[]", b'none was "rejected"', b"\xff\xfe\x00", b"{not JSON", b'{"n": {"rejected": 1}}'],
        *[
            b'{"accepted": 2, "rejected": %s}' % none
            for none in (b"0", b"0.0", b'"0"', b"false", b"null", b"[]", b"{}")
        ],
        b'\xef\xbb\xbf{"rejected": {"count": 0, "items": []}, "echo": "\\ud83d \xe9"}',
    ],
)
async def test_a_2xx_with_no_rejections_accepts_all(send, receiver, body):
    receiver.queue(Reply(status=202, body=body, headers={"Retry-After": "7"}))
    assert (await send(BATCH)).rejected == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_listed_rejections_are_read_in_any_encoding(send, receiver, encoding):
    listed = {"rejected": [{"delivery_key": BATCH[0].delivery_key, "reason": "Né \ud83d"}]}
    receiver.queue(Reply(body=json.dumps(listed).encode(encoding)))
    assert (await send(BATCH)).rejected == {"1": "Né ?"}


@pytest.mark.parametrize("body", [b'{"rejected": [{"deliv', b'{"rejected": [{"delivery_key": "1"}]}'])
async def test_rejections_that_cannot_be_followed_confirm_nothing(send, receiver, body):
    receiver.queue(Reply(body=body))
    with pytest.raises(Unavailable, match="rejected"):
        await send(BATCH)


@pytest.mark.parametrize("rejected", [1, "1", True, ["1"], [{"index": 0}], {"count": 1}])
async def test_rejections_that_name_no_record_are_found_by_splitting(send, receiver, rejected):
    receiver.behaviour = Reply(body=json.dumps({"rejected": rejected}).encode())
    with pytest.raises(BatchRefused) as caught:
        await send(BATCH)
    assert caught.value.effect is Effect.UNKNOWN
    assert list((await send(BATCH[:1])).rejected) == ["1"]


async def test_a_count_of_the_whole_batch_rejects_it(send, receiver):
    receiver.queue(Reply(body=b'{"accepted": 0, "rejected": 2}'))
    assert list((await send(BATCH)).rejected) == ["1", '"2"']


@pytest.mark.parametrize(("start", "is_accepted"), [(b"<html>", True), (b'{"ok": true}', True), (b'{"ok": tr', False)])
async def test_a_body_that_breaks_off_matters_only_if_it_could_hold_rejections(server, link, start, is_accepted):
    server.answer = lambda call: Answer(start, headers={"content-length": 99})
    sending = WebhookDestination(WebhookSettings(url=server.url, secret="s"), DestinationOptions(), link).send(BATCH)
    with contextlib.nullcontext() if is_accepted else pytest.raises(Unavailable):
        assert (await sending).rejected == {}


async def test_the_manuals_receiver_takes_the_same_key_from_a_secret(monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "connectors" / "webhook.md").read_text()
    set_up = manual.partition("```python\n")[2].partition("class Handler")[0]
    for secret in ("whsec_c2hvcnQ=", "c2hvcnQ", "abcd", "abcde", "chosen-by-the-receiver", "søren", "a secret\n"):
        monkeypatch.setenv("HOOK_SECRET", secret)
        exec(set_up, names := {})
        settings = WebhookSettings(url="https://partner.example/", secret=secret)
        assert names["webhook"].verify(b"[7]", signed_headers(settings.secret, "id", datetime.now(UTC), b"[7]")) == [7]


async def test_no_answer_may_still_land_but_no_connection_cannot(send, receiver):
    receiver.queue(Reply(drop=True))
    with pytest.raises(Unavailable) as dropped:
        await send(BATCH)
    assert len(receiver.requests) == 1
    receiver.stop()
    with pytest.raises(Unavailable) as refused:
        await send(BATCH)
    assert (dropped.value.effect, refused.value.effect) == (Effect.PENDING, Effect.NONE)


@pytest.mark.parametrize("secret", ["", " ", "whsec_", "whsec_" + "not base64 at all!" * 3])
def test_a_secret_that_is_no_signing_key_is_refused(secret):
    with pytest.raises(ValidationError, match="openssl rand"):
        WebhookSettings(url="https://partner.example/", secret=secret)


@pytest.mark.parametrize(
    ("secret", "key", "is_weak"),
    [
        ("whsec_c2l4dGVlbiBieXRlcyBvZiBrZXk=\n", b"sixteen bytes of key", False),
        ("c2l4dGVlbiBieXRlcyBvZiBrZXk", b"sixteen bytes of key", False),
        ("whsec_c2hvcnQ=", b"short", True),
        ("chosen-by-the-receiver", b"chosen-by-the-receiver", False),
        ("søren", "søren".encode(), True),
    ],
)
def test_any_secret_signs_and_a_short_one_is_warned_of(secret, key, is_weak):
    settings = WebhookSettings(url="https://partner.example/", secret=secret)
    headers = signed_headers(settings.secret, "id", datetime.fromtimestamp(7, UTC), b"{}")
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(key, b"id.7.{}", "sha256")).decode()
    assert bool(settings.warnings()) == is_weak
