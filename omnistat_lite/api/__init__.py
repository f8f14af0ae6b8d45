"""A job in a notebook: its summary, and PromQL results as DataFrames."""

from __future__ import annotations

import contextlib
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from omnistat_lite.analysis.promql import evaluate
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.mistakes import Tolerance
from omnistat_lite.errors import OmnistatError
from omnistat_lite.reading.opening import OpenedJob, Source, opened_job
from omnistat_lite.report.query_result import label_names, series_of


def open_job(
    data: str | os.PathLike[str] | None = None, job: str | int | None = None, attempt: int | None = None
) -> OpenJob:
    """The newest job in the data folder, or the one named. `data` may also be one job's own folder."""
    return OpenJob(None if data is None else os.fspath(data), None if job is None else str(job), attempt)


class OpenJob:
    """A job that is open for queries. It has a VictoriaMetrics of its own until it is closed or dropped."""

    def __init__(self, data: str | None, job_id: str | None, attempt: int | None) -> None:
        settings = load_settings(None, os.environ, data=data, tolerance=Tolerance.IF_DATA_FOLDER_KNOWN)
        self._summary: dict[str, Any] | None = None
        stack = contextlib.ExitStack()
        self._close = weakref.finalize(self, stack.close)
        # A server ends with the thread that started it, and the caller's may be a brief one.
        starter = ThreadPoolExecutor(1)
        stack.callback(starter.shutdown, wait=False)
        opening = opened_job(settings, job_id, attempt, data_given=bool(data), sources=Source.PRIVATE)
        self._job = starter.submit(stack.enter_context, opening).result()

    def __enter__(self) -> OpenJob:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `report --json` prints."""
        if self._summary is None or self._summary["job"]["state"] == "running":
            self._summary = self._current().review()[0].to_json()
        return self._summary

    def query(self, promql: str) -> pd.DataFrame:
        """The result of a query at the job's last sample. `$span` stands for the job's duration."""
        job = self._current()
        return _frame(evaluate(job.client, job.jobs, promql, over_span=False))

    def query_range(self, promql: str) -> pd.DataFrame:
        """The result of a query over the whole job."""
        job = self._current()
        return _frame(evaluate(job.client, job.jobs, promql, over_span=True))

    def _current(self) -> OpenedJob:
        """The job, brought up to date if it is still running."""
        if not self._close.alive:
            raise OmnistatError("this job has been closed. Call open_job again.")
        self._job.catch_up()
        return self._job


def _frame(data: dict[str, Any]) -> pd.DataFrame:
    found = series_of(data)
    names = label_names(found)
    rows = [
        [*(series.labels.get(name) for name in names), round(1000 * time), float(value)]
        for series in found
        for time, value in series.points
    ]
    # A label may itself be called time or value.
    columns = [f"label_{name}" if name in ("time", "value") else name for name in names]
    frame = pd.DataFrame(rows, columns=[*columns, "time", "value"]).astype({"time": "int64", "value": float})
    return frame.assign(time=pd.to_datetime(frame["time"], unit="ms", utc=True))
