"""Follows the counters in a job's output, picks its main one, and measures its rate on our own clock."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Hashable
from typing import NamedTuple

from omnistat_lite.logs.counts import CUSTOM, EPOCHS, SNAKEMAKE, Count

_MOST_COUNTERS, _MOST_POINTS = 32, 256
_LEAST_SECONDS, _LEAST_POINTS = 1.0, 3  # for a rate
_STEADY = 0.6  # the slowest part's rate over the fastest's
_SIDE_SECONDS = 60.0
_FINER = 1.5  # by which the steps of all epochs are preferred to the epochs


class Pace(NamedTuple):
    """How far the main counter had got at one moment, and how fast it went."""

    done: float
    total: float | None
    per_second: float | None
    seconds_left: float | None
    least_seconds_left: float | None  # at its best recent rate. None unless that has been steady
    steady_seconds: float  # over which that was seen


class Counter:
    """One count over time. One that starts anew is added up, and then has no total unless epochs give one."""

    def __init__(self, count: Count, number: int, now: float) -> None:
        self.kind, self.unit, self.is_side, self.number = count.kind, count.unit, count.is_side, number
        self.first_seen, self.done, self.total = now, -1.0, count.total
        self._times: list[float] = []
        self._dones: list[float] = []
        self._last, self._earlier = count, 0.0
        self._per_epoch: bool | None = True if count.per_epoch else None

    def take(self, count: Count, now: float) -> bool:
        """Returns whether it has advanced. A count a little behind is another rank's."""
        last = self._last
        if self._per_epoch is None and (count.epoch or 0) > (last.epoch or 0):
            self._per_epoch = count.done < last.done
        if self._per_epoch and count.total and count.epoch is not None:
            done, total = count.epoch * count.total + count.done, count.epochs and count.epochs * count.total
        else:
            if count.done < last.done / 2 and (last.done - count.done > 3 or last.done == last.total):
                self._earlier += last.total or last.done
            is_unclear = self._per_epoch is None and (count.epochs or 0) > 1
            done, total = self._earlier + count.done, None if self._earlier or is_unclear else count.total
        if done <= self.done:
            self._last = count if done == self.done else last
            return False
        self._last, self.done, self.total = count, done, total if total and done <= total else None
        if self._times[-1:] == [now]:
            del self._times[-1], self._dones[-1]
        if len(self._times) >= _MOST_POINTS:
            self._thin()
        self._times.append(now)
        self._dones.append(done)
        return True

    def _thin(self) -> None:
        """Keeps points that are evenly spread in time."""
        step, kept = 2 * self.seconds / _MOST_POINTS, {}
        for place, time in enumerate(self._times):
            kept[(time - self._times[0]) // step if place else -1] = place
        self._times, self._dones = (
            [each[place] for place in kept.values()] for each in (self._times, self._dones)
        )

    @property
    def seconds(self) -> float:
        return self._times[-1] - self._times[0] if self._times else 0

    @property
    def last_seen(self) -> float:
        return self._times[-1] if self._times else self.first_seen

    @property
    def is_finished(self) -> bool:
        return self.done == self.total

    @property
    def is_real(self) -> bool:
        """A number that has no total must have been seen to count."""
        return bool(self.total) or self.kind == CUSTOM or len(self._times) >= _LEAST_POINTS

    @property
    def whole_seconds(self) -> float:
        """About how long it takes from its first count to its total."""
        made = self.done - self._dones[0]
        return self.seconds * (self.total - self._dones[0]) / made if self.total and made else self.seconds

    def _place(self, share: float) -> int:
        """The last point by which so much of its time had passed."""
        return bisect.bisect_right(self._times, self._times[0] + share * self.seconds) - 1

    def _rate(self, first: int, last: int) -> float:
        return (self._dones[last] - self._dones[first]) / (self._times[last] - self._times[first])

    def pace(self) -> Pace:
        """The start is left out, since it has the warming up, and the jump of a run that is resumed."""
        end = len(self._times) - 1
        if end + 1 < _LEAST_POINTS or self.seconds < _LEAST_SECONDS:
            return Pace(self.done, self.total, None, 0 if self.is_finished else None, None, 0)
        rate = self._rate(max(self._place(0.1 if self.is_finished else 0.5), 1), end)
        if not self.total or (self.kind == SNAKEMAKE and not self.is_finished):  # its steps differ too much
            return Pace(self.done, self.total, rate, None, None, 0)
        left, places = self.total - self.done, [*map(self._place, (0.25, 0.5, 0.75)), end]
        rates = [self._rate(first, last) for first, last in zip(places, places[1:]) if first < last]
        is_steady = len(rates) == 3 and min(rates) >= _STEADY * max(rates)
        return Pace(
            self.done, self.total, rate, left / rate, left / max(rates) if is_steady else None, self.seconds
        )


class Progress:
    """All the counters of one job."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._counters: dict[Hashable, Counter] = {}
        self._numbers = itertools.count(1)

    def take(self, count: Count, now: float) -> bool:
        """Returns whether a counter has advanced."""
        key = count.kind, count.label, count.total, count.is_side
        if key not in self._counters:
            if len(self._counters) >= _MOST_COUNTERS:
                main = self.main()
                others = (key for key, each in self._counters.items() if each is not main)
                del self._counters[min(others, key=lambda key: self._counters[key].last_seen)]
            self._counters[key] = Counter(count, next(self._numbers), now)
        return self._counters[key].take(count, now)

    def main(self) -> Counter | None:
        """The counter that spans most of the job's work."""
        counters = [each for each in self._counters.values() if each.is_real and each.done >= 0]

        def may_lead(counter: Counter) -> bool:
            is_long = counter.seconds >= max(_SIDE_SECONDS, (counter.last_seen - self._began) / 2)
            return not counter.is_side or (is_long and not counter.is_finished)

        def is_overtaken(counter: Counter) -> bool:
            """It has finished, and the job has since spent a good while on another."""
            later = (each for each in counters if not each.is_side and each.first_seen >= counter.last_seen)
            return counter.is_finished and any(
                each.seconds > max(_LEAST_SECONDS, counter.seconds * (1 if each.is_finished else 0.25))
                for each in later
            )

        def weight(each: Counter) -> tuple[bool, bool, bool, float, bool, float]:
            seconds = each.whole_seconds * (1 if each.unit == EPOCHS else _FINER)
            return (
                each.kind == CUSTOM,
                not each.is_side,
                bool(each.total),
                seconds,
                each.unit != EPOCHS,
                each.number,
            )

        return max(
            (each for each in counters if may_lead(each) and not is_overtaken(each)), key=weight, default=None
        )
