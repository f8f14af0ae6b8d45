"""Energy from a counter that may stall, step back or reset, checked against power."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.curves import Array, Curve, Trace, Window

_STUCK_BELOW = 0.5  # of the integrated power
_IMPLAUSIBLE = 10  # times the highest power seen
_MIN_CHECKED_SECONDS = 2.0  # counters move in steps, so over less time they prove nothing either way


def energy(counter: Trace | None, power: Curve | None, window: Window) -> tuple[Curve | None, bool]:
    """Watts whose total is the energy, and whether power stood in for a counter that did not work."""
    integrated = power.total(window) if power else None
    if counter is None or len(counter.times) < 2:
        return power, integrated is not None
    starts, ends, seconds = geometry.between(counter.times)
    joules = _growth(counter.values)
    if power is not None and integrated:
        joules[joules > _IMPLAUSIBLE * power.values.max() * (seconds + 1)] = np.nan
    broken = np.isnan(joules)
    mended = power is not None and broken.any()
    if power is not None and mended:
        joules[broken] = power.integrate(starts[broken], ends[broken])[0]
    curve = Curve(starts, ends, joules / seconds)
    watts = curve.where(~np.isnan(joules))
    counted = watts.total(window)
    if integrated and (
        not counted or (window.seconds >= _MIN_CHECKED_SECONDS and counted < _STUCK_BELOW * integrated)
    ):
        return power, True
    return watts, bool(mended) and curve.where(broken).seconds(window) > 0


def _growth(values: Array) -> Array:
    """NaN at a reset. A small step back is a bad reading, and what then makes up for it is not growth."""
    steps = values[1:] - values[:-1]
    if steps.min() >= 0:
        return steps
    resets = np.flatnonzero(values[1:] < values[:-1] / 2) + 1
    growth = np.diff(np.concatenate([np.maximum.accumulate(run) for run in np.split(values, resets)]))
    growth[resets - 1] = np.nan
    return growth
