"""What the signals that a job gets mean for it: a warning, its end, or something that it has survived."""

from __future__ import annotations

import contextlib
import logging
import math
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from omnistat_lite.job.ending import take_notices
from omnistat_lite.job.facts import Job
from omnistat_lite.process import Clock, in_background
from omnistat_lite.rms.asking import ask_ending, save_ending
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.signals import ENDING_SIGNALS

GRACE_MS = 30_000  # what schedulers allow between their TERM and their KILL, unless a site gives more
_CTRL_C_MS = 30_000  # a command that fails so soon after Ctrl-C has failed because of it
_ECHO_MS = 1000  # one signal reaches us by way of every node
_WARNING_MS = 60_000  # by default, `sbatch --signal` comes so long before the limit
_OVERDUE_MS = 90_000  # a job that still runs so long after its limit has been given more time
_ANSWER_SECONDS = 2.0
log = logging.getLogger(__name__)


class Notices:
    """Keeps a job's `signal` and `ending` true to the signals that it gets and survives."""

    def __init__(
        self, job: Job, scheduler: Scheduler, file: Path, clock: Clock, on_time_limit: Callable[[], None]
    ) -> None:
        self._job, self._scheduler, self._file, self._clock = job, scheduler, file, clock
        self._on_time_limit = on_time_limit
        self._standing: dict[int, int] = {}  # the ending signals not yet survived, and when each last came
        self._interrupted_ms: int | None = None
        self._warned_ms: int | None = None
        self._asking: threading.Thread | None = None
        self._checking: threading.Thread | None = None
        self._asked_ms = 0
        self._confirmed = False  # the scheduler itself is ending the job
        self.nodes_are_gone = False  # and it starts no further step, as it would in a preempted job's grace

    @property
    def told_to_end(self) -> bool:
        return bool(self._standing) or self._confirmed

    def seconds_left(self) -> float | None:
        """The seconds until the time limit, if the job has one."""
        now_ms = self._clock.now_ms()
        if deadline_ms := self._job.limit_ms:
            return (deadline_ms - now_ms) / 1000 if now_ms < deadline_ms + _OVERDUE_MS else None
        # Inside a step or a container the limit is unknown, and a warning is the only sign of it.
        if self._warned_ms and self._scheduler.job_id() and now_ms < self._warned_ms + _WARNING_MS:
            return _WARNING_MS / 1000
        return None

    def take(self, number: int, script_ran: bool) -> None:
        """Note a signal. One that tells the job to end is saved at once."""
        job, now_ms = self._job, self._clock.now_ms()
        if number == signal.SIGINT:  # an interactive program may take it and go on
            self._interrupted_ms = now_ms
        elif number not in ENDING_SIGNALS:
            self._warned_ms = now_ms
        else:
            self._standing[number], self._checking = now_ms, None
            if self._may_have_ended_it():
                if not job.signal:
                    job.signal, job.signal_ms = signal.Signals(number).name, now_ms
                self.ask_why(number, script_ran)

    def _may_have_ended_it(self) -> bool:
        # A scheduler's signal can reach the command, and end it, before it reaches us.
        job = self._job
        return job.end_ms is None or (job.state == "running" and (job.exit_code or 0) > 128)

    def ask_why(self, number: int | None, script_ran: bool) -> None:
        now_ms = self._clock.now_ms()

        def ask() -> None:
            ending = save_ending(self._file, self._scheduler, self._job, number, now_ms, script_ran)
            self._confirmed |= ending in ("time-limit", "preempted", "node-failure")
            self.nodes_are_gone |= ending in ("time-limit", "node-failure")
            if ending == "time-limit":
                self._on_time_limit()

        busy = self._asking and self._asking.is_alive()
        if not busy and not self._confirmed and now_ms >= self._asked_ms + _ECHO_MS:
            self._asked_ms, self._asking = now_ms, in_background(ask)

    def tend(self) -> float:
        """Forget the signals that the job has outlived. Returns the seconds after which to call it again."""
        if not self._standing or self._confirmed:
            return math.inf
        last_ms = max(self._standing.values())
        if (grace_ms := last_ms + GRACE_MS - self._clock.now_ms()) > 0:
            return grace_ms / 1000
        self._checking = self._checking or in_background(self._check, last_ms)
        if self._checking.is_alive():
            return 0.2
        if not self._confirmed:
            self._forget()
        return 0

    def _check(self, time_ms: int) -> None:
        """Ask whether the scheduler is still ending the job, since a site's grace may be longer.

        Told of no script, a scheduler gives only a reason of its own.
        """
        self._confirmed |= ask_ending(self._scheduler, self._job, time_ms, script_ran=False) != "unknown"

    def _forget(self) -> None:
        log.info("the job has survived %s", self._job.signal)
        self._standing.clear()
        self._job.signal = self._job.signal_ms = self._asking = self._checking = None

        def remove() -> None:
            with contextlib.suppress(OSError):
                self._file.unlink()

        in_background(remove).join(1)

    def take_exit_code(self, exit_code: int) -> None:
        job = self._job
        if self._interrupted_ms and not job.signal and job.end_ms is None:
            at_once = self._clock.now_ms() - self._interrupted_ms < _CTRL_C_MS
            if exit_code == 128 + signal.SIGINT or (exit_code and at_once):
                job.signal, job.signal_ms, job.ending = "SIGINT", self._interrupted_ms, "cancelled"

    def settle(self, orderly: bool) -> None:
        """Give the job its final account.

        It is `orderly` if its command has returned, or `stop` was called.
        """
        for thread in filter(None, (self._asking, self._checking)):
            thread.join(_ANSWER_SECONDS)
        # Programs have uses of their own for HUP and ALRM. Only TERM asks for the exit that follows it.
        handled = orderly and signal.SIGTERM not in self._standing and (self._job.exit_code or 0) <= 128
        if self._standing and not self._confirmed and (handled or self._checking):
            self._forget()
        elif self._asking:
            in_background(take_notices, self._file, self._job).join(1)
