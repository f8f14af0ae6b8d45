"""A comparison as a PDF, as pictures and as a web page."""

from __future__ import annotations

from pathlib import Path

from omnistat_lite.analysis.overlay import overlay
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.report import png
from omnistat_lite.report.comparison import Comparison
from omnistat_lite.report.document import ROOM
from omnistat_lite.report.files import replacing
from omnistat_lite.report.html.page import write_page
from omnistat_lite.report.pdf import Progress, write_document
from omnistat_lite.report.plots import without_flat_plots
from omnistat_lite.report.scaling_plot import EFFICIENCY, KINDS, SPEEDUP, scaling_plot

_DESCRIPTIONS = {
    SPEEDUP: "The speed-up at each size, beside the ideal. The table below has its values.",
    EFFICIENCY: "The parallel efficiency at each size. The table below has its values.",
}


def _over_time(comparison: Comparison) -> Timeline:
    timelines = dict(zip(comparison.names, (timeline for _, timeline in comparison.reviews)))
    return overlay(timelines) if timelines else Timeline(0, [])


def write_pdf(comparison: Comparison, path: Path, progress: Progress | None = None) -> None:
    lead = scaling_plot(comparison.study, "pdf", ROOM) if comparison.study else None
    write_document(comparison.content(), *without_flat_plots(_over_time(comparison)), path, progress, lead)


def write_pngs(comparison: Comparison, folder: Path) -> None:
    png.write_pictures(comparison.content(), _over_time(comparison), folder)
    if comparison.study:
        with replacing(folder / "scaling.png") as file:
            file.write(scaling_plot(comparison.study, "png", ROOM))


def write_html(comparison: Comparison, path: Path) -> None:
    study = comparison.study
    pictures = (
        {_DESCRIPTIONS[kind]: scaling_plot(study, "svg", ROOM / 2, (kind,)) for kind in KINDS}
        if study
        else {}
    )
    write_page(comparison.content(), Timeline(0, []), path, pictures=pictures)
