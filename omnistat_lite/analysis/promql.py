"""A user's own PromQL, asked at the job's times."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.store.client import Client

MAX_POINTS = 10_000
_SPAN_OR_STRING = re.compile(r"""\$span\b|\$\{span\}|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)""")


def evaluate(client: Client, jobs: Sequence[Job], promql: str, over_span: bool) -> dict[str, Any]:
    """The answer to a query as Prometheus's `data` object, at the last sample or for every tick."""
    ranges = [found for job in (jobs[0], jobs[-1]) if (found := client.sample_range(job))]
    if not ranges:
        raise OmnistatError(f"job {jobs[-1].id} has no samples. Its job.log tells why.")
    first, last = ranges[0][0], ranges[-1][1]
    # A window is open on the left, so it takes a millisecond more to hold the first sample.
    promql = _SPAN_OR_STRING.sub(lambda match: match[1] or f"{last - first + 1}ms", promql)
    interval = round(jobs[-1].interval_seconds * 1000)
    if not over_span:
        return client.query(promql, last, max(300_000, 2 * interval))
    step = interval * max(math.ceil((last - first) / interval / MAX_POINTS), 1)
    first_tick = math.ceil(first / step) * step
    if first_tick + step > last:  # too short a job to have two ticks
        return client.query_range(promql, first, last, max(last - first, 1))
    over_ticks = client.query_range(promql, first_tick, last, step)
    if last % step:  # the sample taken at the stop, which holds the final totals
        _append(over_ticks, client.query_range(promql, last, last, step))
    return over_ticks


def _append(matrix: dict[str, Any], later: dict[str, Any]) -> None:
    rows = {frozenset(row["metric"].items()): row for row in matrix["result"]}
    for row in later["result"]:
        if known := rows.get(frozenset(row["metric"].items())):
            known["values"] += row["values"]
        else:
            matrix["result"].append(row)
