"""What to change: evidence from a job's samples, the rules that judge it, and the words for the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from omnistat_lite.analysis.summarize import summarize
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings.evidence import Evidence, NodeEvidence
from omnistat_lite.findings.gathering import gather, share_pauses
from omnistat_lite.findings.life import Life
from omnistat_lite.findings.verdict import judge
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.logs.record import Record
from omnistat_lite.store.reader import SampleReader


def examine(
    reader: SampleReader,
    jobs: Sequence[Job],
    limits: Thresholds,
    *,
    profiles: ProfileReader | None = None,
    output: Record | None = None,
    step_spellings: set[str] | None = None,
    phase: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    earlier_seconds: float = 0,
    lost_on: Sequence[str] = (),
    is_drawn: bool = True,
) -> tuple[Evidence, Timeline]:
    """The evidence on a job's attempts. Its summary has the findings and checks."""
    nodes: list[NodeEvidence] = []
    life = Life()
    summary, timeline = summarize(
        reader,
        jobs,
        profiles=profiles,
        output=output,
        step_spellings=step_spellings,
        phase=phase,
        on_node=lambda result: nodes.append(gather(result, jobs[-1], limits, life)),
        progress=progress,
        is_drawn=is_drawn,
    )
    summary.coverage.lost_on = list(lost_on)
    life.add_marks(reader, jobs[-1].id)
    seen = Evidence(
        summary, limits, nodes, life, not step_spellings and phase is None, earlier_seconds, timeline
    )
    share_pauses(seen)
    judge(seen)
    return seen, timeline


def review(
    reader: SampleReader, jobs: Sequence[Job], limits: Thresholds, **options: Any
) -> tuple[Summary, Timeline]:
    """The summary of a job's attempts, with its findings and checks. The options are those of `examine`."""
    seen, timeline = examine(reader, jobs, limits, **options)
    return seen.summary, timeline
