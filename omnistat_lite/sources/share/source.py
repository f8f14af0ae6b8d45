"""The job's CPU time, memory and I/O on this node, beside what it was granted."""

from __future__ import annotations

from collections import deque

from omnistat_lite import metrics
from omnistat_lite.process import uptime
from omnistat_lite.sources.base import Context, Reading, Source
from omnistat_lite.sources.share.census import Role
from omnistat_lite.sources.share.memory import MemoryCount
from omnistat_lite.sources.share.tracker import Tracker

_RATE_SECONDS = 0.75  # the kernel counts CPU time in hundredths, so a shorter span is mostly rounding


class JobShare(Source):
    name = "job"
    period = 0.1

    def __init__(self, context: Context) -> None:
        self._tracker = Tracker(context)
        self._tracker.follow()
        self._job_memory = MemoryCount(context.proc)
        self._tool_memory = MemoryCount(context.proc)
        self._peak = 0
        self._history: deque[tuple[float, float]] = deque()
        granted = {
            metrics.JOB_CORES_ALLOCATED.name: context.allocation.cores,
            metrics.JOB_MEMORY_ALLOCATED.name: context.allocation.memory_bytes,
        }
        self._granted = {name: value for name, value in granted.items() if value}
        self._cpu_series = metrics.JOB_CPU_SECONDS.series(method="processes")
        self._memory_series = metrics.JOB_MEMORY.series(method="processes")
        if not self._tracker.census.io_readable:
            context.note("job-io", "this kernel does not count I/O by process")

    def has_processes(self) -> bool:
        self._tracker.look()
        return any(member.stat.state != "Z" for member in self._tracker.members(Role.JOB, Role.RUN))

    def read(self) -> Reading:
        tracker = self._tracker
        with tracker.lock:
            tracker.look()
            cpu, read, written = tracker.ledger.job
            cores = self._cores(cpu)
            memory = self._job_memory.count(tracker.members(Role.JOB))
            self._peak = max(self._peak, memory, tracker.peak_bytes)
            reading: Reading = {
                self._cpu_series: round(cpu, 3),
                self._memory_series: memory,
                metrics.JOB_MEMORY_PEAK.name: self._peak,
                metrics.TOOL_CPU_SECONDS.name: round(tracker.ledger.tool_cpu, 3),
                metrics.TOOL_MEMORY.name: self._tool_memory.count(tracker.members(Role.TOOL, Role.RUN)),
                **self._granted,
            }
        if cores is not None:
            reading[metrics.JOB_CPU_CORES.name] = cores
        if tracker.census.io_readable:
            reading.update({metrics.JOB_READ.name: read, metrics.JOB_WRITTEN.name: written})
        return reading

    def _cores(self, cpu: float) -> float | None:
        now, history = uptime(), self._history
        history.append((now, cpu))
        while len(history) > 1 and now - history[1][0] >= _RATE_SECONDS:
            history.popleft()
        then, before = history[0]
        return round((cpu - before) / (now - then), 3) if now - then >= _RATE_SECONDS else None

    def close(self) -> None:
        self._tracker.close()


def discover(context: Context) -> list[Source]:
    return [JobShare(context)] if context.job else []
