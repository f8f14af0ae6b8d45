"""How much the job's threads wait for a core, from the kernel's scheduler statistics."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.process import read_small, read_stat, uptime
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.usage.tree import TreeUsage

_MOST_PROCESSES, _MOST_THREADS = 8, 32
_SHARE_OF_AGE = 0.2
_LEAST_SEEN = 0.5  # of the CPU time that the threads which are read should have had


class _Reading(NamedTuple):
    """The totals of a few threads, and of their processes."""

    threads: dict[str, tuple[int, int]]  # nanoseconds on a core, and waiting for one
    processes: dict[int, tuple[float, float]]  # CPU seconds, and the share of its threads that were read


class CoreWait(Source):
    """The source of the threads' waits for a core.

    A few threads stand for all. They are read ever more seldom as the job goes on. There is no value while
    others do the work, such as threads that come and go: one that only wakes briefly waits far more.
    """

    name = "core-wait"
    period = 1.0
    series = (metrics.JOB_CORE_WAIT.name,)

    def __init__(self, context: Context, tree: TreeUsage) -> None:
        self._proc, self._tree = context.proc, tree
        self._began = self._due_at = uptime()
        self._before = self._take_reading()

    def read(self) -> Row:
        if (now := uptime()) < self._due_at:
            return (None,)
        self._due_at = (
            now + min(_SHARE_OF_AGE * (now - self._began), metrics.CORE_WAIT_SECONDS) - self.period / 2
        )
        before, self._before = self._before, self._take_reading()
        ran = waited = 0
        for thread, (ran_ns, waited_ns) in self._before.threads.items():
            # One that was not read last time tells of its whole life.
            ran_before, waited_before = before.threads.get(thread, (0, 0))
            ran, waited = ran + max(ran_ns - ran_before, 0), waited + max(waited_ns - waited_before, 0)
        expected = sum(
            (seconds - before.processes.get(pid, (0, 0))[0]) * share
            for pid, (seconds, share) in self._before.processes.items()
        )
        is_known = ran + waited and ran / 1e9 >= _LEAST_SEEN * expected
        return (round(waited / (ran + waited), 3) if is_known else None,)

    def _take_reading(self) -> _Reading:
        with self._tree.lock:
            working = [each for each in self._tree.job_processes() if each.at_work]
        working.sort(key=lambda each: (each.recent_cores < 0.05, each.stat.pid))
        pids, reading = [each.stat.pid for each in working[:_MOST_PROCESSES]], _Reading({}, {})
        for pid in pids:
            tasks = f"{self._proc}/{pid}/task"
            with contextlib.suppress(OSError, ValueError):
                threads, most = os.listdir(tasks), _MOST_THREADS // len(pids)
                chosen = threads[:: -(-len(threads) // most) or 1]
                if chosen and (stat := read_stat(pid, self._proc)):
                    reading.processes[pid] = stat.cpu_seconds, len(chosen) / len(threads)
                for thread in chosen:
                    ran_ns, waited_ns, _ = map(int, read_small(f"{tasks}/{thread}/schedstat").split())
                    reading.threads[thread] = ran_ns, waited_ns
        return reading
