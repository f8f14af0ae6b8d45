"""The one way in which analysis gets samples, whether from a VictoriaMetrics or from the journals."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.job.facts import END_OF_TIME_MS, Job
from omnistat_lite.metrics import Metric


class Series(NamedTuple):
    """One series' samples, in order. Its arrays may be shared with others, and must not be changed."""

    labels: dict[str, str]  # `__name__` among them
    times: NDArray[np.float64]  # Unix milliseconds
    values: NDArray[np.float64]


class Selector(NamedTuple):
    """Which samples are wanted."""

    job_id: str
    metrics: Sequence[Metric]
    nodes: Sequence[str] = ()  # none means all
    having: Mapping[str, str] = {}  # an empty value asks for a series without that label
    lacking: Mapping[str, str] = {}
    bounds: tuple[int, int] = (1, END_OF_TIME_MS)


class SampleReader(Protocol):
    """The interface through which analysis reads a job's samples."""

    def read(self, selector: Selector) -> Iterator[Series]:
        """The series that the selector asks for, in no particular order."""

    def sample_range(self, job: Job, before_ms: int | None = None) -> tuple[int, int] | None:
        """The times of the job's first and last sample."""
