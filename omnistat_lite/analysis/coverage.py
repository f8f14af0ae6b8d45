"""Which ticks a node has, which it lacks, and why. A tick counts as stored only with its GPUs' samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from omnistat_lite import metrics
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.geometry import Array, among, once_per_array
from omnistat_lite.analysis.summary import Coverage, Gap, GpuGap
from omnistat_lite.analysis.units import as_time
from omnistat_lite.job.facts import Job

_SAME_GAP_MS = 1000  # at short intervals a busy node misses ticks here and there
_GPU_BATCH_MS = 2000
_IN_FLIGHT_MS = 10_000  # a running job's newest samples may not be written yet

_Hole = tuple[int, int, int, str]  # start, end, samples missing, the reason if none was recorded


def _silences(times: Array, start_ms: int, end_ms: int, interval: int) -> list[_Hole]:
    """The holes in Omnistat's samples. It waits an interval after each, so it keeps to no ticks."""
    pace = max(float(np.median(np.diff(times))) if len(times) > 1 else 0, interval, 1)
    edges = np.unique(np.concatenate([[start_ms], times, [end_ms]]).astype(np.int64))
    silent = np.flatnonzero(np.diff(edges) > max(2.5 * pace, _SAME_GAP_MS))
    spans = [(int(edges[index]), int(edges[index + 1])) for index in silent]
    return [
        (start, end, round((end - start) / pace) - (start in times and end in times), "Omnistat stored none")
        for start, end in spans
    ]


def node_coverage(samples: NodeSamples, job: Job, bounds: tuple[int, int], part: bool) -> Coverage:
    """How many of a node's samples were due and came, and the gaps among them.

    `bounds` parts this attempt's samples from its neighbours'. With `part`, the job's times are a step's.
    """
    assert job.end_ms is not None
    interval = round(job.interval_seconds * 1000)

    def events(metric: metrics.Metric) -> list[tuple[int, dict[str, str]]]:
        return [event for event in samples.events(metric) if bounds[0] <= event[0] < bounds[1]]

    heartbeat = samples.one(metrics.HEARTBEAT)
    times = heartbeat.times if heartbeat else np.empty(0)
    times = times[(times >= bounds[0]) & (times < bounds[1])].astype(np.int64)
    starts = [time_ms for time_ms, _ in events(metrics.COLLECTOR_STARTED)]
    stops = [time_ms for time_ms, _ in events(metrics.COLLECTOR_STOPPED)]
    reasons = [(time_ms, labels.get("reason", "")) for time_ms, labels in events(metrics.GAP)]

    def ticks(start: int, end: int) -> int:
        return max(end // interval - start // interval, 0)

    holes: list[_Hole] = []
    if job.whole_nodes_only:
        holes = _silences(times, job.start_ms, job.end_ms, interval)
    elif not len(times):
        holes.append(
            (job.start_ms, job.end_ms, ticks(job.start_ms, job.end_ms) + 2, "no sample came from this node")
        )
    else:
        first, last = int(times[0]), int(times[-1])
        # A node's clock may be a little ahead, so a first sample that was taken in time may not look it.
        on_time = first in starts and not any(time_ms <= first for time_ms, _ in reasons)
        if first > job.start_ms and not on_time:
            holes.append(
                (job.start_ms, first, max(ticks(job.start_ms, first), 1), "the first samples were lost")
            )
        missed = np.maximum(np.diff(times // interval) - 1, 0)
        # A restart between two ticks misses none, but what the job used meanwhile went uncounted.
        for index in np.flatnonzero((missed > 0) | among(times[1:], starts)).tolist():
            start, end = int(times[index]), int(times[index + 1])
            reason = (
                "the collector was restarted" if end in starts else "these samples did not reach the journal"
            )
            holes.append((start, end, int(missed[index]), reason))
        stopped_in_time = last in stops and not any(last < time_ms < job.end_ms for time_ms, _ in reasons)
        in_flight = job.state == "running" and job.end_ms - last < _IN_FLIGHT_MS + interval
        missing = ticks(last, job.end_ms) + (job.state == "finished")
        if job.end_ms > last and missing and not stopped_in_time and not in_flight:
            holes.append((last, job.end_ms, missing, "the collector ended, or hung, before it saved these"))

    if part:
        times = times[(times >= job.start_ms) & (times <= job.end_ms)]
        cut = [(max(start, job.start_ms), min(end, job.end_ms), n, why) for start, end, n, why in holes]
        holes = [
            (start, end, min(count, ticks(start, end)), why) for start, end, count, why in cut if start < end
        ]

    gaps: list[Gap] = []
    reason_times = np.array([time_ms for time_ms, _ in reasons])
    for start, end, _, fallback in holes:
        index = int(np.searchsorted(reason_times, start))
        reason = reasons[index][1] if index < len(reasons) and reasons[index][0] <= end else fallback
        if gaps and gaps[-1].reason == reason and start - 1000 * gaps[-1].end.timestamp() < _SAME_GAP_MS:
            gaps[-1].end = as_time(end)
        else:
            gaps.append(Gap(samples.node, as_time(start), as_time(end), reason))
    expected, whole = len(times) + sum(hole[2] for hole in holes), np.ones(len(times), dtype=bool)
    # A GPU's last batch may be on its way, or have been when all was killed.
    stopped_in_order = len(times) > 0 and times[-1] in stops
    settled = times <= times.max(initial=0) - (0 if stopped_in_order else _GPU_BATCH_MS)
    at_edge = among(times, sorted(starts + stops))
    for vendor, names in () if job.whole_nodes_only else metrics.GPU.items():
        period = max(interval, round(1000 * metrics.GPU_PERIODS[vendor].sample))
        for card in sorted({series.labels["card"] for series in samples.each(names.info)}):
            # A MIG slice has no utilisation, but its description comes with every sample.
            info = samples.one(names.utilization, card=card) or samples.one(names.info, card=card)
            if not info:
                continue
            lacking = _lacking(times, info.times, at_edge, period=period)
            if lacking.any() and np.ptp(info.times.searchsorted(bounds)):
                gaps += _gpu_gaps(samples.node, card, times[lacking & settled], period)
                whole &= ~(lacking & settled)
    return Coverage(expected, int(whole.sum()), gaps)


@once_per_array
def _lacking(
    ticks: NDArray[Any], sampled: Array, at_edge: NDArray[np.bool_], *, period: int
) -> NDArray[np.bool_]:
    """The ticks in whose period a GPU gave nothing. The first and last are read a moment later."""
    slots = sampled.astype(np.int64) // period
    return ~(among(ticks // period, slots) | (at_edge & among(ticks // period + 1, slots)))


def _gpu_gaps(node: str, card: str, ticks: NDArray[Any], period: int) -> list[Gap]:
    runs = np.split(ticks, np.flatnonzero(np.diff(ticks) > max(_SAME_GAP_MS, 1.5 * period)) + 1)
    reason = f"GPU {card} alone gave no sample"
    return [
        GpuGap(node, as_time(int(run[0])), as_time(int(run[-1]) + period), reason) for run in runs if len(run)
    ]
