"""What following a finding's advice would gain at best: the time that was lost would all come back."""

from __future__ import annotations

import math
from typing import NamedTuple

from omnistat_lite.analysis.units import number
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found

_SAMPLING_ERROR = 1.05  # a bound must hold although what was lost is known only from samples
_LEAST_SPEEDUP, _MOST_SHARE = 1.03, 0.995
_LEAST_HOURS = 0.005


class Gain(NamedTuple):
    """The most that one run would gain."""

    speedup: float | None = None
    gpu_hours: float = 0
    core_hours: float = 0

    def __str__(self) -> str:
        hours, unit = (self.gpu_hours, "GPU-hours") if self.gpu_hours else (self.core_hours, "core-hours")
        gains = [f"be {self.speedup:,g} times as fast"] if self.speedup else []
        gains += [f"save {number(hours)} {unit} a run"] if hours >= _LEAST_HOURS else []
        return f"At best the job would {', or '.join(gains)}." if gains else ""


def gain_of(found: Found, seen: Evidence, speeds_up: bool) -> Gain:
    """Unless the finding says otherwise, what was wasted is taken to spread evenly over all that was held."""
    seconds = seen.summary.job.run_seconds
    gpus_held = sum(gpu.usage.seconds for gpu in seen.gpus)
    cores_held = sum(node.cores * node.usage.seconds for node in seen.nodes if node.cores > 0)
    gpu_seconds = sum(loss.seconds for loss in found.gpus.values())
    core_seconds = found.core_seconds if found.core_seconds > 0 else 0
    if found.lost_seconds is not None:
        share = found.lost_seconds / seconds
        gpu_seconds, core_seconds = share * gpus_held, max(core_seconds, share * cores_held)
    elif gpus_held:
        share = gpu_seconds / gpus_held
    else:
        share = core_seconds / cores_held if cores_held else 0
    speedup = None
    if speeds_up and found.speeds_up and share < _MOST_SHARE and 1 / (1 - share) >= _LEAST_SPEEDUP:
        speedup = _rounded_up(_SAMPLING_ERROR / (1 - share))
    return Gain(speedup, gpu_seconds / 3600, core_seconds / 3600)


def _rounded_up(speedup: float) -> float:
    return math.ceil(10 * speedup) / 10 if speedup < 10 else math.ceil(speedup)
