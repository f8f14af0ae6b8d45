"""The kernel's account of one process's threads, and how much of it has gone into the profile."""

from __future__ import annotations

import contextlib
import os

from omnistat_lite.process import uptime
from omnistat_lite.profiling.threads import Times, cpu_seconds_of, scheduled, start_of, times_of

_LEAST_SECONDS = 0.01  # that a thread must have run to get an account of its own
_UNEXPLAINED_SECONDS, _UNEXPLAINED_SHARE = 0.03, 0.02  # of CPU time, at which all threads are read
_RESTING_CORES = 0.002
_FRESH_SECONDS = 0.25  # rates over less would be mostly rounding


class Account:
    """One thread's times as they were last read, and as they were last booked."""

    __slots__ = ("booked", "booked_at", "cores", "queue_share", "queued", "running", "task", "tid")

    def __init__(self, pid: int, tid: int, since: float) -> None:
        self.tid, self.task = tid, f"/proc/{pid}/task/{tid}"
        self.running = self.queued = 0.0
        self.cores = self.queue_share = 0.0  # of the time between the last two readings
        self.booked, self.booked_at = Times(), since

    @property
    def activity(self) -> float:
        """The share of the time in which it lately ran or wanted to."""
        return self.cores + self.queue_share

    @property
    def unbooked(self) -> float:
        """The seconds for which it has run or wanted to, and that the profile still lacks."""
        return self.running + self.queued - self.booked.running - self.booked.queued


class Ledger:
    """One process's accounts. A thread that sleeps is not read while the others explain the CPU time."""

    def __init__(self, pid: int, started: float, since: float) -> None:
        """What the process did before `since` is left out."""
        self._pid, self._since = pid, max(started, since)
        self.accounts = {pid: Account(pid, pid, self._since)}
        self.ended: list[Account] = []  # with time that is still to be booked
        self.read_at, self.cpu_seconds = self._since, 0.0
        self.rest_booked = self.rest_cores = 0.0
        self._in_accounts = self._queued = self._explained_at = self._rest_then = 0.0
        if started < since:
            with contextlib.suppress(OSError):
                self.read()
                for account in self.accounts.values():
                    account.booked = times_of(account.task)
                self.rest_booked = self.rest

    @property
    def rest(self) -> float:
        """The CPU time of threads too brief or quiet for an account, and of the others' last moments."""
        return self.cpu_seconds - self._in_accounts

    @property
    def rest_activity(self) -> float:
        """The share of the time that threads without an account filled, if they queued as the others did."""
        return min(self.rest_cores * (1 + self._queued / max(self._in_accounts, _LEAST_SECONDS)), 1)

    def read(self) -> None:
        """Raises OSError once the process has ended."""
        if self.cpu_seconds and uptime() - self.read_at < _FRESH_SECONDS:
            return
        before, rest, self.cpu_seconds = self.cpu_seconds, self.rest, cpu_seconds_of(self._pid)
        now = uptime()
        seconds, awake = max(now - self.read_at, 0.01), set()
        for account in list(self.accounts.values()):
            if account.activity > _RESTING_CORES or account.tid == self._pid:
                awake.add(account.tid)
                self._update(account, seconds)
        allowed = max(_UNEXPLAINED_SECONDS, _UNEXPLAINED_SHARE * (self.cpu_seconds - self._explained_at))
        if self.cpu_seconds > before and self.rest - self._rest_then > allowed:
            self._read_others(awake, seconds)
            self._explained_at, self._rest_then = self.cpu_seconds, self.rest
        self.read_at, self.rest_cores = now, max(self.rest - rest, 0) / seconds

    def _read_others(self, known: set[int], seconds: float) -> None:
        for tid in {*map(int, os.listdir(f"/proc/{self._pid}/task")), *self.accounts} - known:
            if tid not in self.accounts:
                with contextlib.suppress(OSError, ValueError, IndexError):
                    if scheduled(task := f"/proc/{self._pid}/task/{tid}")[0] >= _LEAST_SECONDS:
                        self.accounts[tid] = Account(self._pid, tid, max(start_of(task), self._since))
            if account := self.accounts.get(tid):
                self._update(account, min(seconds, max(uptime() - account.booked_at, 0.01)))

    def _update(self, account: Account, seconds: float) -> None:
        try:
            running, queued, _ = scheduled(account.task)
        except (OSError, ValueError, IndexError):
            if account.tid != self._pid:
                self.ended.append(self.accounts.pop(account.tid))
            return
        account.cores = min((running - account.running) / seconds, 1)
        account.queue_share = min((queued - account.queued) / seconds, 1)
        self._note(account, running, queued)

    def _note(self, account: Account, running: float, queued: float) -> None:
        self._in_accounts += running - account.running
        self._queued += queued - account.queued
        account.running, account.queued = running, queued

    def close(self, cpu_seconds: float) -> None:
        """Takes the CPU time with which the process has ended."""
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds)
        if not any(each.cores for each in self.accounts.values()):  # it is not known who did the last work
            self.accounts[self._pid].cores = 1
        self.ended += self.accounts.values()
        self.accounts = {}

    def take_ended(self, seconds: float) -> list[Account]:
        """Gives the ended threads their share of the rest, as if they had run on for up to `seconds`."""
        ended, self.ended = self.ended, []
        for each in ended:
            self._note(each, max(each.running, each.booked.running), max(each.queued, each.booked.queued))
        if cores := sum(account.cores for account in ended):
            lasted = min(max(self.rest - self.rest_booked, 0) / cores, 1.25 * seconds)
            for each in ended:
                self._note(each, each.running + each.cores * lasted, each.queued + each.queue_share * lasted)
            self._rest_then = min(self._rest_then, self.rest)
        return ended
