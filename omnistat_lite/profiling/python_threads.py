"""Weighs the stacks of a Python process's threads by the kernel's account of each."""

from __future__ import annotations

import contextlib
import os
import re
import sys

from omnistat_lite.journal.profile import IDLE
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling.joins import THREAD_WAITS
from omnistat_lite.profiling.python import Frames, Threads
from omnistat_lite.profiling.targets import Target
from omnistat_lite.profiling.threads import scheduled, start_of

_WAITS = (*THREAD_WAITS, "/selectors.py")
_ID_IN_PTHREAD = 0x2D0 if os.uname().machine == "x86_64" else 0xD0  # where glibc keeps it
_MOST_PID = 1 << 22
_INNER_ID = re.compile(rb"NSpid:.*\s(\d+)\n")
_LEAST_SHARE = 0.05  # of the time. The stacks of a thread that works less are nearly all waits
_LITTLE = 0.2

Weighted = tuple[
    int, list[Frames], float
]  # a thread's id, its stacks, and the share of the time for which they stand


class PythonThreads:
    """The threads of one Python process, from one run of py-spy to the next."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._is_shared = False  # several threads kept it busy, so that no wait would count
        self._before: dict[int, float] = {}  # each thread's activity when the run began
        self._quiet: set[int] = set()  # they live on, but have worked too little for an account
        self._ids: dict[int, int] = {}  # by pthread_t, for when the process has ended
        self.main: list[Frames] = []

    def begin(self, asked: bool) -> bool:
        """Returns whether the next run must see the threads that wait."""
        with contextlib.suppress(OSError):
            self._target.ledger.read()
        self._before = {tid: each.activity for tid, each in self._target.ledger.accounts.items()}
        return asked or (self._target.stance != IDLE and not self._is_shared)

    def weigh(self, by_key: Threads, has_waits: bool) -> list[Weighted]:
        """Each thread's stacks stand for its share of work, and one thread's also for the waits."""
        target, ledger = self._target, self._target.ledger
        with contextlib.suppress(OSError):
            ledger.read()
        threads = self._by_id(by_key, has_waits)
        self.main = threads.get(target.pid, []) if has_waits else []
        worked = {tid: ledger.accounts[tid].activity for tid in threads if tid in ledger.accounts}
        # Threads that have ended, or that come and go, have no account of their own.
        others = [tid for tid, stacks in threads.items() if tid not in worked and _works(stacks)]
        quiet = self._quiet | {tid for tid in others if tid not in self._quiet and self._is_quiet(tid)}
        brief = {tid: len(threads[tid]) for tid in others if tid not in quiet}
        # Also those that this run has left out, since the next may end after the process.
        self._quiet = {tid for tid in quiet if os.path.exists(f"/proc/{target.pid}/task/{tid}")}
        worked.update({tid: ledger.rest_activity * n / sum(brief.values()) for tid, n in brief.items()})
        worked.update({tid: max(worked[tid], self._before.get(tid, 0)) for tid in brief})
        waited = max(1 - sum(worked.values()), 0)
        busy = [tid for tid, share in worked.items() if share >= (_LEAST_SHARE if has_waits else 0)]
        self._is_shared = waited < _LITTLE and any(tid != target.pid for tid in busy)
        lead = self._lead(threads, worked) if has_waits else None
        weighted = []
        for tid, stacks in threads.items():
            if tid == lead and (waited >= _LITTLE or busy == [tid]):
                weighted.append((tid, stacks, worked.get(tid, 0) + waited))
            elif (tid in busy or tid in brief) and (awake := [each for each in stacks if not _waits(each)]):
                weighted.append((tid, awake, worked[tid]))
        return weighted

    def _is_quiet(self, tid: int) -> bool:
        with contextlib.suppress(OSError, ValueError, IndexError):
            running, queued, _ = scheduled(task := f"/proc/{self._target.pid}/task/{tid}")
            return running + queued < _LEAST_SHARE * (uptime() - start_of(task))
        return False

    def _lead(self, threads: Threads, worked: dict[int, float]) -> int | None:
        """The main thread, unless that only waits for the user's code in another."""
        pid, accounts = self._target.pid, self._target.ledger.accounts
        others = [tid for tid, stacks in threads.items() if tid != pid and _works(stacks)]
        if pid in threads and not (others and 2 * sum(map(_waits, threads[pid])) > len(threads[pid])):
            return pid
        return max(
            others or threads,
            key=lambda tid: accounts[tid].running if tid in accounts else worked.get(tid, 0),
            default=None,
        )

    def _by_id(self, by_key: Threads, has_all: bool) -> Threads:
        pid = self._target.pid
        if len(by_key) == 1 and has_all:  # a fork may still have its parent's id
            return {pid: next(iter(by_key.values()))}
        self._ids = {key: self._read_id(key) for key in by_key if key > _MOST_PID}
        threads = {self._ids.get(key, key): stacks for key, stacks in by_key.items()}
        inner_ids = {}
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid"):  # it is in a container
                for tid in self._target.ledger.accounts:
                    if found := _INNER_ID.search(read_small(f"/proc/{pid}/task/{tid}/status")):
                        inner_ids[int(found[1])] = tid
        return {inner_ids.get(tid, tid): stacks for tid, stacks in threads.items()}

    def _read_id(self, pthread: int) -> int:
        """Before Python 3.11, only the C library knows a thread's id."""
        with contextlib.suppress(OSError), open(f"/proc/{self._target.pid}/mem", "rb", buffering=0) as memory:
            tid = int.from_bytes(os.pread(memory.fileno(), 4, pthread + _ID_IN_PTHREAD), sys.byteorder)
            return tid if 0 < tid <= _MOST_PID else pthread
        return self._ids.get(pthread, pthread)


def _waits(stack: Frames) -> bool:
    """Tells whether it is in one of the waits of Python's own library."""
    leaf = stack[-1]
    return leaf.file.endswith(_WAITS) or (leaf.function == "_worker" and leaf.file.endswith("/thread.py"))


def _works(stacks: list[Frames]) -> bool:
    return any(not _waits(stack) and any(frame.is_own for frame in stack) for stack in stacks)
