"""GPUs that work, but too little."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NodeEvidence, NotChecked
from omnistat_lite.findings.found import Found, Request, by_share, share_of_steady
from omnistat_lite.findings.rules.traced import cite_copy, loss_of, traces_of

_WAITING_STEPS = (0.25, 0.5)  # the shares lost from which waiting is a warning, and critical
_LOW_USE_STEPS = (0.6, 0.8)  # likewise for a GPU that is never full, which few are
_UNPROVEN = ("few-loaders", "slow-storage")  # a node that waits for another shows the same
_ONE_PROCESS = 1.3  # runnable ones for each GPU


def _percent(losses: Mapping[GpuEvidence, Loss]) -> float:
    return 100 * sum(loss.seconds for loss in losses.values()) / sum(gpu.seconds for gpu in losses)


def transfer_bound(seen: Evidence) -> Found | None:
    gpus = seen.steady_gpus()
    # A trace times the copies themselves. PCIe traffic only hints at them.
    timed = {g: loss_of(g, t.copying / t.seconds) for g, t in traces_of(gpus).items() if t.top_copy}
    timed = {gpu: loss for gpu, loss in timed.items() if gpu.traced and gpu.traced.seconds >= gpu.seconds / 2}
    if not (copying := {gpu: gpu.copying for gpu in gpus if gpu.copy_rate >= 0} | timed):
        raise NotChecked("the GPUs do not report their PCIe traffic")
    least = seen.limits.starved_percent
    losses = {gpu: loss for gpu, loss in copying.items() if 100 * loss.seconds >= least * gpu.seconds > 0}
    if not losses:
        return None
    rates = [gpu.copy_rate for gpu in losses if gpu.copy_rate > 0]
    figures: dict[str, object] = {"percent": _percent(losses), "rate": fmean(rates) if rates else None}
    severity = by_share(share_of_steady(seen, losses), *_WAITING_STEPS)
    texts = ["transfer-bound", "copy-rate"] if rates else ["transfer-bound"]
    cite_copy(found := Found(texts, figures, severity, gpus=losses, explains=list(losses)))
    return found


def starved_gpu(seen: Evidence) -> Found | None:
    gpus, least = seen.steady_gpus(), seen.limits.starved_percent
    seen.heard_nodes()
    by_node: dict[NodeEvidence, dict[GpuEvidence, Loss]] = defaultdict(dict)
    for gpu in gpus:
        by_node[gpu.node][gpu] = gpu.starved
    # A node's cores feed all its GPUs, so one GPU's dips have another cause.
    starved = {
        node: node.starvation
        for node, losses in by_node.items()
        if node.starvation
        and _percent(losses) >= least
        and all(_percent({g: g.starved}) >= least / 2 for g in losses)
    }
    if len(starved) < 0.75 * len(by_node):
        starved = {node: why for node, why in starved.items() if why.cause not in _UNPROVEN}
    if not starved:
        return None
    losses = {gpu: loss for node in starved for gpu, loss in by_node[node].items()}
    text = Counter(why.cause for why in starved.values()).most_common(1)[0][0]
    node, why = next((node, why) for node, why in starved.items() if why.cause == text)
    if text in ("saturated", "few-loaders") and why.runnable <= _ONE_PROCESS * len(by_node[node]):
        text = "one-loader"
    figures: dict[str, object] = {
        **why._asdict(),
        "percent": _percent(losses),
        "io_rate": why.read_rate + why.write_rate,
        "allocated": node.cores if node.cores > 0 else node.usage.whole_node.physical_cores,
    }
    return Found(
        [text],
        figures,
        by_share(share_of_steady(seen, losses), *_WAITING_STEPS),
        gpus=losses,
        request=_more_cores(seen, node, _percent(losses) / 100) if text == "saturated" else None,
        explains=[*losses, *starved],
    )


def _more_cores(seen: Evidence, node: NodeEvidence, lost: float) -> Request | None:
    """As many as would keep the GPUs fed, and no more."""
    granted, whole = node.usage.cpu_cores_allocated, node.usage.whole_node
    fitted = whole.physical_cores if seen.summary.job.scheduler == "flux" else whole.logical_cores
    if not granted or not fitted or granted >= fitted:
        return None
    return Request("cores", min(math.ceil(granted / max(1 - lost, 0.1)), fitted))


def low_gpu_use(seen: Evidence) -> Found | None:
    gpus = seen.steady_gpus()
    idle, resting = {gpu: gpu.idle for gpu in gpus}, {gpu: gpu.resting for gpu in gpus}
    figures: dict[str, object] = {"busy": 100 - _percent(idle), "percent": _percent(resting)}
    low = 100 - _percent(idle) < seen.limits.low_gpu_percent
    if _percent(resting) >= max(seen.limits.starved_percent, low * _percent(idle) / 2):
        severity = by_share(share_of_steady(seen, resting), *_WAITING_STEPS)
        return Found(["gpu-rests"], figures, severity, gpus=resting, explains=gpus)
    if not low:
        return None
    severity = by_share(_percent(idle) / 100, *_LOW_USE_STEPS)
    return Found(["low-gpu-use"], figures, severity, gpus=idle, request=_half_the_gpus(gpus), explains=gpus)


def _half_the_gpus(gpus: Sequence[GpuEvidence]) -> Request | None:
    """Only where twice the data would fit on each."""
    for usage in (gpu.usage for gpu in gpus):
        if usage.memory_bytes and 2 * usage.memory_bytes.max > (usage.memory_total_bytes or math.inf):
            return None
    if (most := max(Counter(gpu.node for gpu in gpus).values())) > 1:
        return Request("gpus", math.ceil(most / 2))
    return Request("nodes", math.ceil(len(gpus) / 2)) if len(gpus) > 1 else None
