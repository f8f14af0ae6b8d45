"""The rules on memory, time and cores that were asked for and not needed."""

from __future__ import annotations

import math

from omnistat_lite.analysis.summary import NodeUsage
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import PART_OF_THE_JOB, Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.rule import Rule
from omnistat_lite.findings.rules.binding import BadBinding
from omnistat_lite.findings.rules.gpu_waits import StarvedGpu
from omnistat_lite.findings.rules.memory import GIB, MemoryGrowth, MemoryLimit

HEADING = "Requests"
_MEMORY_MARGIN, _TIME_MARGIN, _CORES_MARGIN = 1.25, 1.5, 1.5
_LEAST_SPARE_MINUTES, _LEAST_SPARE_CORES = 15, 6


class MemoryRequest(Rule):
    """The peak was under {memory_request_percent} of the request. Example: "node1 needed at most 9 GiB of
    memory, of 128 GiB." Paste the lines under "Next time". Ignore it if your next input is larger.
    """

    name = "memory-request"
    topic = "requests"
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        usages = [node.usage for node in seen.nodes]
        _need_a_full_run(seen, all(usage.memory_allocated_bytes for usage in usages))
        if seen.found.keys() & {MemoryGrowth.name, MemoryLimit.name}:
            raise NotApplicable("another finding is about its memory")
        if seen.summary.uncounted_memory:
            raise NotChecked("part of the job's memory could not be counted")
        javas = [node for node in seen.nodes if any(each.command == "java" for each in node.processes)]
        if any(node.growth for node in javas):
            raise NotChecked("its Java heap was still filling")
        heard = sum(node.memory_heard_seconds for node in seen.nodes)
        if not all(usage.memory_bytes for usage in usages) or heard < 0.5 * sum(
            usage.seconds for usage in usages
        ):
            raise NotChecked("the job's memory was not always measured")
        # Where memory comes with the cores, each node has its own grant, and all shrink alike.
        fullest, granted = (
            max(usages, key=_share_needed),
            max(usage.memory_allocated_bytes or 0 for usage in usages),
        )
        share = _share_needed(fullest)
        enough = max(math.ceil(_MEMORY_MARGIN * share * granted / GIB), 1)
        if 100 * share >= seen.limits.memory_request_percent or granted < (enough + 1) * GIB:
            return None
        found = Found("info", seen.nodes).ask_for("memory", enough, "Ask for {}.")
        needed, mapped = share * (fullest.memory_allocated_bytes or 0), fullest.max_mapped_bytes or 0
        found.say(
            f"{found.who} needed at most {show(needed, 'bytes')} of memory, of"
            f" {show(fullest.memory_allocated_bytes, 'bytes')} granted a node.",
            "A smaller request starts sooner." + " Keep Java's -Xmx below it." * bool(javas),
        )
        return (
            found.say(f"That includes {show(mapped, 'bytes')} of mapped files.")
            if 10 * mapped > needed > GIB / 4
            else found
        )


def _share_needed(usage: NodeUsage) -> float:
    """A mapped file with no room would be read from storage at every use."""
    peak = usage.memory_bytes.max if usage.memory_bytes else 0
    return (peak + (usage.max_mapped_bytes or 0)) / (usage.memory_allocated_bytes or math.inf)


class TimeRequest(Rule):
    """The job took under {time_request_percent} of its limit. Example: "The job finished in 20 min, of 24 h
    asked for." Ask for the suggested time, so that the job can start sooner. Ignore it if your run times vary
    widely.
    """

    name = "time-request"
    topic = "requests"

    def check(self, seen: Evidence) -> Found | None:
        seconds, limit = seen.summary.job.run_seconds, seen.summary.job.time_limit_seconds or 0
        _need_a_full_run(seen, limit > 0)
        enough = 5 * math.ceil(_TIME_MARGIN * seconds / 300)
        if (
            100 * seconds >= seen.limits.time_request_percent * limit
            or limit / 60 - enough < _LEAST_SPARE_MINUTES
        ):
            return None
        found = Found("info", seen.nodes).ask_for("minutes", enough, "Ask for {}.")
        return found.say(
            f"The job finished in {show(seconds, 'seconds')}, of {show(limit, 'seconds')} asked for.",
            "A shorter request starts sooner.",
        )


class CpuRequest(Rule):
    """A job with GPUs nearly always kept under {cpu_request_percent} of its cores busy, even on its busiest
    node. Example: "node1 held 32 physical cores, and seldom kept more than 2 busy." Ask for fewer. Ignore it
    if your site ties cores to GPUs.
    """

    name = "cpu-request"
    topic = "requests"
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        seen.our_gpus()
        _need_a_full_run(seen, all(node.cores > 0 for node in seen.nodes))
        if seen.found.keys() & {StarvedGpu.name, BadBinding.name} or any(
            map(seen.waits_for_cores, seen.nodes)
        ):
            raise NotApplicable("the job should first use the cores that it has")
        seen.need_all_cpu_time()
        busiest = max(seen.steady_nodes(), key=lambda node: node.high_cpu if node.high_cpu >= 0 else -1)
        if not 100 * busiest.high_cpu < seen.limits.cpu_request_percent * busiest.cores:
            return None
        # Each GPU's host thread takes a core, and its helpers another.
        enough = max(math.ceil(_CORES_MARGIN * busiest.high_cpu), 2 * sum(gpu.ours for gpu in busiest.gpus))
        if busiest.cores - enough < _LEAST_SPARE_CORES:
            return None
        spare = sum(max(node.cores - enough, 0) * node.usage.seconds for node in seen.nodes)
        found = Found("info", seen.nodes, core_seconds=spare, speeds_up=False)
        found.ask_for(
            "cores",
            busiest.as_granted(enough),
            "Ask for {}, with the same memory.",
            seen.slower_on(busiest, enough),
        )
        return found.say(
            f"{found.who} held {show(busiest.cores, 'cores')} physical cores, and seldom kept more than"
            f" {show(busiest.high_cpu, 'cores')} busy.",
            "A smaller request starts sooner, and leaves cores for the node's other GPUs.",
        )


def _need_a_full_run(seen: Evidence, asked: bool) -> None:
    """A job that failed, or is still running, may need more than it has shown."""
    job, minutes = seen.summary.job, seen.limits.request_minutes
    seen.need_own_figures()
    if not asked:
        raise NotApplicable("no scheduler granted it")
    if not seen.whole:
        raise NotApplicable(PART_OF_THE_JOB)
    if job.ending != "completed":
        raise NotChecked("the job did not complete")
    if job.run_seconds < 60 * minutes:
        raise NotChecked(f"the job ran for under {minutes:g} minutes")
