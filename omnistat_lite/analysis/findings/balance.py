"""Nodes or GPUs that stand apart from their peers."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Verdict
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.units import show

_LEAST_POINTS = 15  # between small percentages, a large ratio means little


def imbalance(seen: Evidence) -> Verdict | None:
    percent = 100 * seen.cpu / seen.cores if seen.cpu_only else seen.busy
    means = seen.mean(percent)
    judged = ~np.isnan(means)
    ranked = np.sort(means[judged])
    if len(ranked) < 2:
        return None
    # Of two middle values, each is held against the further one, so that two equal camps show.
    lower, upper = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
    even = 1 - seen.limits.imbalance_percent / 100
    apart = (means < even * upper) & (means <= upper - _LEAST_POINTS)
    if apart.any():
        peers, waiting, pace = upper, apart, upper
        advice = "Spread the work evenly: check how the data or the domain is divided among the ranks."
    else:
        apart = (even * means > lower) & (means >= lower + _LEAST_POINTS)
        if not apart.any():
            return None
        peers, waiting, pace = lower, judged & ~apart, means[apart].mean()
        advice = "The others seem to wait for this part. Give it less of the work, or find what slows it."
    own = show(means[apart].mean(), "percent")
    evidence = f"averaged {own} busy, against {show(peers, 'percent')} for the peers."
    lost = np.where(waiting & ~np.isnan(percent), (pace - means) / 100, np.nan)
    if seen.cpu_only:
        found = finding(seen, "imbalance", evidence, advice, nodes=apart, lost_cores=lost * seen.cores)
        return Verdict(found, nodes=waiting | apart)
    found = finding(seen, "imbalance", evidence, advice, gpus=apart, lost_gpus=lost)
    return Verdict(found, gpus=waiting | apart)
