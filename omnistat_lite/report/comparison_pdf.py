"""Runs side by side as a PDF."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from omnistat_lite.analysis.overlay import overlay
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.report.comparison import TITLE, compared, lettered
from omnistat_lite.report.content import Content
from omnistat_lite.report.pdf import Progress, write_document
from omnistat_lite.report.plots import without_flat_plots


def write_comparison_pdf(
    summaries: Sequence[Summary], timelines: Sequence[Timeline], path: Path, progress: Progress | None = None
) -> None:
    names = [f"{letter}: job {each.job.id}" for letter, each in lettered(summaries).items()]
    content = Content(TITLE, "  ·  ".join(names), sections=compared(*summaries))
    plots, left_out = without_flat_plots(overlay(dict(zip(names, timelines))))
    write_document(content, plots, left_out, path, progress)
