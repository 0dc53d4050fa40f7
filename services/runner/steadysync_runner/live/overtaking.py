"""Keeps a pass from undoing a change that overtook it.

A pass reads ahead, and a stream reads one old snapshot. So its copy of a record that has since been read by key may be
the older of the two, or the newer. Only a third read can tell.
"""

import sys
from collections.abc import Sequence

from steadysync.sync.plan import Dropped
from steadysync_runner.read.mapping import MappedPage
from steadysync_runner.read.reader import Reader
from steadysync_runner.state.parking import ParkReason

_BUCKETS = 1 << 20


class Overtaking:
    def __init__(self, reader: Reader) -> None:
        self.is_on = False
        """Other pages than those of changes are being delivered."""
        self._reader = reader
        self._noted = bytearray()
        """By hash, so that its size is fixed. A false hit costs a read."""

    def note(self, keys: Sequence[str]) -> None:
        """Call before these are read by key, or if an earlier attempt may have read them so."""
        if self.is_on and keys:
            noted = self._noted = self._noted or bytearray(_BUCKETS)
            for key in keys:
                noted[hash(key) % _BUCKETS] = 1

    def in_doubt(self, mapped: MappedPage) -> list[str]:
        noted = self._noted
        keys = [key for key in mapped.all_keys if noted[hash(key) % _BUCKETS]] if noted else []
        # A row that could not be read may have no key to fetch it by.
        return [key for key in keys if not _is_unreadable(mapped.others.get(key))]

    async def read_again(self, mapped: MappedPage, keys: list[str]) -> None:
        """Put these records into the page as they are now. No read by key may be under way."""
        if (page := await self._reader.fetch(keys)) is None:
            return
        fresh, end = await self._reader.mapper.map_part(page, 0, sys.maxsize)
        while end < len(page.keys):
            more, end = await self._reader.mapper.map_part(page, end, sys.maxsize)
            fresh.extend(more)
        asked, found = set(keys), set(page.all_keys)
        for key in asked:
            was_deleted = mapped.others.get(key) is Dropped.DELETED
            if was_deleted and (key not in found or fresh.others.get(key) is Dropped.FILTERED):
                fresh.others[key] = Dropped.DELETED
        mapped.remove(asked | found)
        mapped.extend(fresh)
        mapped.newer = fresh


def _is_unreadable(why: Dropped | ParkReason | None) -> bool:
    return isinstance(why, ParkReason) and why.step == "read"
