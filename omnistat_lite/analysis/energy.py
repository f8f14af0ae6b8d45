"""Energy from a counter that may stall, step back or reset, checked against power."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.curves import Curve
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.window import Spans, Window
from omnistat_lite.store.reader import Series

_STUCK_BELOW = 0.5  # of the integrated power
_MOST_UNCOUNTED = 0.25  # of the counted energy; with more from power alone, the total is an estimate
_IMPLAUSIBLE = 10  # times the highest power seen
_MIN_CHECKED_SECONDS = 2.0  # counters move in steps, so over less time they prove nothing either way
_LATE_MS = 50  # a counter is read this soon after a phase's edge


def energy(counter: Series | None, power: Curve | None, window: Window) -> tuple[Curve | None, bool]:
    """Watts whose total is the energy, and whether power stood in for a counter that did not work.

    The counter may be read seldom. Power then says when its growth came, and what followed its last reading.
    """
    if counter is None or len(counter.times) < 2:
        return power, bool(power and power.within(window).seconds(window))
    integrated = power.total(window) if power else None
    starts, ends, seconds = geometry.between(counter.times)
    joules = _growth(counter.values)
    if power is not None and integrated:
        joules[joules > _IMPLAUSIBLE * power.values.max() * (seconds + 1)] = np.nan
    broken = np.isnan(joules)
    mended = power is not None and broken.any()
    if power is not None and mended:
        joules[broken] = power.integrate(Spans(starts[broken], ends[broken]))[0]
    slack = np.minimum((ends - starts) / 50, _LATE_MS)
    curve = Curve(starts, ends, joules / seconds, starts + slack, ends - slack)
    watts = curve.where(~np.isnan(joules))
    counted = watts.total(window)
    if integrated and (
        not counted or (window.seconds >= _MIN_CHECKED_SECONDS and counted < _STUCK_BELOW * integrated)
    ):
        return power, True
    estimated = bool(mended) and curve.where(broken).seconds(window) > 0
    if power is not None and integrated and len(power.values) > len(counter.times):
        watts = _shaped(watts, power)
        estimated |= (watts.total(window) or 0) > (1 + _MOST_UNCOUNTED) * _counted_part(
            watts, counter, window
        )
    return watts, estimated


def _counted_part(watts: Curve, counter: Series, window: Window) -> float:
    return (
        watts.where((watts.starts >= counter.times[0]) & (watts.ends <= counter.times[-1])).total(window) or 0
    )


def _shaped(counted: Curve, power: Curve) -> Curve:
    """The power, scaled so that it adds up to the energy counter between each two of its readings."""
    edges = np.unique(np.concatenate([counted.starts, counted.ends[-1:], power.starts, power.ends]))
    starts, ends = edges[:-1], edges[1:]
    middles = (starts + ends) / 2
    piece = np.minimum(np.searchsorted(power.ends, middles), len(power.ends) - 1)
    has_power = (power.starts[piece] < middles) & (middles < power.ends[piece])
    stretch = np.minimum(np.searchsorted(counted.ends, middles), len(counted.ends) - 1)
    is_counted = (counted.starts[stretch] < middles) & (middles < counted.ends[stretch])
    watts = np.where(has_power, power.values[piece], counted.values[stretch])  # a gap gets the stretch's mean
    shape = np.bincount(stretch, watts * (ends - starts) * is_counted, len(counted.ends))
    scale = counted.values * (counted.ends - counted.starts) / np.maximum(shape, 1e-9)
    watts = np.where(is_counted, watts * scale[stretch], watts)
    return Curve(starts, ends, watts, middles, middles, is_rate=False).where(is_counted | has_power)


def _growth(values: Array) -> Array:
    """The counter's growth from each reading to the next, or NaN at a reset.

    A small step back is a bad reading, and what then makes up for it is not growth.
    """
    steps = values[1:] - values[:-1]
    if steps.min() >= 0:
        return steps
    resets = np.flatnonzero(values[1:] < values[:-1] / 2) + 1
    growth = np.diff(np.concatenate([np.maximum.accumulate(run) for run in np.split(values, resets)]))
    growth[resets - 1] = np.nan
    return growth
