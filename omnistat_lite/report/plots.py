"""Chooses the plots that are worth a reader's time, and says what became of the others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Panel, Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.metrics import CORES_RATE_SECONDS

_FLAT = 0.01  # of its highest value
_NEGLIGIBLE = {"bytes/s": 100 << 10}
_HIDDEN_PEAK = 1.05


def _extremes(panel: Panel) -> tuple[float, float]:
    return float(np.fmin.reduce(panel.low, axis=None)), float(np.fmax.reduce(panel.high, axis=None))


def _level(panel: Panel) -> str | None:
    """What a flat panel stays at."""
    low, high = _extremes(panel)
    if high - low <= _FLAT * abs(high) * bool(panel.unit):
        return f"at {show(high if panel.unit else float(f'{high:.7g}'), panel.unit)}"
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
    """Also returns one line on the flat ones, which is empty if there are none."""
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
