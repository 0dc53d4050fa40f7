"""Posts batches of records to a URL, signed by the Standard Webhooks scheme."""

import hashlib
from collections.abc import Sequence

import msgspec
from pydantic import Field

from steadysync.contract import (
    BatchRefused,
    ConnectionSettings,
    Connector,
    Delivery,
    Destination,
    DestinationOptions,
    Effect,
    HttpUrl,
    Link,
    Problem,
    Record,
    Reply,
    Traits,
    Unavailable,
    Verdicts,
)
from steadysync.contract.upserts import columns_of
from steadysync.jsonvalue import Json, encode
from steadysync.net.http import Body, location_of
from steadysync.net.reply import is_nothing, reason_text
from steadysync.runtime import clock
from steadysync.security.signing import SigningSecret, signed_headers, weakness


class WebhookSettings(ConnectionSettings):
    url: HttpUrl = Field(title="URL", examples=["https://partner.example/records"])
    """Where batches are posted."""
    secret: SigningSecret
    """The signing secret: best `whsec_` and the base64 of 24 random bytes."""

    def address(self) -> str:
        return self.url

    async def location(self, link: Link) -> str:
        return location_of(self.url)

    async def check(self, link: Link) -> list[Problem]:
        await link.guard.check_url(self.url)
        untried = Problem("Nothing was sent, so the secret was not tried. A test run tries it.", blocking=False)
        return [untried, *self.warnings()]

    def warnings(self) -> list[Problem]:
        return [Problem(weak, blocking=False)] if (weak := weakness(self.secret)) else []


class _Entry(msgspec.Struct, gc=False):
    key: str
    delivery_key: str
    revision: int
    op: str
    data: msgspec.Raw


class WebhookDestination(Destination[WebhookSettings, DestinationOptions]):
    @property
    def traits(self) -> Traits:
        return Traits(deletes=True)

    async def check(self, fields: Record, sample: Sequence[Record]) -> list[Problem]:
        return self.settings.warnings()

    async def send(self, batch: Sequence[Delivery]) -> Verdicts:
        keys, delivery_keys, revisions, ops, payloads = columns_of(batch)
        entries = list(map(_Entry, keys, delivery_keys, revisions, ops, map(msgspec.Raw, payloads)))
        body = encode({"sync": self.link.renamed_to or self.link.sync, "records": entries})
        # The same deliveries get the same id from any runner, so a receiver can drop a repeat by it.
        message_id = "msg_" + hashlib.sha256("".join(delivery_keys).encode()).hexdigest()[:32]
        headers = {"content-type": "application/json"}
        headers |= signed_headers(self.settings.secret, message_id, clock.now(), body)
        reply = await self.link.http.request("POST", self.settings.url, headers=headers, body=body, need=Body.WANTED)
        reply.raise_for_batch()
        return Verdicts(_rejected(reply, batch))


def _rejected(reply: Reply, batch: Sequence[Delivery]) -> dict[str, str]:
    """Any body is allowed, but rejections that we cannot follow must not pass for "all accepted"."""
    rejected = _rejected_field(reply)
    if is_nothing(rejected):
        return {}
    if isinstance(rejected, list) and all(isinstance(one, dict) and "delivery_key" in one for one in rejected):
        keys = {one.delivery_key: one.key for one in batch}
        if not all(isinstance(one["delivery_key"], str) and one["delivery_key"] in keys for one in rejected):
            detail = f'The "rejected" list from {reply.host} names a delivery_key that was not in the request.'
            raise Unavailable(detail, private_detail=reply.text, effect=Effect.UNKNOWN)
        return {keys[one["delivery_key"]]: reason_text(one.get("reason") or "No reason was given.") for one in rejected}
    if len(batch) == 1 or (rejected == len(batch) and isinstance(rejected, int)):
        return dict.fromkeys((one.key for one in batch), reply.text)
    # Splitting finds them. The others come again under the same delivery keys.
    detail = f"{reply.host} rejected some records, and did not say which."
    raise BatchRefused(detail, private_detail=reply.text, effect=Effect.UNKNOWN)


def _rejected_field(reply: Reply) -> Json:
    if not reply.body and not reply.cut_off:
        return None
    if reply.text.lstrip()[:1] not in ("{", ""):
        return None
    # In UTF-16 the name has zero bytes in it.
    if not reply.cut_off and b'"rejected"' not in reply.body and b"\0" not in reply.body:
        return None
    try:
        content = reply.json()
    except Unavailable:
        detail = f'The reply from {reply.host} is cut off or not valid JSON, so its "rejected" list cannot be read.'
        raise Unavailable(detail, private_detail=reply.text, effect=Effect.UNKNOWN) from None
    return content.get("rejected") if isinstance(content, dict) else None


connector = Connector(
    summary="Posts signed batches of records to a URL.",
    settings=WebhookSettings,
    destination=WebhookDestination,
    example={"connection": {"url": "https://partner.example/records", "secret": "${HOOK_SECRET}"}, "destination": {}},
)
