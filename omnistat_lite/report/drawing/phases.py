"""Phases on a chart: a named strip above it for each depth of nesting, and a shade behind the lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omnistat_lite.report.drawing.sheet import Sheet
from omnistat_lite.report.drawing.style import INK, SERIES, Type

Span = tuple[float, float, str]

_ROW = 9
_MOST_ROWS = 3
_NAME = Type(6, INK)


def phase_rows(phases: Sequence[Span]) -> list[list[Span]]:
    rows: list[list[Span]] = []
    for phase in phases:
        free = next((row for row in rows if row[-1][1] <= phase[0] + 0.001), None)
        if free:
            free.append(phase)
        elif len(rows) < _MOST_ROWS:
            rows.append([phase])
    return rows


def phase_strip_height(phases: Sequence[Span]) -> int:
    return _ROW * len(phase_rows(phases))


def draw_phases(
    sheet: Sheet,
    phases: Sequence[Span],
    across: Callable[[ArrayLike], NDArray[np.float64]],
    top: float,
    bottom: float,
) -> None:
    names = list(dict.fromkeys(name for _, _, name in phases))
    rows = phase_rows(phases)
    for depth, row in enumerate(rows):
        y = top - _ROW * (len(rows) - depth)
        for name in dict.fromkeys(name for _, _, name in row):
            colour = SERIES[names.index(name) % len(SERIES)]
            edges = across([(start, end) for start, end, each in row if each == name])
            sheet.areas([_box(left, right, y, y + _ROW - 1) for left, right in edges], colour, 0.3)
            if depth == 0:
                sheet.areas([_box(left, right, top, bottom) for left, right in edges], colour, 0.07)
            for left, right in edges[edges[:, 1] - edges[:, 0] > 16]:
                sheet.text(left + 2, y + 6.2, _NAME.shorten(name, right - left - 4), _NAME)


def _box(left: float, right: float, top: float, bottom: float) -> NDArray[np.float64]:
    right = max(right - 0.3, left + 0.3)  # so that neighbours stay apart, and a brief one still shows
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
