"""Cores that were granted and not used."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Verdict, quantile
from omnistat_lite.analysis.findings.flags import ask, binding
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.units import number, show

_CROWDED = 1.25  # processes to a core
_ONE_CORE = (0.5, 1.35)  # it may wait at times, or have a helper thread


def bad_binding(seen: Evidence) -> Verdict | None:
    threads = [n.cpu_cores_allocated or n.whole_node.logical_cores or np.nan for n in seen.summary.nodes]
    crowded = (seen.runnable >= _CROWDED * seen.allowed) & (seen.allowed > 0)
    crowded &= (seen.allowed <= np.array(threads) - 1) & ~(seen.cpu >= 0.9 * seen.cores)
    nodes = seen.mean(np.where(np.isnan(seen.cpu + seen.runnable), np.nan, crowded)) >= 0.5
    if not nodes.any():
        return None
    crowded &= nodes
    evidence = (
        f"had {seen.runnable[crowded].mean():.0f} processes bound to {seen.allowed[crowded].mean():.0f}"
        f" of {np.array(threads)[nodes].mean():.0f} cores, while the others idled."
    )
    advice = binding(seen) + " Look for a taskset, numactl or OMP_PLACES that gives them all the same."
    lost = crowded * (np.fmin(seen.runnable, seen.cores) - seen.cpu)
    return Verdict(finding(seen, "bad-binding", evidence, advice, nodes=nodes, lost_cores=lost), nodes=nodes)


def serial_code(seen: Evidence) -> Verdict | None:
    means = seen.mean(seen.cpu)
    judged = ~np.isnan(means + seen.cores)
    # On a crowded machine a process that always wants a core gets only part of one.
    wanted = np.fmax(means, seen.mean(seen.runnable))
    serial = judged & (seen.cores >= 2) & (wanted >= _ONE_CORE[0]) & (means <= _ONE_CORE[1])
    serial &= quantile(seen.cpu, 0.75) <= _ONE_CORE[1]
    if not seen.cpu_only or not serial.any() or (judged & ~serial).any():
        return None
    evidence = (
        f"ran on one core of {number(seen.cores[serial].mean())}:"
        f" {show(means[serial].mean(), 'cores')} cores busy on average."
    )
    advice = "Turn on the program's threads or ranks, such as with OMP_NUM_THREADS." + ask(seen, "cores", 1)
    lost = serial * (seen.cores - seen.cpu)
    return Verdict(
        finding(seen, "serial-code", evidence, advice, nodes=serial, lost_cores=lost), nodes=serial
    )


def low_cpu_use(seen: Evidence) -> Verdict | None:
    means = seen.mean(seen.cpu)
    judged = ~np.isnan(means + seen.cores)
    if not seen.cpu_only or not judged.any():
        return None
    used, held = means[judged].mean(), seen.cores[judged].mean()
    if 100 * used / held >= seen.limits.low_cpu_percent:
        return None
    evidence = (
        f"kept {show(used, 'cores')} of {number(held)} physical cores busy"
        f" ({show(100 * used / held, 'percent')})."
    )
    advice = "Match the threads and ranks to the cores, and look for waits on files or the network."
    if (enough := max(np.ceil(1.15 * means[judged].max()), 1)) < held:
        advice += ask(seen, "cores", enough)
    lost = judged * (seen.cores - seen.cpu)
    return Verdict(
        finding(seen, "low-cpu-use", evidence, advice, nodes=judged, lost_cores=lost), nodes=judged
    )
