"""The rules on hardware that slowed the job."""

from __future__ import annotations

import math

from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotChecked
from omnistat_lite.findings.found import Found, by_share, share_of_allocated
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.findings.rules.ecc import ticket

HEADING = "Hardware"
_SLOW_CLOCK = 0.85  # of the peers'
_VERY_SLOW_CLOCK = 0.6  # of its own highest


class Throttled(Rule):
    """Heat or a fault slowed a GPU for {throttled_percent} of the time. Example: "node1 GPU 2 ran throttled,
    by thermal limits." Send the finding's text to your administrators. Ignore it if your site lowers the
    power cap on purpose.
    """

    name = "throttled"
    topic = "throttling"
    caveats = Caveats(gpu_busy="but throttled")

    def check(self, seen: Evidence) -> Found | None:
        gpus = [gpu for gpu in seen.our_gpus() if gpu.usage.throttled_seconds is not None]
        if not gpus:
            raise NotChecked("the GPUs do not report it")
        if not (gpus := [gpu for gpu in gpus if gpu.usage.seconds >= seen.needed_seconds]):
            raise NotChecked(TOO_FEW_SAMPLES)
        clocks = sorted(gpu.kernels.clock_mhz for gpu in gpus if gpu.kernels.clock_mhz > 0) or [math.nan]
        peers = clocks[round(0.75 * (len(clocks) - 1))]
        top = max((gpu.usage.clock_mhz.max for gpu in gpus if gpu.usage.clock_mhz), default=0)
        shares = {gpu: _share_slowed(gpu, peers, top) for gpu in gpus}
        hit = [
            gpu for gpu, share in shares.items() if share > 0 and 100 * share >= seen.limits.throttled_percent
        ]
        if not hit:
            return None
        worst, losses = max(hit, key=shares.__getitem__), {gpu: _loss(gpu, shares[gpu], top) for gpu in hit}
        severity = by_share(share_of_allocated(seen, losses), warning=0)
        found = Found(severity, gpus=losses, explains=hit, slows_gpus=True)
        reasons = " and ".join(
            name for name, seconds in worst.usage.throttled_seconds_by_reason.items() if seconds
        )
        found.say(
            f"{found.who} ran throttled, by {reasons or 'its'} limits, for up to"
            f" {show(100 * shares[worst], 'percent')} of the time.",
            ticket(seen, worst, "was throttled", "its cooling and power supply"),
        )
        if (clock := worst.kernels.clock_mhz) > 0:
            found.say(f"The clock averaged {show(clock, 'mhz')}, of {show(top, 'mhz')}.")
        if heat := worst.usage.temperature_celsius:
            found.say(f"The chip reached {show(heat.max, 'celsius')}.")
        return found


def _share_slowed(gpu: GpuEvidence, peers_mhz: float, top_mhz: float) -> float:
    """A GPU at full load is meant to ride its power cap. That counts only if its clock falls far behind."""
    clock, usage = gpu.kernels.clock_mhz, gpu.usage
    behind = clock < _SLOW_CLOCK * peers_mhz or clock < _VERY_SLOW_CLOCK * top_mhz
    return max(usage.faulty_seconds or 0, (behind and usage.throttled_seconds) or 0) / usage.seconds


def _loss(gpu: GpuEvidence, share: float, top_mhz: float) -> Loss:
    slower = min(1 - gpu.kernels.clock_mhz / top_mhz, share) if top_mhz and gpu.kernels.clock_mhz > 0 else 0
    return gpu.loss_of(slower * gpu.kernels.seconds)
