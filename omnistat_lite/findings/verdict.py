"""Runs every rule, and keeps what each found, passed or could not check."""

from __future__ import annotations

from omnistat_lite.analysis.finding import Check, Finding
from omnistat_lite.analysis.summary import SEVERITIES
from omnistat_lite.findings.citing import cite_lines
from omnistat_lite.findings.evidence import Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.rules import RULES
from omnistat_lite.findings.wording import word

_MAIN_RULES = ("low-gpu-use", "low-cpu-use")  # without the one that applies, a job is not judged
_ENDINGS = ("job-failed", "time-limit")


def judge(seen: Evidence) -> None:
    """Fills in the summary's findings, checks and verdict."""
    summary = seen.summary
    for rule in RULES:
        try:
            found = rule.check(seen)
        except NotChecked as skipped:
            applies = not isinstance(skipped, NotApplicable)
            summary.checks.append(Check(rule.name, "skipped", str(skipped), rule.topic, applies))
            continue
        summary.checks.append(Check(rule.name, "found" if found else "passed", None, rule.topic))
        if found:
            if rule.cites:
                cite_lines(found, rule.cites)
            summary.findings.append(word(rule.name, found, seen))
            seen.found.add(rule.name)
            seen.explained.update(found.explains)
    endings = (*_ENDINGS, "memory-limit") if summary.job.ending == "out-of-memory" else _ENDINGS
    summary.findings.sort(key=lambda finding: (finding.rule not in endings, *_rank(finding)))
    summary.why_not_judged = _why_not_judged([check for check in summary.checks if check.applies])
    summary.judged = summary.why_not_judged is None


def _rank(found: Finding) -> tuple[int, float, float]:
    return SEVERITIES.index(found.severity), -(found.wasted_gpu_hours or 0), -(found.wasted_core_hours or 0)


def _why_not_judged(checks: list[Check]) -> str | None:
    skipped = [check for check in checks if check.result == "skipped"]
    mostly = "most rules could not be checked" if 2 * len(skipped) > len(checks) else None
    return next((check.reason for check in skipped if check.rule in _MAIN_RULES), mostly)
