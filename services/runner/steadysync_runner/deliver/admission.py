"""Decides when a lane's next page may enter the pipeline, and holds it against the ledger."""

from functools import partial

from steadysync.sync.plan import Dropped
from steadysync_runner.deliver.batch import Outgoing
from steadysync_runner.deliver.lane import Lane, OpenPages
from steadysync_runner.live.feed import ChangeFeed
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.runtime.lease import Lease

_MOST_OPEN_CHANGES = 16
"""In pages. Further notices are merged meanwhile."""


class Admission:
    def __init__(self, lease: Lease, main: Lane, urgent: Lane, changes: ChangeFeed | None) -> None:
        self._needs_quiet = False
        """The main lane's page has to be read again in part, once the changes under way are through."""
        self._lease = lease
        self._main, self._urgent = main, urgent
        self._changes = changes

    def steer(self, *, is_over: bool, is_failing: bool) -> None:
        """Have changes read, or not for now."""
        if changes := self._changes:
            changes.is_paused = is_over or is_failing or self._needs_quiet
            if self._urgent.feed.is_spent and changes.can_read and not is_failing:
                self._urgent.feed.start(changes.pages())

    async def admit(self, lane: Lane, most_waiting: int) -> tuple[Outgoing, Outgoing] | None:
        """The upserts and the deletes of the lane's next page. None if there is none, or it has to wait."""
        mapped = lane.feed.page
        if mapped is None or lane.held_until > self._lease.now() or len(lane.waiting) >= most_waiting:
            return None
        # Two versions of a record must never be on their way together.
        if lane.has_unsettled(mapped.all_keys):
            return None
        if not (self._is_clear(mapped) if lane is self._urgent else await self._is_fresh(mapped)):
            return None
        known, marks = await lane.differ.look_up(mapped)
        if self._changes and lane is self._urgent:
            deleted = Dropped.FILTERED if self._changes.deletes.are_made else Dropped.DELETED
            await self._changes.put_off(mapped, lane.differ.held(mapped, known, deleted))
            pages = OpenPages([self._main, lane]) if mapped.others else ()
            unsettled = [key for page in pages for key in page.unsettled]
            await self._changes.deletes.decide(
                mapped, known, marks, unsettled, partial(self._changes.count_after, mapped)
            )
        lane.held_until = max(lane.differ.held(mapped, known).values(), default=0)
        if lane.held_until > self._lease.now():
            return None
        lane.feed.take()
        if self._changes and lane is self._urgent:
            self._changes.note_admitted(mapped)
        page, upserts, deletes = lane.differ.open(mapped, known, marks)
        lane.pages.append(page)
        return upserts, deletes

    def _is_clear(self, changed: MappedPage) -> bool:
        if self._main.has_unsettled(changed.all_keys):
            # The older versions go first, so they must not wait at the back of a long queue.
            self._urgent.waiting.extend(self._main.waiting.pick(set(changed.all_keys)))
            return False
        return len(self._urgent.pages) < _MOST_OPEN_CHANGES

    async def _is_fresh(self, mapped: MappedPage) -> bool:
        if self._changes is None:
            return True
        if self._needs_quiet and not self._urgent.feed.is_spent:
            return False
        # An earlier attempt's position may lead into the snapshot in which the pass began.
        self._changes.overtaking.note(await self._main.differ.changed_meanwhile(mapped))
        doubted = self._changes.overtaking.in_doubt(mapped)
        self._needs_quiet = bool(doubted) and (not self._urgent.feed.is_spent or self._urgent.has_unsettled(doubted))
        if doubted and not self._needs_quiet:
            await self._changes.overtaking.read_again(mapped, doubted)
        return not self._needs_quiet
