"""The verdict on a job that has reached its time limit. It reads no sample, so it is ready at once."""

from __future__ import annotations

import contextlib
import json
import math
import shlex
import textwrap

from omnistat_lite.analysis.request_words import request_words
from omnistat_lite.analysis.units import as_time, moment, show
from omnistat_lite.errors import printable
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder

_MORE_TIME = 1.5
_IN_VAIN = ("stall", "diverged")


def minutes_to_ask(seconds: float) -> float:
    """For a job that was not done after so many seconds."""
    minutes = _MORE_TIME * seconds / 60
    return 5 * math.ceil(minutes / 5) if minutes > 5 else minutes


def time_limit_verdict(job: Job, folder: JobFolder, now_ms: int) -> str:
    limit, seconds = job.time_limit_seconds, (now_ms - job.start_ms) / 1000
    reached = (
        f"of {show(limit, 'seconds')}" if limit else f"after {show(seconds, 'seconds')} in this recording"
    )
    request = request_words(job.scheduler, "minutes", minutes_to_ask(limit or seconds), len(job.nodes))
    if not limit:  # the job may have begun long before the recording
        request = f"more time, and at least {request}"
    advice = f"If it was still making progress, write checkpoints, or ask for {request}."
    if cause := next((rule for rule in _standing_warnings(folder) if rule in _IN_VAIN), None):
        advice = f"More time would not help: see the warning {cause} first."
    head = f"omnistat-lite, {moment(as_time(now_ms))}: critical, time-limit:"
    lines = [
        f"{head} The job reached its time limit {reached}.",
        *textwrap.wrap(
            f"-> {advice}", 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        ),
        f"  The whole report: omnistat-lite report --data {printable(shlex.quote(str(folder.path)))}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _standing_warnings(folder: JobFolder) -> list[str]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return [each["rule"] for each in json.loads(folder.findings.read_bytes())["findings"]]
    return []
