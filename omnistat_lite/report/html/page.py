"""The web page: one file that holds the report's words, figures, styles and scripts."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.errors import printable
from omnistat_lite.report import style
from omnistat_lite.report.content import MARKS, Content, compose
from omnistat_lite.report.files import replacing
from omnistat_lite.report.html.flame import flame_boxes
from omnistat_lite.report.html.packing import EXACT, Detail, pack_within, squeeze
from omnistat_lite.report.html.plots import Plots
from omnistat_lite.report.plots import telling_plots

MOST_BYTES = 4_950_000

_HERE = Path(__file__).parent
_SCRIPTS = ("units", "series", "view", "time", "chart", "pointing", "explore", "flame", "tables")


def write_html(summary: Summary, timeline: Timeline, path: Path) -> None:
    timeline, left_out = telling_plots(summary, timeline)
    write_page(
        compose(summary), timeline, path, left_out, _links(summary, timeline) if timeline.panels else {}
    )


def write_page(
    content: Content,
    timeline: Timeline,
    path: Path,
    left_out: str = "",
    links: Mapping[str, str] = {},
    pictures: Mapping[str, bytes] = {},
) -> None:
    """`links` has the address of each name's plots, and `pictures` has SVG by its description."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    plots, boxes = Plots(timeline), flame_boxes(timeline.flame)
    scripts = (
        [_HERE / f"{name}.js" for name in _SCRIPTS] if timeline.panels or boxes or not content.verdict else []
    )
    parts = {
        "flame": boxes and squeeze(json.dumps(boxes).encode()),
        "content": content,
        "pictures": {words: base64.b64encode(svg).decode() for words, svg in pictures.items()},
        "left_out": left_out,
        "has_plots": bool(timeline.panels),
        "links": links,
        "marks": MARKS,
        "style": style,
        "scripts": [Markup(script.read_text(encoding="utf-8")) for script in scripts],
        "description": squeeze(json.dumps(plots.description()).encode()),
    }

    def page(detail: Detail, packed: list[str]) -> bytes:
        loss = _what_is_lost(detail, timeline)
        return (
            templates.get_template("page.html")
            .render(parts, detail=detail, packed=packed, loss=loss)
            .encode()
        )

    room = MOST_BYTES - len(page(EXACT, []))
    whole = page(*pack_within(plots.series, room))
    with replacing(path) as file:
        file.write(whole)


def _links(summary: Summary, timeline: Timeline) -> dict[str, str]:
    """Give each name that a table may have the address of its plots. view.js reads those."""
    views: dict[str, dict[str, str]] = {}
    for start, end, name in timeline.phases:  # from its first round to its last
        views.setdefault(name, {"from": f"{start:.3f}"})["to"] = f"{end:.3f}"
    views |= {node.node: {"node": printable(node.node)} for node in summary.nodes}
    views |= {gpu.name: {"node": printable(gpu.node), "gpu": gpu.card} for gpu in summary.gpus}
    return {name: f"#{urlencode(view)}" for name, view in views.items()}


def _what_is_lost(detail: Detail, timeline: Timeline) -> str | None:
    if detail == EXACT:
        return None
    words = f"are rounded to about {100 / detail.levels:g}% of their own peak"
    if detail.extreme_span > 1:
        bucket = timeline.seconds / len(timeline.panels[-1].mean)
        means, extremes = (
            show(min(span * bucket, timeline.seconds), "seconds")
            for span in (detail.mean_span, detail.extreme_span)
        )
        words += f", with a mean for every {means} and extremes for every {extremes}"
    return f"To keep this file small, single nodes and GPUs {words}. The whole job's bands keep their detail."
