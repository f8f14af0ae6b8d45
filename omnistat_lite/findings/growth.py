"""Tells a leak from memory that fills up and then stays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omnistat_lite.analysis.readings import Readings, Values, quantile

_WARM_UP = 0.1
_PARTS = 18
_ENDING_SECONDS = 2
_LEAST_RISES = 6  # an allocator's few large steps are no leak
_FAIR = 0.35  # of its share of the growth


class Growth(NamedTuple):
    """A steady rise in memory."""

    rate: float  # bytes a second
    seconds: float  # for which it was seen
    first: float
    last: float


def steady_growth(readings: Readings, memory: Values, least_bytes: float) -> Growth | None:
    """The steady growth of the memory in the last attempt, if there is any. Each attempt starts anew."""
    rows = np.flatnonzero((memory == memory) & (readings.attempts == readings.attempts[-1]))
    if len(rows):  # a program that is ending gives its memory back
        ending = rows[np.flatnonzero(memory[rows] >= 0.9 * memory[rows].max())[-1] + 1 :]
        rows = rows[: len(rows) - len(ending)] if readings.widths[ending].sum() <= _ENDING_SECONDS else rows
    size = round((1 - _WARM_UP) * len(rows)) // _PARTS
    if not size:
        return None
    rows = rows[round(_WARM_UP * len(rows)) - 1 :]
    # Each part's median passes over brief peaks.
    parts = rows[np.linspace(0, len(rows) - size, _PARTS).astype(int)[:, None] + np.arange(size)]
    levels = np.sort(memory[parts], axis=1)[:, size // 2].astype(float)
    growth = float(levels[-1] - levels[0])
    if growth < least_bytes * (1 - 2 * _WARM_UP):
        return None
    # Memory that is taken and given back all the time dwarfs a floor that creeps up beneath it.
    if quantile((memory[parts] - levels[:, None]).ravel(), 0.95) > growth:
        return None
    share = growth / (_PARTS - 1)
    sixths = np.sort(levels.reshape(-1, 3), axis=1)[:, 1]
    fair = np.diff(sixths) >= _FAIR * 3 * share
    # One rise may be missing or weak, but not the last: memory that levelled off is no threat.
    still_rising = fair[-1] and levels[-1] - levels[-4] >= _FAIR * 3 * share
    if (
        not still_rising
        or fair.sum() < len(fair) - 1
        or (np.diff(levels) >= _FAIR * share).sum() < _LEAST_RISES
    ):
        return None
    first, last = readings.window.elapsed(readings.times[parts[[0, -1], size // 2]]).tolist()
    seconds = float(readings.seconds((readings.attempts == readings.attempts[-1]) & (memory == memory)))
    return Growth(growth / (last - first), seconds, float(levels[0]), float(memory[rows[-size:]].max()))
