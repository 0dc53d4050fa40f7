"""A batch kept by column. A destination that works on columns sends it without an object being made for each record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

from steadysync.contract.destination import Delivery


class Columns(NamedTuple):
    keys: Sequence[str]
    delivery_keys: Sequence[str]
    revisions: Iterable[int]
    ops: Iterable[Any]
    payloads: Sequence[bytes]


@dataclass(eq=False)
class Upserts(Sequence[Delivery]):
    """New or changed records with nothing special about them, as most batches are."""

    keys: Sequence[str]
    delivery_keys: Sequence[str]
    revision: int
    payloads: Sequence[bytes]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self._deliveries[index]

    def __iter__(self) -> Iterator[Delivery]:
        return iter(self._deliveries)

    @cached_property
    def _deliveries(self) -> list[Delivery]:
        return list(map(Delivery, *columns_of(self)))


def columns_of(batch: Sequence[Delivery]) -> Columns:
    """For one delivery at least."""
    if isinstance(batch, Upserts):
        return Columns(batch.keys, batch.delivery_keys, repeat(batch.revision), repeat("upsert"), batch.payloads)
    return Columns(
        *zip(*[(one.key, one.delivery_key, one.revision, one.op, one.payload) for one in batch], strict=True)
    )
