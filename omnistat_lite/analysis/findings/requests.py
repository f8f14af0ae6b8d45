"""Memory and time that were asked for and not needed."""

from __future__ import annotations

import math

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Verdict
from omnistat_lite.analysis.findings.flags import ask
from omnistat_lite.analysis.findings.memory import GIB, peaks
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.units import show

_MEMORY_MARGIN = 1.25
_TIME_MARGIN = 1.5
_LEAST_SPARE_MINUTES = 15


def _shows_its_needs(seen: Evidence) -> bool:
    """A job that failed, or is still running, may need more than it has shown."""
    job = seen.summary.job
    ended_well = job.state == "finished" and not job.exit_code
    return seen.whole and ended_well and job.seconds >= 60 * seen.limits.request_minutes


def memory_request(seen: Evidence) -> Verdict | None:
    granted = np.array([node.memory_allocated_bytes or np.nan for node in seen.summary.nodes])
    peak = peaks(seen).max()  # NaN if any node's is unknown
    unseen = np.isnan(seen.memory).mean() > 0.5
    if (
        not _shows_its_needs(seen)
        or unseen
        or not 100 * peak < seen.limits.memory_request_percent * granted.min()
    ):
        return None
    enough = max(math.ceil(_MEMORY_MARGIN * peak / GIB), 1)
    if granted.min() < (enough + 1) * GIB:
        return None
    evidence = (
        f"needed at most {show(peak, 'bytes')} of memory, of {show(granted.min(), 'bytes')} granted a node."
    )
    advice = "A smaller request starts sooner." + ask(seen, "memory", enough, "Ask for")
    return Verdict(finding(seen, "memory-request", evidence, advice, nodes=granted > 0, severity="info"))


def time_request(seen: Evidence) -> Verdict | None:
    job = seen.summary.job
    limit = job.time_limit_seconds or 0
    if not _shows_its_needs(seen) or 100 * job.seconds >= seen.limits.time_request_percent * limit:
        return None
    enough = 5 * math.ceil(_TIME_MARGIN * job.seconds / 300)
    if limit / 60 - enough < _LEAST_SPARE_MINUTES:
        return None
    evidence = f"finished in {show(job.seconds, 'seconds')}, of {show(limit, 'seconds')} asked for."
    advice = "A shorter request starts sooner." + ask(seen, "minutes", enough, "Ask for")
    nodes = np.ones(len(seen.cores), dtype=bool)
    return Verdict(finding(seen, "time-request", evidence, advice, nodes=nodes, severity="info"))
