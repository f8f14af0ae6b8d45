"""Long stretches in which the whole job got nothing done."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.curves import Array
from omnistat_lite.analysis.findings.evidence import Evidence, Mask, Verdict, across, quantile
from omnistat_lite.analysis.findings.idle import IDLE_BYTES_PER_SECOND
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.summary import Finding
from omnistat_lite.analysis.units import show

# Shares of the level at which the job works
_AT_REST = 0.08
_HUNG_TRAFFIC = 0.2
_HUNG_POWER = 0.6
_HUNG_POWER_ALONE = 0.45  # where no traffic bears it out

_SPINNING_PERCENT = 45  # the ranks that never reached the collective are at 0
_LEAST_SHARE = 0.05  # of the job: less is no matter, however long


def idle_start(seen: Evidence) -> Verdict | None:
    busy = across(seen.busy)
    resting = busy < _AT_REST * _level(busy)
    times = _long(seen, resting & _before_work(seen, busy, resting), busy)
    if not times.any():
        return None
    evidence = f"waited {_length(seen, times)} before the first work."
    advice = (
        "Do the preparing (staging data, compiling, installing) in a job without GPUs, or keep its result"
        " for the next run."
    )
    return Verdict(_of_gpus(seen, "idle-start", evidence, advice, times), times=times)


def stall(seen: Evidence) -> Verdict | None:
    work = across(seen.cpu if seen.cpu_only else seen.busy)
    resting = work < _AT_REST * _level(work)
    if seen.cpu_only:
        resting &= ~(across(seen.io) > IDLE_BYTES_PER_SECOND)
    hung = _hung(seen, work)
    times = _long(seen, (resting | hung) & ~_before_work(seen, work, resting | hung), work)
    if not times.any():
        return None
    first = seen.widths[: times.argmax()].sum()
    evidence = (
        f"stopped working after {show(first, 'seconds')}, and the job ran on for {_length(seen, times)}"
    )
    advice = "See in the job's output what it waited for. End the job when its work ends or a rank fails."
    if seen.cpu_only:
        nodes = np.asarray(~np.isnan(seen.cpu[times]).all(axis=0))
        lost = times[:, None] * (seen.cores - seen.cpu)
        found = finding(seen, "stall", f"{evidence}.", advice, nodes=nodes, lost_cores=lost)
        return Verdict(found, times=times)
    if hung[times].mean() > 0.5:
        watts = across(seen.watts)
        evidence += (
            f". Utilisation stayed at {show(work[times & hung].mean(), 'percent')} while power fell from"
            f" {show(_level(watts), 'watts')} to {show(watts[times & hung].mean(), 'watts')},"
            " as in a hung collective"
        )
        advice = "Look for a rank that failed or skipped a collective, and give collectives a timeout."
    return Verdict(_of_gpus(seen, "stall", f"{evidence}.", advice, times), times=times)


def _level(values: Array) -> float:
    """Near the top, since a stall may fill most of the job."""
    return float(quantile(values, 0.98))


def _hung(seen: Evidence, busy: Array) -> Mask:
    """A GPU that waits in a collective counts as busy, but draws little and moves nothing."""
    watts = across(seen.watts)
    channels = [across(seen.traffic), *([across(seen.network)] if len(seen.cores) > 1 else [])]
    in_use = [each for each in channels if _level(each) > IDLE_BYTES_PER_SECOND]
    # Power that falls together with utilisation is only lighter work.
    spinning = (busy >= _SPINNING_PERCENT) & (across(np.where(seen.busy > 5, seen.busy, np.nan)) >= 90)
    hung = spinning & (watts < (_HUNG_POWER if in_use else _HUNG_POWER_ALONE) * _level(watts))
    for traffic in in_use:
        hung &= traffic < _HUNG_TRAFFIC * quantile(np.where(hung, np.nan, traffic), 0.75)
    return hung


def _before_work(seen: Evidence, work: Array, resting: Mask) -> Mask:
    """Each attempt starts anew. A moment's stir, as when a program opens its GPUs, is not yet work."""
    before = np.zeros(len(work), dtype=bool)
    for attempt in np.unique(seen.attempt):
        own = seen.attempt == attempt
        worked = np.cumsum((seen.widths * (~resting & ~np.isnan(work)))[own])
        before[own] = worked <= 0.01 * seen.widths[own].sum()
    return before


def _long(seen: Evidence, stopped: Mask, work: Array) -> Mask:
    """The unbroken stretches that are too long for a checkpoint. A gap neither breaks one nor adds to it."""
    stretch = np.cumsum(~stopped & ~np.isnan(work)) + seen.attempt
    seconds = np.bincount(stretch, seen.widths * stopped)[stretch]
    whole, limits = seen.widths.sum(), seen.limits
    enough = min(limits.wait_percent / 100 * whole, max(60 * limits.wait_minutes, _LEAST_SHARE * whole))
    return np.asarray(stopped & (seconds >= max(enough, seen.needed_seconds)))


def _length(seen: Evidence, times: Mask) -> str:
    seconds = seen.widths[times].sum()
    return f"{show(seconds, 'seconds')} ({show(100 * seconds / seen.widths.sum(), 'percent')} of the time)"


def _of_gpus(seen: Evidence, rule: str, evidence: str, advice: str, times: Mask) -> Finding:
    lost = times[:, None] & ~np.isnan(seen.busy)
    return finding(
        seen, rule, evidence, advice, gpus=np.asarray(lost.any(axis=0)), lost_gpus=lost.astype(float)
    )
