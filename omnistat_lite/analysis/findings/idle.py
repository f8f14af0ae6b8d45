"""Nodes and GPUs that were held and did nothing."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.findings.evidence import Evidence, Mask, Verdict
from omnistat_lite.analysis.findings.flags import ask
from omnistat_lite.analysis.findings.wording import finding
from omnistat_lite.analysis.units import show

_IDLE_CORES = 0.05
_IDLE_PERCENT = 1
IDLE_BYTES_PER_SECOND = 1e6


def _unused_gpus(seen: Evidence) -> Mask:
    """A program that opens a GPU may stir it for a moment."""
    hardly_stirred = seen.seconds(seen.busy > 10) < 0.01 * seen.widths.sum()
    return np.asarray((seen.mean(seen.busy) < _IDLE_PERCENT) & hardly_stirred)


def idle_node(seen: Evidence) -> Verdict | None:
    cpu, unused = seen.mean(seen.cpu), _unused_gpus(seen)
    idle = (cpu < _IDLE_CORES) & ~(seen.mean(seen.io) > IDLE_BYTES_PER_SECOND)
    idle &= ~seen.unseen_gpus & ~seen.hosts_of(seen.ours & ~unused)
    # Where no node works, the unused GPUs say more; and without a grant nothing was held.
    if not idle.any() or (idle.all() and (seen.ours.any() or np.isnan(seen.cores).all())):
        return None
    gpus = unused & idle[seen.host]
    evidence = f"did no work: {show(cpu[idle].mean(), 'cores')} cores busy on average"
    advice = "Check that the program starts, and is not waiting for something."
    if not idle.all():
        advice = "Start the program on every node, with a parallel launcher."
        advice += ask(seen, "nodes", (~idle).sum())
    found = finding(
        seen,
        "idle-node",
        evidence + (", and no GPU in use." if gpus.any() else "."),
        advice,
        nodes=idle,
        gpus=gpus,
        lost_gpus=gpus * (1 - seen.busy / 100),
        lost_cores=idle * (seen.cores - seen.cpu),
    )
    return Verdict(found, nodes=idle)


def idle_gpu(seen: Evidence) -> Verdict | None:
    idle = _unused_gpus(seen)
    if not idle.any():
        return None
    needed = [
        not gpu.utilization_percent or gpu.utilization_percent.mean >= _IDLE_PERCENT
        for gpu in seen.summary.gpus
    ]
    in_use = np.bincount(seen.host[seen.ours & ~idle & needed], minlength=1).max()
    if in_use:
        advice = "Give each GPU a rank, and check that the ranks do not all pick the same one."
        if in_use < np.bincount(seen.host[seen.ours]).max():
            advice += ask(seen, "gpus", in_use)
    else:
        advice = "Check that the program was built for GPUs and finds them."
        advice += " If it needs none, ask for none." * seen.whole
    held = show(seen.seconds(~np.isnan(seen.busy))[idle].max(), "seconds")
    evidence = f"went unused: under {_IDLE_PERCENT}% busy in {held} of samples."
    found = finding(seen, "idle-gpu", evidence, advice, gpus=idle, lost_gpus=idle * (1 - seen.busy / 100))
    return Verdict(found, gpus=idle)
