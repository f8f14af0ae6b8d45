"""The pauses that one finding is about, over all the nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_whereabouts
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotApplicable
from omnistat_lite.findings.found import Found, few
from omnistat_lite.findings.pauses import Pause

HANG_ADVICE = (
    "Look for a kernel that never ends, or a rank that failed or skipped a collective,"
    " and give collectives a timeout."
)


class Pausing:
    """The pauses of a job that are worth a finding and that `fits` accepts."""

    def __init__(self, seen: Evidence, fits: Callable[[Pause], object]) -> None:
        self._seen = seen
        found = {node: [p for p in node.pauses if p.reported and fits(p)] for node in seen.nodes}
        self.by_node = {node: pauses for node, pauses in found.items() if pauses}
        self.all = [pause for pauses in self.by_node.values() for pause in pauses]
        self.final = [pause for pause in self.all if pause.final]

    @property
    def main(self) -> Pause:
        return max(self.all, key=lambda pause: (pause.kind == "hang", pause.shared_seconds))

    @property
    def seconds(self) -> float:
        return max(sum(pause.shared_seconds for pause in own) for own in self.by_node.values())

    def losses(self) -> dict[GpuEvidence, Loss]:
        losses: dict[GpuEvidence, Loss] = defaultdict(Loss)
        for node, own in self.by_node.items():
            for pause in own:
                for gpu, watts in zip(node.working_gpus, pause.watts):
                    seconds = pause.shared_seconds
                    losses[gpu] = losses[gpu].plus(Loss(seconds, seconds * watts if watts > 0 else 0))
        return losses

    def when(self) -> str:
        after = min(pause.stalled[0] if pause.stalled else pause.start for pause in self.all)
        return f"after {into_the_job(self._seen, after)}, for {length(self._seen, self.seconds)}"

    def spin(self) -> str:
        """The words for GPUs that only looked busy."""
        watts = [each for each in self.main.watts if each > 0]
        power = show(fmean(watts) if watts else None, "watts")
        return f"Utilisation stayed at {show(self.main.busy, 'percent')}, but at {power} and with no traffic"

    def cite_odd_ones(self, found: Found) -> None:
        """Names the few GPUs that rested while the others spun, since those wait for them."""
        longest = {node: max(own, key=lambda p: p.shared_seconds) for node, own in self.by_node.items()}
        spun = {gpu: it for node, pause in longest.items() for gpu, it in zip(node.working_gpus, pause.spun)}
        odd = [gpu.usage.name for gpu, spins in spun.items() if not spins]
        if 0 < 2 * len(odd) <= len(spun):
            found.say(
                f"Only {few(odd)} rested instead, so the others seem to wait for it.",
                f"Start with the rank of {odd[0]}.",
            )

    def cite(self, found: Found) -> Found:
        longest = {
            node: max(own, key=lambda p: (p.final, p.shared_seconds)) for node, own in self.by_node.items()
        }
        return cite_whereabouts(found, self._seen, {node: (p.start, p.end) for node, p in longest.items()})


def into_the_job(seen: Evidence, seconds: float) -> str:
    return show(seen.earlier_seconds + seconds, "seconds")


def length(seen: Evidence, seconds: float, whole: str = "the job") -> str:
    percent = 100 * seconds / (seen.earlier_seconds + seen.summary.job.run_seconds)
    return f"{show(seconds, 'seconds')} ({show(percent, 'percent')} of {whole})"


def need_work(seen: Evidence) -> None:
    """Raises unless the job was seen to work, since only such a job can be seen to pause."""
    if seen.cpu_only:
        seen.heard_nodes()
    elif all(gpu.unused for gpu in seen.heard_gpus()):
        raise NotApplicable("the GPUs never worked")
