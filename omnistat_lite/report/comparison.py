"""A comparison of any number of runs, as the content that every format draws, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from rich.text import Text

from omnistat_lite.analysis.changes import Changes, LineChange, changes
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.publishing import published
from omnistat_lite.analysis.scaling import Study, study
from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.analysis.units import Quantity
from omnistat_lite.journal.profile import Frame
from omnistat_lite.report import scaling
from omnistat_lite.report.content import Content
from omnistat_lite.report.listing import FORMAT, job_json
from omnistat_lite.report.run_table import run_section
from omnistat_lite.report.sections.words import first_few, some
from omnistat_lite.report.side_by_side import PROGRESS, change, compared, lettered
from omnistat_lite.report.tables import Row, Section, Table
from omnistat_lite.report.terminal import LOG_WIDTH, Terminal
from omnistat_lite.report.text import print_sections

MOST_ABREAST = 3  # runs that get a column each. Beyond that, each gets a row


@dataclass
class Comparison:
    """Some runs, and what follows from setting them against each other."""

    runs: Sequence[ListedJob]
    reviews: Sequence[tuple[Summary, Timeline]]  # of each run, where they stand abreast
    study: Study | None
    left_out: dict[str, str]  # of the study, each with the reason
    changes: Changes | None  # between two

    @classmethod
    def of(
        cls,
        runs: Sequence[ListedJob],
        reviews: Sequence[tuple[Summary, Timeline]],
        weak: bool = False,
        merit: str | None = None,
    ) -> Comparison:
        changed = changes(reviews[0][0], reviews[1][0]) if len(reviews) == 2 else None
        return cls(runs, reviews, *study(runs, weak, merit), changed)

    @property
    def names(self) -> list[str]:
        """Those of the runs that stand abreast."""
        summaries = lettered([summary for summary, _ in self.reviews])
        return [f"{letter}: job {run.id}" for letter, run in zip(summaries, self.runs)]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "runs": [job_json(run) for run in self.runs],
            "scaling": published(self.study.runs) if self.study else [],
            "study": published(self.study),
            "left_out": [{"job": job, "reason": reason} for job, reason in self.left_out.items()],
            "changes": published(self.changes),
        }

    def content(self) -> Content:
        count = len(self.runs)
        name = "  ·  ".join(self.names) or some(run.title for run in self.runs if run.title)
        content = Content(f"{'Two' if count == 2 else f'{count:,}'} runs compared", name)
        if self.study:
            content.lead = scaling.verdict(self.study)
            content.sections.append(scaling.section(self.study))
        sizes = {(run.figures.nodes, run.figures.cores, run.figures.gpus) for run in self.runs}
        if self.left_out and (self.study or len(sizes) > 1):
            lines = [f"Job {job}: {reason}." for job, reason in self.left_out.items()]
            content.sections.append(Section("Left out of the scaling", lines=first_few(lines, "--json")))
        if self.reviews:
            described, whole, *others = compared(*(summary for summary, _ in self.reviews))
            if self.study:  # which has a speed-up of its own
                others = [each for each in others if each.title != PROGRESS]
            content.sections += [described, whole, *_changed(self.changes), *others]
        else:
            content.sections.append(run_section("Runs", "Job", self.runs, LOG_WIDTH))
        return content


def _changed(found: Changes | None) -> Iterator[Section]:
    if not found:
        return
    findings = {
        "Went away": found.findings_gone,
        "New in B": found.findings_new,
        "Found in one run, but not checked in the other": found.findings_unchecked,
    }
    if lines := [f"{words}: {', '.join(rules)}." for words, rules in findings.items() if rules]:
        yield Section("Findings", lines=lines)
    if found.lines:
        table = Table([("", "Line"), ("", "A"), ("", "B"), ("", "Change")], list(map(_line_row, found.lines)))
        yield Section("Lines whose time changed most", table, ["Each has its share of the run's duration."])


def _line_row(line: LineChange) -> Row:
    times = [Quantity(each, "seconds") for each in (line.before_seconds, line.after_seconds)]
    return Row(
        [frame_text(Frame(line.function or "", line.file or "", line.line or 0)), *times, change(*times)]
    )


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    out, content = Terminal(file), comparison.content()
    out.paragraph(content.title, "bold")
    out.line(Text("=" * LOG_WIDTH, "dim"))
    for sentence in content.lead:
        out.paragraph(sentence)
    print_sections(out, content.sections)
