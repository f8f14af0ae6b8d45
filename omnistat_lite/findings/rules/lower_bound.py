"""Keeps the rules from advising on CPU time that is known to be short."""

from __future__ import annotations

from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.findings.evidence import Evidence, NotChecked


def need_all_cpu_time(seen: Evidence) -> None:
    if nodes_short_of_cpu_time(seen.summary):
        raise NotChecked("part of the job's CPU time could not be counted")
