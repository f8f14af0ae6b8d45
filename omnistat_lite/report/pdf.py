"""The report as a PDF, and its summary as one picture."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path

import pypdfium2

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.report.content import Content, compose
from omnistat_lite.report.document import ENDLESS, LEFT, ROOM, Document
from omnistat_lite.report.files import replacing
from omnistat_lite.report.pictures import DPI, Row, as_pdf, chart_rows, row_height
from omnistat_lite.report.plots import telling_plots

Progress = Callable[[int, int], None]  # done so far, and of how many


def write_pdf(summary: Summary, timeline: Timeline, path: Path, progress: Progress | None = None) -> None:
    write_document(compose(summary), *telling_plots(summary, timeline), path, progress)


def write_document(
    content: Content,
    timeline: Timeline,
    left_out: str,
    path: Path,
    progress: Progress | None,
    lead: bytes | None = None,
) -> None:
    """Writes the pages with room left for the plots, over which PDFium lays a figure for each page.

    `lead` is a PDF whose one page goes to the top of the first.
    """
    advance = progress or (lambda done, total: None)
    document, rows = Document(content), chart_rows(timeline, ROOM)
    picture = pypdfium2.PdfDocument(lead) if lead else None
    picture_top = document.add_summary(picture[0].get_height() if picture else 0)
    places = document.leave_room_for_plots(list(map(row_height, rows)), left_out)
    by_page: dict[int, list[Row]] = {}
    tops: dict[int, float] = {}
    for row, (index, top) in zip(rows, places):
        by_page.setdefault(index, []).append(row)
        tops.setdefault(index, top)
    pages, steps = pypdfium2.PdfDocument(bytes(document.output())), len(by_page) + 1
    advance(1, steps)
    if by_page:
        drawn = as_pdf(timeline, by_page.values(), ROOM, lambda done: advance(done + 1, steps))
        figures = pypdfium2.PdfDocument(drawn)
        for number, (index, top) in enumerate(tops.items()):
            _lay(figures, number, pages, index, top)
    if picture:
        _lay(picture, 0, pages, 0, picture_top)
    with replacing(path) as file:
        pages.save(whole := io.BytesIO())
        file.write(whole.getvalue())


def _lay(
    figures: pypdfium2.PdfDocument, number: int, pages: pypdfium2.PdfDocument, index: int, top: float
) -> None:
    page, figure = pages[index], figures.page_as_xobject(number, pages).as_pageobject()
    figure.transform(
        pypdfium2.PdfMatrix().translate(LEFT, page.get_height() - top - figures[number].get_height())
    )
    page.insert_obj(figure)
    page.gen_content()


def write_summary_picture(content: Content, path: Path) -> None:
    document = Document(content, ENDLESS)
    document.add_summary()
    blank = ENDLESS - document.y - 20
    page = pypdfium2.PdfDocument(bytes(document.output()))[0]
    with replacing(path) as file:
        page.render(scale=DPI / 72, crop=(0, max(blank, 0), 0, 0)).to_pil().save(file, "png")
