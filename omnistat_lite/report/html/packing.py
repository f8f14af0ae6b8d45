"""The series of a panel as few bytes. series.js reads them back."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float32]  # mean, low and high; by node or GPU; by bucket. NaN is a gap

_HALVING = 8  # a series' scale is its panel's, halved once in so many notches
_SAMPLED = 200


@dataclass(frozen=True)
class Detail:
    """How finely the series of single nodes and GPUs are kept in the page."""

    levels: int  # between zero and a series' own peak
    mean_span: int = 1  # buckets that share a value
    extreme_span: int = 1


EXACT = Detail(65_000)


def squeeze(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def peak(series: Series) -> float:
    return float(np.fmax.reduce(series, axis=None, initial=0))


def pack(series: Series, top: float, detail: Detail) -> str:
    """A panel as text: each series' notch, a bit for each gap, then the means, lows and highs as levels."""
    mean, low, high = series
    gaps = np.isnan(mean)
    shares = np.fmax.reduce(series, axis=(0, 2), initial=0) / (top or 1)
    notches = np.floor(-_HALVING * np.log2(np.clip(shares, 2.0 ** (-255 / _HALVING), 1)))
    steps = (top or 1) * 2 ** (-notches[:, None] / _HALVING) / detail.levels

    def merged(values: Series, how: np.ufunc, span: int) -> Series:
        return np.asarray(how.reduceat(values, range(0, values.shape[1], span), axis=1))

    counts = merged((~gaps).astype(np.float32), np.add, detail.mean_span)
    planes = (
        merged(np.nan_to_num(mean), np.add, detail.mean_span) / np.maximum(counts, 1),
        merged(low, np.fmin, detail.extreme_span),
        merged(high, np.fmax, detail.extreme_span),
    )
    size = "<u2" if detail.levels > 255 else "u1"
    levels = [np.rint(np.nan_to_num(plane / steps)).clip(0, detail.levels).astype(size) for plane in planes]
    return squeeze(b"".join(part.tobytes() for part in (notches.astype("u1"), np.packbits(gaps), *levels)))


def _ever_coarser(buckets: int) -> Iterator[Detail]:
    yield from (EXACT, Detail(250), Detail(100))
    span = 1
    while span < buckets:
        yield Detail(100, span, 3 * span)
        span = math.ceil(span * 1.2)
    yield Detail(100, buckets, buckets)


def pack_within(panels: Sequence[Series], room: int) -> tuple[Detail, list[str]]:
    """Packs the panels in the finest detail that takes at most `room` characters, or else the coarsest."""
    tops = [peak(series) for series in panels]
    samples = [series[:, :: math.ceil(series.shape[1] / _SAMPLED)] for series in panels]
    *finer, coarsest = _ever_coarser(max((series.shape[2] for series in panels), default=1))
    for detail in finer:
        # Packing all of a large job at every detail would take a minute.
        likely = sum(
            len(pack(sample, top, detail)) * series.shape[1] / sample.shape[1]
            for series, sample, top in zip(panels, samples, tops)
        )
        if likely <= room:
            packed = [pack(series, top, detail) for series, top in zip(panels, tops)]
            if sum(map(len, packed)) <= room:
                return detail, packed
    return coarsest, [pack(series, top, coarsest) for series, top in zip(panels, tops)]
