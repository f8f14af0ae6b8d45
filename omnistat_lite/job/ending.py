"""How a job ended, and the file in which any process that hears of its end saves that at once."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from omnistat_lite.job.facts import Job
from omnistat_lite.process import read_small

FORMAT = 1
SCRIPT_ENDED = "the job's script ended without 'omnistat-lite stop'"
SUPERVISOR_KILLED = "the supervisor was killed"
# Where two processes heard of the end, the account that comes first here is the better informed.
ENDINGS = (
    "stalled",
    "time-limit",
    "preempted",
    "node-failure",
    "out-of-memory",
    "cancelled",
    "crashed",
    "failed",
    "completed",
    "unknown",
)
# A shell and srun pass a death by one of these on as 128 and its number.
_CRASHES = (
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGABRT,
    signal.SIGTRAP,
    signal.SIGSYS,
)
_STOPS = (128 + signal.SIGTERM, 128 + signal.SIGKILL, 128 + signal.SIGALRM, 128 + signal.SIGXCPU)
_MOST_FAILED = 100  # nodes that a notice names
_START_UP_SECONDS = 5  # the time limit began a little before we did
_DYING_SECONDS = 4  # a collector stays so long on a node that the job has left
_SILENCE_SECONDS = 45  # beyond two intervals; it allows for the largest jobs' flushing


def ending_of(job: Job, oom_kills: float | None = None) -> str | None:
    """How the job ended, as one of ENDINGS, or None while it runs.

    `oom_kills` counts the job's own processes.
    """
    if job.state == "running":
        return None
    if job.stalled_seconds:
        return "stalled"
    if job.ending not in (None, "failed", "crashed", "unknown"):
        return job.ending
    if oom_kills and job.exit_code != 0:
        return "out-of-memory"
    if _stopped_at_its_limit(job):
        return "time-limit"
    if job.ending or job.signal:
        return job.ending or "unknown"
    if job.exit_code:
        return "crashed" if job.exit_code - 128 in _CRASHES else "failed"
    ran_to_its_end = job.state == "finished" and not job.whole_nodes_only
    return "completed" if ran_to_its_end or (job.exit_code == 0 and job.signal_ms is None) else "unknown"


def _stopped_at_its_limit(job: Job) -> bool:
    """Whether the job seems to have met its time limit, where the scheduler's reason is missing."""
    if not job.time_limit_seconds or not job.end_ms:
        return False
    seconds = (job.end_ms - job.began_ms) / 1000
    stopped = job.exit_code in _STOPS or (job.state == "interrupted" and job.exit_code is None)
    return stopped and seconds >= job.time_limit_seconds - _START_UP_SECONDS


def may_still_run(job: Job, last_heard_seconds: float) -> bool:
    """Whether a job may still run, judged without its supervisor, which cannot be seen from here."""
    if job.signal_ms:  # since then each sample is saved at once, and only those that still come tell of life
        outlived = last_heard_seconds > job.signal_ms / 1000 + _DYING_SECONDS
        return outlived and time.time() - last_heard_seconds < _DYING_SECONDS + job.interval_seconds
    return time.time() - last_heard_seconds < _SILENCE_SECONDS + 2 * job.interval_seconds


def save_notice(
    path: Path, number: int | None, time_ms: int, ending: str | None, failed: Sequence[str] = ()
) -> None:
    """Append a notice in one write, since the scheduler may kill the writer within milliseconds."""
    name = number and signal.Signals(number).name
    notice = {"format": FORMAT, "signal": name, "time_ms": time_ms, "ending": ending}
    line = json.dumps({**notice, "failed_nodes": failed[:_MOST_FAILED]} if failed else notice)
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666)
        with open(descriptor, "wb") as file:
            file.write(f"{line}\n".encode())


def take_notices(path: Path, job: Job) -> None:
    """Give `job` the first signal, and the best account of its meaning. The file may be a stranger's."""
    try:
        lines = read_small(path, 1 << 16).splitlines() if path.is_file() else []
    except OSError:
        return
    for line in lines:
        with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
            notice = json.loads(line)
            time_ms, name = int(notice["time_ms"]), notice["signal"] and signal.Signals[notice["signal"]].name
            if notice["format"] == FORMAT and job.launched_ms <= time_ms < 2**42:
                job.ending = min(
                    filter(None, (job.ending, notice["ending"])), key=ENDINGS.index, default=None
                )
                if job.signal_ms is None or time_ms < job.signal_ms:
                    job.signal, job.signal_ms = name or job.signal, time_ms
                job.signal = job.signal or name or None
                failed = {*job.failed_nodes, *notice.get("failed_nodes", ())}
                job.failed_nodes = [node for node in job.nodes if node in failed]
