"""Decides which marks are listed one by one, and sums the others, so that none is lost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from omnistat_lite import metrics

MARKS_PER_SECOND = 100  # on average, on one node; ten seconds' worth may come at once
_OWN_MARKS_PER_SECOND = 2  # that each name may list, whatever the others do
_FAST = 20  # marks in a second, from which a name goes on being summed

Event = tuple[str, float, float]  # a series, its time in seconds after boot, and its value


class Allowance:
    """A limit of so many marks a second."""

    def __init__(self, rate: float, now: float) -> None:
        self._rate, self._credit, self._credited_at = rate, 10.0 * rate, now

    def take(self, now: float) -> bool:
        self._credit = min(self._credit + max(now - self._credited_at, 0) * self._rate, 10 * self._rate)
        self._credited_at = max(now, self._credited_at)
        if allowed := self._credit >= 1:
            self._credit -= 1
        return allowed


@dataclass
class _Sum:
    """A running sum of a figure's values, or of the lengths of a phase's rounds."""

    count: int = 0
    total: float = 0
    least: float = math.inf
    most: float = -math.inf
    began: float = math.inf
    last_at: float = 0
    last: float = 0


class MarkSums:
    """The sums of the marks that are not listed.

    A mark's kind is "phase", "annotate", "fom" or "not-finite".
    """

    def __init__(self, now: float) -> None:
        self._shared = Allowance(MARKS_PER_SECOND, now)
        self._own: dict[tuple[str, str], Allowance] = {}
        self._listed_at: dict[tuple[str, str], float] = {}
        self._sums: dict[tuple[str, str], _Sum] = {}

    @property
    def pending(self) -> bool:
        return bool(self._sums)

    def may_list(self, kind: str, name: str, when: float) -> bool:
        key = kind, name
        if key in self._sums:
            return False
        own = self._own.get(key) or self._own.setdefault(key, Allowance(_OWN_MARKS_PER_SECOND, when))
        # A series holds one sample a millisecond, so more would be stamped ever later than they came.
        stamp = max(when, self._listed_at.get(key, 0) + 0.001)
        if stamp > when + 0.02 or not (own.take(when) or self._shared.take(when)):
            if kind != "annotate":
                self._sums[key] = _Sum()
            return False
        self._listed_at[key] = stamp
        return True

    def add(self, kind: str, name: str, value: float, began: float, ended: float) -> None:
        own = self._sums.setdefault((kind, name), _Sum())
        if own.count or kind != "fom":
            # A figure's last value is listed, so its sum is of those before.
            summand = own.last if kind == "fom" else value
            own.total, own.least, own.most = (
                own.total + summand,
                min(own.least, summand),
                max(own.most, summand),
            )
        own.count, own.began, own.last_at, own.last = own.count + 1, min(own.began, began), ended, value

    def take(self) -> Iterator[Event]:
        """All that has been summed. Call it every second."""
        sums, self._sums = self._sums, {key: _Sum() for key, own in self._sums.items() if own.count >= _FAST}
        for (kind, name), own in sums.items():
            if not own.count:
                continue
            figures = {"count": own.count, "sum": own.total, "span": own.last_at - own.began}
            if kind == "not-finite":
                yield metrics.FOM_NOT_FINITE.series(name=name), own.last_at, own.count
                continue
            if kind == "fom":
                yield metrics.FOM.series(name=name), own.last_at, own.last
                figures = {"count": own.count - 1, "sum": own.total, "min": own.least, "max": own.most}
            metric = metrics.FOM_SUMMED if kind == "fom" else metrics.PHASE_SUMMED
            for stat, value in figures.items() if figures["count"] else ():
                yield metric.series(name=name, stat=stat), own.last_at, value
