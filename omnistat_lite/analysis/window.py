"""The time that a report covers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omnistat_lite.analysis.geometry import Array

_BACK_TO_BACK = 0.02  # of their length, the most that lies between rounds which count as one stretch


@dataclass(frozen=True, eq=False)
class Spans:
    """Stretches of time, in Unix milliseconds."""

    starts: Array
    ends: Array
    kinds: ArrayLike = 0  # those of one kind come together, and in order

    @classmethod
    def of(cls, pairs: Sequence[tuple[int, int]], kinds: ArrayLike = 0) -> Spans:
        starts, ends = np.array(pairs, dtype=float).reshape(-1, 2).T.copy()
        return cls(starts, ends, kinds)

    @functools.cached_property
    def unbroken(self) -> tuple[Array, Array]:
        """For each span, the start and end of the unbroken run of spans in which it lies."""
        lengths, kinds = self.ends - self.starts, np.broadcast_to(self.kinds, self.starts.shape)
        slack = np.maximum(_BACK_TO_BACK * np.minimum(lengths[:-1], lengths[1:]), 1)
        breaks = (self.starts[1:] - self.ends[:-1] > slack) | (kinds[1:] != kinds[:-1])
        firsts, row = np.flatnonzero(np.r_[True, breaks]), np.r_[0, breaks.cumsum()]
        return self.starts[firsts][row], np.maximum.reduceat(self.ends, firsts)[row]

    @functools.cached_property
    def passed(self) -> Array:
        """The seconds that lie before each span, followed by those of all spans."""
        return np.asarray(np.r_[0, (self.ends - self.starts).cumsum()] / 1000)

    def latest(self, times_ms: ArrayLike) -> NDArray[np.intp]:
        """For each time, the last span that has begun, or else the first."""
        return np.maximum(np.searchsorted(self.starts, times_ms, "right") - 1, 0)


@dataclass(frozen=True)
class Window:
    """One span, or one for each attempt of a requeued job or each round of a phase. They do not overlap."""

    spans: Spans
    interval_ms: int
    part: bool = False  # the job also has samples outside it

    @property
    def seconds(self) -> float:
        return float(self.spans.passed[-1])

    @property
    def gap_ms(self) -> float:
        """The distance beyond which two samples say nothing of the time between them."""
        return max(2.5 * self.interval_ms, 1000)

    def during(self, bounds: Sequence[tuple[int, int]]) -> Window:
        """The window of the spans that begin within any of these bounds, or of all if none does."""
        starts, ends = self.spans.starts, self.spans.ends
        keep = np.any([(first <= starts) & (starts < beyond) for first, beyond in bounds], axis=0)
        return self if keep.all() or not keep.any() else replace(self, spans=Spans(starts[keep], ends[keep]))

    def without(self, holes: Sequence[tuple[int, int]]) -> Window:
        """The window without these holes, unless nothing would be left."""
        starts, ends = self.spans.starts, self.spans.ends
        for first, last in holes:
            starts, ends = np.r_[starts, np.maximum(starts, last)], np.r_[np.minimum(ends, first), ends]
            order = np.flatnonzero(starts < ends)[starts[starts < ends].argsort()]
            starts, ends = starts[order], ends[order]
        return replace(self, spans=Spans(starts, ends)) if holes and len(starts) else self

    def at_most_every(self, seconds: float) -> Window:
        """The same window for a source that is read less often than the others."""
        return Window(self.spans, max(self.interval_ms, round(1000 * seconds)), self.part)

    def holds(self, starts_ms: Array, ends_ms: Array) -> NDArray[np.bool_]:
        span = self.spans.latest(starts_ms)
        return (self.spans.starts[span] <= starts_ms) & (ends_ms <= self.spans.ends[span])

    def elapsed(self, times_ms: ArrayLike) -> Array:
        """The seconds of the window that have passed by each time."""
        spans, span = self.spans, self.spans.latest(times_ms)
        inside = np.minimum(np.maximum(times_ms, spans.starts[span]), spans.ends[span]) - spans.starts[span]
        return np.asarray(spans.passed[span] + inside / 1000)

    def time_ms(self, seconds: float) -> float:
        """The time by which so many seconds of the window have passed."""
        span = int(np.searchsorted(self.spans.passed[1:-1], seconds, "right"))
        return float(self.spans.starts[span] + 1000 * (seconds - self.spans.passed[span]))

    def buckets(self, count: int) -> Spans:
        """About `count` equal buckets. One reaches from span to span only where those are many."""
        starts, ends, passed = self.spans.starts, self.spans.ends, self.spans.passed
        if len(starts) > count // 4:
            seconds = np.linspace(0, self.seconds, count + 1)
            span = np.searchsorted(passed[1:-1], seconds, "right")
            edges = [starts[span] + 1000 * (seconds - passed[span])]
        else:
            edges = [
                np.linspace(start, end, 1 + max(round(count * (end - start) / 1000 / self.seconds), 1))
                for start, end in zip(starts, ends)
            ]
        return Spans(np.concatenate([each[:-1] for each in edges]), np.concatenate([e[1:] for e in edges]))
