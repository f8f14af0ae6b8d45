"""The rule on processes that are bound to too few cores."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found, by_share, share_of_cores
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Cores"


class BadBinding(Rule):
    """Processes crowded onto some cores and were not allowed the others. Example: "node1 had 8 processes
    bound to 1 of 8 cores." Correct the launcher's binding or `OMP_PLACES`. Ignore it if you reserved those
    cores for something else.
    """

    name = "bad-binding"
    topic = "binding"
    caveats = Caveats(cores="badly bound")

    def check(self, seen: Evidence) -> Found | None:
        if not (nodes := [node for node in seen.steady_nodes() if node.crowded_share >= 0.5]):
            return None
        processes, allowed = (fmean(node.crowd[index] for node in nodes) for index in (0, 1))
        threads = fmean(n.usage.cpu_cores_allocated or n.usage.whole_node.logical_cores or 0 for n in nodes)
        short = nodes_short_of_cpu_time(seen.summary)
        counted = [node for node in nodes if node.cpu >= 0 and node.usage.node not in short]
        lost = sum((min(n.crowd[0], n.cores) - n.cpu) * n.crowded_share * n.seconds for n in counted)
        found = Found(by_share(share_of_cores(seen, lost), warning=0), nodes, core_seconds=lost)
        found.explains = [*nodes, *(gpu for node in nodes for gpu in node.gpus)]
        return found.say(
            f"{found.who} had {processes:,.0f} processes bound to {allowed:,.0f} of {threads:,.0f} cores,"
            " while the others idled.",
            f"{seen.scheduler.binding_words()} Look for a taskset, numactl or OMP_PLACES that"
            " gives them all the same.",
        )
