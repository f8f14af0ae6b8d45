"""The rule on processes and threads that are bound to too few cores."""

from __future__ import annotations

from statistics import fmean
from typing import NamedTuple

from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.findings.evidence import CROWDED, Evidence, NodeEvidence
from omnistat_lite.findings.found import Found, by_share, share_of_cores
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Cores"
_THREADS_ADVICE = (
    "Give each process a core for each of its threads: set OMP_PLACES=cores and OMP_PROC_BIND=spread, and"
    " check that the launcher or a taskset does not bind a whole process to one core."
)


class _Crowd(NamedTuple):
    """A node's processes or threads, the cores that they were allowed, and the share of the time."""

    members: float
    cores: float
    share: float
    has_threads: bool


class BadBinding(Rule):
    """Processes or threads crowded onto some cores and were not allowed the others. Example: "node1 had 8
    threads bound to 1 of 8 cores." Correct the launcher's binding, `OMP_PLACES` or `OMP_PROC_BIND`. Ignore it
    if you reserved those cores for something else.
    """

    name = "bad-binding"
    topic = "binding"
    caveats = Caveats(cores="badly bound")

    def check(self, seen: Evidence) -> Found | None:
        crowds = {node: _of_threads(seen, node) or _of_processes(node) for node in seen.steady_nodes()}
        if not (crowded := {node: crowd for node, crowd in crowds.items() if crowd}):
            return None
        nodes, short = list(crowded), nodes_short_of_cpu_time(seen.summary)
        lost = sum(
            max(min(crowd.members, node.cores) - node.cpu, 0) * crowd.share * node.seconds
            for node, crowd in crowded.items()
            if node.cpu >= 0 and node.cores > 0 and node.usage.node not in short
        )
        found = Found(by_share(share_of_cores(seen, lost), warning=0), nodes, core_seconds=lost)
        found.explains = [*nodes, *(gpu for node in nodes for gpu in node.gpus)]
        members, allowed = (fmean(crowd[place] for crowd in crowded.values()) for place in (0, 1))
        has_threads = any(crowd.has_threads for crowd in crowded.values())
        return found.say(
            f"{found.who} had {members:,.0f} {'threads' if has_threads else 'processes'} bound to"
            f" {allowed:,.0f} of {fmean(map(_granted, nodes)):,.0f} cores, while the others idled.",
            _THREADS_ADVICE
            if has_threads
            else f"{seen.scheduler.binding_words()} Look for a taskset, numactl or OMP_PLACES that"
            " gives them all the same.",
        )


def _granted(node: NodeEvidence) -> int:
    return node.usage.cpu_cores_allocated or node.usage.whole_node.logical_cores or 0


def _of_processes(node: NodeEvidence) -> _Crowd | None:
    return _Crowd(*node.crowd, node.crowded_share, False) if node.crowded_share >= 0.5 else None


def _of_threads(seen: Evidence, node: NodeEvidence) -> _Crowd | None:
    teams = seen.teams_on(node)
    threads, cores = sum(team.threads for team in teams), 0
    for team in teams:
        cores |= team.cores
    allowed = bin(cores).count("1")
    wanted = sum((team.running + team.queued) / team.seconds for team in teams)
    is_crowded = (
        threads > len(teams) and 0 < allowed < _granted(node) and min(threads, wanted) >= CROWDED * allowed
    )
    return _Crowd(threads, allowed, 1, True) if is_crowded and not node.cpu >= 0.9 * node.cores else None
