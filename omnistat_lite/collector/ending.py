"""The end of a job as one collector sees it, for when the supervisor is killed before it can act."""

from __future__ import annotations

import contextlib
import os
import threading

from omnistat_lite.collector.plan import Plan
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.job.output import say
from omnistat_lite.process import Clock, in_background, is_alive, uptime, within
from omnistat_lite.rms.asking import save_ending, save_node_failure
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.sources.usage.source import JobUsage
from omnistat_lite.store.scratch import sweep

_LINGER_SECONDS = 2.0  # after the job is told to end and none of its processes is left here
_SURVIVED_SECONDS = 40.0  # schedulers allow about 30 s between their TERM and their KILL


class Ending:
    """Follows the signals that tell the job to end, and does what a killed supervisor has left undone.

    Under cgroups, SLURM kills the supervisor as soon as the job's shell has died.
    """

    def __init__(self, plan: Plan, scheduler: Scheduler, node: str, folder: JobFolder, clock: Clock) -> None:
        self._plan, self._scheduler, self._folder, self._clock = plan, scheduler, folder, clock
        self._beside_supervisor = node == plan.supervisor_node
        first = plan.supervisor_node or next(iter(plan.job.nodes))
        self._is_first = node == first
        self._is_deputy = node == next((each for each in reversed(plan.job.nodes) if each != first), None)
        self._output = _file_of_errors(plan.root[0]) if self._beside_supervisor else None
        self._saving: threading.Thread | None = None
        self._told_at = self._last_busy = 0.0
        self.under_way = False

    def take_signal(self, number: int) -> bool:
        """Note a signal that tells the job to end, and return whether the ending begins with it."""
        self._told_at = uptime()
        if self.under_way:
            return False
        self.under_way, self._last_busy = True, self._told_at
        if self._is_first:
            self._save(number, self._script_runs())
        elif self._is_deputy:
            asking = self._folder.notices, self._scheduler, self._plan.job, number, self._clock.now_ms()
            self._saving = in_background(save_node_failure, *asking)
        return True

    def is_survived(self, now: float) -> bool:
        return self.under_way and now > self._told_at + _SURVIVED_SECONDS

    def forget(self) -> None:
        self.under_way, self._saving = False, None

    def job_is_over(self, now: float, usage: JobUsage | None) -> bool:
        """Whether the job has left this node. A collector that lingers keeps the node from its next job."""
        if not self.under_way:
            return False
        if now - self._last_busy > 0.4 and usage and usage.has_processes():
            self._last_busy = now
        return now - self._last_busy > _LINGER_SECONDS

    def finish(self) -> None:
        """Wait for the scheduler's reason. If the supervisor is dead, clean up and speak in its place."""
        if self._beside_supervisor and not is_alive(*self._plan.supervisor):
            with contextlib.suppress(OSError):
                within(2, sweep)
            if not self._saving and not self._script_runs():
                self._save(None, script_ran=False)
        if self._saving:
            self._saving.join(4)
        if self._output and not is_alive(*self._plan.supervisor):
            with contextlib.suppress(OSError, OmnistatError):
                within(2, self._tell_of_time_limit)

    def _script_runs(self) -> bool:
        return not self._beside_supervisor or is_alive(*self._plan.root)

    def _save(self, number: int | None, script_ran: bool) -> None:
        path, job, now_ms = self._folder.notices, self._plan.job, self._clock.now_ms()
        self._saving = in_background(save_ending, path, self._scheduler, job, number, now_ms, script_ran)

    def _tell_of_time_limit(self) -> None:
        from omnistat_lite.analysis.more_time import time_limit_verdict

        job = self._folder.load()
        if self._output and job.end_ms is None and job.ending == "time-limit":
            say(self._output, time_limit_verdict(job, self._folder, self._clock.now_ms()))


def _file_of_errors(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        path = os.readlink(f"/proc/{pid}/fd/2")
        return path if within(2, lambda: os.path.isfile(path)) else None
    return None
