"""Figures over time, cut down to what a plot can show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis.curves import Array, Curve, Window
from omnistat_lite.analysis.phases import Phase, PhaseTally

MAX_BUCKETS = 400

Grid = NDArray[np.floating[Any]]


@dataclass
class Panel:
    """One quantity. Rows are buckets of time; columns are nodes or GPUs.

    A bucket without data is NaN. `low` and `high` keep the extremes that `mean` smooths away.
    """

    key: str  # such as "gpu_utilization"; fit for a file name
    title: str
    unit: str  # "percent", "cores", "bytes", "bytes/s", "watts", "celsius" or "mhz"
    scope: str  # a column is a "gpu", the "job" on one node, or a whole "node"
    middles: Array  # of the buckets, in seconds
    columns: list[str]
    mean: Grid
    low: Grid
    high: Grid
    limit: float | None = None  # what was granted or fitted, where all columns have the same

    def arranged(self, grid: Grid, names: Sequence[str]) -> Grid:
        """One of its grids with a column for each name, which is NaN where it has none."""
        places = {name: place for place, name in enumerate(self.columns)}
        wanted = np.array([places.get(name, -1) for name in names], dtype=np.intp)
        return np.where(wanted >= 0, grid[:, wanted], np.float32("nan"))


@dataclass
class Timeline:
    seconds: float  # every panel runs from 0 to here
    panels: list[Panel]  # in reading order; none is empty
    phases: list[tuple[float, float, str]] = field(default_factory=list)  # start, end and name, to be shaded
    unplotted: list[Panel] = field(default_factory=list)  # only the findings need these


# key: title, unit, scope
_PANELS = {
    "gpu_utilization": ("GPU utilisation", "percent", "gpu"),
    "gpu_sm": ("SM activity", "percent", "gpu"),
    "gpu_kernels": ("Time in traced kernels", "percent", "gpu"),
    "gpu_memory": ("GPU memory", "bytes", "gpu"),
    "gpu_power": ("GPU power", "watts", "gpu"),
    "gpu_temperature": ("GPU temperature", "celsius", "gpu"),
    "gpu_clock": ("GPU clock", "mhz", "gpu"),
    "cpu": ("CPU", "cores", "job"),
    "memory": ("Memory", "bytes", "job"),
    "read": ("Reading", "bytes/s", "job"),
    "write": ("Writing", "bytes/s", "job"),
    "node_cpu": ("Node CPU", "cores", "node"),
    "node_memory": ("Node memory", "bytes", "node"),
    "disk_read": ("Local disks, reading", "bytes/s", "node"),
    "disk_write": ("Local disks, writing", "bytes/s", "node"),
    "network_in": ("Network, receiving", "bytes/s", "node"),
    "network_out": ("Network, sending", "bytes/s", "node"),
}
_UNPLOTTED = {
    "gpu_traffic": ("GPU traffic", "bytes/s", "gpu"),
    "gpu_occupancy": ("SM occupancy", "percent", "gpu"),
    "runnable": ("Processes that want a core", "cores", "job"),
    "cores_allowed": ("Cores that they may use", "cores", "job"),
}
_ALL = _PANELS | _UNPLOTTED


class TimelineBuilder:
    """Takes curves one at a time and keeps only their buckets."""

    def __init__(self, window: Window, node_count: int, phases: Sequence[Phase] = ()) -> None:
        self.phases = PhaseTally(phases)
        shaded = [(window.elapsed(each.start_ms), window.elapsed(each.end_ms), each.name) for each in phases]
        self._timeline = Timeline(window.seconds, [], shaded)
        self._window = window
        self._starts, self._ends = window.buckets(MAX_BUCKETS if node_count <= 256 else MAX_BUCKETS // 3)
        self._columns: dict[str, dict[str, NDArray[np.float32]]] = {key: {} for key in _ALL}
        self._limits: dict[str, set[float | None]] = {key: set() for key in _ALL}

    def add(
        self, key: str, column: str, curve: Curve | None, limit: float | None = None, *, gapless: bool = False
    ) -> None:
        """`gapless`: the curve already leaves its gaps out, however long its pieces are."""
        if curve is None:
            return
        self.phases.add(key, curve)
        curve = curve if gapless else curve.without_gaps(self._window)
        amounts, seconds = curve.integrate(self._starts, self._ends)
        low, high = curve.extremes(self._starts, self._ends)
        if seconds.any():
            # Where there are no seconds, the extremes are NaN and make the mean so too.
            mean = np.minimum(np.maximum(amounts / np.maximum(seconds, 1e-9), low), high)
            self._columns[key][column] = np.array([mean, low, high], dtype=np.float32)
            self._limits[key].add(limit)

    @property
    def edges(self) -> tuple[Array, Array]:
        """The buckets' starts and ends, in Unix milliseconds."""
        return self._starts, self._ends

    def add_means(self, key: str, column: str, means: Array) -> None:
        """For what is known only bucket by bucket."""
        self._columns[key][column] = np.array([means] * 3, dtype=np.float32)

    def build(self) -> Timeline:
        """The columns move into the timeline, so that a large job's are never held twice."""
        widths = (self._ends - self._starts) / 1000
        middles = np.cumsum(widths) - widths / 2
        timeline = self._timeline
        for key, columns in self._columns.items():
            if columns:
                names, (mean, low, high) = list(columns), np.stack(list(columns.values()), axis=-1)
                columns.clear()
                limit = self._limits[key].pop() if len(self._limits[key]) == 1 else None
                panels = timeline.panels if key in _PANELS else timeline.unplotted
                panels.append(Panel(key, *_ALL[key], middles, names, mean, low, high, limit))
        return timeline
