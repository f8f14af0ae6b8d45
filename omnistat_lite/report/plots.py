"""Which plots are worth a reader's time, and what they say, alike on paper and on the web page."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Panel, Span, Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.metrics import CORES_RATE_SECONDS
from omnistat_lite.report.style import SERIES

SCOPES = {
    "gpu": "each GPU",
    "job": "the job's own, by node",
    "node": "whole node, including other jobs",
    "merit": "a figure of merit",
}
NOUNS = {"gpu": "GPUs", "job": "nodes", "node": "nodes", "run": "runs", "series": "series"}
MOST_HEAT_ROWS = 128  # thinner rows would fall between pixels

_MOST_PHASE_ROWS = 3
_FLAT = 0.01  # of its highest value
_NEGLIGIBLE = {"bytes/s": 100 << 10}
_HIDDEN_PEAK = 1.05


def title_of(panel: Panel) -> str:
    """A plot's title, which names the one unit that the ticks do not."""
    return f"{panel.title} (cores)" if panel.unit == "cores" else panel.title


def phase_rows(phases: Sequence[Span]) -> list[list[Span]]:
    """The phases in a row for each depth of nesting."""
    rows: list[list[Span]] = []
    for phase in phases:
        free = next((row for row in rows if row[-1][1] <= phase[0] + 0.001), None)
        if free:
            free.append(phase)
        elif len(rows) < _MOST_PHASE_ROWS:
            rows.append([phase])
    return rows


def phase_colours(phases: Sequence[Span]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(name for _, _, name in phases), itertools.cycle(SERIES)))


def _extremes(panel: Panel) -> tuple[float, float]:
    return float(np.fmin.reduce(panel.low, axis=None)), float(np.fmax.reduce(panel.high, axis=None))


def _level(panel: Panel) -> str | None:
    """The words for what a flat panel stays at, or None if it is not flat."""
    low, high = _extremes(panel)
    slack = _FLAT * abs(high) if panel.unit else 0  # any change in a figure of merit may matter
    if high - low <= slack:
        return f"at {show(high, panel.unit or 'merit')}"
    return f"under {show(high, panel.unit)}" if high < _NEGLIGIBLE.get(panel.unit, -np.inf) else None


def with_peaks_explained(summary: Summary, timeline: Timeline) -> Timeline:
    """The timeline, with a remark on each plot whose top differs from the peak in the tables."""
    peaks = {
        "memory": summary.totals.max_memory_bytes,
        "gpu_memory": summary.totals.max_gpu_memory_bytes,
        "cpu": max((node.cpu_cores.max for node in summary.nodes if node.cpu_cores), default=None),
    }
    brief = summary.job.interval_seconds < CORES_RATE_SECONDS

    def explained(panel: Panel) -> Panel:
        if (peak := peaks.get(panel.key)) and peak > _HIDDEN_PEAK * _extremes(panel)[1]:
            return replace(panel, remark=f"its peak of {show(peak, panel.unit)} came between two samples")
        if panel.key == "cpu" and peak and brief and _extremes(panel)[1] > _HIDDEN_PEAK * peak:
            over = f"{CORES_RATE_SECONDS:g} s"
            return replace(panel, remark=f"its peak of {show(peak, panel.unit)} is a mean over {over}")
        return panel

    return replace(timeline, panels=list(map(explained, timeline.panels)))


def telling_plots(summary: Summary, timeline: Timeline) -> tuple[Timeline, str]:
    """The plots of one job's report, and one line on the flat ones, which is empty if there are none."""
    return without_flat_plots(with_peaks_explained(summary, timeline))


def without_flat_plots(timeline: Timeline) -> tuple[Timeline, str]:
    """The plots that show a change, and one line on the others."""
    kept, flat = [], []
    for panel in timeline.panels:
        if level := _level(panel):
            remark = f" ({panel.remark})" if panel.remark and panel.scope != "run" else ""
            flat.append(f"{panel.title.partition(', pipes')[0]} {level}{remark}")
        else:
            kept.append(panel)
    left_out = f"These are flat, and so not plotted: {'; '.join(flat)}." if flat else ""
    return replace(timeline, panels=kept), left_out
