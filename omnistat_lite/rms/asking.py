"""Asking the scheduler why a job was told to end, as the supervisor and the first collectors do."""

from __future__ import annotations

import signal
from pathlib import Path

from omnistat_lite.job.ending import save_notice
from omnistat_lite.job.facts import Job
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.signals import NOTICES


def ask_ending(scheduler: Scheduler, job: Job, time_ms: int, script_ran: bool) -> str:
    """The scheduler's reason. Call this in a thread of its own, since it blocks that thread's signals."""
    # The command that asks inherits the mask, and so outlives a second TERM.
    signal.pthread_sigmask(signal.SIG_BLOCK, NOTICES)
    return scheduler.ending(job, time_ms, script_ran)


def save_ending(
    path: Path, scheduler: Scheduler, job: Job, number: int | None, time_ms: int, script_ran: bool
) -> str:
    """Save the signal, then ask for its reason, and save and return that."""
    save_notice(path, number, time_ms, None)  # first, since asking takes time that there may not be
    ending = ask_ending(scheduler, job, time_ms, script_ran)
    _save_reason(path, scheduler, job, number, time_ms, ending)
    return ending


def save_node_failure(path: Path, scheduler: Scheduler, job: Job, number: int, time_ms: int) -> None:
    """Save the reason only if it is that a node has failed, which may be the node that saves all others."""
    if (ending := ask_ending(scheduler, job, time_ms, script_ran=True)) == "node-failure":
        _save_reason(path, scheduler, job, number, time_ms, ending)


def _save_reason(
    path: Path, scheduler: Scheduler, job: Job, number: int | None, time_ms: int, ending: str
) -> None:
    save_notice(path, number, time_ms, ending, scheduler.failed_nodes)
