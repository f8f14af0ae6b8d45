"""What the page's script needs to know of the timeline."""

from __future__ import annotations

from typing import Any

import numpy as np

from omnistat_lite.analysis.timeline import Panel, Timeline
from omnistat_lite.errors import printable
from omnistat_lite.report.html.packing import EXACT, Series, pack, peak
from omnistat_lite.report.plots import MOST_HEAT_ROWS, NOUNS, SCOPES, phase_colours, phase_rows, title_of
from omnistat_lite.report.quiet_import import quiet_import
from omnistat_lite.report.style import SERIES

with quiet_import():
    import matplotlib
    from matplotlib.colors import to_hex


class Plots:
    """The description of the plots that the script gets.

    Every panel gets a series for every node or GPU, so that the names are stored once.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._gpus, self._nodes = self._columns("gpu"), self._columns("node")
        self.series = [self._series(panel) for panel in timeline.panels]

    def _columns(self, kind: str) -> list[str]:
        panels = [panel for panel in self._timeline.panels if _kind(panel) == kind]
        return list(dict.fromkeys(name for panel in panels for name in panel.columns))

    def _series(self, panel: Panel) -> Series:
        names = {"gpu": self._gpus, "node": self._nodes}.get(_kind(panel), panel.columns)
        grids = (panel.mean, panel.low, panel.high)
        series = np.array([panel.arranged(grid, names).T - _bottom(panel) for grid in grids], np.float32)
        series[~np.isfinite(series)] = np.nan
        return series

    def description(self) -> dict[str, Any]:
        phases = self._timeline.phases
        colours = phase_colours(phases)
        return {
            "seconds": max(self._timeline.seconds, 0.001),
            "nodes": [printable(name) for name in self._nodes],
            "gpus": [printable(name).rsplit(" GPU ", 1) for name in self._gpus],
            "phaseRows": [
                [(start, end, printable(name), colours[name]) for start, end, name in row]
                for row in phase_rows(phases)
            ],
            "panels": [_describe(*each) for each in zip(self._timeline.panels, self.series)],
            "colours": SERIES,
            "shades": [to_hex(matplotlib.colormaps["viridis"](i)) for i in range(256)],
            "mostHeatRows": MOST_HEAT_ROWS,
        }


def _kind(panel: Panel) -> str:
    return "node" if panel.scope == "job" else panel.scope


def _bottom(panel: Panel) -> float:
    """The value above which a panel's series are packed as levels. Only a figure of merit can be negative."""
    return float(panel.low.min()) if panel.scope == "merit" else 0


def _describe(panel: Panel, series: Series) -> dict[str, Any]:
    return {
        "key": panel.key,
        "title": printable(title_of(panel)),
        "unit": panel.unit,
        "of": _kind(panel),
        "remark": panel.remark,
        "bottom": _bottom(panel),
        "sparse": panel.scope == "merit" and len(panel.middles) <= 40,
        "scope": SCOPES[panel.scope],
        "noun": NOUNS.get(panel.scope),
        "measured": len(panel.columns),
        "limit": float(panel.limit) if panel.limit and panel.unit != "percent" else None,
        "times": panel.middles.round(4).tolist(),
        # A figure of merit is shown with more digits than packing keeps.
        "values": {name: getattr(panel, name)[:, 0].tolist() for name in ("mean", "low", "high")}
        if panel.scope == "merit" and np.isfinite([panel.mean, panel.low, panel.high]).all()
        else None,
        "top": peak(series),
        "spread": pack(_spread(series), peak(series), EXACT),
    }


def _spread(series: Series) -> Series:
    """Two series of the median, one between the extremes and one between the quartiles."""
    mean, low, high = series
    known = ~np.isnan(mean).all(axis=0)
    lower, median, upper = quartiles = np.full((3, len(known)), np.nan)
    if known.any():
        quartiles[:, known] = np.nanpercentile(mean[:, known], (25, 50, 75), axis=0)
    return np.array(
        [(median, median), (np.fmin.reduce(low), lower), (np.fmax.reduce(high), upper)], np.float32
    )
