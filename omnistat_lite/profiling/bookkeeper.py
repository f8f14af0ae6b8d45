"""Keeps the observations until their stacks have names, and then writes all of the job's time as rows."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace

from omnistat_lite.journal.profile import COMPUTE, COUNTER, MPI, NATIVE, RUNNING, Frame, Row, Stack, Who
from omnistat_lite.process import Clock, uptime
from omnistat_lite.profiling import stillness
from omnistat_lite.profiling.booking import Booking, Memo, last_period
from omnistat_lite.profiling.ledger import Account
from omnistat_lite.profiling.naming import Batch, Namer
from omnistat_lite.profiling.native import Observation, Period
from omnistat_lite.profiling.perf import COPY_BYTES
from omnistat_lite.profiling.recall import Recall, Sighting, shares
from omnistat_lite.profiling.spins import Spins
from omnistat_lite.profiling.store import ProfileStore
from omnistat_lite.profiling.targets import Target, Targets
from omnistat_lite.profiling.threads import Times

_BRIEF = (
    Who(0, "brief processes"),
    Stack(NATIVE, (Frame("processes too brief to sample"),), COMPUTE, account=RUNNING),
)
_LEAST_SECONDS = 0.03  # of CPU time that no thread accounts for, to be worth a row
_SHORT_GAP = 0.25  # of the observation, with which it then counts as one
_MOST_PROGRAMS = 32


def memo_of(target: Target) -> Memo:
    memo: Memo = target.memo.get(NATIVE) or target.memo.setdefault(NATIVE, Memo(target.pid))
    return memo


@dataclass
class Visit:
    """The threads of one process that were observed together."""

    target: Target
    threads: list[Observation] = field(default_factory=list)
    crowding: dict[int, float] = field(default_factory=dict)  # by thread, as in its `Recall`


@dataclass
class _Entry:
    """What is to be booked for one process at one moment."""

    visit: Visit
    in_gaps: Booking
    in_windows: Booking
    unobserved: list[tuple[int, Period]]  # the last periods of threads, and the rest of the process's time


class Bookkeeper:
    """The books of one node."""

    def __init__(
        self, clock: Clock, targets: Targets, namer: Namer, store: ProfileStore, spins: Spins
    ) -> None:
        self._clock, self._targets, self._namer, self._store, self._spins = (
            clock,
            targets,
            namer,
            store,
            spins,
        )
        self.batch = Batch()
        self.saw_work = True  # in the threads that may spin, when they were last observed
        self.waiting_threads = 0
        self.copy_bytes = COPY_BYTES / 4  # what a copy of a stack took lately
        self._entries: list[_Entry] = []
        self._programs: dict[str, Recall] = defaultdict(Recall)
        self._settled_at = uptime()

    def add(self, visit: Visit, time_ms: int, company_before: tuple[float, float]) -> None:
        target = visit.target
        booking = self._booking(target, time_ms)
        ended = target.ledger.take_ended(target.mark_seen(NATIVE))
        self._entries.append(
            _Entry(visit, replace(booking, company=company_before), booking, _unobserved(target, ended, 0))
        )
        self.waiting_threads += len(visit.threads)

    def _booking(self, target: Target, time_ms: int) -> Booking:
        memo, stances = memo_of(target), shares(target.stances) or {target.stance: 1}
        target.stances.clear()
        awake = set() if target.gpu else memo.awake_threads(target.ledger)  # beside a GPU, pools just rest
        return Booking(target.who, time_ms, memo.lead, stances, memo.company(target.ledger), awake)

    def settle(self, search_seconds: float, for_good: bool = False) -> Generator[float, None, float]:
        """Yields the seconds after which it wants to go on, and returns the CPU time of its child."""
        if for_good or self._targets.ended:
            self._targets.scan()
        living = self._targets.current()
        self._close_ended()
        for target in living if for_good else ():
            with contextlib.suppress(OSError):
                target.ledger.read()
            self._close(target, 0, target.ledger.read_at)
        batch, entries, self.batch, self._entries, self.waiting_threads = (
            self.batch,
            self._entries,
            Batch(),
            [],
            0,
        )
        self.copy_bytes = batch.spooled / batch.copies if batch.spooled else self.copy_bytes
        self._store.add(self._brief_processes())
        cpu_seconds = yield from self._namer.name(batch, search_seconds)
        for entry in entries:
            self._store.add(self._rows(entry, batch))
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.clear()
        return cpu_seconds

    def _close_ended(self) -> None:
        """What a process used after it was last read shows only in the job's total."""
        ended, self._targets.ended = self._targets.ended, []
        could_use = [each.process.recent_cores * (noticed - each.process.read_at) for each, noticed in ended]
        part = min(max(self._targets.unattributed_cpu(), 0) / sum(could_use), 1.25) if any(could_use) else 0
        for (target, noticed), seconds in zip(ended, could_use):
            seen = target.process.stat.cpu_seconds
            cpu_seconds = max(seen + part * seconds, target.ledger.cpu_seconds)
            self._targets.attribute(cpu_seconds - seen)
            lived_on = min(part, 1) * (noticed - target.process.read_at) if seconds else 0
            self._close(target, cpu_seconds, target.process.read_at + lived_on)

    def _close(self, target: Target, cpu_seconds: float, at: float) -> None:
        ledger = target.ledger
        booking = self._booking(target, self._clock.at_ms(max(target.process.read_at, ledger.read_at)))
        ledger.close(cpu_seconds)
        periods = _unobserved(target, ledger.take_ended(max(at - ledger.read_at, 0.1)), at)
        self._entries.append(_Entry(Visit(target), booking, booking, periods))

    def _brief_processes(self) -> Iterator[Row]:
        if (seconds := self._targets.unattributed_cpu()) >= _LEAST_SECONDS:
            self._targets.attribute(seconds)
            span_ms, self._settled_at = int(1000 * (uptime() - self._settled_at)), uptime()
            yield Row(self._clock.now_ms(), *_BRIEF, 0, int(1e9 * seconds), span_ms)

    def _rows(self, entry: _Entry, batch: Batch) -> Iterator[Row]:
        target = entry.visit.target
        memo, program = memo_of(target), self._programs[entry.in_windows.who.program]
        if entry.visit.threads:
            self._learn(entry, batch, program)
        gaps, windows = entry.in_gaps, entry.in_windows
        for booking in (gaps, windows):
            booking.still, booking.who = memo.still and target.mpi, booking.who._replace(mpi=target.mpi)
        for thread in entry.visit.threads:
            tid, gap, window = thread.account.tid, thread.gap, thread.window
            if gap.seconds < _SHORT_GAP * window.seconds:
                gap, window = Period(0, Times()), window.joined(gap)
            yield from windows.rows(tid, memo.recalls[tid], program, window, is_gap=False)
            yield from gaps.rows(tid, memo.recalls[tid], program, gap, is_gap=True)
            for name, count in zip(("cycles", "instructions"), thread.counts if all(thread.counts) else ()):
                yield Row(windows.time_ms, windows.who, Stack(COUNTER, (Frame(name),)), count, 0)
        for tid, period in entry.unobserved:
            yield from gaps.rows(tid, memo.recalls.pop(tid, Recall()), program, period, is_gap=True)

    def _learn(self, entry: _Entry, batch: Batch, program: Recall) -> None:
        target, memo, suspects = entry.visit.target, memo_of(entry.visit.target), self._spins.suspects
        working, still = [], None
        for thread in entry.visit.threads:
            tid, sighting = thread.account.tid, Sighting(thread, batch, target.mpi)
            sighting.update(recall := memo.recalls[tid], program, hides_waits=target.mpi or target.gpu)
            recall.crowding = entry.visit.crowding.get(tid, recall.crowding)
            if tid != target.pid and not recall.yielding:
                recall.yielding = recall.unseen_spin()
            target.mpi |= any(each.state == MPI for each in recall.in_user_mode)
            symbols = {address: site.symbol for address, site in sighting.sites.items()}
            seen = stillness.places_in(thread.addresses, symbols, target.mpi)
            naps = stillness.naps_in_mpi(thread, recall)
            self._spins.nappers = self._spins.nappers - {tid} | ({tid} if naps else set())
            if stillness.saw_work(thread, seen, naps) and not stillness.is_resting(thread):
                working.append(tid)
            if tid == entry.in_windows.lead and thread.window.seconds:
                still = stillness.stands_still(thread, seen, recall)
        memo.still = not working and (memo.still if still is None else still)
        if target.pid in suspects.values():
            self.saw_work = any(tid in suspects for tid in working)
        for tid in working:
            self._spins.note_work(tid)


def _unobserved(target: Target, ended: list[Account], until: float) -> list[tuple[int, Period]]:
    """Thread 0 stands for those that have no account of their own."""
    ledger, periods = target.ledger, [(account.tid, last_period(account, until)) for account in ended]
    if (rest := ledger.rest - ledger.rest_booked) >= (0.001 if until else _LEAST_SECONDS):
        ledger.rest_booked += rest
        periods.append((0, Period(rest, Times(rest))))
    return periods
