"""One quantity over time on matplotlib's axes: lines for a few series, bands and a heat map for many."""

from __future__ import annotations

import math
import warnings

import numpy as np

from omnistat_lite.analysis.timeline import Grid, Panel, Span, Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.report.fonts import Type, drawable
from omnistat_lite.report.plots import MOST_HEAT_ROWS, NOUNS, SCOPES, phase_colours, phase_rows, title_of
from omnistat_lite.report.quiet_import import quiet_import
from omnistat_lite.report.style import ACCENT, INK, MUTED, NO_DATA, SERIES
from omnistat_lite.report.ticks import SHORTEST_AXIS, time_ticks, value_ticks

with quiet_import():
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from matplotlib.transforms import ScaledTranslation, Transform

TITLE, SMALL = Type(9, bold=True), Type(7, MUTED)
_LINE = 10  # points for a line of small type, or a row of phases
_MOST_NAMED_ROWS = 16  # of a heat map; one with more names only some
_MOST_PHASE_KEYS = 8
_PHASE_OPACITY = 0.4


def peers_of(panel: Panel, timeline: Timeline) -> list[str]:
    """Every node, GPU or run of the panel's kind, so that each has one colour wherever it appears."""
    if panel.scope not in NOUNS:
        return panel.columns
    alike = (other for other in timeline.panels if NOUNS.get(other.scope) == NOUNS[panel.scope])
    return list(dict.fromkeys(name for other in alike for name in other.columns))


class Chart:
    """The plot of one panel. Its axes are at least `width` points wide, and about `height` high."""

    def __init__(self, panel: Panel, timeline: Timeline, width: float, height: float) -> None:
        self._panel, self._width = panel, width
        self._seconds = max(timeline.seconds, SHORTEST_AXIS)
        self._times = panel.middles.clip(0, self._seconds)
        self._mean, self._low, self._high = map(_finite, (panel.mean, panel.low, panel.high))
        self._peers = peers_of(panel, timeline)
        self._many = len(self._peers) > len(SERIES)
        self._phase_rows, self._phase_colours = phase_rows(timeline.phases), phase_colours(timeline.phases)

        low, high = _extremes(self._mean, self._low, self._high)
        self._limit = panel.limit if panel.limit and panel.limit <= 3 * high else None
        self._ticks = value_ticks(low, max(high, self._limit or high), panel.unit)
        self._merged = math.ceil(len(panel.columns) / MOST_HEAT_ROWS)  # series to a row of the heat map

        # A leading space keeps matplotlib from hiding a name that begins with an underscore.
        keys = [*self._series_keys(), *self._phase_keys()]
        self._handles = [handle for handle, _ in keys]
        self._labels = [" " + drawable(SMALL.shorten(words, width - 24)) for _, words in keys]
        widest = max(map(SMALL.width, self._labels), default=0)
        self._legend_rows = math.ceil(len(keys) / max(1, width // (widest + 18)))
        self._remarks = self._remark_lines()
        first, *rest = TITLE.wrap(title_of(panel).split(" "), " ", width)
        self._title = [drawable(TITLE.shorten(line, width)) for line in (first, " ".join(rest)) if line]

        count = len(panel.columns)
        heat_map = _LINE * max(4, count) if count <= _MOST_NAMED_ROWS else 1.4 * height
        self.axes_heights = [0.8 * height, heat_map] if self._many else [height]
        lines = len(self._title) + len(self._remarks) + len(self._phase_rows) + self._legend_rows
        self.height = sum(self.axes_heights) + _LINE * lines + 20 + 12 * len(self.axes_heights)

    def draw(self, *stack: Axes) -> None:
        """Draws on one axes for each of `axes_heights`, from the top down."""
        axes, lowest = stack[0], stack[-1]
        times = time_ticks(self._seconds, int(self._width / 48))
        for each in stack:
            each.set_xlim(0, self._seconds)
            each.set_xticks(times, [show(time, "seconds") if each is lowest else "" for time in times])
        axes.set_ylim(self._ticks[0], self._ticks[-1])
        axes.set_yticks(self._ticks, [show(tick, self._panel.unit) for tick in self._ticks])
        self._draw_heading(axes)
        self._draw_phases(axes)
        if self._limit and self._panel.unit != "percent":
            axes.axhline(self._limit, color=INK, linewidth=0.7, dashes=(6, 4), clip_on=False)
        if self._many:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # a bucket of nothing but NaN is just a gap
                self._draw_spread(axes, lowest)
        else:
            for name, mean, low, high in zip(self._panel.columns, self._mean.T, self._low.T, self._high.T):
                axes.fill_between(self._times, low, high, color=self._colour(name), alpha=0.2)
                self._draw_line(axes, mean, self._colour(name))
        if self._labels:
            columns = math.ceil(len(self._labels) / self._legend_rows)
            below = lowest.transAxes + _raised(lowest, -16)
            lowest.legend(
                self._handles, self._labels, ncols=columns, bbox_to_anchor=(0, 0), bbox_transform=below
            )

    def _colour(self, name: str) -> str:
        return SERIES[self._peers.index(name)]

    def _remark_lines(self) -> list[str]:
        panel = self._panel
        remarks = [SCOPES.get(panel.scope, "")]
        if panel.limit and panel.unit != "percent":
            where = "dashed" if self._limit else "off the scale"
            remarks.append(f"limit {show(panel.limit, panel.unit)} ({where})")
        if self._merged > 1:
            remarks.append(f"each row is the least typical of {self._merged} neighbours")
        return SMALL.wrap(filter(None, [*remarks, panel.remark]), "  ·  ", self._width)

    def _series_keys(self) -> list[tuple[Artist, str]]:
        panel = self._panel
        if self._many:
            return [
                (Line2D([], [], color=INK), f"median of {len(panel.columns):,} {NOUNS[panel.scope]}"),
                (Patch(color=ACCENT, alpha=0.55), "middle half"),
                (Patch(color=ACCENT, alpha=0.2), "lowest to highest"),
                (Patch(color=NO_DATA), "no data"),
            ]
        if len(self._peers) == 1 and panel.scope != "series":
            return []  # with one node or GPU in all, a key would say nothing
        return [(Line2D([], [], color=self._colour(name), linewidth=2), name) for name in panel.columns]

    def _phase_keys(self) -> list[tuple[Artist, str]]:
        """The legend's entries for those phases whose names fit in none of their bars."""
        shown = [phase for row in self._phase_rows for phase in row]
        named = {phase[2] for phase in shown if self._holds_name(phase)}
        names = list(dict.fromkeys(name for _, _, name in shown if name not in named))
        keys: list[tuple[Artist, str]] = [
            (Patch(color=self._phase_colours[name], alpha=_PHASE_OPACITY), SMALL.shorten(name, 110))
            for name in names[:_MOST_PHASE_KEYS]
        ]
        if len(names) > len(keys):
            keys.append((Patch(alpha=0), f"and {len(names) - len(keys):,} more"))
        return keys

    def _holds_name(self, phase: Span) -> bool:
        start, end, name = phase
        return (min(end, self._seconds) - max(start, 0)) / self._seconds * self._width >= SMALL.width(
            name
        ) + 3

    def _draw_heading(self, axes: Axes) -> None:
        above = 6 + _LINE * len(self._phase_rows)
        axes.set_title("\n".join(self._title), pad=above + _LINE * len(self._remarks) + 1)
        for line, words in enumerate(self._remarks, 1):
            place = axes.transAxes + _raised(axes, above + _LINE * (len(self._remarks) - line))
            axes.text(0, 1, words, transform=place, zorder=4)  # so that a PDF's text has it after the title

    def _draw_phases(self, axes: Axes) -> None:
        """Draws a row of named bars above the plot for each depth of nesting, and shades the outermost."""
        hair = 0.3 * self._seconds / self._width  # keeps neighbours apart, and a brief phase in sight
        for depth, row in enumerate(self._phase_rows):
            starts, ends = np.clip([phase[:2] for phase in row], 0, self._seconds).T
            ends = np.maximum(ends - hair, starts + hair)
            colours = [self._phase_colours[name] for _, _, name in row]
            over_time = axes.get_xaxis_transform()
            strip = over_time + _raised(axes, _LINE * (len(self._phase_rows) - depth) - 3)
            bars = LineCollection(
                [[(start, 1), (end, 1)] for start, end in zip(starts, ends)], colors=colours
            )
            bars.set(
                transform=strip, linewidth=_LINE - 1, alpha=_PHASE_OPACITY, clip_on=False, in_layout=False
            )
            axes.add_collection(bars, autolim=False)
            for start, end, phase in zip(starts, ends, row):
                if self._holds_name(phase):
                    name = axes.text((start + end) / 2, 1, drawable(phase[2]), ha="center", va="center")
                    name.set(transform=strip, color=INK, in_layout=False)
            if depth == 0:
                spans = list(zip(starts, ends - starts))
                axes.broken_barh(spans, (0, 1), transform=over_time, facecolors=colours, alpha=0.08)

    def _draw_line(self, axes: Axes, values: Grid, colour: str) -> None:
        """Draws a line that breaks at each gap. It dots a few values, and any that has no neighbour."""
        known = np.pad(~np.isnan(values), 1)
        dotted = known[1:-1] if len(values) <= 12 else known[1:-1] & ~known[:-2] & ~known[2:]
        axes.plot(self._times, values, ".-", color=colour, markevery=dotted, clip_on=False, in_layout=False)

    def _draw_spread(self, axes: Axes, heat_map: Axes) -> None:
        lower, median, upper = np.nanpercentile(self._mean, (25, 50, 75), axis=1)
        lowest, highest = np.nanmin(self._low, axis=1), np.nanmax(self._high, axis=1)
        axes.fill_between(self._times, lowest, highest, color=ACCENT, alpha=0.2)
        axes.fill_between(self._times, lower, upper, color=ACCENT, alpha=0.45)
        self._draw_line(axes, median, INK)
        self._draw_heat_map(heat_map, median)

    def _draw_heat_map(self, axes: Axes, median: Grid) -> None:
        names, merged, times = self._panel.columns, self._merged, self._times
        low, high = self._ticks[0], self._ticks[-1]
        # An average of neighbours would hide just what is looked for: the idle, the hot and the silent.
        oddness = np.nan_to_num(abs(self._mean - median[:, None]), nan=high - low).sum(axis=0)
        rows = self._mean.T[[i + oddness[i : i + merged].argmax() for i in range(0, len(names), merged)]]
        half = (times[-1] - times[0]) / (len(times) - 1) / 2 if len(times) > 1 else self._seconds
        extent = (times[0] - half, times[-1] + half, len(rows) * merged - 0.5, -0.5)
        image = axes.imshow(rows, vmin=low, vmax=high, extent=extent, aspect="auto", interpolation="nearest")
        image.set_interpolation_stage("data")  # enlarging colours instead takes four times the memory
        axes.set_facecolor(NO_DATA)  # which shows through each NaN
        axes.grid(False)
        stride = 2 ** max(0, math.ceil(math.log2(len(names) * _LINE / self.axes_heights[1])))
        axes.set_yticks(
            range(0, len(names), stride), [drawable(SMALL.shorten(name, 80)) for name in names[::stride]]
        )
        scale = axes.figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.015, 1)))
        scale.set_ticks([low, high], labels=[show(end, self._panel.unit) for end in (low, high)])
        scale.outline.set_visible(False)
        if scale.solids:  # as pixels, each scale would keep a whole page's worth in memory
            scale.solids.set(rasterized=False, edgecolor="face")


def _raised(axes: Axes, points: float) -> Transform:
    return ScaledTranslation(0, points / 72, axes.figure.dpi_scale_trans)


def _finite(values: Grid) -> Grid:
    """The values with a gap for each infinity. Only then are they copied, since they may be many."""
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _extremes(*grids: Grid) -> tuple[float, float]:
    ends = np.array([pick.reduce(grid, axis=None) for grid in grids for pick in (np.fmin, np.fmax)], float)
    return (0, 0) if np.isnan(ends).all() else (np.nanmin(ends), np.nanmax(ends))
