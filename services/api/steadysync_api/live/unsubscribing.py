"""Takes back the subscriptions of syncs that are deleted, stop being live, or get a new address."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection

import structlog

from steadysync.contract import ConnectorError
from steadysync.security.credentials import open_connection
from steadysync.store.changes import live_syncs
from steadysync.store.changes.live_syncs import LiveSync
from steadysync_api.access import Caller
from steadysync_api.context import Context
from steadysync_api.live import addresses
from steadysync_api.outside import reaching

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def from_dead_addresses(ctx: Context, caller: Caller, names: Collection[str]) -> AsyncIterator[None]:
    """Around a change to these syncs, which may delete their connections too. Each source is tried once."""
    workspace_id = caller.require("editor")
    before = await ctx.database.run(lambda db: live_syncs.by_names(db, workspace_id, names))
    yield
    await asyncio.gather(*(_unsubscribe_if_dead(ctx, sync) for sync in before if sync.is_subscribed))


async def from_all(ctx: Context, workspace_id: int) -> None:
    """Before a workspace is deleted, while its connections' tokens still exist."""
    syncs = await ctx.database.run(lambda db: live_syncs.of_workspace(db, workspace_id))
    # A lost secret key or a removed plug-in must not stand in the way of the deletion.
    await asyncio.gather(*(_unsubscribe(ctx, sync) for sync in syncs if sync.is_subscribed), return_exceptions=True)


async def _unsubscribe_if_dead(ctx: Context, sync: LiveSync) -> None:
    now = await ctx.database.run(lambda db: live_syncs.by_hook(db, sync.hook_id))
    if not (now and now.is_subscribed):
        await _unsubscribe(ctx, sync)


async def _unsubscribe(ctx: Context, sync: LiveSync) -> None:
    if sync.sealed is None:
        return
    keyring = ctx.vault.keyring(sync.data_key)
    connection = open_connection(keyring, sync.source_type, sync.sealed)
    webhooks = addresses.webhooks_of(addresses.plan_of(sync), connection.settings)
    try:
        async with reaching(ctx, connection, sync=sync.name) as link:
            await webhooks.unsubscribe(link, addresses.url_of(ctx.settings, keyring, sync.hook_id))
    except ConnectorError as error:
        log.warning("a source's webhooks could not be unsubscribed from", sync=sync.name, cause=error.detail)
