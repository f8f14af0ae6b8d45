"""Adds to a finding the state of a PCIe link or of the network, where that explains it."""

from __future__ import annotations

from collections.abc import Iterable

from omnistat_lite.analysis.units import counted, show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence
from omnistat_lite.findings.found import Found, few

_CONGESTED_PERCENT = 1  # of the packets. Senders slow down at every mark, so few are enough


def cite_narrow_links(found: Found, seen: Evidence, gpus: Iterable[GpuEvidence]) -> Found:
    """Names those of these GPUs whose link ran at less than its width."""
    links = {gpu: link for gpu in gpus if (link := gpu.usage.narrow_link)}
    if not links:
        return found
    worst = min(links, key=lambda gpu: links[gpu].lanes / links[gpu].fitted_lanes)
    link, others = links[worst], [gpu.usage.name for gpu in links if gpu is not worst]
    resent = f", and had to send {counted(round(link.replays), 'packet')} again" if link.replays else ""
    found.say(
        f"The PCIe link of {worst.usage.name} used only {link.lanes} of its {link.fitted_lanes}"
        f" lanes{resent}.",
        f"Ask the administrators whether that link is faulty."
        f" {seen.scheduler.exclusion_words(worst.usage.node)}".strip(),
    )
    return found.say(f"That of {few(others)} was narrow too.") if others else found


def cite_odd_links(found: Found, seen: Evidence) -> Found:
    """Names the narrow links of GPUs that stand apart, unless their peers have such links too."""
    peers_too = any(gpu.usage.narrow_link for gpu in seen.gpus if gpu not in found.gpus)
    return found if peers_too else cite_narrow_links(found, seen, found.gpus)


def cite_congestion(found: Found) -> Found:
    shares = {node.usage.node: node.usage.whole_node.congested_percent or 0 for node in found.nodes}
    nodes = sorted(
        (node for node in shares if shares[node] >= _CONGESTED_PERCENT), key=lambda node: -shares[node]
    )
    if len(shares) < 2 or not nodes:  # the ranks of one node do not use the network
        return found
    return found.say(
        f"The network was congested for up to {show(shares[nodes[0]], 'percent')} of the packets of"
        f" {few(nodes)},"
        " other jobs' included.",
        "Against the congestion, ask for nodes that lie close together, and avoid sending from all ranks"
        " to one.",
    )
