"""The rules on memory that ran out, or is about to."""

from __future__ import annotations

import math
from collections.abc import Callable

from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, ProcessUsage
from omnistat_lite.analysis.units import show
from omnistat_lite.cgroup import KILLED_FOR_MEMORY
from omnistat_lite.findings.evidence import (
    EXPLAINED,
    Evidence,
    GpuEvidence,
    Loss,
    NodeEvidence,
    NotApplicable,
    NotChecked,
)
from omnistat_lite.findings.found import Found, Ongoing
from omnistat_lite.findings.growth import Growth
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Memory"
GIB = 2**30
_START_UP_SECONDS = 20  # imports alone can grow for so long
_MUCH_OF_A_CARD = 0.05
_SOON_SECONDS = 4 * 3600
_JAVA_ADVICE = "A Java heap grows up to its -Xmx without any leak. Set that well below the job's memory."
_NEARLY_FULL = 0.85  # until then a cache that is filling looks like a leak


class MemoryGrowth(Rule):
    """Memory rose steadily by {memory_growth_percent}, and did not level off. Example: "node1 used steadily
    more memory." The finding names the process that grew. Look for a list or cache that grows at every step.
    Ignore it if the growth is intended and fits.
    """

    name = "memory-growth"
    topic = "memory growth"
    caveats = Caveats(memory="and growing")
    is_grave = True

    def check(self, seen: Evidence) -> Found | None:
        seen.need_own_figures()
        if not (heard := [node for node in seen.nodes if node.memory_heard_seconds >= seen.needed_seconds]):
            raise NotChecked(TOO_FEW_SAMPLES)
        if _ran_out(seen):
            raise NotApplicable("it ran out of memory")
        if not (
            growing := {node: node.growth for node in heard if node.growth and _is_large(node.growth, seen)}
        ):
            return None
        left = {node: max(_limit(node) - _peak(node), 0) / growth.rate for node, growth in growing.items()}
        worst = min(
            growing, key=lambda node: (left[node] if left[node] >= 0 else math.inf, -growing[node].rate)
        )
        growers = _growers(worst, lambda each: each.grown_bytes, growing[worst])
        if _are_java(growers) and _peak(worst) < _NEARLY_FULL * _limit(worst):
            raise NotChecked("a Java heap grows up to its -Xmx without any leak")
        found = _forecast(seen, growing[worst], left[worst], _limit(worst))
        found.nodes = list(growing)
        if growing[worst].seconds < _START_UP_SECONDS:
            found.severity = "info"
        found.say(
            f"{found.who} used steadily more memory: {_pace(growing[worst])}, up to"
            f" {show(_peak(worst), 'bytes')}.",
            _JAVA_ADVICE
            if _are_java(growers)
            else "Look for a leak: a list, cache or graph that gains something at every step.",
        )
        _cite_growers(found, growers)
        if left[worst] >= 0:
            found.say(
                f"At that rate it would hit the limit of {show(_limit(worst), 'bytes')} after another"
                f" {show(left[worst], 'seconds')}."
            )
        return _with_our_share(found, worst, seen)


class GpuMemoryGrowth(Rule):
    """A GPU's memory use rose steadily and did not level off. It rose by 5 % of the card's memory, or by
    {memory_growth_percent} at a rate that would fill the card within the time limit or 4 hours. Example:
    "node1 GPU 0 used steadily more GPU memory." Look for tensors that are kept from step to step. Ignore it
    for a cache of bounded size.
    """

    name = "gpu-memory-growth"
    topic = "GPU memory"
    caveats = Caveats(gpu_memory="and growing")
    is_grave = True

    def check(self, seen: Evidence) -> Found | None:
        def fitted(gpu: GpuEvidence) -> float:
            return gpu.usage.memory_total_bytes or math.inf

        if not (gpus := [gpu for gpu in seen.steady_gpus(unexplained=False) if gpu.usage.memory_bytes]):
            raise NotChecked("the GPUs do not report it")
        horizon = max(seen.summary.job.time_limit_seconds or 0, _SOON_SECONDS)
        growing = {
            gpu: growth
            for gpu in gpus
            if (growth := gpu.growth)
            and (
                growth.rate * growth.seconds >= _MUCH_OF_A_CARD * fitted(gpu)
                # An allocator's floor creeps up too, but would take days to matter.
                or (
                    _is_large(growth, seen)
                    and not horizon < (fitted(gpu) - growth.last) / growth.rate < math.inf
                )
            )
        }
        if not growing:
            return None
        left = {gpu: max(fitted(gpu) - growth.last, 0) / growth.rate for gpu, growth in growing.items()}
        worst = min(growing, key=left.__getitem__)
        growth = growing[worst]
        found = _forecast(seen, growth, left[worst], fitted(worst))
        found.gpus = dict.fromkeys(growing, Loss())
        found.say(
            f"{found.who} used steadily more GPU memory: {_pace(growth)}, up to"
            f" {show(growth.last, 'bytes')}.",
            "Look for tensors that are kept from step to step, such as outputs or losses in a list."
            " In PyTorch, keep loss.item() instead.",
        )
        _cite_growers(found, _growers(worst.node, lambda each: each.grown_gpu_bytes, growth))
        if left[worst] < math.inf:
            found.say(
                f"At that rate it would fill the card's {show(fitted(worst), 'bytes')} after another"
                f" {show(left[worst], 'seconds')}."
            )
        return found


class MemoryLimit(Rule):
    """Memory use reached {memory_limit_percent} of the job's limit, or Linux killed a process for lack of
    memory. If the job has no limit, the node's memory takes its place. Example: "node1 came near the memory
    limit." Use less memory, or ask for more. Ignore it if nothing was killed and your input will not grow.
    """

    name = "memory-limit"
    topic = "running out of memory"
    caveats = Caveats(memory="at the limit")
    about_efficiency = False
    is_grave = by_component = True

    def check(self, seen: Evidence) -> Found | None:
        seen.need_own_figures()
        if found := self._out_of_memory(seen) or self._our_process_killed(seen) or self._near(seen):
            found.is_the_ending = seen.summary.job.ending == "out-of-memory"
        return found

    def _out_of_memory(self, seen: Evidence) -> Found | None:
        if not _ran_out(seen):
            return None
        found = Found("critical", struck := [node for node in seen.nodes if node.usage.oom_kills])
        worst = max(struck or seen.nodes, key=lambda node: (node.usage.oom_kills or 0, _peak(node)))
        if kills := sum(node.usage.oom_kills or 0 for node in struck):
            found.say(
                f"{found.who} ran out of memory, and the kernel killed {kills:,.0f} of the job's processes."
            )
        else:
            found.say("The job ran out of memory, and was ended.")
        if _limit(worst) > 0:
            found.say(f"The limit was {show(_limit(worst), 'bytes')}.")
        if worst.growth:
            growers = _growers(worst, lambda each: each.grown_bytes, worst.growth)
            if _are_java(growers):
                found.say("Java's heap had grown steadily.", _JAVA_ADVICE)
            else:
                _cite_growers(
                    found.say(f"Memory had grown steadily by {_pace(worst.growth)}, as in a leak."), growers
                )
        return _with_our_share(self._asking_for_more(found, worst), worst, seen)

    def _our_process_killed(self, seen: Evidence) -> Found | None:
        reasons = [(each.node, each.reason) for each in seen.summary.unavailable]
        reasons += [(gap.node, gap.reason) for gap in seen.summary.coverage.gaps]
        killed = {node: reason for node, reason in reasons if KILLED_FOR_MEMORY in reason}
        if not (struck := [node for node in seen.nodes if node.usage.node in killed]):
            return None
        found, first = Found("warning", struck), struck[0]
        found.say(
            f"{found.who} reached the memory limit of {show(_limit(first), 'bytes')}, and"
            f" {killed[first.usage.node]}. That is a process of omnistat-lite's, not of the job's.",
            "The scheduler may record the job as out of memory all the same. Ask for 64 MiB more a node.",
        )
        return _with_our_share(found, first, seen)

    def _near(self, seen: Evidence) -> Found | None:
        percents = {
            node: percent for node in seen.nodes if (percent := 100 * _peak(node) / _limit(node)) >= 0
        }
        if not percents:
            raise NotChecked("the job's memory or its limit is unknown")
        if not (near := [node for node in percents if percents[node] >= seen.limits.memory_limit_percent]):
            return None
        if MemoryGrowth.name in seen.found:
            raise NotApplicable(EXPLAINED)
        worst, completed = max(near, key=percents.__getitem__), seen.summary.job.ending == "completed"
        found = Found("info" if completed else "warning", near)
        found.say(
            f"{found.who} came near the memory limit: {show(_peak(worst), 'bytes')} of"
            f" {show(_limit(worst), 'bytes')} ({show(percents[worst], 'percent')})."
        )
        if completed:
            found.advise("It was enough for this run. A larger input may not fit.")
        else:
            self._asking_for_more(found, worst)
        return _with_our_share(found, worst, seen)

    def _asking_for_more(self, found: Found, node: NodeEvidence) -> Found:
        granted, fitted = (
            node.usage.memory_allocated_bytes,
            node.usage.whole_node.memory_total_bytes or math.inf,
        )
        if not granted or granted > 0.85 * fitted:
            return found.advise("Use less memory on each node, or spread the job over more nodes.")
        return found.advise("Use less memory.").ask_for("memory", min(1.5 * granted, 0.95 * fitted) / GIB)


def _growers(
    node: NodeEvidence, grown: Callable[[ProcessUsage], float], growth: Growth
) -> list[ProcessUsage]:
    """The processes that grew about as much as any, if together they account for the growth."""
    most = max(map(grown, node.processes), default=0)
    growers = sorted((each for each in node.processes if grown(each) > most / 2), key=grown, reverse=True)
    # Theirs is that of the later half of the time.
    return growers if sum(map(grown, growers)) >= growth.rate * growth.seconds / 4 else []


def _are_java(processes: list[ProcessUsage]) -> bool:
    return bool(processes) and all(each.command == "java" for each in processes)


def _cite_growers(found: Found, growers: list[ProcessUsage]) -> None:
    if not growers:
        return
    first = growers[0]
    rank = "" if first.rank is None else f"rank {first.rank}, "
    who = f"{first.script or first.command or 'a process'} ({rank}pid {first.pid} on {first.node})"
    found.say(
        f"{len(growers):,} processes grew alike, and most of all {who}."
        if growers[1:]
        else f"What grew is {who}."
    )


def _limit(node: NodeEvidence) -> float:
    return node.usage.memory_allocated_bytes or node.usage.whole_node.memory_total_bytes or math.nan


def _peak(node: NodeEvidence) -> float:
    return node.usage.memory_bytes.max if node.usage.memory_bytes else math.nan


def _pace(growth: Growth) -> str:
    return f"{show(60 * growth.rate, 'bytes')} a minute"


def _ran_out(seen: Evidence) -> bool:
    killed = any(node.usage.oom_kills for node in seen.nodes)
    return killed or (seen.whole and seen.summary.job.ending == "out-of-memory")


def _with_our_share(found: Found, node: NodeEvidence, seen: Evidence) -> Found:
    if seen.summary.overhead and (ours := seen.summary.overhead.max_memory_bytes) and _limit(node) > 0:
        share = show(100 * ours / _limit(node), "percent")
        found.say(f"omnistat-lite itself held up to {show(ours, 'bytes')}, {share} of the limit.")
    return found


def _is_large(growth: Growth, seen: Evidence) -> bool:
    return growth.rate * growth.seconds >= seen.limits.memory_growth_percent / 100 * growth.first


def _forecast(seen: Evidence, growth: Growth, left: float, limit: float) -> Found:
    """The result for memory that would reach its limit after `left` more seconds."""
    job = seen.summary.job
    doomed = job.state == "running" and left < (job.time_limit_seconds or 0) - job.run_seconds
    died_of_it = job.ending in ("failed", "crashed") and left < 0.05 * growth.seconds
    severity = "critical" if died_of_it or (doomed and growth.seconds >= _START_UP_SECONDS) else "warning"
    nearly_full_in = left - (1 - _NEARLY_FULL) * limit / growth.rate
    return Found(severity, ongoing=Ongoing(growth.seconds, due_in=nearly_full_in, fatal_in=left))
