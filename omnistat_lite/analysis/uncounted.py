"""Finds the nodes on which the job's CPU time is only a lower bound."""

from __future__ import annotations

from collections import Counter

from omnistat_lite.analysis.summary import Summary

# The sources that a collector calls unavailable once it has seen that it loses CPU time.
UNWAITED_CHILDREN = "job-cpu"
BRIEF_STEPS = "step-cpu"

_HIDDEN_SECONDS = 10  # the longest pause between two scans, and so the most that one seen step can hide
_NOTICEABLE_SHARE = 0.05


def nodes_short_of_cpu_time(summary: Summary) -> set[str]:
    """Return the nodes that lost enough CPU time to show. A few brief steps of a long job lose too little."""
    told = {(each.node, each.source) for each in summary.unavailable}
    steps = Counter(node for step in summary.steps for node in step.nodes)
    short = {node for node, source in told if source == UNWAITED_CHILDREN}
    for usage in summary.nodes:
        cores = max(usage.cpu_cores.max if usage.cpu_cores else 1, 1)
        hidden = max(steps[usage.node], 1) * _HIDDEN_SECONDS * cores
        if (usage.node, BRIEF_STEPS) in told and hidden >= _NOTICEABLE_SHARE * (usage.cpu_seconds or 0):
            short.add(usage.node)
    return short
