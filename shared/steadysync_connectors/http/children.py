"""Reads `each`: a list of parents, and a list of children for every one of them."""

import asyncio
import contextlib
import dataclasses
import time
from collections import OrderedDict
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import accumulate

import msgspec
import xxhash
from msgspec.structs import replace

from steadysync.contract import ConnectorError, Json, Page, Record, Unreadable
from steadysync.expressions import fields_used
from steadysync.jsonvalue import encode
from steadysync_connectors.http.client import Client
from steadysync_connectors.http.lister import Lister
from steadysync_connectors.http.listing import KEYLESS, keyed
from steadysync_connectors.http.paging import Position, chained
from steadysync_connectors.http.source_options import Each, HttpSourceOptions
from steadysync_connectors.http.template import Unusable, empty_placeholder, encoded, evaluate, parent_fields_used

_PARENTS_AT_ONCE = 4
_LEAST_PARENTS = 20
_PAGES_A_TURN = 5
_PAGE_BYTES = 2 * 1024 * 1024
_PAGE_S = 5
_MOST_KEYS_COMPARED = 50_000
_MISSING = "The list of children of some parents answered HTTP 404 or 410, so none of their children were read."
_UNLISTED = "The children of some parents cannot be listed. They may be any records, so nothing is deleted meanwhile."
_NOT_UNIQUE = 'Children of different parents have this key. Put the parent into "key", as in [parent.id, id].'


class Place(msgspec.Struct, frozen=True):
    """A stored format: add fields at the end, with defaults."""

    parents: Position
    """Of the page of parents that is being worked through."""
    done: int = 0
    chain: str = ""
    """A hash of the parents of that page that have been begun. If it differs, the page has moved."""
    child: Position | None = None
    is_unlisted: bool = False


@dataclasses.dataclass(slots=True)
class _Family:
    """One parent's children, as far as they have been read."""

    lister: Lister
    following: Position | None
    pages: list[Page] = dataclasses.field(default_factory=list)
    error: Exception | None = None
    """What stopped the reading after those pages. It is raised when it is this parent's turn."""


@dataclasses.dataclass(slots=True)
class _Parents:
    at: Position
    page: Page
    following: Position | None
    chains: list[str]
    """For each number of parents, from 0."""
    families: dict[int, _Family] = dataclasses.field(default_factory=dict)


class Children:
    def __init__(self, client: Client, options: HttpSourceOptions, each: Each) -> None:
        self._client = client
        self._options = options
        self._each = each
        columns = parent_fields_used([options.templates(), [f"{{{{ {part} }}}}" for part in options.key]])
        # The parents are always listed whole, unless their own templates ask for less.
        cursor = options.cursor and options.cursor.model_copy(update={"param": None, "newest_first": False})
        self.parents = Lister(client, each, cursor, self._page_of_parents, columns)
        self.asked = self.missing = 0
        """How many parents' lists were asked for, and how many of those were not there."""
        self._held: _Parents | None = None
        self._expected: Place | None = None
        self._error: Exception | None = None
        self._owners = OrderedDict[str, tuple[str, int]]()
        """For the latest keys: the parent, and a hash of the child."""

    async def read(self, since: datetime | None, position: Json, limit: int, *, full: bool) -> Page:
        start = place = Place(self.parents.first) if position is None else msgspec.convert(position, Place)
        if start != self._expected:
            self._held, self._error = None, None
            self._owners.clear()
        self._expected, error, self._error = start, self._error, None
        if error:
            raise error
        records: dict[str, Record | Unreadable] = {}
        page, until, most_asked = Page([], []), time.monotonic() + _PAGE_S, self.asked + max(limit, _LEAST_PARENTS)
        following: Place | None = place
        while following:
            try:
                following = await self._step(since, place := following, full, records, page)
            except Exception as failure:
                if place == start:
                    raise
                # What was read is handed over first, or a limit that is met on every page would stop all progress.
                self._error = failure
                break
            is_full = len(records) >= limit or page.size_bytes >= _PAGE_BYTES or self.asked >= most_asked
            if following != start and (is_full or (records and time.monotonic() > until)):
                break
        page.keys = [key for key, record in records.items() if not isinstance(record, Unreadable)]
        page.records = [record for record in records.values() if not isinstance(record, Unreadable)]
        page.unreadable = [record for record in records.values() if isinstance(record, Unreadable)]
        page.unlisted |= start.is_unlisted
        self._expected = replace(following, is_unlisted=page.unlisted) if following else None
        page.position = msgspec.to_builtins(self._expected, builtin_types=[Decimal])
        return page

    async def _step(
        self, since: datetime | None, place: Place, full: bool, records: dict[str, Record | Unreadable], page: Page
    ) -> Place | None:
        """Takes some pages of one parent's children, or moves on to the next page of parents."""
        if self._held is None or self._held.at != place.parents:
            listed, following = await self.parents.read(since, place.parents, full=full)
            chains = list(accumulate(listed.keys, chained, initial=""))
            self._held = _Parents(place.parents, listed, following, chains)
        held, index = self._held, place.done
        if (begun := index + bool(place.child)) >= len(held.chains) or held.chains[begun] != place.chain:
            held.families.clear()
            return Place(place.parents)
        if index == len(held.page.keys):
            records |= {one.key: one for one in held.page.unreadable}
            page.unlisted |= held.page.unlisted
            if full and held.page.unreadable:
                self._keep_from_deleting(page)
            return Place(held.following) if held.following else None
        family = await self._family(held, place, since, full)
        for part in family.pages:
            self._take(held.page.keys[index], part, records)
            page.size_bytes += part.size_bytes
            page.unlisted |= part.unlisted
        family.pages = []
        if family.following:
            return Place(place.parents, index, held.chains[index + 1], family.following)
        del held.families[index]
        self.asked += 1
        if family.lister.is_missing:
            self.missing += 1
            self._client.link.note(_MISSING)
            # Many APIs also answer 404 for what a token may no longer see. A parent that is gone leaves its list.
            if full and self._client.link.deletes:
                self._keep_from_deleting(page)
        return Place(place.parents, index + 1, held.chains[index + 1])

    def _keep_from_deleting(self, page: Page) -> None:
        """Some children were not listed. With `fetch`, each missing record is looked up before it is deleted."""
        if not self._options.can_look_up:
            page.unlisted = True
            self._client.link.note(_UNLISTED)

    async def _family(self, held: _Parents, place: Place, since: datetime | None, full: bool) -> _Family:
        """The family at `place`, with a page at least. The next few parents' first pages are read beside it."""
        families, index = held.families, place.done
        wanted = range(index, min(index + _PARENTS_AT_ONCE, len(held.page.keys)))
        for number in wanted:
            if number not in families:
                lister = self._lister(held.page.records[number])
                families[number] = _Family(lister, (place.child if number == index else None) or lister.first)
        family = families[index]
        if not (family.pages or family.error):
            unread = [one for one in map(families.__getitem__, wanted) if not (one.pages or one.error)]
            await asyncio.gather(*(_read_on(one, since, full) for one in unread))
        if family.error and not family.pages:
            error, family.error = family.error, None
            raise error
        return family

    def _take(self, parent: str, part: Page, records: dict[str, Record | Unreadable]) -> None:
        records |= {one.key: one for one in part.unreadable}
        for key, record in zip(part.keys, part.records, strict=True):
            content = xxhash.xxh3_64_intdigest(encode(record))
            owner, known = self._owners.setdefault(key, (parent, content))
            if owner != parent and known != content:
                records[key] = Unreadable(key, _NOT_UNIQUE, record)
            elif not isinstance(records.get(key), Unreadable):
                records[key] = record
        while len(self._owners) > _MOST_KEYS_COMPARED:
            self._owners.popitem(last=False)

    def _lister(self, parent: Record) -> Lister:
        options = self._options
        columns = {name for part in options.key for name in fields_used(part)} - {"parent", *self._each.keep}
        return Lister(self._client, options, options.cursor, partial(self._page_of_children, parent), columns, parent)

    def _page_of_children(
        self, parent: Record, children: list[Json], fingerprints: dict[str, str] | None, _: bool
    ) -> Page:
        if kept := {name: evaluate(expression, {"parent": parent}) for name, expression in self._each.keep.items()}:
            children = [child | kept if isinstance(child, dict) else child for child in children]
        names = {"parent": parent} if self._options.is_keyed_by_parent else None
        return keyed(children, self._options.key, self._client.link.max_record_bytes, fingerprints, names)

    def _page_of_parents(self, parents: list[Json], fingerprints: dict[str, str] | None, _: bool) -> Page:
        """A parent needs no key of its own. It is told from the others by the request that it leads to."""
        found: dict[str, Record] = {}
        bad: dict[str, Unreadable] = {}
        for parent in parents:
            content = xxhash.xxh3_128_hexdigest(encoded(parent) or b"")
            try:
                key = self._name(parent)
                found.setdefault(key, parent)
            except Unusable as error:
                key = KEYLESS + content
                bad[key] = Unreadable(key, f"The children of a parent cannot be listed. {error}")
            if fingerprints is not None:
                fingerprints[key] = content
        return Page(list(found), list(found.values()), unreadable=list(bad.values()))

    def _name(self, parent: Json) -> str:
        options, context = self._options, {"parent": parent, "page": 1, "since": 1}
        # An empty value would drop out of a query, which would then list every parent's children.
        if expression := empty_placeholder([options.path, options.query, options.body], context):
            raise Unusable(f"{{{{ {expression} }}}} is null or empty.")
        own_id = parent.get("id") if isinstance(parent, dict) else None
        if not (text := encoded([options.fill(context, options.body_format), own_id])):
            raise Unusable("It holds invalid Unicode.")
        return xxhash.xxh3_128_hexdigest(text)


async def _next_page(lister: Lister, since: datetime | None, at: Position, full: bool) -> tuple[Page, Position | None]:
    """A parent may be deleted between two pages of its children."""
    try:
        return await lister.read(since, at, full=full)
    except ConnectorError:
        if at != lister.first and lister.was_not_found:
            with contextlib.suppress(ConnectorError):
                reply, _ = await lister.request(lister.first.page, since)
                lister.is_missing = reply.status in (404, 410)
        if not lister.is_missing:
            raise
        return Page([], []), None


async def _read_on(family: _Family, since: datetime | None, full: bool) -> None:
    """A few small pages, or one large one. Those read before a failure are kept."""
    while family.following and len(family.pages) < _PAGES_A_TURN:
        try:
            page, family.following = await _next_page(family.lister, since, family.following, full)
        except Exception as error:  # noqa: BLE001 - It is raised later.
            family.error = error
            return
        family.pages.append(page)
        if sum(one.size_bytes for one in family.pages) * _PARENTS_AT_ONCE >= _PAGE_BYTES:
            return
