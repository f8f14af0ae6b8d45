"""Raw samples as CSV, a series at a time."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable
from typing import TextIO

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.report.query_result import inert
from omnistat_lite.store.client import Samples

_OWN_COLUMNS = ("__name__", "jobid", "instance", "card")


def write_samples(series: Iterable[Samples], file: TextIO) -> None:
    file.write("time,metric,jobid,instance,card,labels,value\n")
    for labels, times, values in series:
        others = {name: value for name, value in labels.items() if name not in (*_OWN_COLUMNS, "user")}
        cells = [*(labels.get(name, "") for name in _OWN_COLUMNS), metrics.label_text(others)]
        quoted = io.StringIO()
        csv.writer(quoted, lineterminator="").writerow(map(inert, cells))
        middle = quoted.getvalue()
        moments = np.datetime_as_string(np.array(times, dtype="datetime64[ms]")).tolist()
        file.writelines(f"{moment}Z,{middle},{value}\n" for moment, value in zip(moments, values))
