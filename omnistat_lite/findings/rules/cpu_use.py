"""The rules on cores that were granted and not used, or wanted and not got."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from omnistat_lite.analysis.units import counted, show
from omnistat_lite.findings.citing import cite_lines
from omnistat_lite.findings.evidence import Evidence, NodeEvidence, NotChecked
from omnistat_lite.findings.found import Found, by_share
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Cores"
_ONE_CORE = (0.5, 1.35)  # it may wait at times, or have a helper thread
_FED_PERCENT = 85  # GPUs that are so busy do not suffer from a crowded host


class SerialCode(Rule):
    """A job without GPUs used one core of several. Example: "node1 ran on one core of 32." Turn on the
    program's threads, or ask for one core. Ignore it if you took the cores to get their memory.
    """

    name = "serial-code"
    topic = "CPU use"
    caveats = Caveats(cores="one core of several")

    def check(self, seen: Evidence) -> Found | None:
        nodes = seen.cpu_nodes()
        seen.need_all_cpu_time()
        # Ranks or threads that take turns are already turned on, and would not be helped by one core.
        is_parallel = any(
            node.ranks > 1 or any(len(t.useful) > 1 for t in seen.teams_on(node)) for node in nodes
        )
        if not nodes or is_parallel or not all(map(self._is_serial, nodes)):
            return None
        found = _unused_cores(nodes)
        found.say(
            f"{found.who} ran on one core of {show(fmean(node.cores for node in nodes), 'cores')}.",
            "Turn on the program's threads or ranks, such as with OMP_NUM_THREADS.",
        )
        if any(map(seen.waits_for_cores, nodes)):  # that part of the loss is the next rule's
            found.core_seconds = sum((n.cores - n.with_waits(n.cpu)) * n.seconds for n in nodes)
            found.explains = [node for node in nodes if not seen.waits_for_cores(node)]
            return cite_lines(found)
        return cite_lines(found.ask_for("cores", 1))

    def _is_serial(self, node: NodeEvidence) -> bool:
        # On a crowded machine a thread that always wants a core gets only part of one.
        wants_one = node.cpu >= _ONE_CORE[0] or node.runnable >= _ONE_CORE[0]
        most = max(node.with_waits(node.cpu), node.usual_cpu)
        return node.cores >= 2 and wants_one and most <= _ONE_CORE[1]


class CpuContention(Rule):
    """The job's threads had work to do, but often found no free core. They had to wait for
    {contention_percent} of the time in which they needed one. Example: "The job's threads waited for a core
    for 50% of the time." Run no more threads than there are cores. Such a job is never told to ask for fewer
    cores. Ignore it if you have measured that more threads are faster.
    """

    name = "cpu-contention"
    topic = "waits for a core"
    caveats = Caveats(cores="threads waited for cores")

    def check(self, seen: Evidence) -> Found | None:
        if not (measured := [node for node in seen.steady_nodes() if node.core_wait >= 0]):
            raise NotChecked("they were not recorded")
        if not (nodes := list(filter(seen.waits_for_cores, measured))):
            return None
        seen.need_all_cpu_time()  # it tells too many threads from other jobs' competition
        waits, worst = fmean(node.core_wait for node in nodes), max(nodes, key=lambda node: node.core_wait)
        found = Found("info", nodes, explains=nodes)
        gpus = [gpu for node in nodes for gpu in node.working_gpus if gpu.seconds]
        if not gpus or min(gpu.busy for gpu in gpus) < _FED_PERCENT:
            wanted = [(n, min(n.with_waits(n.cpu), n.cores)) for n in nodes if n.cores > 0]
            found.core_seconds = sum(max(cores - node.cpu, 0) * node.seconds for node, cores in wanted)
            found.severity = by_share(waits, warning=0.3, critical=math.inf)
        found.say(
            f"On {found.who}, the job's threads waited for a core for {show(100 * waits, 'percent')} of the"
            " time that they needed one."
        )
        allocated = worst.cores if worst.cores > 0 else worst.usage.whole_node.physical_cores or math.nan
        threads = max(
            sum(team.threads for team in seen.teams_on(worst)), round(worst.with_waits(worst.cpu) - 0.25)
        )
        if worst.cpu >= 0.85 * allocated:
            return found.say(
                f"{threads:,} threads shared {counted(round(allocated), 'core')}, and left none idle."
                if threads > allocated
                else f"They kept all {show(allocated, 'cores')} cores busy.",
                "Run no more threads than there are cores: ranks times OMP_NUM_THREADS should equal the"
                " cores.",
            )
        return found.say(
            f"They got {show(worst.cpu, 'cores')} cores.",
            "Check that the threads are not bound to the same cores, and that nothing else runs on those.",
        )


class LowCpuUse(Rule):
    """A job without GPUs used under {low_cpu_percent} of its physical cores. Example: "node1 kept 8 of 32
    physical cores busy." Match the threads and ranks to the cores. Ignore it if you leave cores idle for
    memory bandwidth.
    """

    name = "low-cpu-use"
    topic = "CPU use"
    caveats = Caveats(cores="too few in use")
    judges = True

    def check(self, seen: Evidence) -> Found | None:
        nodes = [node for node in seen.cpu_nodes() if node.cpu >= 0]
        seen.need_all_cpu_time()
        if not nodes or 100 * (1 - _unused_share(nodes)) >= seen.limits.low_cpu_percent:
            return None
        used, allocated = fmean(node.cpu for node in nodes), fmean(node.cores for node in nodes)
        found = _unused_cores(nodes)
        found.say(
            f"{found.who} kept {show(used, 'cores')} of {show(allocated, 'cores')} physical cores busy"
            f" ({show(100 * used / allocated, 'percent')}).",
            "Match the threads and ranks to the cores, and look for waits on files or the network.",
        )
        # Fewer cores than its busy stretches use would make the job longer.
        busiest = max(nodes, key=lambda node: node.high_cpu)
        if busiest.high_cpu >= 0 and not any(map(seen.waits_for_cores, seen.nodes)):
            enough = max(math.ceil(busiest.high_cpu), round(busiest.with_waits(busiest.high_cpu)), 1)
            # Each rank needs a core, however much it waits for the others.
            if (enough := max(enough, busiest.ranks)) <= 0.85 * busiest.cores:
                found.ask_for("cores", busiest.as_granted(enough))
        return cite_lines(found)


def _unused_seconds(nodes: Sequence[NodeEvidence]) -> float:
    return sum((node.cores - node.cpu) * node.seconds for node in nodes if node.cores > node.cpu)


def _unused_share(nodes: Sequence[NodeEvidence]) -> float:
    return _unused_seconds(nodes) / sum(node.cores * node.seconds for node in nodes)


def _unused_cores(nodes: Sequence[NodeEvidence]) -> Found:
    severity = by_share(_unused_share(nodes), warning=0.45, critical=0.75)
    return Found(severity, nodes, core_seconds=_unused_seconds(nodes), explains=nodes)
