"""Nodes or GPUs that stand apart from their peers."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import TypeVar

from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NodeEvidence, NotApplicable
from omnistat_lite.findings.found import Found, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.rules.lower_bound import need_all_cpu_time

_LEAST_POINTS = 15  # between small percentages, a large ratio means little

Part = TypeVar("Part", NodeEvidence, GpuEvidence)


def imbalance(seen: Evidence) -> Found | None:
    if len(seen.nodes if seen.cpu_only else seen.gpus) < 2:
        raise NotApplicable("the job has no two nodes or GPUs to compare")
    if seen.cpu_only:
        percents = {node: 100 * node.cpu / node.cores for node in seen.cpu_nodes() if node.cpu >= 0}
        need_all_cpu_time(seen)
        found, nodes, behind = _apart(percents, seen)
        if found:
            found.nodes, found.explains = nodes, [*nodes, *behind]
            found.core_seconds = sum(share * node.cores * node.seconds for node, share in behind.items())
            found.severity = by_share(share_of_cores(seen, found.core_seconds))
        return found
    found, gpus, waiting = _apart({gpu: gpu.busy for gpu in seen.steady_gpus()}, seen)
    if found:
        seconds = sum(share * gpu.seconds for gpu, share in waiting.items())
        joules = sum(
            share * gpu.seconds * gpu.idle.joules / gpu.idle.seconds for gpu, share in waiting.items()
        )
        # The waste is laid to those that stand apart, also where it is the others that wait.
        found.gpus = dict.fromkeys(gpus, Loss(seconds / len(gpus), joules / len(gpus)))
        found.severity, found.explains = by_share(share_of_allocated(seen, found.gpus)), [*gpus, *waiting]
    return found


def _apart(
    percents: Mapping[Part, float], seen: Evidence
) -> tuple[Found | None, list[Part], dict[Part, float]]:
    """Those that stand apart, and the share of its time for which each part waits."""
    ranked, even = sorted(percents.values()), 1 - seen.limits.imbalance_percent / 100
    if len(ranked) < 2:
        return None, [], {}
    # Of two middle values, each is held against the further one, so that two equal camps show.
    lower, upper = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
    lagging = [part for part, own in percents.items() if own < even * upper and own <= upper - _LEAST_POINTS]
    leading = [part for part, own in percents.items() if even * own > lower and own >= lower + _LEAST_POINTS]
    if not (apart := lagging or leading):
        return None, [], {}
    own = fmean(percents[part] for part in apart)
    pace, waiting = (upper, lagging) if lagging else (own, list(percents.keys() - set(leading)))
    figures: dict[str, object] = {"own": own, "peers": upper if lagging else lower}
    behind = {part: (pace - percents[part]) / 100 for part in waiting if percents[part] < pace}
    return Found(["lagging" if lagging else "leading"], figures, "warning"), apart, behind
