import asyncio

from steadysync_runner.runtime import query_batcher
from steadysync_runner.runtime.query_batcher import QueryBatcher


async def test_items_share_a_statement_and_a_stuck_one_holds_up_no_later_one(monkeypatch):
    monkeypatch.setattr(query_batcher, "_STUCK_AFTER_S", 0.01)
    statements, has_begun, is_unlocked = [], asyncio.Event(), asyncio.Event()

    async def flush(items):
        statements.append(items)
        if "locked" in items:
            has_begun.set()
            await is_unlocked.wait()
        return [item.upper() for item in items]

    batcher = QueryBatcher(flush)
    stuck = asyncio.create_task(batcher("locked"))
    await has_begun.wait()
    assert await asyncio.gather(batcher("a"), batcher("b")) == ["A", "B"]
    is_unlocked.set()
    assert (await stuck, await batcher("c")) == ("LOCKED", "C")
    assert statements == [["locked"], ["a", "b"], ["c"]]
