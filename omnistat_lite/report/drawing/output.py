"""Turn sheets into files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from matplotlib.backends.backend_pdf import PdfPages

from omnistat_lite.errors import printable
from omnistat_lite.report.drawing.chart import SMALL, Chart
from omnistat_lite.report.drawing.sheet import DPI, LEFT, RIGHT, Sheet
from omnistat_lite.report.files import replacing

Progress = Callable[[int, int], None]  # done so far, and of how many


def save_pages(sheets: list[Sheet], title: str, path: Path, progress: Progress | None) -> None:
    metadata = {"Title": printable(title), "Creator": "omnistat-lite"}
    with replacing(path) as file, PdfPages(file, metadata=metadata) as pdf:
        for done, sheet in enumerate(sheets, 1):
            pdf.savefig(sheet.figure, dpi=DPI)
            if progress:
                progress(done, len(sheets))


def save_picture(sheet: Sheet, height: float, path: Path) -> None:
    """The top of `sheet`, in the format that the path's extension names."""
    sheet.cut(height)
    with replacing(path) as file:
        sheet.figure.savefig(file, format=path.suffix[1:].lower(), dpi=DPI)


def save_chart(chart: Chart, caption: str, path: Path) -> None:
    sheet = Sheet()
    chart.draw(sheet, 18)
    sheet.text(LEFT, chart.height + 20, SMALL.shorten(caption, RIGHT - LEFT), SMALL)
    save_picture(sheet, chart.height + 34, path)
