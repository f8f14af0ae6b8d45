"""The rules on GPUs that work, but leave much of their time or of the chip unused."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_idling_lines
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotApplicable, NotChecked, traces_of
from omnistat_lite.findings.found import Found, by_share, share_of_steady
from omnistat_lite.findings.life import UNITS
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.findings.rules.gpu_waits import percent_lost, waiting

HEADING = "GPUs"
_QUIET_PERCENT = 10
_FP32_BOUND_PERCENT = 35  # few kernels but matrix products keep those units so busy
_NAME_CHARACTERS = 80
_MORE_DATA = "a larger batch or grid, fused kernels, or several ranks on a GPU"


class LowGpuUse(Rule):
    """The GPUs were under {low_gpu_percent} busy on average, or rested often, with no visible cause. Example:
    "node1 GPU 0 averaged only 20% busy." Give each GPU a larger batch or problem. Ignore it if you need the
    GPU mainly for its memory.
    """

    name = "low-gpu-use"
    topic = "GPU use"
    caveats = Caveats(gpu_busy="too little work")
    judges = by_component = True

    def check(self, seen: Evidence) -> Found | None:
        gpus = seen.steady_gpus()
        idle, resting = {gpu: gpu.idle for gpu in gpus}, {gpu: gpu.resting for gpu in gpus}
        idle_percent, resting_percent = percent_lost(idle), percent_lost(resting)
        low, busy = 100 - idle_percent < seen.limits.low_gpu_percent, show(100 - idle_percent, "percent")
        if resting_percent >= max(seen.limits.starved_percent, idle_percent / 2 if low else 0):
            found = waiting(seen, resting)
            found.say(
                f"{found.who} rested for {show(resting_percent, 'percent')} of the time, in many pauses, and"
                f" averaged {busy} busy.",
                "Find what the program waits for between its bursts of work, such as data, a checkpoint or a"
                " server, and let that overlap the GPU's work.",
            )
        elif low:  # few GPUs are ever full, so the steps are high
            found = Found(by_share(idle_percent / 100, warning=0.6, critical=0.8), gpus=idle, explains=gpus)
            found.say(
                f"{found.who} averaged only {busy} busy.",
                "Give each GPU more to do at once, such as a larger batch or problem."
                if seen.has_room_on_gpus
                else "Its memory has no room for more data, so shorten the gaps between its kernels: let the"
                " host's work overlap them, or use torch.compile or CUDA graphs.",
            )
            self._ask_for_half(found, gpus)
        else:
            return None
        return cite_idling_lines(found)

    def _ask_for_half(self, found: Found, gpus: Sequence[GpuEvidence]) -> None:
        """Asks for half the GPUs, but only where twice the data would fit on each."""
        for usage in (gpu.usage for gpu in gpus):
            if usage.memory_bytes and 2 * usage.memory_bytes.max > (usage.memory_total_bytes or math.inf):
                return
        slower = 1 + fmean(gpu.busy for gpu in gpus) / 100  # each then has the kernels of two
        if (most := max(Counter(gpu.node for gpu in gpus).values())) > 1:
            found.ask_for("gpus", math.ceil(most / 2), slower=slower)
        elif len(gpus) > 1:
            found.ask_for("nodes", math.ceil(len(gpus) / 2), slower=slower)


class BusyButEmpty(Rule):
    """A GPU was over {busy_percent} busy, but its multiprocessors were under {empty_sm_percent} active or
    under {empty_occupancy_percent} full. Example: "node1 GPU 0 looked 99% busy." Give each kernel more to do.
    Ignore it if the problem cannot be made larger.
    """

    name = "busy-but-empty"
    topic = "SM and tensor use"
    caveats = Caveats(gpu_busy="but mostly empty")

    def check(self, seen: Evidence) -> Found | None:
        losses, limits = {}, seen.limits
        for gpu in _measured(seen.steady_gpus(), 0.5):
            # Good matrix kernels keep few warps, so low occupancy counts only if no unit has much to do.
            quiet = all(_percent(gpu, unit) < _QUIET_PERCENT for unit in (*UNITS, "memory_bandwidth"))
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
        found = Found(by_share(share_of_steady(seen, losses), warning=0), gpus=losses, explains=list(losses))
        return found.say(
            f"{found.who} looked {show(fmean(gpu.kernels.busy for gpu in losses), 'percent')} busy, but in"
            f" kernels {' and '.join(activity)}.",
            f"Give each kernel more to do: {_MORE_DATA if seen.has_room_on_gpus else 'fuse small ones'}."
            " A rank that waits in a collective looks the same.",
        )


class TensorCoresUnused(Rule):
    """The FP32 units were busy while the tensor cores rested. Example: "node1 GPU 0 computed in plain FP32."
    Try TF32 or mixed precision. Ignore it if this is not matrix work, or needs full precision.
    """

    name = "tensor-cores-unused"
    topic = "SM and tensor use"
    caveats = Caveats(gpu_busy="without tensor cores")

    def check(self, seen: Evidence) -> Found | None:
        gpus = list(filter(self._multiplies_in_fp32, _measured(seen.steady_gpus(unexplained=False), 0.3)))
        if not gpus:
            return None
        # A compiled code that never touches the tensor cores may be molecular dynamics, and rightly so.
        likely = any(gpu.node.runs_python or _percent(gpu, "tensor") >= 0.5 for gpu in gpus)
        found = Found("warning" if likely else "info", gpus=dict.fromkeys(gpus, Loss()))
        fp32, tensor = (show(_mean(gpus, unit), "percent") for unit in ("fp32", "tensor"))
        found.say(
            f"{found.who} computed in plain FP32: those units were {fp32} busy, and the tensor cores"
            f" {tensor}.",
            "If this is matrix work, try TF32 or mixed precision, which can be several times faster"
            " (torch.autocast, or torch.set_float32_matmul_precision('high')).",
        )
        for trace in traces_of(gpus).values():
            if trace.top_kernel and trace.kernels.seconds:
                name, runs = trace.top_kernel
                if len(name := name.removeprefix("void ")) > _NAME_CHARACTERS:
                    name = f"{name[:_NAME_CHARACTERS]}..."
                share = show(100 * runs.seconds / trace.kernels.seconds, "percent")
                return found.say(f"{share} of the kernels' time is in {name}.")
        return found

    def _multiplies_in_fp32(self, gpu: GpuEvidence) -> bool:
        """A stencil is bound by memory instead, and an FP64 code cannot use less precision."""
        fp32, memory = _percent(gpu, "fp32"), _percent(gpu, "memory_bandwidth")
        others = _percent(gpu, "tensor") * 5, _percent(gpu, "fp64") * 10, memory / 0.6
        return fp32 >= _FP32_BOUND_PERCENT and all(other < fp32 for other in others)


def _measured(gpus: list[GpuEvidence], least_share: float) -> list[GpuEvidence]:
    """The GPUs whose units were read while they were busy, for this share of their time."""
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
