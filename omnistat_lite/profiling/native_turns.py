"""Observes a few of a node's threads at a time, and books their time once their stacks have names."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from omnistat_lite.journal.profile import IDLE, IO, MPI, NATIVE, THREAD
from omnistat_lite.libraries import MPI_LIBRARY, is_runtime
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling import access, perf
from omnistat_lite.profiling.bookkeeper import Bookkeeper, Visit, memo_of
from omnistat_lite.profiling.code_map import CodeFile
from omnistat_lite.profiling.crowding import crowding_of
from omnistat_lite.profiling.ledger import Account
from omnistat_lite.profiling.naming import Namer
from omnistat_lite.profiling.native import HERTZ, SEARCH_HERTZ, Observation, Plan
from omnistat_lite.profiling.rings import Lease
from omnistat_lite.profiling.targets import Target, Targets
from omnistat_lite.sources.base import Context

_LEAST_SECONDS, _LEAST_CORES = 0.005, 0.003  # of unbooked time, for a thread to be worth a turn
_PYTHON_COPY_BYTES, _LEAST_COPY_BYTES = 15 << 10, 7680
_MOST_COPIES, _MOST_PYTHON_COPIES = 26, 4  # of one thread; more would not fit its ring between two glances
_ASKED_THREADS = 3  # of each process, so that an answer comes soon


class Pace(NamedTuple):
    """What one turn may take."""

    seconds: float
    threads: int
    glances: int
    copies: int  # of stacks, over all its threads


class NativeTurns:
    """Takes the compiled stacks of the threads whose turn it is."""

    def __init__(self, context: Context, targets: Targets, namer: Namer, keeper: Bookkeeper) -> None:
        self._context, self._targets, self._namer, self._keeper = context, targets, namer, keeper
        self.why_not, self._counting = access.why_no_native(), access.has_counters()

    def observe(
        self, targets: Sequence[Target], pace: Pace, asked: bool = False
    ) -> Generator[float, None, float]:
        """Yields the seconds after which it wants to go on, and returns the CPU time that the job has lost.

        Those that find no room in the turn, or no free ring, keep their place in the line.
        """
        chosen = list(self._choose(targets, pace.threads, asked))
        pids = {target.pid for target, _ in chosen}
        why_not = self.why_not or access.why_no_rings(pids)
        copies = pace.copies if perf.REGISTERS and self._namer.can_name() else 0
        wanted = sum(_rings_for(_copy_bytes(target) if copies else 0) for target, _ in chosen)
        with contextlib.closing(Lease(0 if why_not else wanted, pids)) as lease:
            visits = self._begin(chosen, None if why_not else lease.rings, copies)
            if not visits:
                return 0
            if why_not:
                self._context.note(access.NATIVE_SOURCE, why_not)
            began_ms = self._context.clock.now_ms()
            threads = [thread for visit in visits for thread in visit.threads]
            most_copies = max(thread.plan.copies for thread in threads)
            needs_looks = most_copies >= perf.COPIES_A_RING - 1 or any(each.may_block for each in threads)
            for _ in range(glances := pace.glances if needs_looks else 1):
                # At uneven times, or they could keep step with the program
                yield pace.seconds / glances * random.uniform(0.5, 1.5)
                for visit in visits:
                    _glance(visit.threads)
            for visit in visits:
                self._finish(visit, (began_ms + self._context.clock.now_ms()) // 2)
        crowding = crowding_of(threads, targets)
        for visit in visits:
            visit.crowding = crowding
        return sum(thread.taken_seconds for thread in threads)

    def _choose(self, targets: Sequence[Target], most: int, asked: bool) -> Iterator[tuple[Target, Account]]:
        for target in targets:
            with contextlib.suppress(OSError):
                target.ledger.read()
                if not (accounts := _in_line(target, asked)[: min(most, _ASKED_THREADS) if asked else most]):
                    target.mark_seen(NATIVE)
                yield from ((target, account) for account in accounts)
                if not (most := most - len(accounts)):
                    return

    def _begin(self, chosen: list[tuple[Target, Account]], rings: int | None, copies: int) -> list[Visit]:
        """`rings` is None where nothing can be sampled."""
        visits: dict[Target, Visit] = {}
        for place, (target, account) in enumerate(chosen):
            copy_bytes = _copy_bytes(target)
            own = copies // len(chosen) + (random.random() < copies % len(chosen) / len(chosen))
            if rings is not None:
                if not place and rings < _rings_for(copy_bytes):  # under a small `ulimit -l`
                    copy_bytes, own = _LEAST_COPY_BYTES, own * (rings >= _rings_for(_LEAST_COPY_BYTES))
                if (rings := rings - _rings_for(copy_bytes if own else 0)) < 0:
                    break
            code = target.read_code(self._targets.files)
            plan = Plan(
                0 if rings is None else SEARCH_HERTZ if memo_of(target).searched else HERTZ,
                min(own, _MOST_PYTHON_COPIES if target.runs_python else _MOST_COPIES),
                copy_bytes,
                self._counting and not target.counts_itself,
            )
            with contextlib.suppress(OSError, ValueError, IndexError):
                thread = Observation(target, account, code, plan, self._keeper.batch)
                thread.in_team = memo_of(target).recalls[account.tid].in_team
                visits.setdefault(target, Visit(target)).threads.append(thread)
                # Should it end meanwhile, its time is not also that of a process too brief to sample.
                target.seen_at.setdefault(NATIVE, target.since)
        return list(visits.values())

    def _finish(self, visit: Visit, time_ms: int) -> None:
        target, memo = visit.target, memo_of(visit.target)
        company_before = memo.company(target.ledger)
        with contextlib.suppress(OSError):
            target.ledger.read()
        for thread in visit.threads:
            thread.finish()
        code = visit.threads[0].code
        if code.is_stale(address for thread in visit.threads for address in thread.addresses):
            code = target.read_code(self._targets.files, even_if_recent=True)
        # Where MPI is linked into the program, only names tell its waits from work.
        is_static = target.mpi and not target.runs_python and not code.find(MPI_LIBRARY)
        files: set[CodeFile | None] = set()
        for thread in visit.threads:
            thread.code, recall = code, memo.recalls[thread.account.tid]
            copied = {code.locate(address)[0] for address, _ in thread.copies}
            unknown = {code.locate(address)[0] for address in thread.addresses}
            files |= unknown
            unknown = {
                each for each in unknown if each and (is_static or not (each in copied or recall.knows(each)))
            }
            thread.ask_for_names(set() if target.runs_python and thread.copies else unknown)
        memo.searched = target.mpi and (memo.still or all(each and is_runtime(each.path) for each in files))
        self._keeper.add(visit, time_ms, company_before)


def _copy_bytes(target: Target) -> int:
    return _PYTHON_COPY_BYTES if target.runs_python else perf.COPY_BYTES


def _rings_for(copy_bytes: int) -> int:
    """The locked memory for one thread's samples, in the unit of the lease."""
    return 1 + (-(-perf.stack_ring_bytes(copy_bytes) // perf.RING_BYTES) if copy_bytes else 0)


def _in_line(target: Target, asked: bool) -> list[Account]:
    """Returns the process's leading thread, and then those with the most time that still needs a name."""
    memo, accounts, now = memo_of(target), target.ledger.accounts, uptime()
    busiest = max(accounts.values(), key=lambda account: account.running).tid
    # The main thread leads, unless it waits on a lock for one that has done more.
    gives_way = busiest != target.pid and not accounts[target.pid].activity > 0.5
    memo.lead = busiest if gives_way and b"futex" in read_small(f"/proc/{target.pid}/wchan") else target.pid
    awake, owed = memo.awake_threads(target.ledger), {}
    for tid, account in accounts.items():
        waits = memo.recalls[tid].waits if tid in memo.recalls and tid in awake else {}
        if any(each.state in (THREAD, IO) or (each.state == MPI and each.has_caller) for each in waits):
            owed[tid] = now - account.booked_at
        elif account.unbooked >= max(_LEAST_SECONDS, _LEAST_CORES * (now - account.booked_at)):
            owed[tid] = account.unbooked
    leads = [memo.lead] if asked or target.stance != IDLE else []
    return [accounts[tid] for tid in dict.fromkeys([*leads, *sorted(owed, key=lambda tid: -owed[tid])])]


def _glance(threads: Sequence[Observation]) -> None:
    """Looks at one process's threads in the same moment."""
    letters = (
        {thread: thread.state() for thread in threads} if any(each.may_block for each in threads) else {}
    )
    working = {thread for thread, letter in letters.items() if letter in ("R", "D") and not thread.in_team}
    for thread in threads:
        thread.drain()
        if letters.get(thread) in ("S", "D", "I"):
            thread.glance(letters[thread], alone=not working - {thread})
