"""Nodes and GPUs that were held and did nothing."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.findings.citing import cite_life
from omnistat_lite.findings.evidence import EXPLAINED, SHARED, Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, Request, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.pauses import BRIEF_SECONDS
from omnistat_lite.findings.rules.lower_bound import need_all_cpu_time
from omnistat_lite.findings.rules.waits import gpus_wait


def idle_node(seen: Evidence) -> Found | None:
    if seen.summary.job.shares_allocation:
        raise NotApplicable(SHARED)
    idle = [node for node in seen.heard_nodes() if node.idle and not node.code.has_ranks]
    everywhere = len(idle) == len(seen.nodes)
    if not idle:
        return None
    need_all_cpu_time(seen)
    if everywhere and (seen.gpus or any(pause.reported for node in idle for pause in node.pauses)):
        raise NotApplicable(EXPLAINED)
    if everywhere and not any(node.cores > 0 for node in idle):
        raise NotChecked("no scheduler granted cores")
    cores = fmean(node.usage.cpu_cores.mean for node in idle if node.usage.cpu_cores)
    gpus = {gpu: gpu.unused for node in idle for gpu in node.gpus if gpu.unused}
    core_seconds = sum((node.cores - cores) * node.cpu_heard_seconds for node in idle if node.cores > 0)
    found = Found(
        ["idle-node", *["no-gpu-in-use"] * bool(gpus), "all-nodes-idle" if everywhere else "some-nodes-idle"],
        {"cores": cores},
        by_share(
            share_of_allocated(seen, gpus)
            if gpus
            else share_of_cores(seen, core_seconds) or len(idle) / len(seen.nodes)
        ),
        idle,
        gpus,
        core_seconds,
        None if everywhere else Request("nodes", len(seen.nodes) - len(idle)),
        explains=[*idle, *gpus],
        facts={"all_nodes": everywhere},
    )
    if everywhere and seen.life.signs_during(*(whole := (0, seen.summary.job.seconds))):
        found.texts = ["nearly-idle"]
        cite_life(found, seen, whole)
    return found


def idle_gpu(seen: Evidence) -> Found | None:
    idle = {gpu: gpu.unused for gpu in seen.heard_gpus() if gpu.unused and gpu not in seen.explained}
    if not idle:
        return gpus_wait(seen)
    in_use = max(sum(gpu.ours and not gpu.unused for gpu in node.gpus) for node in seen.nodes)
    allocated = max(sum(gpu.ours for gpu in node.gpus) for node in seen.nodes)
    job = seen.summary.job
    if not in_use and seen.whole and job.ending != "completed" and job.run_seconds < BRIEF_SECONDS:
        raise NotChecked("the GPUs had not begun to work")
    advice = ["some-gpus-idle"] if in_use else ["all-gpus-idle", *["needs-no-gpus"] * seen.whole]
    return Found(
        ["idle-gpu", *advice],
        {"seconds": max(gpu.heard_seconds for gpu in idle)},
        by_share(share_of_allocated(seen, idle)),
        gpus=idle,
        request=Request("gpus", in_use) if 0 < in_use < allocated else None,
        explains=list(idle),
        facts={"all_gpus": not in_use, "all_nodes": all(node.idle for node in seen.nodes)},
    )
