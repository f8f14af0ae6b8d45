"""The report as a PDF."""

from __future__ import annotations

from pathlib import Path

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.report.content import compose
from omnistat_lite.report.drawing.chart import charts
from omnistat_lite.report.drawing.output import Progress, save_pages
from omnistat_lite.report.drawing.pages import Pages
from omnistat_lite.report.drawing.style import own_settings


def write_pdf(summary: Summary, timeline: Timeline, path: Path, progress: Progress | None = None) -> None:
    content = compose(summary)
    with own_settings():
        pages = Pages()
        pages.add_summary(content)
        pages.add_charts(charts(timeline))
        pages.add_footers(content)
        save_pages(pages.sheets, content.title, path, progress)
