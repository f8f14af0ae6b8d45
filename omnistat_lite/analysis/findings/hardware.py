"""Hardware that slowed or endangered the job, worded so that it can be sent to the administrators."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Verdict, quantile
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.summary import GpuUsage
from omnistat_lite.analysis.units import counted, moment, show

_SLOW_CLOCK = 0.85  # of the peers'
_VERY_SLOW_CLOCK = 0.6  # of its own highest


def throttled(seen: Evidence) -> Verdict | None:
    gpus = seen.summary.gpus
    if not gpus:
        return None
    seconds = np.array([max(gpu.seconds, 1e-3) for gpu in gpus])
    slowed = np.array([gpu.throttled_seconds or 0 for gpu in gpus]) / seconds
    faults = np.array([_fault_seconds(gpu) for gpu in gpus]) / seconds
    clock, top = np.array(
        [(g.clock_mhz.mean, g.clock_mhz.max) if g.clock_mhz else (np.nan,) * 2 for g in gpus]
    ).T
    # A GPU at full load is meant to run into its power cap. That counts only if the clock falls far behind.
    behind = (clock < _SLOW_CLOCK * quantile(clock, 0.75)) | (clock < _VERY_SLOW_CLOCK * top * slowed)
    shares = np.where(behind, np.fmax(slowed, faults), faults)
    hit = seen.ours & (100 * shares >= seen.limits.throttled_percent) & (shares > 0)
    hit &= seconds >= seen.needed_seconds
    if not hit.any():
        return None
    worst = int(np.where(hit, shares, 0).argmax())
    gpu = gpus[worst]
    reasons = " and ".join(name for name, time in gpu.throttled_seconds_by_reason.items() if time) or "its"
    evidence = (
        f"ran throttled, by {reasons} limits, for up to {show(100 * shares[worst], 'percent')} of the time."
    )
    if gpu.clock_mhz:
        evidence += f" The clock averaged {show(clock[worst], 'mhz')}, of {show(np.nanmax(top), 'mhz')}."
    if gpu.temperature_celsius:
        evidence += f" The chip reached {show(gpu.temperature_celsius.max, 'celsius')}."
    slower = np.minimum(1 - clock / np.fmax.reduce(top), shares)
    lost = np.where(hit & ~np.isnan(seen.busy), slower, np.nan)
    advice = _forward(seen, gpu, "was throttled", "its cooling and power supply")
    return Verdict(finding(seen, "throttled", evidence, advice, gpus=hit, lost_gpus=lost), gpus=hit)


def _fault_seconds(gpu: GpuUsage) -> float:
    return max(
        (time for reason, time in gpu.throttled_seconds_by_reason.items() if reason != "power"), default=0
    )


def ecc_errors(seen: Evidence) -> Verdict | None:
    gpus = seen.summary.gpus
    fatal = seen.ours * np.array([gpu.ecc_uncorrected or 0 for gpu in gpus])
    mended = seen.ours * np.array([gpu.ecc_corrected or 0 for gpu in gpus])
    hit = (fatal > 0) | (mended >= max(seen.limits.corrected_errors, 1))
    if not hit.any():
        return None
    kinds = ((fatal.sum(), "uncorrected ECC error"), (mended[hit].sum(), "corrected ECC error"))
    evidence = f"had {' and '.join(counted(int(count), kind) for count, kind in kinds if count)}."
    worst = gpus[int((fatal if fatal.any() else mended).argmax())]
    advice = "Do not trust this run's results. " * bool(fatal.any())
    advice += _forward(seen, worst, "had ECC errors", "its memory")
    severity = "critical" if fatal.any() else "warning"
    return Verdict(finding(seen, "ecc-errors", evidence, advice, gpus=hit, severity=severity))


def _forward(seen: Evidence, gpu: GpuUsage, what: str, part: str) -> str:
    job = seen.summary.job
    known_as = ", ".join(filter(None, (gpu.model, gpu.uuid))) or gpu.vendor
    avoid = f" Until then, avoid the node (--exclude={gpu.node})." if job.scheduler == "slurm" else ""
    if job.scheduler == "flux":
        avoid = f" Until then, avoid the node (--requires=-host:{gpu.node})."
    return (
        f'Tell the administrators: "GPU {gpu.card} of {gpu.node} ({known_as}) {what} in job {job.id},'
        f' between {moment(job.start)} and {moment(job.end)}. Please check {part}."{avoid}'
    )
