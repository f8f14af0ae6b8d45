"""Ranks that wait in MPI: for ever, for one of their number, or for each other."""

from __future__ import annotations

import contextlib
import math
from statistics import fmean, median_high

from omnistat_lite.analysis.lost_profiles import STACKS, has_lost
from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, RankUsage
from omnistat_lite.findings.citing import cite_life, cite_stall
from omnistat_lite.findings.evidence import EXPLAINED, Evidence, Loss, NodeEvidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, by_share
from omnistat_lite.findings.life import Stretch
from omnistat_lite.findings.pauses import FATAL_PAUSE_SECONDS, NEARLY_ALL, is_long
from omnistat_lite.findings.rules.traced import collective_straggler, traces_of

_LEAST_MOMENTS = 4  # at which a rank must have been seen
_STEPS = (0.3, 0.7)  # the shares lost from which waiting is a warning, and critical


def _standstill(seen: Evidence) -> tuple[Stretch, dict[NodeEvidence, Stretch]] | None:
    """The longest time in which every node's ranks stood still, and each node's own stretch around it."""
    nodes = [node for node in seen.nodes if node.code.has_ranks]
    unseen = any(node.ranks and not node.code.has_ranks for node in seen.nodes)
    shared: list[tuple[Stretch, dict[NodeEvidence, Stretch]]] = [((0, math.inf), {})]
    for node in nodes:
        shared = [
            ((max(start, own[0]), min(end, own[1])), {**parts, node: own})
            for (start, end), parts in shared
            for own in node.code.standstills
            if max(start, own[0]) < min(end, own[1])
        ]
    if unseen or not nodes or not shared or not any(rank.mpi_percent for rank in seen.summary.ranks):
        return None
    return max(shared, key=lambda each: each[0][1] - each[0][0])


def _goes_on(seen: Evidence, stretches: dict[NodeEvidence, Stretch]) -> bool:
    return all(own[1] >= node.heard[1] - seen.summary.job.interval_seconds for node, own in stretches.items())


def deadlock(seen: Evidence) -> Found | None:
    """Part of the rule `stall`. All ranks stood still, some inside MPI, and the job showed no life."""
    if not (standstill := _standstill(seen)):
        return None
    (first, last), stretches = standstill
    nodes, job = list(stretches), seen.summary.job
    start, end = seen.life.longest_lull(first, last)
    if end - start >= NEARLY_ALL * (last - first):
        start, end = first, last
    seconds = end - start
    fatal = job.ending != "completed" and seconds >= FATAL_PAUSE_SECONDS and end >= nodes[0].heard[1] - 60
    if seconds < seen.needed_seconds or not (fatal or is_long(seconds, True, job.run_seconds, seen.limits)):
        return None
    figures: dict[str, object] = {
        "after": start,
        "seconds": seconds,
        "percent": 100 * seconds / job.run_seconds,
    }
    gpus = {gpu: Loss(seconds) for node in nodes for gpu in node.working_gpus}
    core_seconds = seconds * sum(node.cores if node.cores > 0 else node.ranks for node in nodes)
    severity = by_share(seconds / job.run_seconds, warning=0)
    found = Found(["deadlock"], figures, severity, nodes, gpus, core_seconds, explains=[*nodes, *gpus])
    if _goes_on(seen, stretches):
        found.facts = {"paused": True, "lasted": max(last - max(first, seen.life.last_sign), 0)}
    cite_stall(found, seen, stretches)
    return found


def _ranks(seen: Evidence) -> list[RankUsage]:
    ranks = seen.summary.ranks
    if not any(node.code.sampled for node in seen.nodes) and sum(node.ranks for node in seen.nodes) > 1:
        raise NotChecked(
            f"the ranks' stacks were {'lost' if has_lost(seen.summary, STACKS) else 'not sampled'}"
        )
    if len(ranks) < 2:
        raise NotApplicable("the job has no MPI ranks")
    if any(rank.mpi_percent is None for rank in ranks):
        reasons = (each.reason for each in seen.summary.unavailable if each.source == "native-stacks")
        raise NotChecked(next(reasons, "the ranks' functions could not be sampled"))
    if seen.found & {"stall", "straggler"}:
        raise NotApplicable(EXPLAINED)
    known = [
        rank
        for rank in ranks
        if rank.moments >= _LEAST_MOMENTS and rank.sampled_seconds >= seen.needed_seconds
    ]
    if len(known) < max(0.9 * len(ranks), 2):
        raise NotChecked(TOO_FEW_SAMPLES)
    return known


def _percent(rank: RankUsage) -> float:
    return rank.mpi_percent or 0


def _felt(seen: Evidence, ranks: list[RankUsage]) -> float:
    """The part of the time in MPI that costs anything. A GPU may work on meanwhile."""
    if not any(node.working_gpus for node in seen.nodes):
        return 1
    idle = fmean(node.code.idle_in_mpi for node in seen.nodes if node.code.has_ranks)
    return min(100 * idle / max(fmean(map(_percent, ranks)), 1e-9), 1)


def _found(
    seen: Evidence, text: str, figures: dict[str, object], lost: dict[int, float], ranks: list[RankUsage]
) -> Found:
    """`lost` has the share of its time that each rank wastes, by its place in `ranks`."""
    nodes = [node for node in seen.nodes if node.code.has_ranks]
    share = sum(lost.values()) / len(ranks)
    gpus = {gpu: Loss(share * gpu.seconds) for node in nodes for gpu in node.working_gpus}
    core_seconds = sum(own * ranks[place].sampled_seconds for place, own in lost.items())
    return Found([text], figures, by_share(share, *_STEPS), nodes, gpus, core_seconds, explains=list(gpus))


def straggler(seen: Evidence) -> Found | None:
    traces = {gpu: trace for gpu, trace in traces_of(seen.gpus).items() if trace.in_collectives}
    if len(traces) < 2 or "stall" in seen.found:
        return _mpi_straggler(seen)
    with contextlib.suppress(NotChecked):
        return collective_straggler(seen, traces) or _mpi_straggler(seen)
    return None


def _mpi_straggler(seen: Evidence) -> Found | None:
    ranks = _ranks(seen)
    usual, felt = median_high(map(_percent, ranks)), _felt(seen, ranks)
    # Among many ranks, some differ by chance alone.
    spread = 100 * math.sqrt(fmean(r.variance * r.moments / (r.moments - 1) for r in ranks))
    chance = (math.sqrt(2 * math.log(len(ranks))) + 2) * spread
    slow = [
        rank
        for rank in ranks
        if felt * (usual - _percent(rank)) >= seen.limits.straggler_percent
        and _percent(rank) <= usual / 2
        and usual - _percent(rank) >= chance / math.sqrt(rank.moments)
    ]
    if not slow:
        return None
    slow.sort(key=_percent)
    own = fmean(map(_percent, slow))
    lost = {i: felt * max(_percent(rank) - own, 0) / 100 for i, rank in enumerate(ranks) if rank not in slow}
    names = [f"{'a rank' if rank.rank is None else f'rank {rank.rank}'} on {rank.node}" for rank in slow]
    figures = {"slow": names, "own": own, "peers": fmean(_percent(ranks[place]) for place in lost)}
    found = _found(seen, "straggler", figures, lost, ranks)
    found.nodes = [node for node in found.nodes if any(rank.node == node.usage.node for rank in slow)]
    found.severity = by_share(sum(lost.values()) / len(ranks), 0, 0.5)
    return found


def mpi_wait(seen: Evidence) -> Found | None:
    ranks = _ranks(seen)
    percent = sum(_percent(rank) * rank.sampled_seconds for rank in ranks) / sum(
        rank.sampled_seconds for rank in ranks
    )
    if (felt := _felt(seen, ranks)) * percent < seen.limits.mpi_wait_percent:
        return None
    lost = {place: felt * _percent(rank) / 100 for place, rank in enumerate(ranks)}
    figures: dict[str, object] = {"ranks": len(ranks), "percent": percent}
    found = _found(seen, "mpi-wait", figures, lost, ranks)
    # Only a sign of life elsewhere keeps this from being a deadlock.
    if (standstill := _standstill(seen)) and _goes_on(seen, standstill[1]):
        (start, end), _ = standstill
        if end - start >= seen.needed_seconds:
            found.texts[0], found.figures["seconds"] = "mpi-standstill", end - start
            found.facts = {"paused": True, "lasted": end - start}
            cite_life(found, seen, (start, end))
    return found
