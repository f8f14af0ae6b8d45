"""The job's usage from its process tree, which is also all that tells of its I/O, steps and processes."""

from __future__ import annotations

import os
import select
import threading
import time

from omnistat_lite.process import exit_descriptor, uptime
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.accounts import NOTHING, Accounts
from omnistat_lite.sources.usage.memory import MemoryCount
from omnistat_lite.sources.usage.steps import Steps
from omnistat_lite.sources.usage.table import Process, ProcessTable, Role
from omnistat_lite.sources.usage.top import TopProcesses

# A process takes its peak memory with it, and without a reaper that we can read, its last CPU time too.
# So a young one that is at work is read again after this share of its age.
_SHARE_OF_AGE, _SHARE_WITHOUT_REAPER = 0.1, 0.03
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.1  # seconds; samples a second apart need nothing between them
_MAX_CPU_SHARE = 0.02
_QUIET_SECONDS = 10.0  # between scans, while no process is new or young
_MAX_WATCHED = 256


class TreeUsage:
    """The job's usage, added up from its processes."""

    method = "processes"

    def __init__(self, context: Context, job_groups: dict[str, os.PathLike[str]]) -> None:
        self.lock = threading.RLock()  # a source that blocks goes on in another thread
        self.table = ProcessTable(context, job_groups)
        self.accounts = Accounts()
        self.steps = Steps(context)
        self.exits = select.epoll()
        self.peak_bytes = 0  # of the largest process, since we began
        self.most: int | None = None  # of the job's processes, how many a scan reads whole; None: all
        self.memory = MemoryCount(context.proc)
        self._root = context.tasks.root
        self._watched: dict[Process, int | None] = {}
        self._cost = 0.0
        # Without a cgroup, a task that the scheduler starts and ends unseen is lost.
        self._job_began = uptime() if context.job and context.job.step_variable and not job_groups else 0
        self._scanned_at = self._due_at = self._looked_at = uptime()
        self._job: list[Process] = []
        # The job's totals start from zero. Our own include our start-up.
        self.accounts.post(self.table.processes, self.table.admit_new(), [], uptime())
        self.accounts.job = NOTHING
        self.accounts.step_cpu.clear()
        self.accounts.by_rank.clear()
        self._regroup()
        self._old_peaks = {process: process.peak for process in self._job}
        self.top = TopProcesses(self._job)

    def job_processes(self) -> list[Process]:
        return self._job

    def step_processes(self, since: float) -> list[Process]:
        """The processes that the scheduler's daemons have started since then, and their descendants."""
        with self.lock:
            self.scan()
            found: dict[int, Process] = {}
            for process in self._job:
                parent = self.table.processes.get(process.stat.parent)
                is_task = parent and parent.role is Role.DAEMON and process.stat.started >= since
                if is_task or process.stat.parent in found:
                    found[process.stat.pid] = process
            return list(found.values())

    def our_processes(self) -> list[Process]:
        return [each for each in self.table.processes.values() if each.role in (Role.TOOL, Role.RUN)]

    def our_memory_bytes(self) -> int:
        """The memory of our own processes. A fork of ours shares nearly all its pages with its parent."""
        ours = {each.stat.pid: each for each in self.our_processes()}
        return sum(
            each.anonymous for each in ours.values() if not (each.stat.forked and each.stat.parent in ours)
        )

    def cpu_seconds(self) -> float | None:
        return self.accounts.job[0]

    def memory_bytes(self) -> tuple[int, int | None] | None:
        """What the job needs, and its file cache if that is known."""
        return self.memory.count(self._job) + sum(self.memory.beyond_resident(self._job)), None

    def mapped_bytes(self) -> int:
        """Mapped files are mostly the same in every process."""
        return max((each.mapped for each in self._job), default=0)

    def scan(self, ours_too: bool = True, on_exit: bool = False, found: list[Process] | None = None) -> None:
        """Read the job's processes. `found` are new processes that the table has already admitted."""
        with self.lock:
            began = time.thread_time()
            changed, ended = self.table.read_known(None if on_exit else self.most, ours_too)
            changed += self.table.admit_new() + (found or [])
            self._scanned_at = now = uptime()
            if changed or ended:
                unseen_cpu = self.accounts.post(self.table.processes, changed, ended, now)
                self._regroup()
                job = [each for each in changed if each.role is Role.JOB]
                self.top.update(job, unseen_cpu)
                peaks = [each.peak for each in job if each.peak > self._old_peaks.get(each, 0)]
                self.peak_bytes = max([self.peak_bytes, *peaks])
            self.steps.update(
                self.table.processes.values(), self.accounts.step_cpu, on_exit, now - self._looked_at
            )
            self._looked_at = now
            self._due_at = now + min(map(self._pause_for, self._job), default=_QUIET_SECONDS)
            self._cost = time.thread_time() - began

    def tend(self) -> bool:
        """Scan between two samples, if that is called for. Returns whether a task has ended."""
        with self.lock:
            on_exit = bool(self.exits.poll(0))
            if on_exit or uptime() >= self._due_at:
                self.scan(on_exit, on_exit)
            elif found := self.table.admit_new():
                self.scan(ours_too=False, found=found)
            self._looked_at = uptime()
            return on_exit

    def tend_at(self) -> float:
        now = uptime()
        # A new step is likeliest just after the job's start, or another step's end.
        since = max(self._job_began, self.steps.last_end) if self._job_began else 0
        pause = min(self._due_at - now, (now - since) * _SHARE_OF_AGE, _LONGEST_PAUSE)
        return max(now + max(pause, _SHORTEST_PAUSE), self._scanned_at + self._cost / _MAX_CPU_SHARE)

    def _pause_for(self, process: Process) -> float:
        stat = process.stat
        reaped = stat.parent in self.table.processes and self._watched.get(process, 0) is not None
        share = _SHARE_OF_AGE if reaped or stat.pid == self._root else _SHARE_WITHOUT_REAPER
        pause = (self._scanned_at - stat.started) * share
        if pause > _LONGEST_PAUSE and reaped:
            return _QUIET_SECONDS
        return min(pause, _LONGEST_PAUSE) if process.at_work or process.stat.state == "R" else _LONGEST_PAUSE

    def _regroup(self) -> None:
        """Sort the processes by their role, and arrange to wake when a task ends.

        A task's totals pass to its step's daemon, which ends soon after.
        """
        processes = self.table.processes.values()
        self._job = [each for each in processes if each.role is Role.JOB]
        daemons = {each.stat.pid for each in processes if each.role is Role.DAEMON}
        tasks = [each for each in processes if each.stat.parent in daemons and each.stat.state != "Z"]
        for process in self._watched.keys() - set(tasks):
            if descriptor := self._watched.pop(process):
                os.close(descriptor)
        for process in tasks[:_MAX_WATCHED]:
            if process not in self._watched:
                if descriptor := exit_descriptor(process.stat.pid):
                    self.exits.register(descriptor, select.EPOLLIN | select.EPOLLONESHOT)
                self._watched[process] = descriptor
