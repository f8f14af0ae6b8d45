"""GPUs that always run a kernel, but one that leaves most of the chip unused."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.curves import Array
from omnistat_lite.analysis.findings.evidence import Evidence, Mask, Verdict
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.summary import GpuUsage
from omnistat_lite.analysis.units import show

_UNITS = ("tensor", "fp64", "fp32", "fp16", "memory_bandwidth")
_QUIET_UNIT = 0.1  # of the GPU's utilisation


def busy_but_empty(seen: Evidence) -> Verdict | None:
    gpus, limits = seen.summary.gpus, seen.limits
    if not any(gpu.activity_percent for gpu in gpus):
        return None
    working = seen.busy >= limits.busy_percent
    sm, occupancy = (_in_kernels(seen, working, each) for each in (seen.sm, seen.occupancy))
    few_sms = sm < limits.empty_sm_percent
    # Good matrix kernels keep few warps, so low occupancy counts only if no unit has much to do.
    few_warps = (occupancy < limits.empty_occupancy_percent) & np.array([_quiet(gpu) for gpu in gpus])
    measured = working & ~np.isnan(np.where(few_sms, seen.sm, seen.occupancy))
    empty = (few_sms | few_warps) & (seen.seconds(measured) >= 0.5 * seen.seconds(~np.isnan(seen.busy)))
    if not empty.any():
        return None
    when = measured & empty
    figures = [
        f"{name} averaged {show(np.nanmean(means[empty]), 'percent')}"
        for name, means in (("SM activity", sm), ("occupancy", occupancy))
        if not np.isnan(means[empty]).all()
    ]
    evidence = (
        f"looked {show(seen.busy[when].mean(), 'percent')} busy, but in kernels {' and '.join(figures)}."
    )
    advice = (
        "Give each kernel more to do: a larger batch or grid, fused kernels, or several ranks on a GPU."
        " A rank that waits in a collective looks the same."
    )
    # Only idle SMs are surely wasted. What more warps would gain is unknown.
    lost = np.where(when & few_sms, (seen.busy - seen.sm) / 100, 0)
    return Verdict(finding(seen, "busy-but-empty", evidence, advice, gpus=empty, lost_gpus=lost))


def _in_kernels(seen: Evidence, working: Mask, values: Array) -> Array:
    """GPM's means include the time between kernels, of which utilisation already tells."""
    both = working & ~np.isnan(values)
    inside, busy = (seen.mean(np.where(both, each, np.nan)) for each in (values, seen.busy))
    return np.asarray(100 * inside / np.maximum(busy, 1))


def _quiet(gpu: GpuUsage) -> bool:
    busy, units = gpu.utilization_percent, map(gpu.activity_percent.get, _UNITS)
    return all(busy and unit and unit.mean < _QUIET_UNIT * busy.mean for unit in units)
