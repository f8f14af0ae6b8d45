"""Charts laid out on matplotlib's figures, and saved as one picture or as the plots of a PDF's pages."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from omnistat_lite.analysis.timeline import Panel, Timeline
from omnistat_lite.report import fonts
from omnistat_lite.report.chart import SMALL, TITLE, Chart, peers_of
from omnistat_lite.report.files import replacing
from omnistat_lite.report.quiet_import import quiet_import
from omnistat_lite.report.style import MUTED, RULE

with quiet_import():
    import matplotlib
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

Row = Sequence[Chart]

DPI = 200
_PICTURE_WIDTH = 595  # points
_LABELS = 120  # points beside a wide chart, for its ticks' labels and a heat map's scale
_MOST_ABREAST = 4  # series
_STYLE = {
    "text.parse_math": False,  # users' names and queries may hold dollar signs
    "text.hinting": "no_hinting",
    "text.color": SMALL.colour,
    "font.size": SMALL.size,
    "savefig.dpi": DPI,
    "axes.titlesize": TITLE.size,
    "axes.titlecolor": TITLE.colour,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.4,
    "xtick.color": MUTED,
    "xtick.major.width": 0.5,
    "xtick.major.size": 2.5,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
    "lines.linewidth": 1,
    "lines.markersize": 5,
    "lines.solid_capstyle": "butt",
    "patch.linewidth": 0.5,  # a band's edge keeps a peak that is one bucket wide in sight
    "legend.loc": "upper left",
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.2,
    "legend.columnspacing": 1.1,
    "legend.labelspacing": 0.3,
}


def chart_rows(timeline: Timeline, width: float) -> list[Row]:
    """The charts of a page that is `width` points wide. Those of a small job stand two abreast."""
    if any(len(peers_of(panel, timeline)) > _MOST_ABREAST for panel in timeline.panels):
        return [[Chart(panel, timeline, width - _LABELS, 72)] for panel in timeline.panels]
    charts = [Chart(panel, timeline, (width - _LABELS) / 2, 60) for panel in timeline.panels]
    return [charts[first : first + 2] for first in range(0, len(charts), 2)]


def row_height(row: Row) -> float:
    return max(chart.height for chart in row)


def as_pdf(
    timeline: Timeline, pages: Iterable[Sequence[Row]], width: float, advance: Callable[[int], None]
) -> bytes:
    """A PDF whose pages hold nothing but these rows of the timeline's charts."""
    file = io.BytesIO()
    with own_settings(_names_in(timeline)), PdfPages(file) as pdf:
        for done, rows in enumerate(pages, 1):
            pdf.savefig(_figure(rows, width), facecolor="none")
            advance(done)
    return file.getvalue()


def write_picture(panel: Panel, timeline: Timeline, caption: str, path: Path) -> None:
    """Writes the chart of one panel, in the format that the file's extension names."""
    with own_settings(_names_in(timeline) + caption):
        chart = Chart(panel, timeline, _PICTURE_WIDTH - _LABELS, 150)
        figure = _figure([[chart]], _PICTURE_WIDTH, caption)
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def _figure(rows: Sequence[Row], width: float, caption: str = "") -> Figure:
    figure = Figure((width / 72, sum(map(row_height, rows)) / 72))
    heights = [height for row in rows for height in row[0].axes_heights]
    grid = figure.add_gridspec(len(heights), max(map(len, rows)), height_ratios=heights)
    top = 0
    for row in rows:
        bottom = top + len(row[0].axes_heights)
        for column, chart in enumerate(row):
            chart.draw(*(figure.add_subplot(grid[level, column]) for level in range(top, bottom)))
        top = bottom
    if caption:
        figure.supxlabel(fonts.drawable(SMALL.shorten(caption, width - 20)), size=SMALL.size)
    # A figure that has an engine of its own is drawn twice when it is saved.
    ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08, hspace=0).execute(figure)
    return figure


def _names_in(timeline: Timeline) -> str:
    names = [name for panel in timeline.panels for name in (panel.title, *panel.columns)]
    return "".join([*names, *(name for _, _, name in timeline.phases)])


def own_settings(text: str) -> AbstractContextManager[None]:
    """Our style in place of the user's matplotlibrc, with fonts for all the text that the plots may show."""
    settings: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    settings.update(_STYLE)
    families = fonts.families(text)
    # TrueType (42) reads best on a screen, but only outlines (3) can embed whatever font a machine has.
    settings.update({"font.family": families, "pdf.fonttype": 42 if len(families) == 1 else 3})
    return matplotlib.rc_context(settings)
