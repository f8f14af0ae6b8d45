"""The rule on what the report could not see."""

from __future__ import annotations

from collections import defaultdict

from omnistat_lite.analysis.summary import NODE_FAILED, Gap, GpuGap
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, NodeEvidence
from omnistat_lite.findings.found import Found, few
from omnistat_lite.findings.rule import Rule
from omnistat_lite.metrics import SUSPENDED

HEADING = "Missing data"
_LEAST_SECONDS = 5  # a busy node misses a tick now and then


class DataGap(Rule):
    """Samples are missing for {gap_percent} of the time. Example: "node2 went unseen for up to 10 min." See
    [Troubleshooting](troubleshooting.md#a-node-has-a-gap-or-is-missing). Ignore it if that stretch does not
    matter to you.
    """

    name = "data-gap"
    topic = "gaps in the data"
    about_efficiency = False

    def check(self, seen: Evidence) -> Found | None:
        gaps: dict[str, list[Gap]] = defaultdict(list)
        for gap in seen.summary.coverage.gaps:
            if not isinstance(gap, GpuGap) and gap.reason not in (SUSPENDED, NODE_FAILED):
                gaps[gap.node].append(gap)
        missing = {node: sum(map(_seconds, gaps[node.usage.node])) for node in seen.nodes}
        percents = {node: 100 * min(missing[node] / max(node.usage.seconds, 1e-3), 1) for node in seen.nodes}
        unseen = {
            node: percent
            for node, percent in percents.items()
            if percent >= seen.limits.gap_percent and (missing[node] >= _LEAST_SECONDS or percent > 99)
        }
        unread = {each.node for each in seen.summary.unavailable if each.source == "gpu"}
        blind = [node for node in seen.nodes if node not in unseen and _is_blind(node, unread, seen)]
        if not unseen and not blind:
            return None
        found = Found("info", [*unseen, *blind])
        if unseen:
            longest = max((gap for node in unseen for gap in gaps[node.usage.node]), key=_seconds)
            found.say(
                f"{few([node.usage.node for node in unseen])} went unseen for up to"
                f" {show(_seconds(longest), 'seconds')} ({show(max(unseen.values()), 'percent')} of the"
                f" time in all):"
                f" {longest.reason}."
            )
        if names := [node.usage.node for node in blind]:
            found.say(f"{few(names)} gave no utilisation of some GPUs, for all or part of the time.")
        if any("/" in gpu.usage.card for node in blind for gpu in node.gpus):
            found.say("MIG slices have none.")
        by_omnistat = seen.summary.job.whole_nodes_only
        logs = "Omnistat's exporter.log" if by_omnistat else "job.log and 'omnistat-lite doctor'"
        return found.advise(f"What was not seen is not judged. {logs} may tell why it is missing.")


def _seconds(gap: Gap) -> float:
    return (gap.end - gap.start).total_seconds()


def _is_blind(node: NodeEvidence, unread: set[str], seen: Evidence) -> bool:
    if node.unseen_gpus and node.usage.node in unread:
        return True
    least = max(_LEAST_SECONDS, seen.limits.gap_percent / 100 * seen.summary.job.run_seconds)
    # Another attempt on the node may have had other GPUs.
    throughout = [gpu for gpu in node.gpus if gpu.ours and gpu.usage.seconds >= 0.99 * node.usage.seconds]
    return any(gpu.blind_seconds >= least for gpu in throughout)
