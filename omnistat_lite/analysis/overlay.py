"""Several runs' timelines on one time axis, each from its own start."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from omnistat_lite.analysis.timeline import Panel, Timeline

_OVER = {"gpu": "the GPUs", "job": "the nodes", "node": "the whole nodes"}


def overlay(runs: Mapping[str, Timeline]) -> Timeline:
    """A timeline with a column for each run: the mean over its GPUs or nodes, between their extremes."""
    by_key: dict[str, dict[str, Panel]] = {}
    for name, timeline in runs.items():
        for panel in timeline.panels:
            by_key.setdefault(panel.key, {})[name] = panel
    panels = []
    for key, found in by_key.items():
        seconds = np.unique(np.concatenate([panel.middles for panel in found.values()]))
        mean, low, high = np.full((3, len(seconds), len(runs)), np.nan)
        for name, panel in found.items():
            counts, column = (~np.isnan(panel.mean)).sum(axis=1), list(runs).index(name)
            means = np.nansum(panel.mean, axis=1, dtype=float) / np.where(counts, counts, np.nan)
            lines = means, np.fmin.reduce(panel.low, axis=1), np.fmax.reduce(panel.high, axis=1)
            for grid, line in zip((mean, low, high), lines):
                # A gap stays one, since whatever lies next to a NaN becomes NaN.
                grid[:, column] = np.interp(seconds, panel.middles, line, left=np.nan, right=np.nan)
        remark = f"mean over {_OVER[panel.scope]}" if panel.scope in _OVER else ""
        panels.append(
            Panel(key, panel.title, panel.unit, "run", seconds, list(runs), mean, low, high, remark=remark)
        )
    return Timeline(max(timeline.seconds for timeline in runs.values()), panels)
