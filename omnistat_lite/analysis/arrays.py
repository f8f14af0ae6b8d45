"""An array's tasks taken together: their spread, the odd ones, and a request that fits them all."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.units import AT_LEAST

# The figures that a listing shows, each with the least difference from the median that is worth a look.
NOTICEABLE = {
    "seconds": 10,
    "gpu_utilization_percent": 10,
    "cpu_cores_mean": 0.25,
    "max_memory_bytes": 128 << 20,
    "energy_joules": 3600,
}
_FEWEST_PEERS = 4


@dataclass
class Spread:
    """The lowest, median and highest of one figure among an array's tasks."""

    min: float
    median: float
    max: float
    tasks: int  # that have the figure


@dataclass
class Outlier:
    """A task whose figure lies far from those of the others."""

    task: str
    figure: str
    value: float
    median: float


def _values(tasks: Sequence[ListedJob], figure: str) -> dict[str, float]:
    return {task.id: value for task in tasks if (value := getattr(task.figures, figure)) is not None}


def spreads(tasks: Sequence[ListedJob]) -> dict[str, Spread | None]:
    measured = {figure: list(_values(tasks, figure).values()) for figure in NOTICEABLE}
    return {
        figure: Spread(min(values), statistics.median(values), max(values), len(values)) if values else None
        for figure, values in measured.items()
    }


def outliers(tasks: Sequence[ListedJob]) -> list[Outlier]:
    """Return the outliers, furthest first. Failed tasks are left out, as they would blur what is usual."""
    sound, found = [task for task in tasks if not task.failed], []
    for figure, noticeable in NOTICEABLE.items():
        values = _values([task for task in sound if task.figures.quantity(figure).mark != AT_LEAST], figure)
        if len(values) < _FEWEST_PEERS:
            continue
        median = statistics.median(values.values())
        scatter = statistics.median(abs(value - median) for value in values.values())
        bound = max(6 * scatter, median / 3, noticeable)
        found += [
            (abs(value - median) / bound, Outlier(task, figure, value, median))
            for task, value in values.items()
            if abs(value - median) > bound
        ]
    return [outlier for _, outlier in sorted(found, key=lambda pair: -pair[0])]
