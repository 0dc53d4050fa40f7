"""What `doctor` says of the disk, the alert channels and the consumer groups. test_secured_servers.py has refusals."""

import psycopg
import pytest

from steadysync.store.database import row
from steadysync_cli.failure import Failure
from steadysync_cli.operate.check_channels import check_channels
from steadysync_cli.operate.check_disk import check_disk
from steadysync_cli.operate.check_kafka import check_groups
from steadysync_cli.operate.doctor import examine
from tests.harness import wait_until

# Making a small disk takes root, so Postgres is made to give the error of a full one.
FULL_DISK = """
    CREATE FUNCTION full_disk() RETURNS event_trigger LANGUAGE plpgsql AS $$
    BEGIN RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device'; END $$;
    CREATE EVENT TRIGGER full_disk ON ddl_command_start EXECUTE FUNCTION full_disk()
"""


def failures(settings, *skipped):
    return {one.check: one.detail for one in examine(settings, skipped) if one.status == "failed"}


def test_a_full_disk_no_alert_channel_and_empty_groups_fail_unless_skipped(topics, settings, database_url):
    with psycopg.connect(database_url) as db:
        db.execute(FULL_DISK)
    prefix = settings.topic_prefix
    # A new broker makes its topic of offsets at the first look-up, which on a busy machine outlasts doctor's patience.
    wait_until(lambda: "cannot be looked up" not in check_groups(settings).detail)
    assert failures(settings, "api", "scheduler", "runner", "health") == {
        "consumers": f"No consumer has joined {prefix}.runner or {prefix}.health.",
        "disk": "Postgres cannot write 16 MiB more: could not extend file: No space left on device.",
        "alerts": "There is no alert channel, so alerts reach nobody.",
    }
    with pytest.raises(Failure, match='Did you mean "alerts"'):
        failures(settings, "alert")


async def test_the_disk_check_leaves_nothing_behind(db):
    async def twice(connection):
        found = [(await check_disk(connection)).status for _ in range(2)]
        return found, (await row(connection, "SELECT count(*) AS n FROM pg_class WHERE relname = 'disk_probe'")).n

    assert await db.run(twice) == (["ok", "ok"], 0)


async def test_the_operator_needs_a_channel_that_works(db):
    async def status_after(statement):
        await db.run(lambda connection: connection.execute(statement))
        return (await db.run(check_channels)).status

    add = "INSERT INTO alert_channels (workspace_id, data_key, name, type, sealed)"
    await status_after("INSERT INTO workspaces (name, data_key) VALUES ('shop', '')")
    assert await status_after(f"{add} SELECT id, NULL, 'theirs', 'slack', '' FROM workspaces") == "warning"
    assert await status_after(f"{add} VALUES (NULL, '', 'a', 'slack', ''), (NULL, '', 'b', 'slack', '')") == "ok"
    assert await status_after("UPDATE alert_channels SET failing_since = now() WHERE name = 'a'") == "warning"
    assert await status_after("UPDATE alert_channels SET failing_since = now() WHERE name = 'b'") == "failed"
