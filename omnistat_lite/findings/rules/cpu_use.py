"""Cores that were granted and not used, or wanted and not got."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.findings.evidence import Evidence, NodeEvidence, NotChecked
from omnistat_lite.findings.found import Found, Request, by_share, cores_request, share_of_cores
from omnistat_lite.findings.rules.lower_bound import need_all_cpu_time

_ONE_CORE = (0.5, 1.35)  # it may wait at times, or have a helper thread
_LOW_USE_STEPS = (0.45, 0.75)  # the shares unused from which it is a warning, and critical
_FED_PERCENT = 85  # GPUs that are so busy do not suffer from a crowded host


def _unused_seconds(nodes: Sequence[NodeEvidence]) -> float:
    return sum((node.cores - node.cpu) * node.seconds for node in nodes if node.cores > node.cpu)


def _unused_share(nodes: Sequence[NodeEvidence]) -> float:
    return _unused_seconds(nodes) / sum(node.cores * node.seconds for node in nodes)


def bad_binding(seen: Evidence) -> Found | None:
    nodes = [node for node in seen.steady_nodes() if node.crowded_share >= 0.5]
    if not nodes:
        return None
    processes, allowed = (fmean(node.crowd[index] for node in nodes) for index in (0, 1))
    threads = fmean(n.usage.cpu_cores_allocated or n.usage.whole_node.logical_cores or 0 for n in nodes)
    short = nodes_short_of_cpu_time(seen.summary)
    counted = [node for node in nodes if node.cpu >= 0 and node.usage.node not in short]
    lost = sum((min(n.crowd[0], n.cores) - n.cpu) * n.crowded_share * n.seconds for n in counted)
    return Found(
        ["bad-binding"],
        {"processes": processes, "allowed": allowed, "threads": threads},
        by_share(share_of_cores(seen, lost), warning=0),
        nodes,
        core_seconds=lost,
        explains=[*nodes, *(gpu for node in nodes for gpu in node.gpus)],
    )


def serial_code(seen: Evidence) -> Found | None:
    def is_serial(node: NodeEvidence) -> bool:
        # On a crowded machine a process that always wants a core gets only part of one.
        wanted = node.cpu >= _ONE_CORE[0] or node.runnable >= _ONE_CORE[0]
        return node.cores >= 2 and wanted and max(node.cpu, node.usual_cpu) <= _ONE_CORE[1]

    nodes = seen.cpu_nodes()
    need_all_cpu_time(seen)
    if not nodes or not all(map(is_serial, nodes)):
        return None
    return Found(
        ["serial-code"],
        {"allocated": fmean(node.cores for node in nodes)},
        by_share(_unused_share(nodes), *_LOW_USE_STEPS),
        nodes,
        core_seconds=_unused_seconds(nodes),
        request=Request("cores", 1),
        explains=nodes,
    )


def cpu_contention(seen: Evidence) -> Found | None:
    measured = [node for node in seen.steady_nodes() if node.core_wait >= 0]
    if not measured:
        raise NotChecked("they were not recorded")
    nodes = [node for node in measured if 100 * node.core_wait >= seen.limits.contention_percent]
    if not nodes:
        return None
    need_all_cpu_time(seen)  # it tells too many threads from other jobs' competition
    waits, worst = fmean(node.core_wait for node in nodes), max(nodes, key=lambda node: node.core_wait)
    allocated = worst.cores if worst.cores > 0 else worst.usage.whole_node.physical_cores or math.nan
    gpus = [gpu for node in nodes for gpu in node.working_gpus if gpu.seconds]
    harmless = gpus and min(gpu.busy for gpu in gpus) >= _FED_PERCENT
    wanted = [(n, min(n.cpu / max(1 - n.core_wait, 0.01), n.cores)) for n in nodes if n.cores > 0]
    return Found(
        ["contention", "oversubscribed" if worst.cpu >= 0.85 * allocated else "competition"],
        {"percent": 100 * waits, "allocated": allocated, "cores": worst.cpu},
        "info" if harmless else by_share(waits, warning=0.3, critical=math.inf),
        nodes,
        core_seconds=0
        if harmless
        else sum(max(cores - node.cpu, 0) * node.seconds for node, cores in wanted),
        explains=nodes,
    )


def low_cpu_use(seen: Evidence) -> Found | None:
    nodes = [node for node in seen.cpu_nodes() if node.cpu >= 0]
    need_all_cpu_time(seen)
    if not nodes or 100 * (1 - _unused_share(nodes)) >= seen.limits.low_cpu_percent:
        return None
    used, allocated = fmean(node.cpu for node in nodes), fmean(node.cores for node in nodes)
    # Fewer cores than its busy stretches use would make the job longer.
    busiest = max(nodes, key=lambda node: node.high_cpu)
    enough = max(math.ceil(busiest.high_cpu), 1) if busiest.high_cpu >= 0 else math.inf
    return Found(
        ["low-cpu-use"],
        {"cores": used, "allocated": allocated, "percent": 100 * used / allocated},
        by_share(_unused_share(nodes), *_LOW_USE_STEPS),
        nodes,
        core_seconds=_unused_seconds(nodes),
        request=cores_request(busiest, enough) if enough <= 0.85 * busiest.cores else None,
        explains=nodes,
    )
