"""Verifying a sync in Chromium."""

import psycopg
import pytest
from playwright.sync_api import expect

from tests.console.steps import expect_state, follow, open_at, press, refresh_until

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def spoiled(shop):
    """The sync `copy` has delivered three rows. One has since been edited, one deleted and one added."""
    shop.edit("CREATE TABLE copy (LIKE {0} INCLUDING ALL)")
    shop.publish("copy", destination={"connection": "app", "table": "copy", "key": "id"}, verify=False)
    shop.admin.run("copy", status="succeeded")
    shop.edit(f"UPDATE copy SET email = '{MARKUP}' WHERE id = 1; UPDATE copy SET id = 9 WHERE id = 2")
    return shop


def test_differences_are_shown_side_by_side_then_accepted_and_repaired(sign_in, spoiled):
    page = open_at(sign_in, spoiled.admin, "/syncs/copy")
    follow(page, "Verification")
    press(page, "Verify now")
    differences = page.locator("#differences li")
    refresh_until(page, lambda: differences.count() == 3)
    expect_state(page, "Needs attention")
    expect(page.locator("#figures")).to_contain_text("3 records")
    expect(differences.filter(has_text="Different").locator(".halves > *").last).to_contain_text(MARKUP)

    press(page, "Accept 1")
    expect(differences).to_have_count(2)
    press(page, "Repair")
    press(page, "Repair")
    refresh_until(page, lambda: differences.count() == 1)
    expect_state(page, "Healthy")
    with psycopg.connect(spoiled.source_url) as db:
        held = dict(db.execute("SELECT id, email FROM copy").fetchall())
    assert (held.keys(), held[1]) == ({1, 2, 3, 9}, MARKUP)

    page.locator("#verifications").get_by_role("link").last.click()
    with page.expect_download() as download:
        follow(page, "Download the report")
    assert '"missing","2"' in download.value.path().read_text()

    page.goto("/records?sync=copy&key=1")
    expect(page.locator("#found-copy")).to_contain_text("Differs at the destination")
    expect(page.locator("#found-copy")).to_contain_text(MARKUP)


def test_a_viewer_sees_counts_only(sign_in, spoiled):
    run = spoiled.admin.run("copy", "verify", status="succeeded")
    page = sign_in(spoiled.key("viewer"))
    page.goto("/syncs/copy")
    expect(page.locator("#history")).to_contain_text("3 checked, 1 missing, 1 different, 1 extra")
    follow(page, "See the differences")
    for path in (page.url, f"/runs/{run['id']}", "/records?sync=copy&key=1"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("A viewer's key does not show what a record holds.")
        expect(page.locator("main")).not_to_contain_text("alert(1)")
        expect(page.get_by_role("button", name="Repair")).to_have_count(0)


def test_the_editor_has_fields_for_verify_and_keeps_what_is_not_touched(sign_in, spoiled):
    page = open_at(sign_in, spoiled.admin, "/syncs/copy/edit")

    def saved():
        press(page, "Save and review")
        page.wait_for_url("**/publish")
        page.goto("/syncs/copy/edit")
        return spoiled.admin.sync("copy")["draft"].get("verify")

    page.get_by_label("Check samples at the destination").check()
    page.get_by_label("Time between samples").fill("6h")
    page.get_by_label("Fields to ignore").fill("email, id")
    page.get_by_label("Read back through").select_option("app")
    page.locator("[name='verify.source.table']").fill("copy")
    page.locator("[name='verify.source.key']").fill("id")
    page.get_by_label("Fields read back: Destination field").fill("email")
    page.get_by_label("Fields read back: Source field").fill("lower(email)")
    source = {"connection": "app", "table": "copy", "key": "id"}
    wanted = {"every": "6h", "ignore": ["email", "id"], "source": source, "mapping": {"email": "lower(email)"}}
    assert saved() == wanted
    page.get_by_label("Repair automatically").check()
    assert saved() == wanted | {"repair": True}
    page.get_by_label("Check samples at the destination").uncheck()
    assert saved() is False
