"""Several runs' timelines on one time axis, each from its own start."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from omnistat_lite.analysis.timeline import Panel, Timeline

_OVER = {"gpu": "the GPUs", "job": "the nodes", "node": "the whole nodes"}


def overlay(runs: Mapping[str, Timeline]) -> Timeline:
    """A column for each run: the mean over its GPUs or nodes, between the lowest and highest of any."""
    by_key: dict[str, dict[str, Panel]] = {}
    for name, timeline in runs.items():
        for panel in timeline.panels:
            by_key.setdefault(panel.key, {})[name] = panel
    panels = []
    for key, found in by_key.items():
        seconds = np.unique(np.concatenate([panel.mean.index.to_numpy() for panel in found.values()]))
        mean, low, high = (pd.DataFrame(np.nan, seconds, list(runs)) for _ in range(3))
        for name, panel in found.items():
            lines = panel.mean.mean(axis=1), panel.low.min(axis=1), panel.high.max(axis=1)
            for frame, line in zip((mean, low, high), lines):
                # A gap stays one, since whatever lies next to a NaN becomes NaN.
                frame[name] = np.interp(seconds, line.index, line.to_numpy(), left=np.nan, right=np.nan)
        title = f"{panel.title}, mean over {_OVER[panel.scope]}"
        panels.append(Panel(key, title, panel.unit, "run", mean, low, high))
    return Timeline(max(timeline.seconds for timeline in runs.values()), panels)
