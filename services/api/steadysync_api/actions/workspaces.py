"""Workspaces, as the operator and as their own admins see them."""

import contextlib
from typing import Any

from steadysync.messaging.events import Event
from steadysync.security.vault import WrongSecretKey
from steadysync.store import audit_log, grants
from steadysync.store.database import Connection, row
from steadysync.store.runs import teardown
from steadysync.store.verifications import finish as verifications
from steadysync_api.access import Caller
from steadysync_api.actions.list_queries import open_entries, page_rows
from steadysync_api.context import Context
from steadysync_api.keys import add_key, add_workspace
from steadysync_api.live import unsubscribing
from steadysync_api.paging import Page, Paging
from steadysync_api.refusal import Refusal, check_name, not_found
from steadysync_api.views.admin import NewWorkspace, Workspace

_WORKSPACES = f"""
    SELECT w.id, w.name, w.suspended, w.requires_approval, w.created_at,
        (SELECT count(*) FROM syncs WHERE workspace_id BETWEEN w.id AND w.id) AS syncs,
        (SELECT count(*) FROM syncs WHERE workspace_id BETWEEN w.id AND w.id AND state = 'paused') AS paused_syncs,
        {open_entries("workspace_id", "w.id")} AS dlq_entries
    FROM workspaces w
"""


async def find_workspace(db: Connection, name: str) -> Any:
    found = await row(db, "SELECT id, name FROM workspaces WHERE name = %s", [name])
    if found is None:
        raise not_found("workspace", name)
    return found


async def scope(db: Connection, own_id: int | None, name: str | None) -> int | None:
    """The workspace that a filter names, or else the caller's own. Only the operator can name another's."""
    if name is None:
        return own_id
    found = await find_workspace(db, name)
    if own_id not in (None, found.id):
        raise not_found("workspace", name)
    return int(found.id)


async def create_workspace(ctx: Context, caller: Caller, name: str) -> NewWorkspace:
    caller.require_operator()
    check_name(name)

    async def work(db: Connection) -> NewWorkspace:
        made = await add_workspace(db, ctx.vault, name)
        if made is None:
            raise Refusal(409, f'There is already a workspace "{name}".')
        _, text = await add_key(db, made.id, "admin", "admin")
        await audit_log.log(db, caller, [audit_log.Entry("workspace.create", name, workspace_id=made.id)])
        return NewWorkspace(**made._asdict(), api_key=text)

    return await ctx.database.transaction(work)


async def list_workspaces(ctx: Context, caller: Caller, paging: Paging) -> Page[Workspace]:
    caller.require_operator()
    query = f"{_WORKSPACES} WHERE w.id < %(id)s ORDER BY w.id DESC LIMIT %(limit)s"
    found = await ctx.database.run(lambda db: page_rows(db, query, paging.by_id()))
    return paging.page(found, Workspace.model_validate, lambda last: last.id)


async def get_workspace(ctx: Context, caller: Caller, name: str) -> Workspace:
    caller.require_operator()
    return await _view(ctx, name)


async def own_workspace(ctx: Context, caller: Caller) -> Workspace:
    caller.require("viewer")
    return await _view(ctx, str(caller.workspace))


async def set_requires_approval(ctx: Context, caller: Caller, required: bool) -> Workspace:
    workspace_id = caller.require("admin")

    async def work(db: Connection) -> None:
        await db.execute("UPDATE workspaces SET requires_approval = %s WHERE id = %s", [required, workspace_id])
        entry = audit_log.Entry("workspace.update", str(caller.workspace), detail={"requires_approval": required})
        await audit_log.log(db, caller, [entry])

    await ctx.database.transaction(work)
    return await own_workspace(ctx, caller)


async def set_suspended(ctx: Context, caller: Caller, name: str, suspended: bool) -> Workspace:
    """A suspended workspace's keys are refused, its runs are cancelled, and none is scheduled."""
    caller.require_operator()

    async def work(db: Connection, events: list[Event]) -> None:
        found = await find_workspace(db, name)
        await db.execute("UPDATE workspaces SET suspended = %s WHERE id = %s", [suspended, found.id])
        if suspended:
            await teardown.cancel_all(db, events, found.id)
            await verifications.cancel_all(db, found.id)
        action = "workspace.suspend" if suspended else "workspace.unsuspend"
        await audit_log.log(db, caller, [audit_log.Entry(action, name, workspace_id=found.id)])

    await ctx.outbox.transaction(work)
    return await _view(ctx, name)


async def delete_workspace(ctx: Context, caller: Caller, name: str) -> None:
    """Its data key goes with it, so its ledgers are unreadable while they wait to be pruned."""
    # Its keys and runs stop first, and its history goes by itself, so that nothing waits behind a long transaction.
    await set_suspended(ctx, caller, name, True)
    found = await ctx.database.run(lambda db: find_workspace(db, name))
    await unsubscribing.from_all(ctx, found.id)
    await ctx.slow_database.run(lambda db: teardown.delete_history(db, found.id))

    async def work(db: Connection) -> None:
        await audit_log.log(db, caller, [audit_log.Entry("workspace.delete", name, workspace_id=found.id)])
        # The workspace's own entries go with it, but not the record of what the operator did to it.
        await db.execute(
            """
            UPDATE audit_log SET workspace_id = NULL, sync_id = NULL, deleted_workspace = %s
            WHERE workspace_id = %s AND key_id IN (SELECT id FROM keys WHERE workspace_id IS NULL)
            """,
            [name, found.id],
        )
        if gone := await row(db, "DELETE FROM workspaces WHERE id = %s RETURNING data_key", [found.id]):
            with contextlib.suppress(WrongSecretKey):  # Then nobody can read them, and they are pruned.
                await grants.delete_all(db, ctx.vault.keyring(gone.data_key))

    await ctx.slow_database.transaction(work)


async def _view(ctx: Context, name: str) -> Workspace:
    found = await ctx.database.run(lambda db: row(db, f"{_WORKSPACES} WHERE w.name = %s", [name]))
    if found is None:
        raise not_found("workspace", name)
    return Workspace.model_validate(found)
