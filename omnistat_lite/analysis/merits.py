"""The figures of merit that the application gave."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.summary import Merit
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.analysis.window import Window
from omnistat_lite.store.reader import SampleReader, Selector

MOST_PLOTTED = 12
_LARGEST = 1e37  # what an axis can hold


def find_merits(reader: SampleReader, job_id: str, window: Window, plots: TimelineBuilder) -> list[Merit]:
    """Sum up each figure of merit, over all the nodes that gave it."""
    found: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    wanted = (metrics.FOM, metrics.FOM_NOT_FINITE, metrics.FOM_SUMMED)
    printed: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for labels, times, values in reader.read(Selector(job_id, wanted)):
        if (inside := window.holds(times, times)).any():
            kind, source = labels.get("stat", labels["__name__"]), printed if "source" in labels else found
            source[labels.get("name", "")][kind].append(np.array([times, values])[:, inside])
    found = {**printed, **found}  # a figure that the program gives itself is the more exact
    return [
        _merit(name, parts, window, plots if place < MOST_PLOTTED else None)
        for place, (name, parts) in enumerate(sorted(found.items()))
    ]


def _merit(name: str, parts: dict[str, list[Array]], window: Window, plots: TimelineBuilder | None) -> Merit:
    def samples(kind: str) -> Array:
        """Return the times and the values of one kind of sample, in order."""
        both = np.concatenate([np.empty((2, 0)), *parts[kind]], axis=1)
        return both[:, np.lexsort(both[::-1])]

    (times, values), (bad_times, bad_counts) = samples(metrics.FOM.name), samples(metrics.FOM_NOT_FINITE.name)
    merit = Merit(name, len(values) + int(samples("count")[1].sum()), not_finite=int(bad_counts.sum()))
    if len(values):
        merit.mean = float((values.sum() + samples("sum")[1].sum()) / merit.count)
        merit.min = float(samples("min")[1].min(initial=values.min()))
        merit.max = float(samples("max")[1].max(initial=values.max()))
    if plots and len(values):
        plots.add_merit(name, times, np.clip(values, -_LARGEST, _LARGEST))
    since_finite = bad_times[bad_times >= times.max(initial=0)]
    if len(values) and not len(since_finite):
        merit.last = float(values[-1])
    if len(bad_times):  # where it stayed so, the start of that last run is what counts
        merit.not_finite_after_seconds = float(
            window.elapsed((since_finite if len(since_finite) else bad_times)[0])
        )
    return merit
