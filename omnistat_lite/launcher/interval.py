"""The interval that `auto` stands for."""

from __future__ import annotations

from omnistat_lite.job.facts import Job

_STEPS = (1, 2, 5, 10, 15, 30, 60)
_NODE_SAMPLES = 500_000  # over a whole job: some 50 million values, which a report reads in about a minute
_NO_LIMIT_SECONDS = 86_400


def auto_interval(job: Job) -> float:
    node_seconds = len(job.nodes) * (job.time_limit_seconds or _NO_LIMIT_SECONDS)
    return float(next((step for step in _STEPS if node_seconds / step <= _NODE_SAMPLES), _STEPS[-1]))
