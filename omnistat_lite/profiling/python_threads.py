"""Weighs the stacks of a Python process's threads by the kernel's account of each."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections import defaultdict

from omnistat_lite.journal.profile import IDLE
from omnistat_lite.process import read_small
from omnistat_lite.profiling.joins import THREAD_WAITS
from omnistat_lite.profiling.python import Frames, Threads
from omnistat_lite.profiling.targets import Target

_WAITS = (*THREAD_WAITS, "/selectors.py")
_ID_IN_PTHREAD = 0x2D0 if os.uname().machine == "x86_64" else 0xD0  # where glibc keeps it
_MOST_PID = 1 << 22
_INNER_ID = re.compile(rb"NSpid:.*\s(\d+)\n")
_LEAST_SHARE = 0.005  # of the time, below which a thread has not worked
_MOSTLY = 0.8

Weighted = tuple[int, list[Frames], float]  # a thread's id, its stacks, and the seconds for which they stand


class PythonThreads:
    """The threads of one Python process, from one run of py-spy to the next."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._named: dict[int, float] = defaultdict(float)  # the time that each had run or wanted to
        self._rest = 0.0
        self.need_waits = True  # False where several threads keep it busy, so that no wait would count
        self.main: list[Frames] = []

    def weigh(self, by_key: Threads, seconds: float, asked: bool) -> list[Weighted]:
        """Each thread's stacks stand for the time that it worked. One thread's also stand for the waits."""
        target, ledger = self._target, self._target.ledger
        with contextlib.suppress(OSError):
            ledger.read()
        threads = self._by_id(by_key)
        self.main = threads.get(target.pid, [])
        totals = {tid: each.running + each.queued for tid, each in ledger.accounts.items()}
        worked = {tid: min(totals[tid] - self._named[tid], seconds) for tid in threads if tid in totals}
        # Threads that came and went have no account of their own.
        brief = {tid: len(stacks) for tid, stacks in threads.items() if tid not in totals and _works(stacks)}
        rest = max(
            ledger.cpu_seconds - sum(each.running for each in ledger.accounts.values()) - self._rest, 0
        )
        worked.update({tid: rest * count / sum(brief.values()) for tid, count in brief.items()})
        self._named, self._rest = defaultdict(float, totals), self._rest + rest
        waited = max(seconds - sum(worked.values()), 0) if asked or target.stance != IDLE else 0
        had_waits, lead = self.need_waits or asked, self._lead(threads, totals)
        busy = [tid for tid, each in worked.items() if each > _LEAST_SHARE * seconds]
        self.need_waits = sum(worked.values()) < _MOSTLY * seconds or busy == [target.pid]
        weighted = []
        for tid, stacks in threads.items():
            # A single thread that works has all the waits, and so its stacks count as they are.
            if (tid == lead and had_waits and waited > (1 - _MOSTLY) * seconds) or (
                tid == lead and busy == [tid]
            ):
                weighted.append((tid, stacks, worked.get(tid, 0) + waited))
            elif (tid in busy or tid in brief) and (awake := [each for each in stacks if not _waits(each)]):
                weighted.append((tid, awake, worked[tid]))
        return weighted

    def _lead(self, threads: Threads, totals: dict[int, float]) -> int | None:
        """The main thread, unless that only waits for the user's code in another."""
        pid = self._target.pid
        others = [tid for tid, stacks in threads.items() if tid != pid and _works(stacks)]
        if pid in threads and not (others and all(map(_waits, threads[pid]))):
            return pid
        return max(others or threads, key=lambda tid: totals.get(tid, 0), default=None)

    def _by_id(self, by_key: Threads) -> Threads:
        pid = self._target.pid
        if len(by_key) == 1 and self.need_waits:  # a fork may still have its parent's id
            return {pid: next(iter(by_key.values()))}
        threads = {self._read_id(key) if key > _MOST_PID else key: stacks for key, stacks in by_key.items()}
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
        return pthread


def _waits(stack: Frames) -> bool:
    """Tells whether it is in one of the waits of Python's own library."""
    leaf = stack[-1]
    return leaf.file.endswith(_WAITS) or (leaf.function == "_worker" and leaf.file.endswith("/thread.py"))


def _works(stacks: list[Frames]) -> bool:
    return any(not _waits(stack) and any(frame.is_own for frame in stack) for stack in stacks)
