"""Brevo's contacts, as the simulator holds them."""

import pytest

from steadysync_connectors.brevo import api
from steadysync_connectors.brevo.contacts.read_back import ContactsReadBack
from tests.simulators import Answer, Brevo, Clock, Shopify
from tests.verify.rig import RealSync


def email(number):
    return f"customer{number}@example.com"


@pytest.fixture
def brevo(monkeypatch):
    monkeypatch.setattr(api, "_PACE", 50)
    with Brevo(Clock(), harsh=True) as simulator:
        simulator.plan_factor = 100
        yield simulator


@pytest.fixture
def shop(brevo):
    with Shopify(brevo.clock) as simulator:
        yield simulator


@pytest.fixture
def customers(workspace, shop, brevo, monkeypatch):
    monkeypatch.setattr(ContactsReadBack, "settle_s", 0)

    def make(**definition):
        sync = RealSync(workspace, shop.connection, brevo.connection, **definition)
        workspace.rig.do(
            sync.asave(source={"stream": "customers"}, destination={"object": "contacts", "list_ids": [7]})
        )
        sync.post("publish", {"fix": True})
        assert sync.run()["status"] == "succeeded"
        brevo.requests.clear()
        return sync

    return make


def test_what_brevo_and_its_contacts_do_by_themselves_is_no_difference(shop, brevo, customers):
    shop.shop.customer(1, email="Customer1@Example.COM", phone="+4520000001", sms_consent="SUBSCRIBED")
    shop.shop.customer(2, phone="+4520000001", tags=["vip", "early"])
    shop.shop.customer(3, consent="UNSUBSCRIBED", firstName=None)
    shop.shop.customer(4, email=None)
    shop.shop.customer(5)
    sync = customers(extend_mapping={"SPENT": "total_spent"})
    brevo.contacts.unsubscribe(email(1))
    brevo.contacts.leave_list(email(5), 7, unsubscribes=False)
    brevo.contacts[email(3)].attributes["FIRSTNAME"] = "Filled in by hand"
    assert sync.verify(repair=True) == {"checked": 5}
    assert not brevo.writes
    assert len(brevo.requests) < 10, "The account is listed, and not asked for each contact."


def test_a_repair_restores_values_and_opt_outs_and_lifts_none(shop, brevo, customers):
    for number in (1, 2, 3):
        shop.shop.customer(number, consent="UNSUBSCRIBED" if number == 3 else "SUBSCRIBED")
    sync = customers()
    brevo.contacts.unsubscribe(email(1))
    brevo.contacts[email(1)].attributes["FIRSTNAME"] = "Edited"
    brevo.contacts.delete(brevo.contacts[email(2)])
    brevo.contacts[email(3)].email_blocked = False
    brevo.contacts.add("theirs@example.com")

    assert sync.get("/records/1")["destination"]["record"]["FIRSTNAME"] == "Edited"
    assert sync.verify(repair=True) == {"checked": 3, "missing": 1, "different": 2, "extra": 1, "repaired": 3}
    fields = {key: one["fields"] for key, one in sync.report().items()}
    assert fields == {"1": ["FIRSTNAME"], "2": [], "3": ["email_consent"], "theirs@example.com": []}
    contacts = [brevo.contacts[email(number)] for number in (1, 2, 3)]
    assert [one.email_blocked for one in contacts] == [True, True, True]
    assert {one.attributes["FIRSTNAME"] for one in contacts} == {"Customer"}


def test_another_sync_excuses_only_the_attributes_that_it_writes(shop, brevo, customers):
    shop.shop.customer(1)
    sync = customers()
    customers(mapping={"email": "email", "attributes": {"lastname": "'Theirs'"}})
    assert sync.verify() == {"skipped": 1}
    brevo.contacts[email(1)].attributes["FIRSTNAME"] = "Edited"
    assert (sync.verify(), sync.report()["1"]["fields"]) == ({"checked": 1, "different": 1}, ["FIRSTNAME"])


@pytest.fixture
def with_deleted_opt_out(shop, brevo, customers):
    shop.shop.customer(1, phone="+4520000001", sms_consent="SUBSCRIBED")
    sync = customers()
    brevo.contacts.unsubscribe(email(1))
    brevo.contacts.delete(brevo.contacts[email(1)])
    return sync


def blocks(brevo):
    return brevo.contacts[email(1)].email_blocked, brevo.contacts[email(1)].sms_blocked


@pytest.mark.parametrize("status", [None, 401, 400], ids=["at once", "after a failed run", "after being parked"])
def test_a_repair_restores_a_deleted_contact_as_blocked(brevo, with_deleted_opt_out, status):
    sync, code = with_deleted_opt_out, "unauthorized" if status == 401 else "invalid_parameter"
    refusal = Answer(status, {"code": code, "message": "No."})
    brevo.fail(lambda request: status and request.line.startswith("POST /v3/contacts"), refusal, times=99)
    assert sync.verify(repair=True).get("repaired", 0) == (not status)
    assert len(sync.parked()) == (status == 400)
    status = None
    sync.stored("UPDATE parked SET retry_at = now() WHERE sync_id = %(id)s RETURNING 1")
    sync.stored("UPDATE cursors SET redeliver_at = now() WHERE sync_id = %(id)s RETURNING 1")
    sync.workspace.rig.redeliver()
    sync.workspace.work()
    sync.run()
    assert blocks(brevo) == (True, True)
    assert sync.verify() == {"checked": 1}


def test_another_list_restores_a_deleted_contact_as_blocked(brevo, with_deleted_opt_out):
    sync = with_deleted_opt_out
    sync.publish(destination={"list_ids": []})
    sync.run()
    assert blocks(brevo) == (True, True)


def test_a_resend_by_a_person_restores_it_as_the_source_has_it(brevo, with_deleted_opt_out):
    with_deleted_opt_out.finish(with_deleted_opt_out.post("records/1/resend"))
    assert blocks(brevo) == (False, False)


def test_other_objects_need_a_source_that_reads_them(workspace, shop, brevo):
    sync = RealSync(workspace, shop.connection, brevo.connection)
    sync.publish(source={"stream": "orders"}, destination={"object": "orders"})
    refused = workspace.rig.do(sync.apost("runs", {"kind": "verify"}))
    assert (refused.status_code, sync.get()["verification"]) == (409, None)
    assert "verify.source" in refused.json()["detail"]
