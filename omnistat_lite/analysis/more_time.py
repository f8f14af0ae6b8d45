"""The verdict on a job that has reached its time limit. It reads no sample, so it is ready at once."""

from __future__ import annotations

import contextlib
import json
import math
import shlex
import textwrap

from omnistat_lite import rms
from omnistat_lite.analysis.units import as_time, moment, show
from omnistat_lite.errors import printable
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.logs.record import Record
from omnistat_lite.rms.request import Request

TIME_LIMIT = "time-limit"  # the ending, after which its finding is named
_MARGIN = 1.15
NO_FORECAST = "Its output does not say how far it got, so nothing tells how much."


def minutes_to_ask(seconds: float) -> float:
    """The time limit to ask for a job that needs so many seconds."""
    minutes = _MARGIN * seconds / 60
    return 5 * math.ceil(minutes / 5) if minutes > 5 else math.ceil(minutes)


def time_limit_verdict(job: Job, folder: JobFolder, now_ms: int) -> str:
    limit, seconds = job.time_limit_seconds, (now_ms - job.start_ms) / 1000
    reached = (
        f"of {show(limit, 'seconds')}" if limit else f"after {show(seconds, 'seconds')} in this recording"
    )
    advice = f"If it was still making progress, write checkpoints, or ask for more time. {NO_FORECAST}"
    record = Record.load(folder)
    if record and record.finish_ms and record.finish_ms > now_ms:
        needed = (record.finish_ms - job.began_ms) / 1000
        wanted = Request(len(job.nodes)).changing({"minutes": minutes_to_ask(max(needed, limit or 0))})
        request = rms.recorded_as(job.scheduler).request_words(wanted)
        advice = (
            f"At its last rate it needed {show(needed, 'seconds')}. Write checkpoints, or ask for {request}."
        )
    if cause := next(iter(_endless_warnings(folder)), None):
        advice = f"More time would not help: see the warning {cause} first."
    head = f"omnistat-lite, {moment(as_time(now_ms))}: critical, {TIME_LIMIT}:"
    lines = [
        f"{head} The job reached its time limit {reached}.",
        *textwrap.wrap(
            f"-> {advice}", 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        ),
        f"  The whole report: omnistat-lite report --data {printable(shlex.quote(str(folder.path)))}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _endless_warnings(folder: JobFolder) -> list[str]:
    """The standing warnings with which the job would not finish in any time."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return [
            each["rule"] for each in json.loads(folder.findings.read_bytes())["findings"] if each["endless"]
        ]
    return []
