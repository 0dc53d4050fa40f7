"""Narrows a batch that is refused, or keeps failing, down to the records that are to blame. It is pure.

A record that breaks the destination looks like an outage. It is blamed only once the destination has taken a request
that left after the trouble began, and the record has gone on failing for some seconds.
"""

import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from steadysync.contract import Delivery

_FAILURES_TO_SUSPECT = 3
_PROBES_WITHOUT_WAIT = 16
"""In an outage every half fails. After this many in a row, the rest are tried at the pace of a retry."""
_FEW_RECORDS = 32
_BLAME_AFTER_S = 5
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.1, 1


@dataclass(slots=True, eq=False)
class Part:
    deliveries: Sequence[Delivery]
    failures: int = 0
    ready_at: float = 0


class Bisection:
    def __init__(self, deliveries: Sequence[Delivery], known_to_fail: Collection[str]) -> None:
        """`known_to_fail` has the keys that were parked for failing before."""
        self.parts = deque([Part(deliveries)])
        self._known_to_fail = known_to_fail
        self._suspected_at = math.inf
        self._failures = self._failures_in_a_row = 0

    @property
    def records(self) -> int:
        return sum(len(part.deliveries) for part in self.parts)

    @property
    def is_stubborn(self) -> bool:
        return self._failures >= _FAILURES_TO_SUSPECT

    def take(self) -> Part:
        self.parts.remove(part := min(self.parts, key=lambda part: part.ready_at))
        return part

    def note_answer(self) -> None:
        self._failures_in_a_row = 0

    def put_back(self, part: Part) -> None:
        self.parts.appendleft(part)

    def split(self, part: Part) -> None:
        self.parts.extendleft(reversed(_halves(part)))

    def fail(self, part: Part, now: float, taken_at: float) -> bool:
        """True if the part's one record is to blame. `taken_at` is when the last request that succeeded left."""
        part.failures += 1
        self._failures += 1
        self._failures_in_a_row += 1
        is_single = len(part.deliveries) == 1
        is_known = all(delivery.key in self._known_to_fail for delivery in part.deliveries)
        # A large batch needs later proof, from its own parts if need be: an outage may begin with a few successes.
        if len(part.deliveries) <= _FEW_RECORDS or self.is_stubborn:
            self._suspected_at = min(self._suspected_at, now)
        if is_single:
            is_proven = self._takes_others(taken_at) and part.failures >= _FAILURES_TO_SUSPECT
            if is_known or (
                is_proven and now - self._suspected_at >= _BLAME_AFTER_S and len(self.parts) < _FEW_RECORDS
            ):
                self.note_answer()
                return True
            part.ready_at = now + min(_FIRST_WAIT_S * 2 ** min(part.failures - 1, 10), _LONGEST_WAIT_S)
            self.parts.append(part)
        elif is_known or self.is_stubborn:
            # One half is followed down, but the other is next after that: all the bad records may be neighbours.
            first, second = _halves(part)
            self.parts.appendleft(first)
            self.parts.append(second)
            self._failures_in_a_row -= is_known
        else:
            self.put_back(part)
        return False

    def must_wait(self, taken_at: float) -> bool:
        """After a failure: whether the whole batch waits, as in an outage."""
        is_probing = self._failures_in_a_row == 0 or (
            self.is_stubborn and self._failures_in_a_row <= _PROBES_WITHOUT_WAIT
        )
        return not (is_probing or self._takes_others(taken_at))

    def give_up(self, taken_at: float) -> list[Delivery]:
        """The time for retries is over. Returns the records that can be blamed, and keeps the rest."""
        blamed = [part for part in self.parts if len(part.deliveries) == 1 and part.failures > 1]
        if not self._takes_others(taken_at):
            return []
        self.parts = deque(part for part in self.parts if part not in set(blamed))
        return [part.deliveries[0] for part in blamed]

    def _takes_others(self, taken_at: float) -> bool:
        return taken_at > self._suspected_at


def _halves(part: Part) -> tuple[Part, Part]:
    middle = len(part.deliveries) // 2
    return Part(part.deliveries[:middle]), Part(part.deliveries[middle:])
