"""Memory that ran out, or is about to."""

from __future__ import annotations

import math

from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES
from omnistat_lite.cgroup import KILLED_FOR_MEMORY
from omnistat_lite.findings.evidence import (
    EXPLAINED,
    WHOLE_NODES,
    Evidence,
    GpuEvidence,
    Loss,
    NodeEvidence,
    NotApplicable,
    NotChecked,
)
from omnistat_lite.findings.found import Found, Request
from omnistat_lite.findings.growth import Growth

GIB = 2**30
_START_UP_SECONDS = 20  # imports alone can grow for so long
_MUCH_OF_A_CARD = 0.05


def _limit(node: NodeEvidence) -> float:
    return node.usage.memory_allocated_bytes or node.usage.whole_node.memory_total_bytes or math.nan


def _peak(node: NodeEvidence) -> float:
    return node.usage.memory_bytes.max if node.usage.memory_bytes else math.nan


def _ran_out(seen: Evidence) -> bool:
    killed = any(node.usage.oom_kills for node in seen.nodes)
    return killed or (seen.whole and seen.summary.job.ending == "out-of-memory")


def _about(seen: Evidence, node: NodeEvidence, found: Found) -> Found:
    """With the node's figures, and our own share of its limit."""
    ours, limit = seen.summary.overhead, _limit(node)
    found.figures.update(peak=_peak(node), limit=limit, percent=100 * _peak(node) / limit)
    if ours and ours.max_memory_bytes and limit > 0:
        found.texts.append("our-share")
        found.figures.update(ours=ours.max_memory_bytes, our_percent=100 * ours.max_memory_bytes / limit)
    return found


def _asking_for_more(node: NodeEvidence, found: Found) -> Found:
    granted, fitted = node.usage.memory_allocated_bytes, node.usage.whole_node.memory_total_bytes or math.inf
    if granted and granted <= 0.85 * fitted:
        found.request = Request("memory", min(1.5 * granted, 0.95 * fitted) / GIB)
    found.texts.append("more-memory" if found.request else "more-nodes")
    return found


def memory_limit(seen: Evidence) -> Found | None:
    if seen.summary.job.whole_nodes_only:
        raise NotChecked(WHOLE_NODES)
    if found := _out_of_memory(seen) or _our_process_killed(seen):
        return found
    known = [node for node in seen.nodes if _peak(node) / _limit(node) >= 0]
    if not known:
        raise NotChecked("the job's memory or its limit is unknown")
    near = [node for node in known if 100 * _peak(node) >= seen.limits.memory_limit_percent * _limit(node)]
    if not near:
        return None
    if "memory-growth" in seen.found:
        raise NotApplicable(EXPLAINED)
    worst = max(near, key=lambda node: _peak(node) / _limit(node))
    if seen.summary.job.ending == "completed":
        return _about(seen, worst, Found(["near-limit", "it-sufficed"], {}, "info", near))
    return _about(seen, worst, _asking_for_more(worst, Found(["near-limit"], {}, "warning", near)))


def _out_of_memory(seen: Evidence) -> Found | None:
    if not _ran_out(seen):
        return None
    struck = [node for node in seen.nodes if node.usage.oom_kills]
    worst = max(struck or seen.nodes, key=lambda node: (node.usage.oom_kills or 0, _peak(node)))
    texts = ["out-of-memory" if struck else "ended-for-memory"]
    texts += ["limit-was"] * (_limit(worst) > 0) + ["had-grown"] * bool(worst.growth)
    figures: dict[str, object] = {
        "kills": sum(node.usage.oom_kills or 0 for node in struck),
        "per_minute": worst.growth and 60 * worst.growth.rate,
    }
    return _about(seen, worst, _asking_for_more(worst, Found(texts, figures, "critical", struck)))


def _our_process_killed(seen: Evidence) -> Found | None:
    reasons = [(each.node, each.reason) for each in seen.summary.unavailable]
    reasons += [(gap.node, gap.reason) for gap in seen.summary.coverage.gaps]
    killed = {node: reason for node, reason in reasons if KILLED_FOR_MEMORY in reason}
    if not (struck := [node for node in seen.nodes if node.usage.node in killed]):
        return None
    return _about(
        seen, struck[0], Found(["ours-killed"], {"reason": killed[struck[0].usage.node]}, "warning", struck)
    )


def _is_large(growth: Growth, seen: Evidence) -> bool:
    return growth.rate * growth.seconds >= seen.limits.memory_growth_percent / 100 * growth.first


def _severity(seen: Evidence, growth: Growth, left: float) -> str:
    job = seen.summary.job
    doomed = job.state == "running" and left < (job.time_limit_seconds or 0) - job.run_seconds
    died_of_it = job.ending in ("failed", "crashed") and left < 0.05 * growth.seconds
    return "critical" if died_of_it or (doomed and growth.seconds >= _START_UP_SECONDS) else "warning"


def _forecast(growth: Growth, left: float, limit: float) -> dict[str, float]:
    return {"lasted": growth.seconds, "rate": growth.rate, "left": left, "limit": limit}


def memory_growth(seen: Evidence) -> Found | None:
    if seen.summary.job.whole_nodes_only:
        raise NotChecked(WHOLE_NODES)
    if not (heard := [node for node in seen.nodes if node.memory_heard_seconds >= seen.needed_seconds]):
        raise NotChecked(TOO_FEW_SAMPLES)
    if _ran_out(seen):
        raise NotApplicable("it ran out of memory")
    growing = {node: node.growth for node in heard if node.growth and _is_large(node.growth, seen)}
    if not growing:
        return None
    left = {node: max(_limit(node) - _peak(node), 0) / growth.rate for node, growth in growing.items()}
    worst = min(growing, key=lambda node: (left[node] if left[node] >= 0 else math.inf, -growing[node].rate))
    growth = growing[worst]
    found = Found(
        ["memory-growth", *["will-hit-limit"] * (left[worst] >= 0)],
        {"per_minute": 60 * growth.rate, "left": left[worst]},
        _severity(seen, growth, left[worst]) if growth.seconds >= _START_UP_SECONDS else "info",
        list(growing),
        facts=_forecast(growth, left[worst], _limit(worst)),
    )
    return _about(seen, worst, found)


def gpu_memory_growth(seen: Evidence) -> Found | None:
    def fitted(gpu: GpuEvidence) -> float:
        return gpu.usage.memory_total_bytes or math.inf

    gpus = [gpu for gpu in seen.steady_gpus(unexplained=False) if gpu.usage.memory_bytes]
    if not gpus:
        raise NotChecked("the GPUs do not report it")
    growing = {
        gpu: growth
        for gpu in gpus
        if (growth := gpu.growth)
        and (_is_large(growth, seen) or growth.rate * growth.seconds >= _MUCH_OF_A_CARD * fitted(gpu))
    }
    if not growing:
        return None
    left = {gpu: max(fitted(gpu) - growth.last, 0) / growth.rate for gpu, growth in growing.items()}
    worst = min(growing, key=left.__getitem__)
    growth = growing[worst]
    return Found(
        ["gpu-memory-growth", *["will-fill-card"] * (left[worst] < math.inf)],
        {"per_minute": 60 * growth.rate, "peak": growth.last, "limit": fitted(worst), "left": left[worst]},
        _severity(seen, growth, left[worst]),
        gpus=dict.fromkeys(growing, Loss()),
        facts=_forecast(growth, left[worst], fitted(worst)),
    )
