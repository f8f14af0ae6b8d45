"""Hardware that slowed or endangered the job."""

from __future__ import annotations

import math

from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES
from omnistat_lite.analysis.units import counted
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotChecked
from omnistat_lite.findings.found import Found, by_share, share_of_allocated

_SLOW_CLOCK = 0.85  # of the peers'
_VERY_SLOW_CLOCK = 0.6  # of its own highest


def throttled(seen: Evidence) -> Found | None:
    gpus = [gpu for gpu in seen.our_gpus() if gpu.usage.throttled_seconds is not None]
    if not gpus:
        raise NotChecked("the GPUs do not report it")
    if not (gpus := [gpu for gpu in gpus if gpu.usage.seconds >= seen.needed_seconds]):
        raise NotChecked(TOO_FEW_SAMPLES)
    clocks = sorted(gpu.kernels.clock_mhz for gpu in gpus if gpu.kernels.clock_mhz > 0) or [math.nan]
    peers = clocks[round(0.75 * (len(clocks) - 1))]
    top = max((gpu.usage.clock_mhz.max for gpu in gpus if gpu.usage.clock_mhz), default=0)

    def share(gpu: GpuEvidence) -> float:
        # A GPU at full load is meant to ride its power cap. That counts only if the clock falls far behind.
        clock, usage = gpu.kernels.clock_mhz, gpu.usage
        behind = clock < _SLOW_CLOCK * peers or clock < _VERY_SLOW_CLOCK * top
        return max(usage.faulty_seconds or 0, behind * (usage.throttled_seconds or 0)) / usage.seconds

    hit = [gpu for gpu in gpus if share(gpu) > 0 and 100 * share(gpu) >= seen.limits.throttled_percent]
    if not hit:
        return None

    def loss(gpu: GpuEvidence) -> Loss:
        slower = min(1 - gpu.kernels.clock_mhz / top, share(gpu)) if top and gpu.kernels.clock_mhz > 0 else 0
        seconds = slower * gpu.kernels.seconds
        return Loss(seconds, seconds * gpu.usage.power_watts.mean if gpu.usage.power_watts else 0)

    worst, losses = max(hit, key=share), {gpu: loss(gpu) for gpu in hit}
    reasons = [name for name, seconds in worst.usage.throttled_seconds_by_reason.items() if seconds]
    heat, clock = worst.usage.temperature_celsius, worst.kernels.clock_mhz
    figures = {
        "reasons": " and ".join(reasons) or "its",
        "percent": 100 * share(worst),
        "clock": clock,
        "top": top,
    }
    return Found(
        ["throttled", *["clock"] * (clock > 0), *["heat"] * bool(heat)],
        {**_names(worst), **figures, "celsius": heat and heat.max},
        by_share(share_of_allocated(seen, losses), warning=0),
        gpus=losses,
        explains=hit,
    )


def ecc_errors(seen: Evidence) -> Found | None:
    gpus = [
        gpu for gpu in seen.our_gpus() if (gpu.usage.ecc_corrected, gpu.usage.ecc_uncorrected) != (None, None)
    ]
    if not gpus:
        raise NotChecked("the GPUs do not report it")
    counts = {gpu: (gpu.usage.ecc_uncorrected or 0, gpu.usage.ecc_corrected or 0) for gpu in gpus}
    hit = [
        gpu
        for gpu, (fatal, mended) in counts.items()
        if fatal or mended >= max(seen.limits.corrected_errors, 1)
    ]
    if not hit:
        return None
    fatal, mended = (round(sum(counts[gpu][kind] for gpu in hit)) for kind in (0, 1))
    kinds = {"uncorrected ECC error": fatal, "corrected ECC error": mended}
    errors = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
    return Found(
        ["uncorrected"] * bool(fatal) + ["ecc-errors"],
        {**_names(max(hit, key=counts.__getitem__)), "errors": errors},
        "critical" if fatal else "warning",
        gpus=dict.fromkeys(hit, Loss()),
    )


def _names(gpu: GpuEvidence) -> dict[str, object]:
    """By which an administrator finds it."""
    usage = gpu.usage
    model = ", ".join(filter(None, (usage.model, usage.uuid))) or usage.vendor
    return {"card": usage.card, "node": usage.node, "model": model}
