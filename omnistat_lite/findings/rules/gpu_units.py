"""GPUs that are busy, but leave most of the chip, or its fastest units, unused."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, by_share, share_of_steady
from omnistat_lite.findings.rules.traced import cite_kernel

_UNITS = ("tensor", "fp64", "fp32", "fp16", "memory_bandwidth")
_QUIET_PERCENT = 10
_FP32_BOUND_PERCENT = 35  # few kernels but matrix products keep those units so busy


def _measured(gpus: list[GpuEvidence], least_share: float) -> list[GpuEvidence]:
    """Those whose units were read while they were busy, for this share of their time."""
    if not any(gpu.usage.activity_percent for gpu in gpus):
        raise NotChecked("only NVIDIA GPUs since the H100 report it")
    if not any(gpu.kernels.seconds >= least_share * gpu.seconds for gpu in gpus):
        raise NotApplicable("the GPUs were seldom busy")
    if not (found := [gpu for gpu in gpus if gpu.kernels.measured_seconds >= least_share * gpu.seconds]):
        raise NotChecked("the GPUs reported it for too little of the time")
    return found


def _percent(gpu: GpuEvidence, unit: str) -> float:
    return gpu.kernels.percent.get(unit, math.nan)


def _mean(gpus: Iterable[GpuEvidence], unit: str) -> float | None:
    known = [percent for gpu in gpus if (percent := _percent(gpu, unit)) >= 0]
    return fmean(known) if known else None


def busy_but_empty(seen: Evidence) -> Found | None:
    losses, limits = {}, seen.limits
    for gpu in _measured(seen.steady_gpus(), 0.5):
        # Good matrix kernels keep few warps, so low occupancy counts only if no unit has much to do.
        quiet = all(_percent(gpu, unit) < _QUIET_PERCENT for unit in _UNITS)
        if _percent(gpu, "sm") < limits.empty_sm_percent:
            losses[gpu] = gpu.empty
        elif quiet and _percent(gpu, "occupancy") < limits.empty_occupancy_percent:
            losses[gpu] = Loss()  # only idle SMs are surely wasted; what more warps would gain is unknown
    if not losses:
        return None
    means = {"SM activity": _mean(losses, "sm"), "occupancy": _mean(losses, "occupancy")}
    activity = [
        f"{name} averaged {show(mean, 'percent')}" for name, mean in means.items() if mean is not None
    ]
    figures = {"busy": fmean(gpu.kernels.busy for gpu in losses), "activity": " and ".join(activity)}
    severity = by_share(share_of_steady(seen, losses), warning=0)
    return Found(["busy-but-empty"], figures, severity, gpus=losses, explains=list(losses))


def tensor_cores_unused(seen: Evidence) -> Found | None:
    def multiplies_in_fp32(gpu: GpuEvidence) -> bool:
        """A stencil is bound by memory instead, and an FP64 code cannot use less precision."""
        fp32 = _percent(gpu, "fp32")
        others = (
            _percent(gpu, "tensor") * 5,
            _percent(gpu, "fp64") * 10,
            _percent(gpu, "memory_bandwidth") / 0.6,
        )
        return fp32 >= _FP32_BOUND_PERCENT and all(other < fp32 for other in others)

    gpus = list(filter(multiplies_in_fp32, _measured(seen.steady_gpus(unexplained=False), 0.3)))
    if not gpus:
        return None
    figures: dict[str, object] = {unit: _mean(gpus, unit) for unit in ("fp32", "tensor")}
    # A compiled code that never touches the tensor cores may be molecular dynamics, and rightly so.
    likely = any(gpu.node.runs_python or _percent(gpu, "tensor") >= 0.5 for gpu in gpus)
    severity = "warning" if likely else "info"
    cite_kernel(found := Found(["tensor-cores-unused"], figures, severity, gpus=dict.fromkeys(gpus, Loss())))
    return found
