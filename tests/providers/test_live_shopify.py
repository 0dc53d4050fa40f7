"""Shopify's webhooks, from subscribing to what Brevo holds."""

import json
from datetime import timedelta

import pytest

from steadysync_connectors.shopify import ShopifyOptions, ShopifySettings
from steadysync_connectors.shopify.webhooks import ShopifyWebhooks
from tests.harness import wait_until
from tests.simulators.shopify_subscriptions import SubscribingShopify

CONSENT = "CUSTOMERS_EMAIL_MARKETING_CONSENT_UPDATE"
SYNC = {
    "source": {"connection": "shop", "stream": "customers"},
    "destination": {"connection": "brevo", "object": "contacts"},
    "live": True,
}


@pytest.fixture
def shopify(clock):
    with SubscribingShopify(clock) as simulator:
        yield simulator


def test_an_opt_out_reaches_brevo_and_dropped_subscriptions_come_back(deployment, shopify, shop, brevo):
    services = deployment()
    services.start("api", "scheduler", "runner", public_url=services.url, webhook_timeout="1m")
    client, long_ago = services.new_workspace(), timedelta(hours=1)

    def is_blocked(number):
        return brevo.contacts[f"customer{number}@example.com"].email_blocked

    def check_subscriptions():
        services.sql("UPDATE live_syncs SET subscription_check_at = now()")

    for number in (1, 2, 3):
        shop.customer(number, ago=long_ago)
    file = {"connections": {"shop": shopify.connection, "brevo": brevo.connection}, "syncs": {"people": SYNC}}
    [warning] = client.call("POST", "/apply", file | {"publish": True})["warnings"]
    sync = client.sync("people")
    assert "--fix" in warning["message"] and not shopify.subscriptions
    assert (sync["live"]["listening"], sync["health"]["level"]) == (False, "attention")

    assert client.call("POST", "/apply", file | {"publish": True, "fix": True})["warnings"] == []
    assert {one["uri"] for one in shopify.subscriptions} == {sync["live"]["webhook_url"]}
    wait_until(lambda: (sync := client.sync("people"))["last_run"] and not sync["active_run"])
    shop.customer(1, consent="UNSUBSCRIBED", ago=long_ago)
    assert shopify.send(CONSENT, {"customer_id": 1}, secret="another") == [401]
    assert shopify.send(CONSENT, {"customer_id": 1}) == [202]
    wait_until(lambda: is_blocked(1))

    old_secret, shopify.client_secret = shopify.client_secret, "shpss_rotated"
    client.put_connection("shop", shopify.connection)
    assert [*shopify.send(CONSENT, {"customer_id": 1}, old_secret), *shopify.send(CONSENT, {"id": 1})] == [202, 202]
    services.sql("UPDATE connections SET updated_at = now() - interval '61 minutes'")
    assert shopify.send(CONSENT, {"customer_id": 1}, old_secret) == [401]

    topics, shopify.subscriptions, shopify.refusal = len(shopify.subscriptions), [], "Address is invalid"
    shop.customer(2, consent="UNSUBSCRIBED", ago=long_ago)
    check_subscriptions()
    assert "refused the subscription" in wait_until(lambda: client.sync("people")["live"]["problem"])
    shopify.refusal = None
    check_subscriptions()
    wait_until(lambda: is_blocked(2))
    assert (len(shopify.subscriptions), is_blocked(3)) == (topics, False)
    status = json.loads(services.cli("status", "people", "--json", **client.environment).stdout)
    assert status["live"]["listening"]
    assert sync["live"]["webhook_url"].rpartition("/")[2] not in services.logs()

    rotated = client.call("POST", "/syncs/people/rotate-webhook")["live"]["webhook_url"]
    assert [one["uri"] for one in shopify.subscriptions] == [rotated] * topics
    client.call("POST", "/apply", {"syncs": {"people": SYNC | {"live": False}}, "publish": True})
    assert shopify.subscriptions == []
    client.call("POST", "/apply", file | {"publish": True, "fix": True})
    assert len(shopify.subscriptions) == topics
    client.call("DELETE", "/syncs/people")
    assert shopify.subscriptions == []
    client.call("POST", "/apply", file | {"publish": True, "fix": True})
    assert len(shopify.subscriptions) == topics
    services.operator.call("DELETE", f"/workspaces/{client.workspace['name']}")
    assert shopify.subscriptions == []


@pytest.mark.parametrize(
    ("stream", "body", "keys"),
    [
        ("customers", {"id": 7, "email": "a@example.com"}, ["7"]),
        ("customers", {"customerId": "gid://shopify/Customer/x7"}, ["x7"]),
        ("orders", {"id": 7, "customer_id": 1}, ["7"]),
        ("orders", {"id": 1, "order_id": 7}, ["7"]),
        ("orders", {"order_edit": {"id": 1, "order_id": 7}}, ["7"]),
        ("products", {"id": "7"}, ["7"]),
        ("products", [], []),
    ],
)
def test_the_key_is_found_in_each_topics_body(stream, body, keys):
    webhooks = ShopifyWebhooks(ShopifySettings(shop="harbour", access_token="t"), ShopifyOptions(stream=stream))
    assert webhooks.keys(body) == keys
    assert "webhook_secret" in webhooks.check()[0].message and not webhooks.is_signed({}, b"")


@pytest.mark.parametrize("stream", ["orders", "products"])
async def test_each_streams_topics_are_in_shopifys_schema(open_source, link, stream):
    source = open_source(stream)
    webhooks = ShopifyWebhooks(source.settings, source.options)
    assert [await webhooks.subscribe(link, "https://sync.example/hooks/a") for _ in range(2)] == [True, False]
