"""The section that opens the report: what to change."""

from __future__ import annotations

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.report.tables import Section

HEALTHY = "Nothing to change: this job looks healthy."
TOO_SHORT = "This job is too short to judge: it has too few samples. A shorter --interval gives more."


def findings(summary: Summary) -> Section:
    section = Section("Findings")
    for found in summary.findings:
        section.strong_lines.add(len(section.lines))
        section.lines += [f"{found.severity.capitalize()}, {found.rule}: {found.message}", found.advice]
    if not summary.judged:
        section.lines.append(TOO_SHORT)
    elif not summary.findings:
        section.lines.append(HEALTHY)
    return section
