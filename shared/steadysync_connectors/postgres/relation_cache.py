"""Keeps a source's description between runs, and replaces it when a statement shows that the table has changed."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from steadysync.contract import Link, Unavailable
from steadysync_connectors.postgres.describe import describe
from steadysync_connectors.postgres.errors import PermissionDenied, RowSecurityApplies, StatementFailed
from steadysync_connectors.postgres.options import SourceOptions
from steadysync_connectors.postgres.reader import Reader
from steadysync_connectors.postgres.relation import Relation
from steadysync_connectors.postgres.session import Altered
from steadysync_connectors.postgres.settings import PostgresSettings

T = TypeVar("T")

_MOST_RELATIONS = 5000
_MOST_DESCRIPTIONS = 3


class _Relations(dict[SourceOptions, Relation]):
    async def close(self) -> None:
        self.clear()


class RelationCache:
    def __init__(
        self, settings: PostgresSettings, options: SourceOptions, link: Link, on_change: Callable[[], None]
    ) -> None:
        self.in_use: Relation | None = None
        self._options, self._link, self._on_change = options, link, on_change
        self._pool, self._server = settings.pool(link), settings.server(link)
        self._relations = link.shared("relations", _Relations)
        self._native = False

    @property
    def known(self) -> Relation | None:
        """The one in use, or else the one that an earlier run has left."""
        return self.in_use or self._relations.get(self._options)

    def keep_native(self) -> None:
        self._native = True
        self._relations = self._link.shared("native relations", _Relations)

    def forget(self) -> None:
        self.in_use = None
        self._relations.pop(self._options, None)

    async def with_reader(self, work: Callable[[Reader], Awaitable[T]]) -> T:
        """Work from the description that this process has, and from a new one if that proves to be out of date."""
        self.in_use, secured = self.known, False
        for _ in range(_MOST_DESCRIPTIONS):
            is_new = not self.in_use
            relation = self.in_use = self.in_use or await self._describe(secured=secured)
            try:
                return await work(Reader(self._pool, self._server, self._link, relation))
            except (Altered, StatementFailed, PermissionDenied) as error:
                secured = isinstance(error, RowSecurityApplies) and not relation.row_rules
                if is_new and not secured and not isinstance(error, Altered):
                    raise
            self.forget()
            self._on_change()
        raise Unavailable("The source's table kept changing while it was being read.")

    async def _describe(self, *, secured: bool) -> Relation:
        pool, server, link = self._pool, self._server, self._link
        relation = await describe(pool, server, link, self._options, native=self._native, secured=secured)
        if len(self._relations) >= _MOST_RELATIONS:
            del self._relations[next(iter(self._relations))]
        self._relations[self._options] = relation
        return relation
