"""Memory, time and cores that were asked for and not needed."""

from __future__ import annotations

import math

from omnistat_lite.findings.evidence import WHOLE_NODES, Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, Request, cores_request
from omnistat_lite.findings.rules.lower_bound import need_all_cpu_time
from omnistat_lite.findings.rules.memory import GIB

_MEMORY_MARGIN = 1.25
_TIME_MARGIN = 1.5
_CORES_MARGIN = 1.5
_LEAST_SPARE_MINUTES = 15
_LEAST_SPARE_CORES = 6


def _need_a_full_run(seen: Evidence, asked: bool) -> None:
    """A job that failed, or is still running, may need more than it has shown."""
    job, minutes = seen.summary.job, seen.limits.request_minutes
    if job.whole_nodes_only:
        raise NotChecked(WHOLE_NODES)
    if not asked:
        raise NotApplicable("no scheduler granted it")
    if not seen.whole:
        raise NotApplicable("this report covers a part of the job")
    if job.ending != "completed":
        raise NotChecked("the job did not complete")
    if job.run_seconds < 60 * minutes:
        raise NotChecked(f"the job ran for under {minutes:g} minutes")


def memory_request(seen: Evidence) -> Found | None:
    usages = [node.usage for node in seen.nodes]
    granted = min(usage.memory_allocated_bytes or 0 for usage in usages)
    _need_a_full_run(seen, granted > 0)
    if "memory-growth" in seen.found or "memory-limit" in seen.found:
        raise NotApplicable("another finding is about its memory")
    if seen.summary.uncounted_memory:
        raise NotChecked("part of the job's memory could not be counted")
    peaks = [usage.memory_bytes.max for usage in usages if usage.memory_bytes]
    heard = sum(node.memory_heard_seconds for node in seen.nodes)
    if len(peaks) < len(usages) or heard < 0.5 * sum(usage.seconds for usage in usages):
        raise NotChecked("the job's memory was not always measured")
    enough = max(math.ceil(_MEMORY_MARGIN * max(peaks) / GIB), 1)
    if 100 * max(peaks) >= seen.limits.memory_request_percent * granted or granted < (enough + 1) * GIB:
        return None
    figures: dict[str, object] = {"peak": max(peaks), "granted": granted}
    return Found(["memory-request"], figures, "info", seen.nodes, request=Request("memory", enough))


def time_request(seen: Evidence) -> Found | None:
    job = seen.summary.job
    limit = job.time_limit_seconds or 0
    _need_a_full_run(seen, limit > 0)
    enough = 5 * math.ceil(_TIME_MARGIN * job.run_seconds / 300)
    if (
        100 * job.run_seconds >= seen.limits.time_request_percent * limit
        or limit / 60 - enough < _LEAST_SPARE_MINUTES
    ):
        return None
    figures: dict[str, object] = {"seconds": job.run_seconds, "limit": limit}
    return Found(["time-request"], figures, "info", seen.nodes, request=Request("minutes", enough))


def cpu_request(seen: Evidence) -> Found | None:
    seen.our_gpus()
    _need_a_full_run(seen, all(node.cores > 0 for node in seen.nodes))
    if seen.found & {"starved-gpu", "bad-binding", "cpu-contention"}:
        raise NotApplicable("the job should first use the cores that it has")
    need_all_cpu_time(seen)
    busiest = max(seen.steady_nodes(), key=lambda node: node.high_cpu if node.high_cpu >= 0 else -1)
    if not 100 * busiest.high_cpu < seen.limits.cpu_request_percent * busiest.cores:
        return None
    # Each GPU's host thread takes a core, and its helpers another.
    enough = max(math.ceil(_CORES_MARGIN * busiest.high_cpu), 2 * sum(gpu.ours for gpu in busiest.gpus))
    if busiest.cores - enough < _LEAST_SPARE_CORES:
        return None
    return Found(
        ["cpu-request"],
        {"allocated": busiest.cores, "cores": busiest.high_cpu},
        "info",
        seen.nodes,
        core_seconds=sum(max(node.cores - enough, 0) * node.usage.seconds for node in seen.nodes),
        request=cores_request(busiest, enough),
    )
