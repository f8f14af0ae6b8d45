"""Samples as functions of time: means, peaks and totals over any window, with gaps left out."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.summary import Stat

Array = geometry.Array
_NAN = np.array([np.nan])


class Trace(NamedTuple):
    """One series' samples. Times are Unix milliseconds."""

    labels: dict[str, str]
    times: Array
    values: Array


@dataclass
class Window:
    """The time that a report covers: one span, or one for each attempt of a requeued job."""

    spans: list[tuple[int, int]]
    interval_ms: int
    part: bool = False  # the job also has samples outside it

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.spans) / 1000

    @property
    def gap_ms(self) -> float:
        """Samples further apart than this say nothing of the time between them."""
        return max(2.5 * self.interval_ms, 1000)

    def touching(self, trace: Trace) -> Window:
        """The spans in or beside which `trace` has a sample."""
        if len(self.spans) == 1:
            return self
        starts, ends = _ends(self)
        near = np.searchsorted(trace.times, starts - self.gap_ms) < np.searchsorted(
            trace.times, ends + self.gap_ms
        )
        spans = [span for span, wanted in zip(self.spans, near) if wanted]
        return replace(self, spans=spans or self.spans)

    def at_most_every(self, interval_ms: int) -> Window:
        """For a source that is read less often than the others."""
        return replace(self, interval_ms=max(self.interval_ms, interval_ms))

    def holds(self, start_ms: int, end_ms: int) -> bool:
        index = bisect.bisect_right(self.spans, (start_ms, math.inf)) - 1
        return index >= 0 and end_ms <= self.spans[index][1]

    def elapsed(self, time_ms: float) -> float:
        """The seconds of it that have passed by then."""
        starts, ends = _ends(self)
        return float((np.clip(time_ms, starts, ends) - starts).sum() / 1000)

    def buckets(self, count: int) -> tuple[Array, Array]:
        """The starts and ends of about `count` equal buckets, none across the time between spans."""
        edges = [
            np.linspace(start, end, 1 + max(round(count * (end - start) / 1000 / self.seconds), 1))
            for start, end in self.spans
        ]
        return np.concatenate([each[:-1] for each in edges]), np.concatenate([each[1:] for each in edges])


@dataclass
class Curve:
    """Has `values[i]` from `starts[i]` to `ends[i]`, and no value elsewhere."""

    starts: Array
    ends: Array
    values: Array

    @classmethod
    def of_gauge(cls, trace: Trace, window: Window) -> Curve:
        """Each sample holds half-way to its neighbours, which weighs them by time."""
        return cls(
            *geometry.around(trace.times, gap_ms=window.gap_ms, interval_ms=window.interval_ms), trace.values
        )

    @classmethod
    def of_past_means(cls, trace: Trace, window: Window) -> Curve:
        """Each sample is the mean since the one before."""
        return cls(
            geometry.before(trace.times, gap_ms=window.gap_ms, interval_ms=window.interval_ms),
            trace.times,
            trace.values,
        )

    @classmethod
    def of_counter(cls, trace: Trace) -> Curve:
        """Growth a second. A counter also tells what happened in a gap, unless it was reset there."""
        starts, ends, seconds = geometry.between(trace.times)
        growth = trace.values[1:] - trace.values[:-1]
        return cls(starts, ends, growth / seconds).where(growth >= 0)

    def where(self, keep: NDArray[np.bool_]) -> Curve:
        return self if keep.all() else Curve(self.starts[keep], self.ends[keep], self.values[keep])

    def without_gaps(self, window: Window) -> Curve:
        if geometry.longest_ms(self.starts, self.ends) <= window.gap_ms:
            return self
        return self.where(self.ends - self.starts <= window.gap_ms)

    def integrate(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Value times seconds, and the seconds that have a value, between each start and end."""
        if not len(self.values):
            return np.zeros(len(starts)), np.zeros(len(starts))
        cut = geometry.overlap(self.starts, self.ends, starts, ends)
        so_far = (self.values * cut.piece_seconds).cumsum()[cut.pieces] - self.values[
            cut.pieces
        ] * cut.seconds_left
        amounts = so_far[1] - so_far[0]
        amounts[cut.empty] = 0
        return amounts, cut.seconds

    def extremes(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The lowest and highest value between each start and end; NaN where there is none."""
        if not len(self.values):
            return np.full(len(starts), np.nan), np.full(len(starts), np.nan)
        cut = geometry.overlap(self.starts, self.ends, starts, ends)
        padded = np.concatenate([self.values, _NAN])
        low, high = np.fmin.reduceat(padded, cut.ranges)[::2], np.fmax.reduceat(padded, cut.ranges)[::2]
        low[cut.empty] = high[cut.empty] = np.nan
        return low, high

    def total(self, window: Window) -> float | None:
        amounts, seconds = self.integrate(*_ends(window))
        return float(amounts.sum()) if seconds.any() else None

    def seconds(self, window: Window) -> float:
        return float(self.integrate(*_ends(window))[1].sum())

    def stat(self, window: Window) -> Stat | None:
        edges = _ends(window)
        amounts, seconds = self.integrate(*edges)
        if not seconds.any():
            return None
        low, high = self.extremes(*edges)
        least, peak = float(np.fmin.reduce(low)), float(np.fmax.reduce(high))
        # Rounding in the sums must not put the mean of a constant beside it.
        return Stat(min(max(float(amounts.sum() / seconds.sum()), least), peak), peak, least)


def _ends(window: Window) -> tuple[Array, Array]:
    return _as_arrays(tuple(window.spans))


@functools.lru_cache(16)
def _as_arrays(spans: tuple[tuple[int, int], ...]) -> tuple[Array, Array]:
    starts, ends = np.array(spans, dtype=float).T
    return starts, ends


def total_from_zero(trace: Trace, restarts: Sequence[int] = ()) -> float:
    """All that a counter counted, where each collector starts it from zero."""
    growth = np.diff(trace.values, prepend=0)
    return float(np.where((growth >= 0) & ~np.isin(trace.times, restarts), growth, trace.values).sum())


def total_growth(trace: Trace, window: Window, scale: float = 1) -> int | None:
    """Whole units, such as errors. None is spread over time, so none is lost at the window's ends."""
    inside = _within_one_span(trace.times, *_ends(window))
    growth = (trace.values[1:] - trace.values[:-1])[inside]
    return round(scale * growth[growth > 0].sum()) if len(growth) else None


@geometry.once_per_array
def _within_one_span(times: Array, starts: Array, ends: Array) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(starts, times[1:]) - np.searchsorted(ends, times[:-1], "right") == 1)


def add_up(traces: list[Trace]) -> Trace:
    """Several counters as one, which grows by what they all grow. They need not start together."""
    times = np.unique(np.concatenate([trace.times for trace in traces]))
    grown = (np.cumsum(np.maximum(np.diff(trace.values, prepend=trace.values[0]), 0)) for trace in traces)
    return Trace(
        {}, times, np.sum([np.interp(times, t.times, each) for t, each in zip(traces, grown)], axis=0)
    )
