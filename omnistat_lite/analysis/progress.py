"""How far the job got, by the count in its output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.attempts import Attempt
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.summary import Progress
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.analysis.window import Window
from omnistat_lite.store.reader import SampleReader, Selector, Series

_MOST_POINTS, _MOST_PLOTTED, _POINTS_A_RATE = 512, 100, 4
_FROM_ZERO = 2  # a first count within so many times what its rate gives belongs to no resumed run


def find_progress(
    reader: SampleReader, attempts: Sequence[Attempt], window: Window, plots: TimelineBuilder
) -> Progress | None:
    """The progress of the last attempt. The plot has the rate of every one."""
    found = [_main_counter(reader, each, window) for each in attempts]
    rates = [_rates(each) for each in found if each]
    middles, values = np.concatenate([np.empty((2, 0)), *rates], axis=1)
    if len(values) > 1:
        plots.add_rate(f"{next(filter(None, found)).unit.capitalize()} a second", middles, values)
    return None if window.part else found[-1]


def _main_counter(reader: SampleReader, attempt: Attempt, window: Window) -> Progress | None:
    """Another counter may have led for a while. The one that led last counts."""
    counters: dict[str, dict[str, Series]] = defaultdict(dict)
    for series in reader.read(Selector(attempt.job.id, metrics.PROGRESS, bounds=attempt.span)):
        counters[series.labels.get("counter", "")][series.labels["__name__"]] = series
    counted = [each for each in counters.values() if metrics.PROGRESS_DONE.name in each]
    if not counted:
        return None
    main = max(counted, key=lambda each: each[metrics.PROGRESS_DONE.name].times[-1])
    labels, times, dones = main[metrics.PROGRESS_DONE.name]
    done, total, rate, left, least_left = (
        float(own.values[-1]) if (own := main.get(each.name)) and own.times[-1] == times[-1] else None
        for each in metrics.PROGRESS
    )
    assert done is not None
    progress = Progress(
        done, total, 100 * done / total if total else None, rate, left, labels.get("unit", "")
    )
    progress.is_even, progress.least_seconds_left = labels.get("format") != "snakemake", least_left
    progress.age_seconds = (attempt.end_ms - times[-1]) / 1000
    waited = (times[0] - attempt.job.start_ms) / 1000
    progress.made = done - (0 if not rate or dones[0] <= _FROM_ZERO * rate * waited + 1 else float(dones[0]))
    kept = np.unique(np.linspace(0, len(times) - 1, _MOST_POINTS).astype(int))
    kept = kept[window.holds(times[kept], times[kept])]
    progress.seconds, progress.counts = window.elapsed(times[kept]).tolist(), dones[kept].tolist()
    return progress


def _rates(progress: Progress) -> Array:
    """Times and rates. Each spans a few counts, since one alone is timed only roughly."""
    seconds, counts = np.array([progress.seconds, progress.counts])[:, 1:]  # a resumed run begins with a jump
    stride = max(min(_POINTS_A_RATE, len(seconds) // 8), len(seconds) // _MOST_PLOTTED, 1)
    seconds, counts = seconds[::stride], counts[::stride]
    rates = np.diff(counts) / np.maximum(np.diff(seconds), 0.001)
    return np.array([(seconds[1:] + seconds[:-1]) / 2, rates])
