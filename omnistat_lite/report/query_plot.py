"""A query's result as a plot."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omnistat_lite.analysis.timeline import MAX_BUCKETS, Panel, Timeline
from omnistat_lite.analysis.units import moment
from omnistat_lite.errors import OmnistatError, UsageError
from omnistat_lite.report.pictures import write_picture
from omnistat_lite.report.query_result import Series, describe_labels, label_names, series_of, shared_labels

EXTENSIONS = (".png", ".pdf", ".svg")


def write_plot(data: Mapping[str, Any], title: str, path: Path) -> None:
    if path.suffix.lower() not in EXTENSIONS:
        raise UsageError(f"cannot tell which format {path} should have: end it in {', '.join(EXTENSIONS)}")
    if data["resultType"] == "string":
        raise UsageError("the query gives a string, and only numbers can be plotted")
    found = [series for series in series_of(data) if series.points]
    if not found:
        raise OmnistatError("no series match the query, so there is nothing to plot")
    start = min(series.points[0][0] for series in found)
    caption = f"Time runs from {moment(datetime.fromtimestamp(start).astimezone())}."
    timeline = to_timeline(found, title, start)
    write_picture(timeline.panels[0], timeline, f"{caption}  {describe_labels(shared_labels(found))}", path)


def to_timeline(found: list[Series], title: str, start: float) -> Timeline:
    """The series on one even grid, where a step that has no point is a gap."""
    times = [np.array([time for time, _ in series.points], dtype=float) - start for series in found]
    span = max(float(series[-1]) for series in times)
    steps = [np.median(np.diff(series)) for series in times if len(series) > 1]
    width = max(float(np.median(steps)) if steps else 0, span / (MAX_BUCKETS - 1)) or 1
    samples = pd.DataFrame(
        {
            "bucket": np.floor(np.concatenate(times) / width + 0.5).astype(int),
            "series": np.repeat(np.arange(len(found)), [len(series) for series in times]),
            "value": [float(value) for series in found for _, value in series.points],
        }
    )
    grouped = samples.replace([np.inf, -np.inf], np.nan).groupby(["bucket", "series"])["value"]
    buckets = np.arange(samples["bucket"].max() + 1)
    mean, low, high = (
        values.unstack().reindex(buckets).to_numpy()
        for values in (grouped.mean(), grouped.min(), grouped.max())
    )
    panel = Panel("query", title, "", "series", buckets * width, _names(found), mean, low, high)
    return Timeline(span or 1, [panel])


def _names(found: list[Series]) -> list[str]:
    """A name for each series, made of the labels in which they differ."""
    shared = shared_labels(found)
    telling = [name for name in label_names(found) if name not in shared]
    bare = ("__name__", "instance")
    return [
        " ".join(s.labels[n] if n in bare else f"{n}={s.labels[n]}" for n in telling if n in s.labels)
        or "value"
        for s in found
    ]
