"""The sections on a job's attempts and steps."""

from __future__ import annotations

from omnistat_lite.analysis.summary import AttemptFacts, Summary
from omnistat_lite.analysis.units import Quantity, moment
from omnistat_lite.report.sections.words import some
from omnistat_lite.report.tables import Row, Section, Table

MOST_ROWS = 10


def attempts(summary: Summary) -> Section | None:
    if len(summary.attempts) < 2:
        return None
    headings = [("", word) for word in ("Attempt", "Started", "Duration", "Nodes", "Outcome")]
    rows = [
        Row(
            [
                str(each.attempt),
                moment(each.start),
                Quantity(each.seconds, "seconds"),
                Quantity(len(each.nodes), "count"),
                _outcome(each),
            ]
        )
        for each in summary.attempts[-MOST_ROWS:]
    ]
    line = (
        f"The report adds up all {len(summary.attempts)}, without the time between them. --attempt picks one."
    )
    return Section("Attempts", Table(headings, rows), [line])


def _outcome(attempt: AttemptFacts) -> str:
    if attempt.failed_nodes:
        return f"{some(attempt.failed_nodes)} failed"
    return (
        f"exit code {attempt.exit_code}"
        if attempt.exit_code and attempt.state == "finished"
        else attempt.state
    )


def steps(summary: Summary) -> Section | None:
    if not summary.steps:
        return None
    longest = sorted(
        sorted(summary.steps, key=lambda step: -step.seconds)[:MOST_ROWS], key=lambda step: step.start
    )
    headings = [("", "Step"), ("Started", "after"), ("", "Duration"), ("", "Nodes"), ("CPU", "time")]
    several = len(summary.attempts) > 1
    starts = {each.attempt: each.start for each in summary.attempts}
    rows = [
        Row(
            [
                f"{step.id} {step.name}" + (f" (attempt {step.attempt})" if several else ""),
                Quantity(
                    (step.start - starts.get(step.attempt, summary.job.start)).total_seconds(), "seconds"
                ),
                Quantity(step.seconds, "seconds"),
                Quantity(len(step.nodes), "count"),
                Quantity(step.cpu_seconds, "seconds"),
            ]
        )
        for step in longest
    ]
    lines = (
        [f"These are the longest of {len(summary.steps):,}. --json lists every one."]
        if len(longest) < len(summary.steps)
        else []
    )
    return Section("Steps", Table(headings, rows), lines)
