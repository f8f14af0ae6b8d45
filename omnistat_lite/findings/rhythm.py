"""How a node's work is laid out in time: GPUs that take turns, waits for one writer, and serial stretches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omnistat_lite.analysis.geometry import Indices
from omnistat_lite.analysis.readings import Mask, Readings, quantile
from omnistat_lite.findings.life import IDLE_BYTES_PER_SECOND, Stretch
from omnistat_lite.findings.pauses import HEAVY_WRITING

ONE_CORE = 1.35  # a serial program may have a helper thread
_RESTING_PERCENT = 10
_ONE_GPU_PERCENT = (55, 115)  # the sum over GPUs that take turns


class Write(NamedTuple):
    """One stretch in which a GPU's rank wrote, while the node's other GPUs spun."""

    start: float
    end: float
    seconds: float
    written_bytes: float
    writer: int  # its place among the node's working GPUs


class Serial(NamedTuple):
    """The time in which a node kept one core busy."""

    seconds: float = 0
    longest: Stretch = (0, 0)


def runs_of(readings: Readings, rows: Mask) -> Iterator[tuple[Indices, Stretch]]:
    """Each unbroken run of these rows, with its start and end."""
    edges = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    elapsed = readings.window.elapsed(readings.times)
    for first, beyond in zip(edges[::2].tolist(), edges[1::2].tolist()):
        start, end = (
            elapsed[first] - readings.widths[first] / 2,
            elapsed[beyond - 1] + readings.widths[beyond - 1] / 2,
        )
        yield np.arange(first, beyond), (max(float(start), 0), float(end))


def writes_of_one(readings: Readings, spins: Mask) -> tuple[list[Write], Mask]:
    """The stretches, and their rows. A rank gathers and serialises before it writes, so that counts too."""
    resting, written = readings.of_gpus("busy") < _RESTING_PERCENT, np.nan_to_num(readings.of_node("write"))
    # A glance now and then misses that a GPU spins.
    waits = (resting.sum(axis=0) == 1) & (2 * spins.sum(axis=0) >= len(spins) - 1) & spins.any(axis=0)
    writes, taken = [], np.zeros(len(waits), bool)
    for rows, (start, _) in runs_of(readings, waits):
        writing = written[rows] > IDLE_BYTES_PER_SECOND
        if not writing.any():
            continue
        rows = rows[: np.flatnonzero(writing)[-1] + 1]  # what follows the last write may be a hang
        seconds, size = float(readings.widths[rows].sum()), float(written[rows] @ readings.widths[rows])
        if size >= HEAVY_WRITING * seconds and 4 * writing.sum() >= len(rows):
            writes.append(
                Write(start, start + seconds, seconds, size, int(resting[:, rows].sum(axis=1).argmax()))
            )
            taken[rows] = True
    return writes, taken


def takes_turns(readings: Readings, has_one_process: bool) -> bool:
    """Whether the GPUs together do the work of one, with each having its part.

    Where a turn is shorter than a reading, each GPU shows a steady fraction. So do GPUs that work side by
    side on too little, unless one process drives them all.
    """
    busy = readings.of_gpus("busy")
    busy = busy[:, (busy == busy).all(axis=0)]
    if len(busy) < 2 or not busy.size:
        return False
    together, means = busy.sum(axis=0), busy.mean(axis=1)
    is_one_at_a_time = (
        together.mean() >= _ONE_GPU_PERCENT[0] and quantile(together, 0.95) <= _ONE_GPU_PERCENT[1]
    )
    if not is_one_at_a_time or means.max() > 0.75 * means.sum():
        return False
    # By chance alone, GPUs that keep their own time would overlap so often.
    working = busy > together.mean() / 2
    shares = working.mean(axis=1)
    by_chance = 1 - np.prod(1 - shares) * (1 + (shares / np.maximum(1 - shares, 1e-9)).sum())
    overlap = (working.sum(axis=0) > 1).mean()
    return has_one_process or bool(shares.sum() >= 0.5 and overlap <= by_chance / 4)


def serial_time(readings: Readings) -> Serial:
    rows = readings.of_node("cpu") <= ONE_CORE
    # A brief flurry, as of a helper or a library's threads, does not end a stretch.
    calm = np.convolve(rows, np.ones(5), "same") >= 3 if len(rows) >= 5 else rows
    edges = np.flatnonzero(np.diff(calm, prepend=False, append=False))
    longest = np.zeros(len(rows), bool)
    if len(edges):
        place = 2 * int(np.diff(edges)[::2].argmax())
        longest[edges[place] : edges[place + 1]] = True
    stretch = next((each for _, each in runs_of(readings, longest)), (0.0, 0.0))
    return Serial(float(readings.seconds(rows)), stretch)
