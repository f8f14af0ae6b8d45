"""Samples as functions of time: means, peaks and totals over any window, with gaps left out."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis.summary import Stat

Array = NDArray[np.float64]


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
        spacing = np.diff(trace.times, prepend=-np.inf, append=np.inf)
        reach = np.where(spacing <= window.gap_ms, spacing, window.interval_ms) / 2
        return cls(trace.times - reach[:-1], trace.times + reach[1:], trace.values)

    @classmethod
    def of_past_means(cls, trace: Trace, window: Window) -> Curve:
        """Each sample is the mean since the one before."""
        spacing = np.diff(trace.times, prepend=-np.inf)
        reach = np.where(spacing <= window.gap_ms, spacing, window.interval_ms)
        return cls(trace.times - reach, trace.times, trace.values)

    @classmethod
    def of_counter(cls, trace: Trace) -> Curve:
        """Growth a second. A counter also tells what happened in a gap, unless it was reset there."""
        growth = np.diff(trace.values)
        return cls(trace.times[:-1], trace.times[1:], 1000 * growth / np.diff(trace.times)).where(growth >= 0)

    def where(self, keep: NDArray[np.bool_]) -> Curve:
        return Curve(self.starts[keep], self.ends[keep], self.values[keep])

    def integrate(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Value times seconds, and the seconds that have a value, between each start and end."""
        if not len(self.values):
            return np.zeros(len(starts)), np.zeros(len(starts))
        knots = np.column_stack([self.starts, self.ends]).ravel()
        seconds = (self.ends - self.starts) / 1000

        def between(amounts: Array) -> Array:
            running = np.concatenate([[0], np.cumsum(amounts)]).repeat(2)[1:-1]
            return np.asarray(np.interp(ends, knots, running) - np.interp(starts, knots, running))

        return between(self.values * seconds), between(seconds)

    def extremes(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The lowest and highest value between each start and end; NaN where there is none."""
        first = np.searchsorted(self.ends, starts, side="right")
        beyond = np.searchsorted(self.starts, ends, side="left")
        ranges = np.column_stack([first, beyond]).ravel()
        padded = np.append(self.values, np.nan)
        low, high = (
            np.where(first < beyond, pick.reduceat(padded, ranges)[::2], np.nan)
            for pick in (np.fmin, np.fmax)
        )
        return low, high

    def total(self, window: Window) -> float | None:
        amounts, seconds = self.integrate(*_ends(window))
        return float(amounts.sum()) if seconds.sum() > 0 else None

    def seconds(self, window: Window) -> float:
        return float(self.integrate(*_ends(window))[1].sum())

    def stat(self, window: Window) -> Stat | None:
        amounts, seconds = self.integrate(*_ends(window))
        if seconds.sum() <= 0:
            return None
        low, high = self.extremes(*_ends(window))
        least, peak = float(np.nanmin(low)), float(np.nanmax(high))
        # Rounding in the sums must not put the mean of a constant beside it.
        return Stat(min(max(float(amounts.sum() / seconds.sum()), least), peak), peak, least)


def _ends(window: Window) -> tuple[Array, Array]:
    starts, ends = np.array(window.spans, dtype=float).T
    return starts, ends


def total_from_zero(trace: Trace, restarts: Sequence[int] = ()) -> float:
    """All that a counter counted, where each collector starts it from zero."""
    growth = np.diff(trace.values, prepend=0)
    return float(np.where((growth >= 0) & ~np.isin(trace.times, restarts), growth, trace.values).sum())


def total_growth(trace: Trace, window: Window, scale: float = 1) -> int | None:
    """Whole units, such as errors. None is spread over time, so none is lost at the window's ends."""
    starts, ends = _ends(window)
    inside = np.searchsorted(starts, trace.times[1:]) - np.searchsorted(ends, trace.times[:-1], "right") == 1
    return round(scale * np.maximum(np.diff(trace.values), 0)[inside].sum()) if inside.any() else None


def add_up(traces: list[Trace]) -> Trace:
    """Several counters as one, which grows by what they all grow. They need not start together."""
    times = np.unique(np.concatenate([trace.times for trace in traces]))
    grown = (np.cumsum(np.maximum(np.diff(trace.values, prepend=trace.values[0]), 0)) for trace in traces)
    return Trace(
        {}, times, np.sum([np.interp(times, t.times, each) for t, each in zip(traces, grown)], axis=0)
    )
