"""The rule on nodes or GPUs that stand apart from their peers."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import Generic, TypeVar

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NodeEvidence, NotApplicable
from omnistat_lite.findings.found import Found, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.links import cite_odd_links
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Work that is spread unevenly"
_LEAST_POINTS = 15  # between small percentages, a large ratio means little

Part = TypeVar("Part", NodeEvidence, GpuEvidence)


class Imbalance(Rule):
    """A GPU or node was much more or much less busy than the job's median one. The lower figure was
    {imbalance_percent} below the higher one, and at least 15 percentage points below it. Example: "node3 GPU
    1 averaged 40% busy, against 90% for the peers." Check how the data is divided. Ignore it if the ranks
    have different roles.
    """

    name = "imbalance"
    topic = "balance"
    caveats = Caveats(gpu_busy="but uneven")
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        if len(seen.nodes if seen.cpu_only else seen.gpus) < 2:
            raise NotApplicable("the job has no two nodes or GPUs to compare")
        return self._of_nodes(seen) if seen.cpu_only else self._of_gpus(seen)

    def _of_nodes(self, seen: Evidence) -> Found | None:
        camps = _Camps(
            {node: 100 * node.cpu / node.cores for node in seen.cpu_nodes() if node.cpu >= 0}, seen
        )
        seen.need_all_cpu_time()
        if not camps.apart:
            return None
        waits = camps.waits()
        lost = sum(share * node.cores * node.seconds for node, share in waits.items())
        severity = by_share(share_of_cores(seen, lost))
        return camps.tell(Found(severity, camps.apart, core_seconds=lost, explains=[*camps.apart, *waits]))

    def _of_gpus(self, seen: Evidence) -> Found | None:
        if not (camps := _Camps({gpu: gpu.busy for gpu in seen.steady_gpus()}, seen)).apart:
            return None
        waits, gpus = camps.waits(), camps.apart
        seconds = sum(share * gpu.seconds for gpu, share in waits.items())
        joules = sum(share * gpu.seconds * gpu.idle.joules / gpu.idle.seconds for gpu, share in waits.items())
        # The waste is laid to those that stand apart, also where it is the others that wait.
        losses = dict.fromkeys(gpus, Loss(seconds / len(gpus), joules / len(gpus)))
        found = Found(by_share(share_of_allocated(seen, losses)), gpus=losses, explains=[*gpus, *waits])
        return cite_odd_links(camps.tell(found), seen)


class _Camps(Generic[Part]):
    """Nodes or GPUs, divided by how busy they were into those that stand apart and their peers."""

    def __init__(self, percents: Mapping[Part, float], seen: Evidence) -> None:
        self._percents: Mapping[Part, float] = percents
        ranked, even = sorted(percents.values()) or [0], 1 - seen.limits.imbalance_percent / 100
        # Of two middle values, each is held against the further one, so that two equal camps show.
        lower, upper = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
        lagging = [
            part for part, own in percents.items() if own < even * upper and own <= upper - _LEAST_POINTS
        ]
        leading = [
            part for part, own in percents.items() if even * own > lower and own >= lower + _LEAST_POINTS
        ]
        self.apart: list[Part] = lagging or leading
        self._lags, self._peers = bool(lagging), upper if lagging else lower

    @property
    def _own(self) -> float:
        return fmean(self._percents[part] for part in self.apart)

    def waits(self) -> dict[Part, float]:
        """The share of its time for which each part of the slower camp waits."""
        pace, apart = max(self._own, self._peers), set(self.apart)
        slower = {part: own for part, own in self._percents.items() if (part in apart) == self._lags}
        return {part: (pace - own) / 100 for part, own in slower.items() if own < pace}

    def tell(self, found: Found) -> Found:
        own, peers = show(self._own, "percent"), show(self._peers, "percent")
        return found.say(
            f"{found.who} averaged {own} busy, against {peers} for the peers.",
            "Spread the work evenly: check how the data or the domain is divided among the ranks."
            if self._lags
            else "The others seem to wait for this part. Give it less of the work, or find what slows it.",
        )
