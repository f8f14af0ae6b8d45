"""Which of matplotlib's ticks suit each unit."""

from __future__ import annotations

import math

from omnistat_lite.report.quiet_import import quiet_import

with quiet_import():
    from matplotlib.ticker import MaxNLocator

SHORTEST_AXIS = 0.001  # seconds

_DECIMAL_STEPS = (1, 2, 5, 10)
_CLOCK_STEPS = (10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_DAY = 86400
_SMALLEST_RANGE = {"bytes": 4, "bytes/s": 4, "celsius": 8, "cores": 0.04, "percent": 100}


def time_ticks(seconds: float, most: int = 8) -> list[float]:
    """Round times from 0 up to `seconds`, at most `most` steps of them."""
    seconds = max(seconds, SHORTEST_AXIS)
    least = seconds / most
    if 5 < least <= _DAY:
        step = next(step for step in _CLOCK_STEPS if step >= least)
        return list(range(0, int(seconds) + 1, step))
    unit = _DAY if least > _DAY else 1
    ticks = MaxNLocator(most, steps=_DECIMAL_STEPS).tick_values(0, seconds / unit)
    return [tick * unit for tick in ticks if tick * unit <= seconds]


def value_ticks(low: float, high: float, unit: str) -> list[float]:
    """Round values that span `low` to `high`.

    They include zero, except for temperatures and for bare numbers that move little against their size.
    """
    if unit != "celsius" and (unit or low <= high / 2 or low == high):
        low, high = min(low, 0), max(high, 0)
    high = max(high, low + _SMALLEST_RANGE.get(unit, abs(low) * 1e-9))
    if low == high:
        high = low + 1
    if unit.startswith("bytes"):
        step = 2.0 ** math.ceil(math.log2((high - low) / 5))
        return [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return list(MaxNLocator(5, steps=_DECIMAL_STEPS).tick_values(low, high))
