"""The report as pictures: the summary, and one for each panel."""

from __future__ import annotations

from pathlib import Path

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.errors import OmnistatError
from omnistat_lite.report.content import Content, compose
from omnistat_lite.report.pdf import Progress, write_summary_picture
from omnistat_lite.report.pictures import write_picture
from omnistat_lite.report.plots import with_peaks_explained


def write_pngs(
    summary: Summary, timeline: Timeline, folder: Path, progress: Progress | None = None
) -> list[Path]:
    return write_pictures(compose(summary), with_peaks_explained(summary, timeline), folder, progress)


def write_pictures(
    content: Content, timeline: Timeline, folder: Path, progress: Progress | None = None
) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OmnistatError(f"cannot make the folder {folder}: {error.strerror}") from error
    paths = [folder / f"{name}.png" for name in ("summary", *(panel.key for panel in timeline.panels))]
    advance = progress or (lambda done, total: None)
    write_summary_picture(content, paths[0])
    advance(1, len(paths))
    for i, panel in enumerate(timeline.panels, 1):
        write_picture(panel, timeline, f"{content.title}. Time runs from the job's start.", paths[i])
        advance(i + 1, len(paths))
    return paths
