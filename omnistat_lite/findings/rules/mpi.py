"""The rules on ranks that wait for one of their number, or for each other."""

from __future__ import annotations

import contextlib
import math
from statistics import fmean, median_high

from omnistat_lite.analysis.lost_profiles import STACKS, has_lost
from omnistat_lite.analysis.ranks import call_text
from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, RankUsage
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_life
from omnistat_lite.findings.evidence import (
    EXPLAINED,
    Evidence,
    GpuEvidence,
    Loss,
    NotApplicable,
    NotChecked,
    Traced,
    traces_of,
)
from omnistat_lite.findings.found import Found, Ongoing, by_share, few
from omnistat_lite.findings.links import cite_congestion, cite_odd_links
from omnistat_lite.findings.rule import Caveats, Live, Rule
from omnistat_lite.findings.rules.file_io import OneWriter
from omnistat_lite.findings.rules.stalls import Stall

HEADING = "Work that is spread unevenly"
_LEAST_EXCESS = 0.05  # of its time
_LEAST_MOMENTS = 4  # at which a rank must have been seen


class Straggler(Rule):
    """One slow rank kept the others waiting. The sign is that they spent at least {straggler_percent} more of
    the whole time in MPI or in GPU collectives than it did. Example: "The other ranks wait for rank 1."
    Divide the work more evenly, or try another node. Ignore it if that rank must work alone.
    """

    name = "straggler"
    topic = "waits in MPI"
    caveats = Caveats(gpu_busy="waited for a slow rank", cores="waited for a slow rank")
    live = Live.OVER_THE_WAIT
    shows_stacks = True

    def check(self, seen: Evidence) -> Found | None:
        traces = {gpu: trace for gpu, trace in traces_of(seen.gpus).items() if trace.in_collectives}
        if len(traces) < 2 or Stall.name in seen.found:
            return self._in_mpi(seen)
        with contextlib.suppress(NotChecked):
            return self._in_collectives(seen, traces) or self._in_mpi(seen)
        return None

    def _in_mpi(self, seen: Evidence) -> Found | None:
        ranks = _ranks(seen)
        usual, felt = median_high(map(_percent, ranks)), _felt(seen, ranks)
        # Among many ranks, some differ by chance alone.
        spread = 100 * math.sqrt(fmean(r.variance * r.moments / (r.moments - 1) for r in ranks))
        chance = (math.sqrt(2 * math.log(len(ranks))) + 2) * spread
        slow = [
            rank
            for rank in sorted(ranks, key=_percent)
            if felt * (usual - _percent(rank)) >= seen.limits.straggler_percent
            and _percent(rank) <= usual / 2
            and usual - _percent(rank) >= chance / math.sqrt(rank.moments)
        ]
        if not slow:
            return None
        own, peers = fmean(map(_percent, slow)), [rank for rank in ranks if rank not in slow]
        lost = [(rank, felt * max(_percent(rank) - own, 0) / 100) for rank in peers]
        found = _waste(seen, lost, len(ranks), warning=0, critical=0.5)
        found.nodes = [node for node in found.nodes if any(rank.node == node.usage.node for rank in slow)]
        names = [f"{'a rank' if rank.rank is None else f'rank {rank.rank}'} on {rank.node}" for rank in slow]
        found.say(
            f"The other ranks wait for {few(names)}: they spent"
            f" {show(fmean(map(_percent, peers)), 'percent')} of their time in MPI, against"
            f" {show(own, 'percent')}.",
            "Divide the work more evenly. If it is even, check the slow rank's binding, or try another node.",
        )
        return _cite_excess(_cite_call(found, seen), slow[0], peers)

    def _in_collectives(self, seen: Evidence, traces: dict[GpuEvidence, Traced]) -> Found | None:
        """A collective lasts until its last GPU comes, so that one waits least."""
        percents = {gpu: 100 * trace.in_collectives / trace.seconds for gpu, trace in traces.items()}
        usual = median_high(percents.values())
        slow = [gpu for gpu in sorted(percents, key=percents.__getitem__) if percents[gpu] <= usual / 2]
        if not slow:
            return None
        # Only the waiting that no computing hides is lost.
        exposed = {gpu: trace.communicating / trace.seconds for gpu, trace in traces.items()}
        least = fmean(exposed[gpu] for gpu in slow)
        lost = {gpu: max(share - least, 0) for gpu, share in exposed.items() if gpu not in slow}
        if 100 * fmean(lost.values()) < seen.limits.straggler_percent:
            return None
        losses = [gpu.traced_loss(share) for gpu, share in lost.items()]
        each = Loss(*(sum(column) / len(slow) for column in zip(*losses)))
        severity = by_share(sum(lost.values()) / len(traces), warning=0)
        found = Found(severity, gpus=dict.fromkeys(slow, each), explains=list(traces))
        own, peers = (show(fmean(percents[gpu] for gpu in gpus), "percent") for gpus in (slow, list(lost)))
        found.say(
            f"The other GPUs wait for {found.who}: they spent {peers} of their time in collectives,"
            f" against {own}.",
            "Divide the work more evenly. If it is even, check that rank's input, or try another node.",
        )
        return cite_odd_links(found, seen)


class MpiWait(Rule):
    """The ranks spent {mpi_wait_percent} or more of their time in MPI. Example: "The 64 ranks spent 55% of
    their time in MPI." Run fewer ranks, or send fewer and larger messages. It also says if the network was
    congested. Ignore it if speed matters more than cost.
    """

    name = "mpi-wait"
    topic = "waits in MPI"
    caveats = Caveats(gpu_busy="waited in MPI", cores="much of it waits in MPI")
    vouches = True  # a rank that spins looks busy

    def check(self, seen: Evidence) -> Found | None:
        ranks = _ranks(seen)
        seconds = sum(rank.sampled_seconds for rank in ranks)
        percent = sum(_percent(rank) * rank.sampled_seconds for rank in ranks) / seconds
        if (felt := _felt(seen, ranks)) * percent < seen.limits.mpi_wait_percent:
            return None
        lost = [(rank, felt * _percent(rank) / 100) for rank in ranks]
        found = _waste(seen, lost, len(ranks), warning=0.3, critical=0.7)
        spent = f"The {len(ranks):,} ranks spent {show(percent, 'percent')} of their time in MPI"
        start, end = seen.standstill.shared if seen.standstill and seen.standstill.goes_on else (0, 0)
        if end - start < seen.needed_seconds:
            found.say(
                f"{spent}, communicating or waiting.",
                "Give each rank more work by running fewer of them, or send fewer and larger messages.",
            )
            return cite_congestion(_cite_call(found, seen))
        # Only a sign of life elsewhere keeps this from being a deadlock.
        found.ongoing = Ongoing(end - start, is_pause=True)
        found.say(f"{spent}, and none of them was seen to get on in the last {show(end - start, 'seconds')}.")
        return cite_life(found, seen, (start, end))


def _cite_call(found: Found, seen: Evidence) -> Found:
    for call in seen.summary.mpi_calls[:1]:
        found.say(f"{show(call.percent, 'percent')} of all the ranks' time is in {call_text(call)}.")
    return found


def _cite_excess(found: Found, slow: RankUsage, peers: list[RankUsage]) -> Found:
    """Names the place at which the slow rank spent most time beyond the others."""
    theirs = {frame: fmean(peer.places.get(frame, 0) for peer in peers) for frame in slow.places}
    frame = max(theirs, key=lambda frame: slow.places[frame] - theirs[frame], default=None)
    if not frame or slow.places[frame] - theirs[frame] < _LEAST_EXCESS:
        return found
    share = show(100 * slow.places[frame], "percent")
    who = "that rank" if slow.rank is None else f"rank {slow.rank}"
    return found.say(f"Meanwhile {who} was in {frame_text(frame)}, for {share} of its time.")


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
    writer = seen.found.get(OneWriter.name)
    if seen.found.keys() & {Stall.name, Straggler.name} or (writer and writer.explains):
        raise NotApplicable(EXPLAINED)
    known = [r for r in ranks if r.moments >= _LEAST_MOMENTS and r.sampled_seconds >= seen.needed_seconds]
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


def _waste(seen: Evidence, lost: list[tuple[RankUsage, float]], ranks: int, **steps: float) -> Found:
    """The result for ranks that each waste a share of their time, of so many ranks in all."""
    nodes = [node for node in seen.nodes if node.code.has_ranks]
    share = sum(own for _, own in lost) / ranks
    gpus = {gpu: Loss(share * gpu.seconds) for node in nodes for gpu in node.working_gpus}
    core_seconds = sum(own * rank.sampled_seconds for rank, own in lost)
    found = Found(by_share(share, **steps), nodes, gpus, core_seconds, explains=list(gpus))
    found.lost_seconds = core_seconds / ranks
    return found
