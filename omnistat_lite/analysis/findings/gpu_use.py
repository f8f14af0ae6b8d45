"""GPUs that work, but too little."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Verdict, quantile
from omnistat_lite.analysis.findings.flags import ask
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.units import show

_DIP_PERCENT = 70
_SATURATED = 0.9  # of the physical cores
# No file system tells its limit. I/O is taken to be at it when heavy, and either rising in the dips or huge.
_HEAVY_BYTES_PER_SECOND = 50e6
_HUGE_BYTES_PER_SECOND = 500e6


def starved_gpu(seen: Evidence) -> Verdict | None:
    dips = seen.busy < _DIP_PERCENT
    io = seen.io[:, seen.host]
    otherwise = quantile(np.where(seen.busy >= _DIP_PERCENT, io, np.nan), 0.5)
    by_io = (io >= np.fmax(_HEAVY_BYTES_PER_SECOND, 0.5 * quantile(io, 0.9))) & (
        (io >= 1.5 * otherwise) | (np.isnan(otherwise) & (io >= _HUGE_BYTES_PER_SECOND))
    )
    by_cpu = (seen.cpu >= _SATURATED * seen.cores)[:, seen.host]
    lost = (dips & (by_cpu | by_io)) * (1 - seen.busy / 100)
    shares = 100 * seen.mean(lost)
    # A node's cores feed all its GPUs, so one GPU's dips have another cause.
    judged = ~np.isnan(shares)
    counts = np.bincount(seen.host[judged], minlength=len(seen.cores))
    by_node = np.bincount(seen.host[judged], shares[judged], len(seen.cores)) / np.maximum(counts, 1)
    starved = judged & (by_node >= seen.limits.starved_percent)[seen.host]
    if not starved.any():
        return None
    hungry = dips & starved
    if (hungry & by_cpu).sum() >= 0.8 * (hungry & by_io).sum():
        cause = "the job's cores were saturated"
        advice = "Make preparing the input cheaper, or move it to the GPUs."
        node = seen.summary.nodes[seen.host[starved.argmax()]]
        granted, fitted = node.cpu_cores_allocated or 0, node.whole_node.logical_cores
        if seen.summary.job.scheduler == "flux":
            fitted = node.whole_node.physical_cores
        if fitted and granted < fitted:
            advice += ask(seen, "cores", min(2 * granted, fitted), "Or run more loaders, and ask for")
    else:
        cause = f"the job read and wrote {show(io[hungry & by_io].mean(), 'bytes/s')} a node"
        advice = "Copy the data to the node's own disk, read ahead, and write in the background."
    evidence = f"lost {show(shares[starved].mean(), 'percent')} of the time in dips while {cause}."
    found = finding(seen, "starved-gpu", evidence, advice, gpus=starved, lost_gpus=starved * lost)
    return Verdict(found, gpus=starved)


def low_gpu_use(seen: Evidence) -> Verdict | None:
    means = seen.mean(seen.busy)
    judged = ~np.isnan(means)
    if not judged.any() or means[judged].mean() >= seen.limits.low_gpu_percent:
        return None
    advice = "Give each GPU more to do at once, such as a larger batch or problem."
    if (most := np.bincount(seen.host[judged]).max()) > 1:
        advice += ask(seen, "gpus", most // 2)
    elif (count := judged.sum()) > 1:
        advice += ask(seen, "nodes", count // 2)
    evidence = f"averaged only {show(means[judged].mean(), 'percent')} busy."
    lost = judged * (1 - seen.busy / 100)
    return Verdict(finding(seen, "low-gpu-use", evidence, advice, gpus=judged, lost_gpus=lost), gpus=judged)
