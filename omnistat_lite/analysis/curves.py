"""Samples as functions of time: means, peaks and totals over any window, with gaps left out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.geometry import Array, Indices
from omnistat_lite.analysis.summary import Stat
from omnistat_lite.analysis.window import Spans, Window
from omnistat_lite.store.reader import Series


@dataclass
class Curve:
    """A figure as a step function of time.

    It has `values[..., i]` from `starts[i]` to `ends[i]`, and no value elsewhere.

    Several GPUs that were sampled together can share one curve, with a row of values for each.
    """

    starts: Array
    ends: Array
    values: Array
    since: Array  # each value was measured from this time
    until: Array  # to this one
    is_rate: bool = True  # so that no part of a piece can hold more than the whole

    @classmethod
    def of_gauge(cls, series: Series, window: Window) -> Curve:
        """A gauge's curve, in which each sample holds half-way to its neighbours."""
        starts, ends = geometry.around(series.times, gap_ms=window.gap_ms, interval_ms=window.interval_ms)
        return cls(starts, ends, series.values, *geometry.instants(series.times), is_rate=False)

    @classmethod
    def of_past_means(cls, series: Series, window: Window, least_ms: int = 0) -> Curve:
        """The curve of samples that are each the mean since the one before, or over `least_ms` at least."""
        starts = geometry.before(series.times, gap_ms=window.gap_ms, interval_ms=window.interval_ms)
        since = np.minimum(starts, series.times - least_ms) if least_ms and window.part else starts
        return cls(starts, series.times, series.values, since, series.times)

    @classmethod
    def of_counter(cls, series: Series) -> Curve:
        """A counter's growth a second. It also covers a gap, unless the counter was reset there."""
        starts, ends, seconds = geometry.between(series.times)
        growth = series.values[1:] - series.values[:-1]
        return cls(starts, ends, growth / seconds, starts, ends).where(growth >= 0)

    def where(self, keep: NDArray[np.bool_]) -> Curve:
        if keep.all():
            return self
        arrays = (self.starts, self.ends, self.values, self.since, self.until)
        starts, ends, values, since, until = (each[..., keep] for each in arrays)
        return Curve(starts, ends, values, since, until, self.is_rate)

    def scaled(self, factor: float | Array) -> Curve:
        return Curve(self.starts, self.ends, self.values * factor, self.since, self.until, self.is_rate)

    def without_gaps(self, window: Window) -> Curve:
        if geometry.longest_ms(self.starts, self.ends) <= window.gap_ms:
            return self
        return self.where(self.ends - self.starts <= window.gap_ms)

    def own(self, spans: Spans) -> tuple[Curve, Indices]:
        """The curve cut to `spans`, and the span of each piece.

        Only what was measured inside a span stands for it.
        """
        cut = geometry.own_pieces(
            self.starts, self.ends, self.since, self.until, spans.starts, spans.ends, *spans.unbroken
        )
        values = self.values[..., cut.sources]
        if self.is_rate:
            values = np.minimum(values, self.values[..., cut.pieces] * cut.shrunk_by)
        return Curve(cut.starts, cut.ends, values, cut.starts, cut.ends), cut.spans

    def within(self, window: Window) -> Curve:
        return self.own(window.spans)[0] if window.part else self

    def at(self, times: Array) -> Array:
        """The value at each of these times, or NaN where there is none."""
        if not len(self.starts):
            return np.full((*self.values.shape[:-1], len(times)), np.nan)
        pieces, missing = geometry.pieces_at(self.starts, self.ends, times)
        values = self.values.take(pieces, axis=-1)
        values[..., missing] = np.nan
        return values

    def integrate(self, spans: Spans) -> tuple[Array, Array]:
        """The integral over each span, and the seconds of each that have a value."""
        if not len(self.starts):
            return np.zeros((*self.values.shape[:-1], len(spans.starts))), np.zeros(len(spans.starts))
        cut = geometry.overlap(self.starts, self.ends, spans.starts, spans.ends)
        so_far = (self.values * cut.piece_seconds).cumsum(axis=-1).take(cut.pieces, axis=-1)
        so_far -= self.values.take(cut.pieces, axis=-1) * cut.seconds_left
        return np.where(cut.empty, 0, so_far[..., 1, :] - so_far[..., 0, :]), cut.seconds

    def means_and_extremes(self, spans: Spans) -> Array | None:
        """The means, then the lowest and the highest values, in each span; NaN where there is none."""
        amounts, seconds = self.integrate(spans)
        if not seconds.any():
            return None
        cut = geometry.overlap(self.starts, self.ends, spans.starts, spans.ends)
        if cut.members is not None:
            members = self.values.take(cut.members, axis=-1)
            low, high = members.min(axis=-2), members.max(axis=-2)
        else:
            padded = np.concatenate([self.values, self.values[..., -1:]], axis=-1)
            low, high = (each.reduceat(padded, cut.ranges, axis=-1)[..., ::2] for each in (np.fmin, np.fmax))
        # Rounding in the sums must not put the mean of a constant beside it.
        found = np.array([np.minimum(np.maximum(amounts / np.maximum(seconds, 1e-9), low), high), low, high])
        found[..., cut.empty] = np.nan
        return found

    def seconds(self, window: Window) -> float:
        if not len(self.starts):
            return 0
        spans = window.spans
        return float(geometry.overlap(self.starts, self.ends, spans.starts, spans.ends).seconds.sum())

    def totals(self, window: Window) -> Array | None:
        """The integral over the window. A phase's rounds without a sample count as like those with one."""
        amounts, seconds = self.within(window).integrate(window.spans)
        if not seconds.any():
            return None
        return np.asarray(amounts.sum(axis=-1) * (self.seconds(window) / seconds.sum() if window.part else 1))

    def total(self, window: Window) -> float | None:
        totals = self.totals(window)
        return None if totals is None else float(totals)

    def stats(self, window: Window) -> list[Stat]:
        """The statistics of each row of values, or none if the window holds no value."""
        own = self.within(window)
        if not len(own.starts):
            return []
        seconds = geometry.seconds_inside(own.starts, own.ends, window.spans.starts, window.spans.ends)
        values = np.atleast_2d(own.values)
        if not seconds.all():
            values, seconds = values[:, seconds > 0], seconds[seconds > 0]
        if not len(seconds):
            return []
        figures = ((values * seconds).sum(axis=1) / seconds.sum(), values.min(axis=1), values.max(axis=1))
        # Rounding in the sums must not put the mean of a constant beside it.
        return [
            Stat(min(max(mean, low), high), high, low)
            for mean, low, high in zip(*(each.tolist() for each in figures))
        ]

    def stat(self, window: Window) -> Stat | None:
        return next(iter(self.stats(window)), None)


def total_from_zero(series: Series, restarts: Sequence[int] = ()) -> float:
    """All that a counter counted, where each collector starts it from zero."""
    values = series.values
    growth = values[1:] - values[:-1]
    anew = (growth < 0) | geometry.among(series.times[1:], restarts)
    return float(values[0] + np.where(anew, values[1:], growth).sum())


def total_growth(series: Series, window: Window, scale: float = 1) -> int | None:
    """A counter's growth in whole units, such as errors.

    None is spread over time, so none is lost at the window's ends.
    """
    inside = geometry.within_one_span(series.times, window.spans.starts, window.spans.ends)
    growth = (series.values[1:] - series.values[:-1])[inside]
    return round(scale * growth[growth > 0].sum()) if len(growth) else None


def add_up(counters: list[Series]) -> Series:
    """Several counters as one, which grows by what they all grow. They need not start together."""
    times = counters[0].times
    if any(each.times is not times for each in counters):
        times = np.unique(np.concatenate([each.times for each in counters]))
    total = np.zeros(len(times))
    for _, own_times, values in counters:
        grown = np.zeros(len(values))
        np.maximum(values[1:] - values[:-1], 0).cumsum(out=grown[1:])
        total += grown if own_times is times else np.interp(times, own_times, grown)
    return Series({}, times, total)
