"""Lets many runs share one statement.

A lone run waits for nothing. Once runs meet in a batch, the next batch waits a moment for more of them, since a
statement costs far more than a run's share of it.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

from steadysync.store.database import patiently

Item = TypeVar("Item")
Result = TypeVar("Result")

_LINGER_S_AN_ITEM = 0.002
_LONGEST_LINGER_S = 0.015
_MOST_WEIGHT = 5000
_STUCK_AFTER_S = 0.5


class QueryBatcher(Generic[Item, Result]):
    def __init__(self, flush: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]]) -> None:
        """`flush` gives one result for each item. It is repeated for as long as the database is unavailable."""
        self._flush = flush
        self._queue: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def __call__(self, item: Item, rows: int = 0) -> Result:
        """`rows` says about how much work the item is, so that statements stay short."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((item, rows + 20, future))
        if not self._draining:
            self._drain_anew()
        return await future

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # It serves many runs, so it must not log under the ids of the one that started it.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _drain_anew(self) -> None:
        self._draining = self._start(self._drain())

    async def _drain(self) -> None:
        """It sends the statement itself. A further task would let a page be mapped first, and leave Postgres idle."""
        task = asyncio.current_task()
        while self._queue and self._draining is task:
            items, futures, weight = [], [], 0
            while self._queue and weight < _MOST_WEIGHT:
                item, rows, future = self._queue.popleft()
                items.append(item)
                futures.append(future)
                weight += rows
            # A statement that waits for a lock must not keep the next batch waiting too.
            relief = asyncio.get_running_loop().call_later(_STUCK_AFTER_S, self._drain_anew)
            await self._settle(items, futures)
            relief.cancel()
            if len(items) > 1 and weight < _MOST_WEIGHT:
                await asyncio.sleep(min(len(items) * _LINGER_S_AN_ITEM, _LONGEST_LINGER_S))
        if self._draining is task:
            self._draining = None

    async def _settle(self, items: list[Item], futures: list[asyncio.Future[Result]]) -> None:
        try:
            results = await patiently(lambda: self._flush(items))
        except Exception as error:  # noqa: BLE001 - It is raised in the run that caused it.
            if len(items) > 1:
                for item, future in zip(items, futures, strict=True):
                    await asyncio.wait([self._start(self._settle([item], [future]))], timeout=_STUCK_AFTER_S)
            elif not futures[0].done():
                futures[0].set_exception(error)
            return
        for future, result in zip(futures, results, strict=True):
            if not future.done():
                future.set_result(result)
