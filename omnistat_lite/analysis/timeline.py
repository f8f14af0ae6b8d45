"""Figures over time, cut down to what a plot can show."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

MAX_BUCKETS = 400


@dataclass
class Panel:
    """One quantity. Rows are buckets, indexed by their middle in seconds; columns are nodes or GPUs.

    A bucket without data is NaN. `low` and `high` keep the extremes that `mean` smooths away.
    """

    key: str  # such as "gpu_utilization"; fit for a file name
    title: str
    unit: str  # "percent", "cores", "bytes", "bytes/s", "watts", "celsius" or "mhz"
    scope: str  # a column is a "gpu", the "job" on one node, or a whole "node"
    mean: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    limit: float | None = None  # what was granted or fitted, where all columns have the same


@dataclass
class Timeline:
    seconds: float  # every panel runs from 0 to here
    panels: list[Panel]  # in reading order; none is empty
