"""The rule on a job that died of a full GPU."""

from __future__ import annotations

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.logs import kinds

HEADING = "How the job ended"
_SYMPTOMS = ("gpu-error", "abort", "peer-lost", "collective-timeout", kinds.ERROR)  # a full GPU may show so


class GpuOutOfMemory(Rule):
    """The job's output says that a GPU ran out of memory, or the job failed while one was {gpu_full_percent}
    full. Example: "The job probably ran out of GPU memory: node1 GPU 3 was 99% full." Use a smaller batch.
    Ignore it if the output shows another error, since an allocator may keep a GPU full on purpose.
    """

    name = "gpu-out-of-memory"
    topic = "GPU memory"
    caveats = Caveats(gpu_memory="it ran out")
    about_efficiency = False

    def check(self, seen: Evidence) -> Found | None:
        job = seen.summary.job
        is_said = bool(job.cause and job.cause.kind == kinds.GPU_MEMORY)
        if not is_said:
            seen.our_gpus()
            if seen.ending() not in ("failed", "crashed"):
                raise NotApplicable("the job did not fail")
            if job.cause and job.cause.kind not in _SYMPTOMS:
                return None
        percents = {gpu: _percent(gpu, is_said) for gpu in seen.gpus if _percent(gpu, is_said) >= 0}
        if not percents and not is_said:
            raise NotChecked("the GPUs do not report it")
        full = [gpu for gpu, percent in percents.items() if percent >= seen.limits.gpu_full_percent]
        has_hung = any(pause.final and pause.reported for node in seen.nodes for pause in node.pauses)
        if not is_said and (not full or has_hung):
            return None
        found = Found("critical", gpus=dict.fromkeys(full, Loss()), is_the_ending=True)
        fullest = show(max(percents.values(), default=None), "percent")
        if is_said:
            found.say(f"The job ran out of GPU memory: {job.cause}.")
        else:
            found.say(f"The job probably ran out of GPU memory: {found.who} was {fullest} full as it failed.")
            if min(gpu.full_share for gpu in full) > 0.5:
                found.severity = "warning"
                found.say("It had been so for most of the job, as an allocator may keep it on purpose.")
            found.advise("Look for 'out of memory' in the job's output.")
        if is_said and full:
            found.say(f"{found.who} was {fullest} full.")
        elif is_said and percents:
            found.say(
                f"No GPU was seen more than {fullest} full, so it filled at once or refused one request."
            )
        if any(gpu.growth for gpu in full):
            found.advise(
                "Its use had grown steadily, so look first for tensors that are kept from step to step."
            )
        return found.advise(kinds.FIXES[kinds.GPU_MEMORY])


def _percent(gpu: GpuEvidence, at_any_time: bool) -> float:
    peak = gpu.usage.memory_bytes.max if at_any_time and gpu.usage.memory_bytes else gpu.last_memory_bytes
    return 100 * peak / (gpu.usage.memory_total_bytes or float("nan"))
