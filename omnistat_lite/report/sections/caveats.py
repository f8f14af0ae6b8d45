"""The sections on how far the figures can be trusted."""

from __future__ import annotations

from collections import Counter, defaultdict

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import counted, show
from omnistat_lite.report.sections.words import first_few, some
from omnistat_lite.report.tables import Section

METHODS = {
    "processes": "by adding up its processes",
    "cgroup": "from its control group (cgroup)",
    "both": "from its cgroup and its processes",
}


def notes(summary: Summary) -> Section | None:
    return Section("Notes", lines=list(summary.notes)) if summary.notes else None


def unavailable(summary: Summary) -> Section | None:
    nodes = defaultdict(list)
    for missing in summary.unavailable:
        nodes[missing.source, missing.reason].append(missing.node)
    lines = [f"{source} on {some(names)}: {reason}" for (source, reason), names in nodes.items()]
    return Section("Not available", lines=first_few(lines)) if lines else None


def coverage(summary: Summary) -> Section:
    stored, expected = summary.coverage.stored_samples, summary.coverage.expected_samples
    gaps = sorted(summary.coverage.gaps, key=lambda gap: gap.start - gap.end)
    order = ", longest first" if len(gaps) > 1 else ""
    verdict = f"{counted(len(gaps), 'gap')}{order}:" if gaps else "no gaps."
    if summary.coverage.lost_on and not gaps:
        verdict = "the central server has lost some of their values."
    lines = [
        f"{gap.node}: {show((gap.end - gap.start).total_seconds(), 'seconds')} missing, from"
        f" {show(max(0, (gap.start - summary.job.start).total_seconds()), 'seconds')} into the job"
        f" ({gap.reason})"
        for gap in gaps
    ]
    first = f"{counted(stored, 'sample')} stored of {expected:,} expected; {verdict}"
    return Section("Coverage", lines=[first, *first_few(lines)])


def measurement(summary: Summary) -> Section | None:
    methods = Counter(node.method for node in summary.nodes if node.method)
    ways = [
        METHODS.get(method, f"by {method}") + (f" on {counted(count, 'node')}" if len(methods) > 1 else "")
        for method, count in methods.items()
    ]
    lines = [f"The job's usage was measured {' and '.join(ways)}."] if ways else []
    if summary.overhead:
        lines.append(
            f"omnistat-lite itself used {show(summary.overhead.cpu_seconds, 'seconds')} of CPU and up to"
            f" {show(summary.overhead.max_memory_bytes, 'bytes')} a node, not counted as the job's."
        )
    return Section("How this was measured", lines=lines) if lines else None
