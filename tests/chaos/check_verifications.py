"""The end of a chaos run: verifications must agree with the checker, and then find and repair planted damage."""

from tests.chaos.evidence import email_of
from tests.chaos.history import Violation

_STRANGER = "stranger@example.com"


def verify_warehouse(workload, history, tally):
    """The violations. Call it once the checker has had the history, since it writes to the destinations."""
    syncs, violations = {sync.name: sync for sync in history.syncs}, []
    for collection in history.collections:
        writers = [syncs[name] for name in collection.syncs]
        if writers[0].destination == "postgres":
            for sync in writers:
                during = workload.clients[sync.name].items(f"/syncs/{sync.name}/verifications", limit=1000)
                tally["verifications: automatic, among the faults"] += len(during)
                violations += _agrees(workload, collection, writers, sync, tally)
            for sync in writers:
                violations += _finds_damage(workload, collection, sync, tally)
    return violations


def _verified(workload, sync, *, repair=False):
    """Its counts, and each difference's kind by key."""
    client = workload.clients[sync.name]
    run = client.call("POST", f"/syncs/{sync.name}/runs", {"kind": "verify", "repair": repair})
    counts = client.wait(run, status="succeeded")["verification"]
    return counts, {one["key"]: one["kind"] for one in client.items(f"/runs/{run['id']}/differences", limit=1000)}


def _agrees(workload, collection, writers, sync, tally):
    counts, found = _verified(workload, sync)
    tally["verifications: records checked at the end"] += counts["checked"]
    held = {email: one.payload for email, one in collection.held.items()}
    wrong = {
        key: "different" if email_of(wanted) in held else "missing"
        for key, wanted in sync.source.items()
        if held.get(email_of(wanted)) != wanted
    }
    # Only some are extras: a record that has left the source may still be in the ledger.
    left_behind = held.keys() - {email_of(wanted) for writer in writers for wanted in writer.source.values()}
    reported = {key: kind for key, kind in found.items() if not (kind == "extra" and key in left_behind)}
    if reported != wrong or counts["checked"] != len(sync.source):
        detail = f"{sync.name} has {len(sync.source)} records, with {wrong} wrong. It found {reported}, and {counts}"
        yield Violation("a verification disagrees", detail)


def _finds_damage(workload, collection, sync, tally):
    warehouse, table = workload.warehouse, collection.name
    if len(sync.source) < 2:
        return
    (edited, first), (deleted, second), *_ = sync.source.items()
    before, (_, known) = _rows(warehouse, table), _verified(workload, sync)
    warehouse.execute(f"UPDATE {table} SET name = 'SPOILED' WHERE email = %s", [email_of(first)])
    warehouse.execute(f"DELETE FROM {table} WHERE email = %s", [email_of(second)])
    warehouse.execute(f"INSERT INTO {table} VALUES (%s)", [_STRANGER])
    planted = {edited: "different", deleted: "missing", _STRANGER: "extra"}
    _, found = _verified(workload, sync, repair=True)
    stranger_stayed = warehouse.execute(f"DELETE FROM {table} WHERE email = %s", [_STRANGER]).rowcount
    if found != known | planted:
        yield Violation(
            "planted damage was not found", f"{sync.name} got {planted}, and its verification found {found}"
        )
    elif not stranger_stayed or _rows(warehouse, table) != before:
        yield Violation("planted damage was not repaired", f"{sync.name} got {planted}")
    else:
        tally["verifications: planted differences found"] += len(planted)


def _rows(warehouse, table):
    return warehouse.execute(f"SELECT * FROM {table} ORDER BY email").fetchall()
