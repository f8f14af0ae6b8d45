"""The section that opens the report: what to change."""

from __future__ import annotations

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.report.tables import Section

HEALTHY = "Nothing to change: this job looks healthy."
TOO_SHORT = "This job is too short to judge: it has too few samples. A shorter --interval gives more."
GPUS_ONLY = "Only the GPUs can be judged: Omnistat does not record a job's own CPU, memory or requests."


def findings(summary: Summary) -> Section:
    section = Section("Findings")
    for found in summary.findings:
        section.strong_lines.add(len(section.lines))
        section.lines += [f"{found.severity.capitalize()}, {found.rule}: {found.message}", found.advice]
    if summary.job.whole_nodes_only:
        if summary.judged and not summary.findings:
            section.lines.append("Nothing to change in the use of the GPUs.")
        section.lines.append(GPUS_ONLY + " It has too little on the job's GPUs, too." * (not summary.judged))
    elif not summary.judged:
        section.lines.append(TOO_SHORT)
    elif not summary.findings:
        section.lines.append(HEALTHY)
    return section
