"""Follows the job's processes, between samples too: what ends unseen would go uncounted."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time

from omnistat_lite.process import in_background, uptime
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.share.census import Census, Member, Role
from omnistat_lite.sources.share.cgroup import Cgroup
from omnistat_lite.sources.share.ledger import Ledger
from omnistat_lite.sources.share.roll import Roll
from omnistat_lite.sources.share.steps import StepBook

_LONGEST_WAIT = 1.0
_SHORTEST_WAIT = 0.05
_SHARE_OF_AGE = 0.03  # a task's last I/O ends with it, so a young one is looked at more often
_MAX_CPU_SHARE = 0.02
_MAX_WATCHED = 512


class Tracker:
    def __init__(self, context: Context, cgroup: Cgroup) -> None:
        self.lock = threading.RLock()
        self.census = Census(context, cgroup)
        self.ledger = Ledger()
        self.peak_bytes = 0  # of the largest process, since tracking began
        self._exits: dict[Member, int] = {}
        self._newest_task = uptime()
        self._looked_at = self._cost = 0.0
        self._closed = False
        self.ledger.post(self.census.members, self.census.take(), 0)
        self._old_peaks = {member: member.peak for member in self.members(Role.JOB)}
        self.steps = StepBook(context)
        self.roll = Roll(self.members(Role.JOB))

    def look(self, on_exit: bool = False) -> None:
        with self.lock:
            began = time.thread_time()
            ended = self.census.take()
            unseen_cpu = self.ledger.post(self.census.members, ended, self.census.seconds_since_last)
            job = self.members(Role.JOB)
            self.roll.update(job, unseen_cpu)
            self.steps.update(self.members(Role.JOB, Role.RUN), self.ledger.step_cpu, on_exit)
            peaks = [member.peak for member in job if member.peak > self._old_peaks.get(member, 0)]
            self.peak_bytes = max([self.peak_bytes, *peaks])
            self._looked_at, self._cost = uptime(), time.thread_time() - began

    def members(self, *roles: Role) -> list[Member]:
        with self.lock:
            return [member for member in self.census.members.values() if member.role in roles]

    def follow(self) -> None:
        in_background(self._follow)

    def close(self) -> None:
        self._closed = True

    def _follow(self) -> None:
        while not self._closed:
            self._watch_tasks()
            exits = select.poll()
            for descriptor in self._exits.values():
                exits.register(descriptor, select.POLLIN)
            # The slack lets a sample that is about due do the looking.
            wait = self._wait() * 1.1
            on_exit = bool(exits.poll(1000 * max(self._looked_at + wait - uptime(), 0)))
            if on_exit or uptime() >= self._looked_at + wait:
                self.look(on_exit)
                time.sleep(0.002)

    def _wait(self) -> float:
        age = uptime() - self._newest_task
        return max(min(age * _SHARE_OF_AGE, _LONGEST_WAIT), _SHORTEST_WAIT, self._cost / _MAX_CPU_SHARE)

    def _watch_tasks(self) -> None:
        """A task's totals pass to its step's daemon, which ends soon after. So wake when a task ends."""
        daemons = {member.stat.pid for member in self.members(Role.DAEMON)}
        tasks = [
            m for m in self.members(Role.JOB, Role.RUN) if m.stat.parent in daemons and m.stat.state != "Z"
        ]
        for member in self.members(Role.JOB):
            if member.stat.parent not in self.census.members:  # as under PBS: no heir shows its totals
                self._newest_task = max(self._newest_task, member.stat.started)
        for member in self._exits.keys() - set(tasks):
            os.close(self._exits.pop(member))
        for member in tasks[:_MAX_WATCHED]:
            self._newest_task = max(self._newest_task, member.stat.started)
            if member not in self._exits:
                with contextlib.suppress(OSError, AttributeError):  # before Linux 5.3
                    self._exits[member] = os.pidfd_open(member.stat.pid)
