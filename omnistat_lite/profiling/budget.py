"""The CPU time that stack sampling may take, and the rest that pays for each round."""

from __future__ import annotations

from omnistat_lite.moments import shared_moment
from omnistat_lite.process import Clock

FIRST_SECONDS = 60.0
# Shares of one core. The manual promises 3 % and 0.1 %, and the rest is for waking and for the last round.
FIRST_SHARE, SHARE = 0.025, 0.0009
_IDLE_PART = 0.02  # of the budget, for a task that only looks whether there is something to sample


class Budget:
    """One node's budget, which the tasks that have something to sample share by their weights."""

    def __init__(self, began: float, clock: Clock) -> None:
        self._clock = clock
        self._first_until = began + FIRST_SECONDS
        self._tasks: dict[str, float] = {}  # their weights; 0 for an idle one

    def is_early(self, now: float) -> bool:
        return now < self._first_until

    def part_earned(self, start: float, now: float, end: float) -> float:
        """The part of the CPU time allowed from `start` to `end` that has been earned by `now`."""
        return min(self._earned(start, now) / self._earned(start, end), 1)

    def _earned(self, start: float, end: float) -> float:
        early = max(min(end, self._first_until) - start, 0)
        return early * FIRST_SHARE + (end - start - early) * SHARE

    def paid_at(self, task: str, began: float, cost: float, idle: bool = False, weight: float = 1) -> float:
        """When a round that began then, and took `cost` seconds of CPU time, has been paid for."""
        self._tasks[task] = 0 if idle else weight
        idlers = list(self._tasks.values()).count(0)
        if busy := sum(self._tasks.values()):
            part = _IDLE_PART if idle else (1 - idlers * _IDLE_PART) * weight / busy
        else:  # as before the program has started, which must not go unseen for long
            part = 1 / idlers
        early = began + cost / part / FIRST_SHARE
        if self.is_early(early):
            return early
        return shared_moment(self._clock, max(began, self._first_until), cost / part / SHARE)
