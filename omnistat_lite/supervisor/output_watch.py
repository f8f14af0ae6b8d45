"""The supervisor's side of reading the job's output. A thread does all of it, since a file may hang."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import describe
from omnistat_lite.job.facts import Job
from omnistat_lite.logs.watch import Sample, Watch
from omnistat_lite.process import Clock, in_background, set_name, uptime, within
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.supervisor.control import Orders
from omnistat_lite.supervisor.folder_writer import FolderWriter

# Of the job's age: the pause between two reads, and between two looks for new files
_READ_SHARE, _LOOK_SHARE = 0.01, 0.1
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_CPU_SHARE = 0.005
_BATCH_SECONDS, _SAVE_SECONDS = 2.0, 10.0
_PATIENCE_SECONDS = 1.0
_HUNG = "its file did not answer"
log = logging.getLogger(__name__)


class OutputWatch:
    """Follows the job's output from before its command starts, and searches it once the job has failed."""

    def __init__(
        self,
        orders: Orders,
        job: Job,
        scheduler: Scheduler,
        writer: FolderWriter,
        clock: Clock,
        selector: selectors.BaseSelector,
        callers: Callable[[], list[int]],
        on_progress: Callable[[float | None], None],
    ) -> None:
        """`on_progress` is given the earliest time at which the job can finish, once that is known."""
        self._orders, self._job, self._scheduler, self._writer = orders, job, scheduler, writer
        self._clock, self._callers, self._on_progress = clock, callers, on_progress
        self._watch = Watch(job, Settings(**orders.settings), clock)
        self._samples: deque[Sample] = deque(maxlen=10_000)
        self._ready, self._stopping = threading.Event(), threading.Event()
        self._ended_at = math.inf
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        selector.register(self._woken, selectors.EVENT_READ, self.flush)
        self._thread = in_background(self._run)

    def await_start(self) -> None:
        """Where each file ends must be known before the command writes to it."""
        self._ready.wait(_PATIENCE_SECONDS)

    def _run(self) -> None:
        set_name("omnistat-log", "thread-self")
        orders = self._orders
        try:
            self._watch.begin(
                orders.root[0],
                orders.script,
                orders.command,
                orders.working_folder,
                self._scheduler.output_files,
            )
            self._ready.set()
            self._follow()
            self._watch.look_around(self._callers())
            self._samples += self._watch.read(self._ended_at)
            self._watch.close()
        except Exception as error:
            log.exception("reading the job's output failed")
            self._watch.record.unread = f"reading it failed ({describe(error)})"
        self._ready.set()

    def _follow(self) -> None:
        began, pause, saved = uptime(), _SHORTEST_PAUSE, None
        look_at = wake_at = save_at = 0.0
        while not self._stopping.wait(pause):
            now, cpu_before = uptime(), time.thread_time()
            if now >= look_at:
                self._watch.look_around(self._callers())
                look_at = now + min(_LOOK_SHARE * (now - began), _LONGEST_PAUSE)
            self._samples += self._watch.read(min(now, self._ended_at))
            if self._samples and now >= wake_at:
                wake_at = now + _BATCH_SECONDS
                with contextlib.suppress(OSError):
                    os.write(self._wake, b".")
            record = self._watch.record
            # A new file or a first forecast must not wait, since the job may be killed at any moment.
            outline, details = (len(record.logs), not record.finish_ms), self._watch.changes
            if not saved or outline != saved[0] or (details != saved[1] and now >= save_at):
                saved, save_at = (outline, details), now + _SAVE_SECONDS
                with contextlib.suppress(OSError):
                    within(_PATIENCE_SECONDS, self._save_unless_ended)
            pause = min(max(_READ_SHARE * (now - began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
            pause = max(pause, min((time.thread_time() - cpu_before) / _CPU_SHARE, now - began))

    def _save_unless_ended(self) -> None:
        if not self._stopping.is_set():
            self._watch.record.save(self._writer.folder)

    def flush(self) -> None:
        """Put the samples into the journal, which only the supervisor's main thread may do."""
        with contextlib.suppress(OSError):
            os.read(self._woken, 256)
        if samples := [self._samples.popleft() for _ in range(len(self._samples))]:
            node = self._scheduler.this_node(self._job) or next(iter(self._job.nodes))
            self._writer.samples(node, samples)
            self._on_progress(self._watch.earliest_finish_ms)

    def stop(self, end_ms: int) -> None:
        self._ended_at = (end_ms - 1 - self._clock.offset_ms) / 1000
        self._stopping.set()

    def finish(self) -> None:
        """Take the last samples. Look at the disks now too, before anything of ours is moved off them."""
        self._thread.join(2 * _PATIENCE_SECONDS)
        self.flush()
        record = self._watch.record
        if self._thread.is_alive():
            record.unread = _HUNG
        elif self._job.ending != "completed":
            from omnistat_lite.logs.disks import full_disks

            with contextlib.suppress(OSError):
                record.full_disks = within(
                    _PATIENCE_SECONDS, partial(full_disks, self._job, record, self._writer.folder.path)
                )

    def settle(self, hurried: bool) -> None:
        """Search for the cause, once the job's ending is known. What is left undone here, a report does."""
        record, job = self._watch.record, self._job
        if self._writer.closes_folder and not hurried and not self._thread.is_alive():
            record.is_settled = job.ending == "completed" and not job.exit_code  # which may be another node's
            if not record.is_settled:
                from omnistat_lite.logs import inquest

                with contextlib.suppress(OSError):
                    search = partial(inquest.search, record, job, job.ending, self._watch.ways)
                    record.cause = within(inquest.SECONDS + _PATIENCE_SECONDS, search)
                    record.is_settled = True
        with contextlib.suppress(OSError):
            within(_PATIENCE_SECONDS, partial(record.save, self._writer.folder))
