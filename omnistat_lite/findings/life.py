"""The one table of a job's signs of life, over all its nodes. Only it lets a job be called stalled, or ended.

No rule feeds it. A sign forbids both, and a doubt forbids the ending.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.readings import Mask, Readings, Values, quantile
from omnistat_lite.analysis.summary import GpuUsage
from omnistat_lite.analysis.window import Window
from omnistat_lite.store.reader import SampleReader, Selector

Stretch = tuple[float, float]  # seconds into the job

IDLE_BYTES_PER_SECOND = 1e6
QUIET_LINK = 30e6  # bytes a second; the driver's own chatter on PCIe is a quarter of that
UNITS = ("tensor", "fp64", "fp32", "fp16")
_SPINNING_PERCENT = 90
# An H200 that spun drew 125 W, or 18 % of its cap. A smaller card spends a larger share on being awake.
_SPIN_WATTS, _SPIN_SHARES = 130, {"nvidia": 0.25, "amd": 0.32}
_WORK_SHARE, _SURE_WORK_SHARE = 0.35, 0.6
_BUSY_CORES = 0.25
_LONGEST_GAP_SECONDS = 5  # the totals bridge a few missed ticks
_MARKS = (
    *(metrics.FOM, metrics.FOM_NOT_FINITE, metrics.FOM_SUMMED),
    *(metrics.PHASE_BEGIN, metrics.PHASE_END, metrics.PHASE_SUMMED, metrics.ANNOTATION),
)
_MARKED = "gave figures of merit or marked phases"
_COUNTED = "counted steps in its output"


def gpus_work(readings: Readings, gpus: Sequence[GpuUsage]) -> Mask:
    """Whether each GPU works in each row.

    It does if its kernels come and go, or if it draws or moves more than one that spins.
    """
    busy, watts, caps = readings.of_gpus("busy"), readings.of_gpus("watts"), _caps(readings, gpus)
    works = (busy >= 1) & (busy < _SPINNING_PERCENT)
    works |= (busy >= 1) & (watts > np.clip(_SPIN_WATTS, _WORK_SHARE * caps, _SURE_WORK_SHARE * caps))
    floors = {"memory_busy": 1, "memory_bandwidth": 0.02, "link": QUIET_LINK, "pcie": QUIET_LINK}
    for key, floor in {**floors, **dict.fromkeys(UNITS, 0.01)}.items():
        if readings.has(key):
            works |= readings.of_gpus(key) >= floor
    return np.asarray(works)


def _caps(readings: Readings, gpus: Sequence[GpuUsage]) -> Values:
    """A column of each GPU's power cap, for which the most that it drew stands in."""
    watts = readings.of_gpus("watts")
    return np.array([gpu.power_cap_watts or quantile(own, 0.98) for gpu, own in zip(gpus, watts)]).reshape(
        -1, 1
    )


@dataclass
class Vitals:
    """What one node's row of the table is read from."""

    readings: Readings  # with the job's own GPUs only
    gpus: Sequence[GpuUsage]
    unseen_gpus: bool  # it has others, whose work cannot be told
    standstills: Sequence[Stretch]  # in which the stacks found its ranks waiting in MPI
    several_nodes: bool

    def scanned(self, sign: str) -> Mask:
        return self.readings.of_node(f"{sign}_sign") > 0

    @functools.cached_property
    def seconds(self) -> Array:
        return self.readings.window.elapsed(self.readings.times)

    @functools.cached_property
    def working(self) -> Mask:
        return gpus_work(self.readings, self.gpus)

    @functools.cached_property
    def spinning(self) -> Mask:
        return (self.readings.of_gpus("busy") >= _SPINNING_PERCENT) & ~self.working

    @functools.cached_property
    def waits(self) -> Mask:
        """The rows in which something waits in a loop, so that a busy core need not be at work."""
        waits = self.spinning.any(axis=0) | (self.readings.of_node("spin") > 0)
        for start, end in self.standstills:
            waits |= (start <= self.seconds) & (self.seconds <= end)
        return np.asarray(waits)

    @functools.cached_property
    def heard(self) -> Mask:
        """The rows that have every figure which the table reads."""
        readings = self.readings
        busy, memory = (
            readings.of_gpus("busy"),
            np.fmax(*map(readings.of_gpus, ("memory_busy", "memory_bandwidth"))),
        )
        metered = np.array([gpu.power_scope != "elsewhere" for gpu in self.gpus], bool).reshape(-1, 1)
        blind = np.isnan(busy) | (
            self.spinning & (np.isnan(memory) | (metered & np.isnan(readings.of_gpus("watts"))))
        )
        return np.asarray(
            ~np.isnan(readings.of_node("cpu_sign")) & ~blind.any(axis=0) & (not self.unseen_gpus)
        )


def _uses_cpu(node: Vitals) -> Mask:
    return node.scanned(metrics.CPU_SIGN) | ((node.readings.of_node("cpu") > _BUSY_CORES) & ~node.waits)


def _moves_data(node: Vitals) -> Mask:
    readings = node.readings
    moves = node.scanned(metrics.BYTES_SIGN)
    moves |= readings.of_node("read") + readings.of_node("write") > IDLE_BYTES_PER_SECOND
    if node.several_nodes:  # ranks that poll may be sending by RDMA, which only the node's ports count
        moves |= node.waits & (readings.of_node("network") > QUIET_LINK)
    return moves


def _may_compute(node: Vitals) -> Mask:
    """The rows in which a rank may be left to compute. Each GPU that spins keeps one host thread spinning."""
    all_spin = node.spinning.all(axis=0)
    return np.asarray(node.readings.of_node("maybe_spin") > np.where(all_spin, 1.1 * len(node.gpus), 0))


def _gpu_may_work(node: Vitals) -> Mask:
    caps = _caps(node.readings, node.gpus)
    shares = np.array([_SPIN_SHARES.get(gpu.vendor, 0) for gpu in node.gpus]).reshape(-1, 1)
    return np.asarray(
        (node.spinning & (node.readings.of_gpus("watts") > np.maximum(shares * caps, _SPIN_WATTS))).any(
            axis=0
        )
    )


def _after_gap(node: Vitals) -> Mask:
    usual = max(_LONGEST_GAP_SECONDS, 2.5 * float(np.median(node.readings.widths)))
    return np.asarray(np.diff(node.seconds, prepend=0) > usual)


class Row(NamedTuple):
    """One sign of life, or one reason for doubt."""

    words: str  # they follow "the job"
    shows: Callable[[Vitals], Mask]
    is_doubt: bool = False


TABLE = (
    Row("used CPU time", _uses_cpu),
    Row("moved data", _moves_data),
    Row("started or ended processes", lambda node: node.scanned(metrics.PROCESS_SIGN)),
    Row("had a process that was stopped", lambda node: node.scanned(metrics.STOPPED_SIGN)),
    Row("worked on a GPU", lambda node: np.asarray(node.working.any(axis=0))),
    Row("was not seen whole", lambda node: ~node.heard | _after_gap(node), is_doubt=True),
    Row("had busy threads that were not seen to spin", _may_compute, is_doubt=True),
    Row("had a GPU that drew too much for a spin", _gpu_may_work, is_doubt=True),
    Row(
        "may have waited for storage or a peer",
        lambda node: node.scanned(metrics.DOUBTFUL_SIGN),
        is_doubt=True,
    ),
)


class Life:
    """When a job showed each sign of life, and when there was reason for doubt."""

    def __init__(self) -> None:
        self._signs: dict[str, list[Array]] = defaultdict(list)  # each array has starts, and then ends
        self._doubted_until, self._heard_until = 0.0, np.inf
        self._window: Window | None = None

    def add_node(self, node: Vitals) -> None:
        self._window = node.readings.window
        if not len(node.seconds) or not node.heard.any():
            self._heard_until = 0
        if not len(node.seconds):
            return
        # The newest rows may still lack some figures. They are no doubt, but prove nothing yet.
        heard_until = float(node.seconds[node.heard].max(initial=0))
        self._heard_until = min(self._heard_until, heard_until)
        for row in TABLE:
            if row.is_doubt and heard_until:
                doubted = node.seconds[row.shows(node) & (node.seconds <= heard_until)]
                self._doubted_until = float(doubted.max(initial=self._doubted_until))
            elif not row.is_doubt and (shown := row.shows(node)).any():
                edges = np.flatnonzero(np.diff(shown, prepend=False, append=False))
                self._signs[row.words].append(
                    np.array([node.seconds[edges[::2]], node.seconds[edges[1::2] - 1]])
                )

    def add_marks(self, reader: SampleReader, job_id: str) -> None:
        if not (window := self._window):
            return
        bounds = int(window.spans.starts[0]), int(window.spans.ends[-1]) + 1
        for series in reader.read(Selector(job_id, (*_MARKS, metrics.OUTPUT_ADVANCES), bounds=bounds)):
            is_printed = (
                series.labels["__name__"] == metrics.OUTPUT_ADVANCES.name or "source" in series.labels
            )
            seconds = window.elapsed(series.times)
            self._signs[_COUNTED if is_printed else _MARKED].append(np.array([seconds, seconds]))

    @functools.cached_property
    def _lulls(self) -> Array:
        """The starts and ends of the stretches without any sign. The last one has no end."""
        starts, ends = np.concatenate(
            [[[0], [0]], *(each for own in self._signs.values() for each in own)], axis=1
        )
        order = starts.argsort()
        lulls = np.array([np.maximum.accumulate(ends[order]), np.append(starts[order][1:], np.inf)])
        return lulls[:, lulls[0] < lulls[1]]

    @property
    def last_sign(self) -> float:
        return float(self._lulls[0, -1])

    def longest_lull(self, start: float, end: float) -> Stretch:
        """The longest part of that stretch without any sign."""
        starts, ends = np.clip(self._lulls, start, end)
        place = (ends - starts).argmax()
        return float(starts[place]), float(ends[place])

    def signs_during(self, start: float, end: float) -> list[str]:
        """The words for the signs in the middle of that stretch, whose edges hold the work around it."""
        first, last = start + (end - start) / 4, end - (end - start) / 4
        return [
            words
            for words in (*(row.words for row in TABLE), _MARKED, _COUNTED)
            if any(((starts <= last) & (ends >= first)).any() for starts, ends in self._signs.get(words, ()))
        ]

    def proven_dead(self) -> Stretch | None:
        """The last stretch that was seen on every node, with no sign or doubt in it or after it."""
        since = max(self.last_sign, self._doubted_until)
        return (since, float(self._heard_until)) if since < self._heard_until < np.inf else None
