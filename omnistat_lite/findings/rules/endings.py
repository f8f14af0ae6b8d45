"""How the job ended, and whether its own figures went wrong."""

from __future__ import annotations

import signal

from omnistat_lite.analysis.more_time import minutes_to_ask
from omnistat_lite.findings.evidence import Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, Request
from omnistat_lite.findings.texts import TEXTS

_SIGNALS = {128 + each: each.name for each in signal.Signals}  # as a shell and srun pass them on
_TOLD_ELSEWHERE = {
    "time-limit": "it reached its time limit",
    "out-of-memory": "it ran out of memory",
    "cancelled": "it was cancelled",
    "preempted": "it was preempted",
}


def _ending(seen: Evidence) -> str:
    ending = seen.summary.job.ending
    if not seen.whole:
        raise NotApplicable("this report covers a part of the job")
    if ending is None:
        raise NotChecked("it is still running")
    if ending == "unknown":
        raise NotChecked("that was not recorded")
    return ending


def job_failed(seen: Evidence) -> Found | None:
    ending, job = _ending(seen), seen.summary.job
    if ending in _TOLD_ELSEWHERE:
        raise NotApplicable(_TOLD_ELSEWHERE[ending])
    if ending == "stalled":
        return Found(["stopped"], {"seconds": job.run_seconds, "stalled": job.stalled_seconds}, "critical")
    if ending == "completed":
        if job.exit_code is None:
            raise NotChecked("only 'run' learns the exit code")
        return None
    figures: dict[str, object] = {"code": job.exit_code, "seconds": job.run_seconds}
    if name := _SIGNALS.get(job.exit_code or 0):
        return Found(
            ["signal", name if name in TEXTS else "other-signal"], {**figures, "signal": name}, "critical"
        )
    meaning = [key for key in [f"exit-{job.exit_code}"] if key in TEXTS]
    return Found(["exit-code" if job.exit_code else "no-exit-code", *meaning], figures, "critical")


def time_limit(seen: Evidence) -> Found | None:
    if _ending(seen) != "time-limit":
        return None
    job = seen.summary.job
    limit = job.time_limit_seconds
    still_stalled = any(p.stalled and p.stalled[1] == p.end and p.final for n in seen.nodes for p in n.pauses)
    futile = ["stall"] * still_stalled + ["diverged"] * any(
        m.last is None for m in seen.summary.figures_of_merit
    )
    return Found(
        ["time-limit" if limit else "unknown-limit", "more-time-in-vain" if futile else "more-time"],
        {"limit": limit, "seconds": job.run_seconds, "cause": "".join(futile[:1])},
        "critical",
        request=None if futile else Request("minutes", minutes_to_ask(limit or job.run_seconds)),
    )


def diverged(seen: Evidence) -> Found | None:
    if not seen.summary.figures_of_merit:
        raise NotApplicable("the job gave no figure of merit")
    broken = [merit for merit in seen.summary.figures_of_merit if merit.not_finite]
    if not broken:
        return None
    broken = [merit for merit in broken if merit.last is None] or broken
    first, *others = sorted(broken, key=lambda merit: merit.not_finite_after_seconds or 0)
    values = first.count + first.not_finite
    figures: dict[str, object] = {
        "name": first.name,
        "after": first.not_finite_after_seconds,
        "count": first.not_finite,
        "all": values,
        "others": [f'"{merit.name}"' for merit in others],
    }
    more = ["more-figures"] * bool(others)
    if first.last is None:
        lasted = seen.summary.job.seconds - (first.not_finite_after_seconds or 0)
        return Found(["diverged", *more], figures, "critical", facts={"lasted": lasted})
    return Found(["recovered", *more], figures, "warning" if first.not_finite >= 0.05 * values else "info")
