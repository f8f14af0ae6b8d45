"""Long stretches in which the job got nothing done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from omnistat_lite.findings.citing import cite_life, cite_stall
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NodeEvidence, NotApplicable
from omnistat_lite.findings.found import Found, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.life import IDLE_BYTES_PER_SECOND
from omnistat_lite.findings.pauses import BRIEF_SECONDS, HEAVY_WRITING, Pause, is_long
from omnistat_lite.findings.rules.mpi import deadlock

_SOME_SECONDS = 90  # a start-up of less is about what imports take on a busy file system
_BUSY_CORES = 0.5

_Pauses = dict[NodeEvidence, list[Pause]]


def _reported(seen: Evidence, fits: Callable[[Pause], object]) -> _Pauses:
    found = {node: [p for p in node.pauses if p.reported and fits(p)] for node in seen.nodes}
    return {node: pauses for node, pauses in found.items() if pauses}


def _losses(pauses: _Pauses) -> dict[GpuEvidence, Loss]:
    losses: dict[GpuEvidence, Loss] = defaultdict(Loss)
    for node, own in pauses.items():
        for pause in own:
            for gpu, watts in zip(node.working_gpus, pause.watts):
                seconds = pause.shared_seconds
                losses[gpu] = losses[gpu].plus(Loss(seconds, seconds * watts if watts > 0 else 0))
    return losses


def _length(seen: Evidence, seconds: float) -> dict[str, object]:
    return {"seconds": seconds, "percent": 100 * seconds / seen.summary.job.run_seconds}


def _longest(pauses: _Pauses) -> float:
    return max(sum(pause.shared_seconds for pause in own) for own in pauses.values())


def _need_samples(seen: Evidence) -> None:
    if seen.cpu_only:
        seen.heard_nodes()
    elif all(gpu.unused for gpu in seen.heard_gpus()):
        raise NotApplicable("the GPUs never worked")


def idle_start(seen: Evidence) -> Found | None:
    seen.our_gpus()
    _need_samples(seen)
    if not (pauses := _reported(seen, lambda pause: pause.kind == "start")):
        return None
    losses, seconds = _losses(pauses), _longest(pauses)
    severity = by_share(share_of_allocated(seen, losses)) if seconds >= _SOME_SECONDS else "info"
    return Found(["idle-start"], _length(seen, seconds), severity, gpus=losses)


def stall(seen: Evidence) -> Found | None:
    _need_samples(seen)
    pauses = _reported(seen, lambda pause: pause.stalled)
    if (pauses or not any(node.working_gpus for node in seen.nodes)) and (stuck := deadlock(seen)):
        return stuck
    if not pauses:
        return None
    main, figures = _main(pauses), _figures(seen, pauses)
    if seen.cpu_only:
        lost = sum(
            (n.cores - p.cores) * p.shared_seconds for n, own in pauses.items() if n.cores > 0 for p in own
        )
        share = share_of_cores(seen, lost) or _longest(pauses) / seen.summary.job.run_seconds
        found = Found(["stall"], figures, by_share(share, warning=0), list(pauses), core_seconds=lost)
    else:
        losses = _losses(pauses)
        severity = by_share(share_of_allocated(seen, losses), 0)
        found = Found(["hang" if main.kind == "hang" else "stall"], figures, severity, gpus=losses)
    if final := _final(pauses):
        lifeless = min(pause.end for pause in final) - seen.life.last_sign
        found.facts = {"paused": True, "lasted": max(min(lifeless, *(pause.seconds for pause in final)), 0)}
    _cite(found, seen, pauses)
    return found


def gpus_wait(seen: Evidence) -> Found | None:
    """Part of the rule `idle-gpu`. GPUs that had worked rested or spun, while the job showed life."""
    pauses = _reported(seen, lambda pause: pause.kind != "start" and not pause.stalled)
    if not pauses:
        return _spinning(seen)
    main, losses = _main(pauses), _losses(pauses)
    host_works = main.kind == "rest" and (main.cores >= _BUSY_CORES or main.io_rate > IDLE_BYTES_PER_SECOND)
    one_off = host_works and _longest(pauses) < BRIEF_SECONDS and seen.summary.job.ending == "completed"
    severity = "info" if one_off else by_share(share_of_allocated(seen, losses), 0)
    found = Found(
        ["gpus-spin" if main.kind == "hang" else "gpus-rest"], _figures(seen, pauses), severity, gpus=losses
    )
    if main.write_rate >= HEAVY_WRITING:
        found.texts.append("host-writes")
    elif main.kind == "rest" and main.cores >= _BUSY_CORES:
        found.texts.append("host-computes")
    else:
        cite_life(found, seen, (main.start, main.end))
    lasted = min((pause.seconds for pause in _final(pauses)), default=0)
    found.facts = {"paused": True, "lasted": lasted, "host_works": host_works}
    _cite(found, seen, pauses)
    return found


def _main(pauses: _Pauses) -> Pause:
    every = (pause for own in pauses.values() for pause in own)
    return max(every, key=lambda pause: (pause.kind == "hang", pause.shared_seconds))


def _final(pauses: _Pauses) -> list[Pause]:
    return [pause for own in pauses.values() for pause in own if pause.final]


def _figures(seen: Evidence, pauses: _Pauses) -> dict[str, object]:
    main = _main(pauses)
    watts = [each for each in main.watts if each > 0]
    return {
        **_length(seen, _longest(pauses)),
        "after": min(p.stalled[0] if p.stalled else p.start for own in pauses.values() for p in own),
        "cores": main.cores,
        "write_rate": main.write_rate,
        "busy": main.busy,
        "watts": fmean(watts) if watts else None,
    }


def _cite(found: Found, seen: Evidence, pauses: _Pauses) -> None:
    longest = {
        node: max(own, key=lambda pause: (pause.final, pause.shared_seconds)) for node, own in pauses.items()
    }
    cite_stall(found, seen, {node: (pause.start, pause.end) for node, pause in longest.items()})


def _spinning(seen: Evidence) -> Found | None:
    """GPUs that hang again and again, or while others on their node work on."""
    job_seconds = seen.summary.job.run_seconds
    losses = {
        gpu: gpu.spinning
        for gpu in seen.gpus
        if gpu.spinning.seconds >= seen.needed_seconds
        and is_long(gpu.spinning.seconds, True, job_seconds, seen.limits)
    }
    if not losses:
        return None
    figures = _length(seen, max(loss.seconds for loss in losses.values()))
    facts = {"paused": True, "lasted": max(gpu.spinning_lately for gpu in losses)}
    return Found(
        ["spinning"],
        figures,
        by_share(share_of_allocated(seen, losses), 0),
        gpus=losses,
        explains=list(losses),
        facts=facts,
    )
