"""The plots of a scaling study: speed-up and efficiency over the size, each beside its ideal."""

from __future__ import annotations

import io
import math

import numpy as np

from omnistat_lite.analysis.scaling import EFFICIENT_PERCENT, Study
from omnistat_lite.analysis.units import show
from omnistat_lite.report import fonts
from omnistat_lite.report.pictures import own_settings
from omnistat_lite.report.quiet_import import quiet_import
from omnistat_lite.report.scaling import basis_words, heading, size_words
from omnistat_lite.report.style import ACCENT, INK, MUTED

with quiet_import():
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SPEEDUP, EFFICIENCY = KINDS = ("speedup", "efficiency")
HEIGHT = 215.0  # points
_MOST_TICKS, _DPI = 8, 300


def scaling_plot(study: Study, file_format: str, width: float, kinds: tuple[str, ...] = KINDS) -> bytes:
    """These plots side by side, `width` points wide in all."""
    caption, file = fonts.drawable(basis_words(study)), io.BytesIO()
    with own_settings(caption):
        figure = Figure((width / 72, HEIGHT / 72), layout="constrained")
        for axes, kind in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds):
            _draw(axes, study, kind)
        figure.supxlabel(caption, size=7)
        figure.savefig(file, format=file_format, dpi=_DPI)
    return file.getvalue()


def _draw(axes: Axes, study: Study, kind: str) -> None:
    sizes = np.array([each.size for each in study.sizes])
    ideal, middle, low, high = np.array(
        [(each.ideal_speedup, each.speedup, each.min_speedup, each.max_speedup) for each in study.sizes]
    ).T
    scale = 1 if kind == SPEEDUP else 100 / ideal
    label = "median and range" if (low < high).any() else "measured"
    axes.plot(sizes, ideal * scale, color=INK, dashes=(5, 3), linewidth=0.8, label="ideal")
    spread = np.array([middle - low, high - middle]) * scale
    axes.errorbar(
        sizes,
        middle * scale,
        spread,
        fmt="o-",
        color=ACCENT,
        markersize=4,
        capsize=2.5 * (low < high).any(),
        label=label,
    )
    axes.set_xscale("log", base=2)
    ticks = _apart(sizes.tolist())
    axes.set_xticks(ticks, [f"{each:,}" for each in ticks])
    axes.set_xlabel(heading(study), size=8, color=INK)
    if kind == SPEEDUP:
        axes.set_yscale("log", base=2)
        powers = range(
            math.floor(math.log2(low.min()) + 0.2),
            math.ceil(math.log2(max(high.max(), ideal[-1])) - 0.01) + 1,
        )
        levels = [2.0**each for each in powers[:: math.ceil(len(powers) / _MOST_TICKS)]]
        axes.set_yticks(levels, [show(each, "rate") for each in levels])
        axes.set_title(
            f"{'Scaled speed-up' if study.weak else 'Speed-up'} over {size_words(study, int(sizes[0]))}"
        )
    else:
        axes.axhline(
            EFFICIENT_PERCENT, color=MUTED, linewidth=0.6, dashes=(1, 2), label=f"{EFFICIENT_PERCENT}%"
        )
        axes.set_ylim(0, 1.06 * max(100, (high * scale).max()))
        axes.yaxis.set_major_formatter("{x:.0f}%")
        axes.set_title("Parallel efficiency")
    axes.minorticks_off()
    axes.legend(
        loc="upper left" if kind == SPEEDUP else "lower left",
        borderaxespad=0.5,
        handlelength=2,
        handletextpad=0.5,
    )


def _apart(sizes: list[int]) -> list[int]:
    """The sizes whose labels have room beside each other."""
    least, kept = (sizes[-1] / sizes[0]) ** (1 / (_MOST_TICKS + 0.5)), sizes[-1:]
    for size in reversed(sizes):
        kept += [size] if kept[-1] / size >= least else []
    return kept[::-1]
