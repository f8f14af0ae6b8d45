"""One node's figures side by side, with a row for each sample. This is what the findings judge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.curves import Curve
from omnistat_lite.analysis.geometry import Array, Indices
from omnistat_lite.analysis.window import Window
from omnistat_lite.store.reader import Series

MAX_ROWS = 32_768
_SHORTEST_ROW_MS = 100  # neither a GPU's figures nor the job's change faster

Values = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


@dataclass
class Readings:
    """One node's figures, with a row for each sample.

    Of a long job it holds a random choice of the samples, which keeps every share of time as it was.

    NaN stands for what was not measured. It fails every comparison, and so is never taken for idle.
    """

    window: Window  # of the whole report
    times: Array  # just before each sample, where its gauges hold and its counters' last growth came
    widths: Array  # the seconds that each row stands for
    attempts: Indices
    gpu_count: int = 0
    _node: dict[str, Values] = field(default_factory=dict)
    _gpus: dict[str, Values] = field(default_factory=dict)

    @classmethod
    def at_ticks(cls, heartbeat: Series | None, window: Window, attempt_starts: Sequence[int]) -> Readings:
        ticks = heartbeat.times if heartbeat else np.empty(0)
        starts, ends = geometry.around(ticks, gap_ms=window.gap_ms, interval_ms=window.interval_ms)
        if window.part:  # a sample that falls in a brief round stands for the rounds that none fell in
            widths = (ends - starts) / 1000 * window.holds(*geometry.instants(ticks))
            widths *= min(window.seconds / max(widths.sum(), 1e-9), 1)
        else:
            widths = geometry.seconds_inside(starts, ends, window.spans.starts, window.spans.ends)
        ticks, widths = ticks[widths > 0], widths[widths > 0]
        stride = max(math.ceil(len(ticks) / MAX_ROWS), math.ceil(_SHORTEST_ROW_MS / window.interval_ms))
        if stride > 1 and len(ticks):  # at random, since an even choice could keep step with the job
            firsts = np.arange(0, len(ticks), stride)
            chosen = np.random.default_rng(0).integers(firsts, np.minimum(firsts + stride, len(ticks)))
            ticks, widths = ticks[chosen], np.add.reduceat(widths, firsts)
        return cls(window, ticks - 1, widths, np.searchsorted(attempt_starts, ticks, "right"))

    def add(self, key: str, curve: Curve) -> None:
        """Adds a curve to the node's readings under this key."""
        values = curve.within(self.window).at(self.times)
        self._node[key] = values + self._node[key] if key in self._node else values

    def add_gpus(self, key: str, places: Sequence[int], curve: Curve) -> None:
        if key not in self._gpus:
            self._gpus[key] = np.full((self.gpu_count, len(self.times)), np.nan, np.float32)
        self._gpus[key][places] = curve.within(self.window).at(self.times)

    def has(self, key: str) -> bool:
        return key in self._node or key in self._gpus

    def of_node(self, key: str) -> Values:
        return self._node[key] if key in self._node else np.full(len(self.times), np.nan)

    def of_gpus(self, key: str) -> Values:
        """The readings under this key, with a line for each GPU."""
        if key in self._gpus:
            return self._gpus[key]
        return np.full((self.gpu_count, len(self.times)), np.nan, np.float32)

    def only_rows(self, keep: Mask) -> Readings:
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        node = {key: values[rows] for key, values in self._node.items()}
        gpus = {key: values.take(rows, axis=1) for key, values in self._gpus.items()}
        times, widths, attempts = self.times[rows], self.widths[rows], self.attempts[rows]
        return replace(self, times=times, widths=widths, attempts=attempts, _node=node, _gpus=gpus)

    def only_gpus(self, places: Sequence[int]) -> Readings:
        if len(places) == self.gpu_count:
            return self
        gpus = {key: values[list(places)] for key, values in self._gpus.items()}
        return replace(self, gpu_count=len(places), _gpus=gpus)

    def seconds(self, where: Mask) -> Array:
        return np.asarray(where @ self.widths)

    def mean(self, values: Values, where: Mask | None = None) -> Array:
        """The mean over time of the values that are not NaN."""
        known = values == values if where is None else where & (values == values)
        seconds = known @ self.widths
        return np.asarray(np.where(known, values, 0) @ self.widths / np.where(seconds > 0, seconds, np.nan))


def quantile(values: Values, share: float) -> float:
    """A quantile of the values that are not NaN. numpy's own takes twenty times as long."""
    known = values[values == values]
    place = round(share * (len(known) - 1))
    return float(np.partition(known, place)[place]) if len(known) else math.nan
