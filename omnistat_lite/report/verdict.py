"""The sentences that open a report: how the job ended, whether it was efficient, and what was checked."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, JobFacts, Summary
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.found import few

HEALTHY = "Nothing to change: this job looks healthy."
NOTHING_FOUND = "Nothing to change was found."
_TOO_SHORT = "This job is too short to judge: it has too few samples."
TOO_SHORT = f"{_TOO_SHORT} A shorter --interval gives more."
_CAUSES = {
    "cancelled": "it was cancelled",
    "time-limit": "it reached its time limit",
    "preempted": "it was preempted",
    "out-of-memory": "it ran out of memory",
}


@dataclass
class Verdict:
    """The opening sentences of a report."""

    ending: str
    alarming: bool  # the ending must be read before any figure
    efficiency: str
    checked: str
    not_checked: str

    @classmethod
    def of(cls, summary: Summary) -> Verdict:
        alert, job = _alert(summary.job), summary.job
        code = "" if job.exit_code is None else ", with exit code 0"
        calm = (
            f"This covers {{}} of a job that finished{code}."
            if job.narrowed
            else f"This job finished after {{}}{code}."
        )
        ending = alert or calm.format(show(job.seconds, "seconds"))
        if lost := summary.coverage.lost_on:
            alert = ending = (
                f"This report is not whole: the central server has lost samples of {few(lost)}, so its "
                f"figures may be too low. {ending}"
            )
        return cls(ending, bool(alert), _efficiency(summary), *_checks(summary))


def _alert(job: JobFacts) -> str | None:
    cause = f" ({_CAUSES[job.ending]})" if job.ending in _CAUSES else ""
    if job.ending == "node-failure":
        return f"This job was ended because {few(job.failed_nodes) or 'one of its nodes'} failed."
    if job.cause and job.cause.kind != job.ending:
        how = f"ended with exit code {job.exit_code}" if job.exit_code else "did not complete"
        return f"This job {how}{cause}: {job.cause}."
    if job.state == "running":
        return "This job is still running. The figures cover it up to the latest sample."
    if job.state == "interrupted":
        why = f": {job.interruption.rstrip('.')}" if job.interruption else ""
        return f"This job was interrupted{why}{cause}. The figures cover it up to the last sample."
    if job.state == "unknown" and job.ending == "unknown":
        return "How this job ended is not known. The figures cover it up to the last sample."
    if job.whole_nodes_only:
        return "Omnistat recorded this job. The figures are those of whole nodes, whoever used them."
    if job.exit_code:
        return f"This job ended with exit code {job.exit_code}{cause}."
    return None if job.ending in ("completed", None) else f"This job did not complete{cause}."


def _efficiency(summary: Summary) -> str:
    faults = [f for f in summary.findings if f.severity != "info" and f.about_efficiency]
    if faults:
        # Findings may overlap, so their waste is not added up.
        wasted, allocated = max(f.wasted_gpu_hours or 0 for f in faults), summary.totals.gpu_hours_held
        if allocated and wasted >= 0.05 * allocated:
            share = show(min(100 * wasted / allocated, 100), "percent")
            return f"It was not efficient: at least {share} of its GPU time was wasted."
        return "It could do better."
    if not summary.judged:
        reason = summary.why_not_judged
        if reason == TOO_FEW_SAMPLES:  # a job that failed needs a mend, and not more samples
            return TOO_SHORT if summary.job.ending in (None, "completed") else _TOO_SHORT
        return f"This job's efficiency is not judged: {reason}."
    if summary.findings:
        return "No serious waste was found."
    ended_well = summary.job.ending == "completed" and not summary.job.narrowed
    return (
        HEALTHY if ended_well and not any(check.leaves_doubt for check in summary.checks) else NOTHING_FOUND
    )


def _checks(summary: Summary) -> tuple[str, str]:
    """A topic counts as checked only if all its rules ran."""
    checks = [check for check in summary.checks if check.applies]
    unchecked = {check.topic: check.reason for check in reversed(checks) if check.result == "skipped"}
    topics = dict.fromkeys(check.topic for check in checks)
    by_reason = defaultdict(list)
    for topic in filter(unchecked.__contains__, topics):
        by_reason[unchecked[topic]].append(topic)
    done = ", ".join(topic for topic in topics if topic not in unchecked)
    left = "; ".join(f"{', '.join(some)} ({reason})" for reason, some in by_reason.items())
    return done and f"Checked: {done}.", left and f"Not checked: {left}."
