"""Figures over time, cut down to what a plot can show."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis.curves import Curve
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.phases import Phase, PhaseTally
from omnistat_lite.analysis.window import Window

MAX_BUCKETS = 400
_FEW_BUCKETS = 30

Grid = NDArray[np.floating[Any]]
Span = tuple[float, float, str]  # a phase's start, end and name


@dataclass
class Panel:
    """One quantity over time. Rows are buckets of time; columns are nodes, GPUs, runs or a query's series.

    A bucket without data is NaN. `low` and `high` keep the extremes that `mean` smooths away.
    """

    key: str  # such as "gpu_utilization"; fit for a file name
    title: str
    unit: str  # "percent", "cores", "bytes", "bytes/s", "watts", "celsius" or "mhz"
    scope: str  # a column is a "gpu", the "job" on one node, or a whole "node". A "merit" has one column
    middles: Array  # of the buckets, in seconds
    columns: list[str]
    mean: Grid
    low: Grid
    high: Grid
    limit: float | None = None  # what was granted or fitted, where all columns have the same
    remark: str = ""

    def arranged(self, grid: Grid, names: Sequence[str]) -> Grid:
        """One of its grids with a column for each name, which is NaN where it has none."""
        places = {name: place for place, name in enumerate(self.columns)}
        wanted = np.array([places.get(name, -1) for name in names], dtype=np.intp)
        return np.where(wanted >= 0, grid[:, wanted], np.float32("nan"))


@dataclass
class Timeline:
    """All that a report plots: the panels, the phases and the flame graph."""

    seconds: float  # every panel runs from 0 to here
    panels: list[Panel]  # in reading order; none is empty
    phases: list[Span] = field(default_factory=list)  # those to be shaded
    flame: dict[tuple[str, ...], float] = field(default_factory=dict)  # seconds by stack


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
    "read": ("Reading, pipes and sockets included", "bytes/s", "job"),
    "write": ("Writing, pipes and sockets included", "bytes/s", "job"),
    "node_cpu": ("Node CPU", "cores", "node"),
    "node_memory": ("Node memory", "bytes", "node"),
    "disk_read": ("Local disks, reading", "bytes/s", "node"),
    "disk_write": ("Local disks, writing", "bytes/s", "node"),
    "network_in": ("Network, receiving", "bytes/s", "node"),
    "network_out": ("Network, sending", "bytes/s", "node"),
}


class TimelineBuilder:
    """The maker of a Timeline. It takes curves one at a time and keeps only their buckets."""

    def __init__(
        self, window: Window, node_count: int, phases: Sequence[Phase] = (), *, is_drawn: bool = True
    ) -> None:
        """Where nothing is drawn, curves serve only to explain a change in the job's progress."""
        self._keeps_curves = is_drawn
        self.phases = PhaseTally(phases)
        edges = window.elapsed(np.array([each[:2] for each in phases], dtype=float)).tolist()
        shaded = [(start, end, each.name) for (start, end), each in zip(edges, phases) if each.is_solid]
        self._timeline = Timeline(window.seconds, [], shaded)
        self._window = window
        drawn = MAX_BUCKETS if node_count <= 256 else MAX_BUCKETS // 3
        self.buckets = window.buckets(drawn if is_drawn else _FEW_BUCKETS)
        self._names: dict[str, list[str]] = {key: [] for key in _PANELS}
        self._grids: dict[str, list[Grid]] = {key: [] for key in _PANELS}  # by figure, column and bucket
        self._limits: dict[str, set[float | None]] = {key: set() for key in _PANELS}

    def add(
        self,
        key: str,
        columns: Sequence[str],
        curve: Curve | None,
        limits: Sequence[float | None] = (None,),
        *,
        gapless: bool = False,
    ) -> None:
        """Adds a curve's columns. A `gapless` one already leaves its gaps out, however long its pieces."""
        if curve is None:
            return
        self.phases.add(key, curve)
        if not self._keeps_curves:
            return
        curve = curve if gapless else curve.without_gaps(self._window)
        if (found := curve.within(self._window).means_and_extremes(self.buckets)) is not None:
            self._keep(key, columns, found)
            self._limits[key].update(limits)

    def add_means(self, key: str, column: str, means: Array) -> None:
        """Adds a column that is known only bucket by bucket."""
        self._keep(key, [column], np.array([means] * 3))

    def add_merit(self, name: str, times: Array, values: Array) -> None:
        """Adds a figure of merit, with only the buckets that have a value, since it may be given seldom."""
        key = (
            f"fom_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}_{zlib.crc32(name.encode(errors='replace')):08x}"
        )
        firsts = np.flatnonzero(np.diff(self.buckets.latest(times), prepend=-1))
        counts = np.diff(firsts, append=len(times))
        middles, mean = (
            np.add.reduceat(each, firsts) / counts for each in (self._window.elapsed(times), values)
        )
        low, high = (pick.reduceat(values, firsts)[:, None] for pick in (np.minimum, np.maximum))
        self._timeline.panels.append(Panel(key, name, "", "merit", middles, [name], mean[:, None], low, high))

    def add_rate(self, title: str, seconds: Array, rates: Array) -> None:
        """Adds the rate of the job's progress, which comes before the other plots."""
        column, self._keeps_curves = rates[:, None], True
        panel = Panel("progress", title, "rate", "merit", seconds, [title], column, column, column)
        panel.remark = "as counted in the job's output"
        self._timeline.panels.insert(0, panel)

    def _keep(self, key: str, columns: Sequence[str], figures: Array) -> None:
        self._names[key] += columns
        self._grids[key].append(figures.astype(np.float32).reshape(3, len(columns), -1))

    def build(self) -> Timeline:
        """Moves the columns into the timeline, so that a large job's are never held twice."""
        middles = (self._window.elapsed(self.buckets.starts) + self._window.elapsed(self.buckets.ends)) / 2
        for key, grids in self._grids.items():
            if grids:
                mean, low, high = np.concatenate(grids, axis=1).transpose(0, 2, 1)
                grids.clear()
                limit = self._limits[key].pop() if len(self._limits[key]) == 1 else None
                panel = Panel(key, *_PANELS[key], middles, self._names[key], mean, low, high, limit)
                self._timeline.panels.append(panel)
        return self._timeline
