"""The rules on cores that were granted and not used, or wanted and not got."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from omnistat_lite.analysis.units import counted, show
from omnistat_lite.findings.citing import cite_lines
from omnistat_lite.findings.evidence import Evidence, NodeEvidence, NotChecked
from omnistat_lite.findings.found import Found, by_share
from omnistat_lite.findings.io_causes import streaming_cores
from omnistat_lite.findings.pausing import into_the_job, length
from omnistat_lite.findings.rhythm import ONE_CORE
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Cores"
_ONE_CORE = (0.5, ONE_CORE)  # it may wait at times
_MUCH_SLOWER, _CROWDED = 1.3, 0.2
_FED_PERCENT = 85  # GPUs that are so busy do not suffer from a crowded host


class SerialCode(Rule):
    """A job without GPUs used one core of several. Example: "node1 ran on one core of 32." Turn on the
    program's threads, or ask for one core. Ignore it if you took the cores to get their memory.

    It is also reported for a job with a short parallel part between long serial ones. Example: "node1 ran on
    one core of 128 for 96% of the job." Split such a job, since the parallel part would be slow on one core.
    """

    name = "serial-code"
    topic = "CPU use"
    caveats = Caveats(cores="one core of several")
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        nodes = seen.cpu_nodes()
        seen.need_all_cpu_time()
        # Ranks or threads that take turns are already turned on, and would not be helped by one core.
        is_parallel = any(
            node.ranks > 1 or any(len(t.useful) > 1 for t in seen.teams_on(node)) for node in nodes
        )
        if nodes and all(map(self._has_stages, nodes)) and seen.slower_on(nodes[0], 1) > _MUCH_SLOWER:
            return self._stages(nodes, seen)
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
        return cite_lines(found.ask_for("cores", 1, slower=max(seen.slower_on(node, 1) for node in nodes)))

    def _has_stages(self, node: NodeEvidence) -> bool:
        start, end = node.serial.longest
        is_long = node.serial.seconds >= node.seconds / 2 and end - start >= node.seconds / 5
        # Some of it must be parallel, and the serial part must work rather than wait.
        alone = node.cpu * node.seconds - node.beyond_one_core >= _ONE_CORE[0] * node.seconds
        return is_long and alone and node.serial.seconds < node.seconds and not node.core_wait > _CROWDED

    def _stages(self, nodes: list[NodeEvidence], seen: Evidence) -> Found:
        """For a job that needs its cores in one part. With fewer, that part would take much longer."""
        node, found, seconds = nodes[0], _unused_cores(nodes), seen.summary.job.run_seconds
        start, end = (into_the_job(seen, each) for each in node.serial.longest)
        parallel = node.seconds - node.serial.seconds
        found.say(
            f"{found.who} ran on one core of {show(node.cores, 'cores')} for"
            f" {length(seen, node.serial.seconds)}."
            f" The longest serial stretch was from {start} to {end}. Only {show(parallel, 'seconds')} was"
            f" parallel.",
            "Make the serial part parallel. Or split the job, so that the serial part runs in a job with"
            " one core."
            f" On one core the whole job would take {show(seen.slower_on(node, 1) * seconds, 'seconds')}.",
        )
        return cite_lines(found, lambda code: code.serial, "{share} of the serial time is in {line}.")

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
            raise NotChecked("they were not recorded, or the threads were too brief")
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
    memory bandwidth. A thread that waits for files at a good rate counts as busy.
    """

    name = "low-cpu-use"
    topic = "CPU use"
    caveats = Caveats(cores="too few in use")
    judges = by_component = True

    def check(self, seen: Evidence) -> Found | None:
        nodes = [node for node in seen.cpu_nodes() if node.cpu >= 0]
        seen.need_all_cpu_time()
        streaming = streaming_cores(seen.summary, {node.usage.node for node in nodes})
        if (
            not nodes
            or 100 * (1 - _unused_share(nodes) + streaming / sum(node.cores for node in nodes))
            >= seen.limits.low_cpu_percent
        ):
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
                found.ask_for("cores", busiest.as_granted(enough), slower=seen.slower_on(busiest, enough))
        return cite_lines(found)


def _unused_seconds(nodes: Sequence[NodeEvidence]) -> float:
    return sum((node.cores - node.cpu) * node.seconds for node in nodes if node.cores > node.cpu)


def _unused_share(nodes: Sequence[NodeEvidence]) -> float:
    return _unused_seconds(nodes) / sum(node.cores * node.seconds for node in nodes)


def _unused_cores(nodes: Sequence[NodeEvidence]) -> Found:
    severity = by_share(_unused_share(nodes), warning=0.45, critical=0.75)
    return Found(severity, nodes, core_seconds=_unused_seconds(nodes), explains=nodes)
