"""Turns the kernel's account of a process into rows, with the names that its threads' stacks give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from omnistat_lite.journal.profile import (
    BLOCKED,
    CORE,
    IDLE,
    IO,
    MPI,
    NATIVE,
    NOWHERE,
    QUEUED,
    RUNNING,
    SLEEP,
    THREAD,
    Row,
    Stack,
    Who,
)
from omnistat_lite.profiling.callers import Trace
from omnistat_lite.profiling.ledger import Account, Ledger
from omnistat_lite.profiling.native import Period
from omnistat_lite.profiling.recall import TOO_BRIEF, Mix, Recall
from omnistat_lite.profiling.threads import Times

_ROUNDING = 0.02  # of a period; so little is not worth a row for each stack
_MOSTLY = 0.5
_FAR_LONGER = 2  # than crowding explains, whose estimate errs low
_AWAKE = 0.03  # of the busiest thread's CPU time. With less, a thread only belongs to some library's pool


@dataclass
class Memo:
    """What is remembered of one process."""

    lead: int  # the thread whose sleep is the process's
    recalls: dict[int, Recall] = field(default_factory=lambda: defaultdict(Recall))
    still: bool = False
    searched: bool = False  # it seems stuck, and is sampled faster

    def awake_threads(self, ledger: Ledger) -> set[int]:
        accounts = [*ledger.accounts.values(), *ledger.ended]
        most = max((each.running for each in accounts), default=0)
        return {each.tid for each in accounts if each.running >= _AWAKE * most}

    def company(self, ledger: Ledger) -> tuple[float, float]:
        """The least and the most of its leading thread's sleep that other threads may have worked through."""
        others = [
            account.activity
            for tid, account in ledger.accounts.items()
            if tid != self.lead and not (tid in self.recalls and self.recalls[tid].in_team)
        ]
        others.append(ledger.rest_activity)
        own = ledger.accounts[self.lead].activity if self.lead in ledger.accounts else 0
        asleep = max(1 - own, 0.01)
        return min(max(max(others) - own, 0) / asleep, 1), min(sum(others) / asleep, 1)


@dataclass
class Booking:
    """The circumstances of one process, in which some of its threads' periods are booked."""

    who: Who
    time_ms: int
    lead: int
    stances: dict[str, float]  # the shares of its waits that go to each account
    company: tuple[float, float]
    awake: set[int]  # the threads whose waits for the others count
    still: bool = False

    def rows(self, tid: int, recall: Recall, program: Recall, period: Period, is_gap: bool) -> Iterator[Row]:
        """A gap is a period in which the thread was not observed."""
        times, seconds = period.times, defaultdict[Stack, float](float)
        samples: dict[Stack, int] = defaultdict(int)
        known = recall if recall.in_user_mode or recall.in_kernel else program
        kernel_share = times.kernel_share if times.user + times.system >= 0.1 else known.kernel_share
        mix = known.running(kernel_share) or {TOO_BRIEF: 1}
        for trace, share in mix.items():
            running = self._stack(trace, RUNNING)
            seconds[running] += share * times.running
            samples[running] += recall.fresh.pop((trace, False), 0) if times.running > 0 else 0
        for trace, queued in _queued(mix, recall, times):
            seconds[self._stack(trace, QUEUED)] += queued
        # Of a thread that was never observed, not even the wait for a core is known.
        if recall.cores and (recall.waits or period.blocked > _ROUNDING * period.seconds):
            for trace, share in recall.blocked().items():
                accounts = self._accounts(tid, trace, recall)
                for account, part in accounts.items():
                    is_shown = account != IDLE or tid == self.lead
                    stack = self._stack(trace if is_shown else Trace((NOWHERE,), SLEEP), account)
                    seconds[stack] += share * part * period.blocked
                    if part == max(accounts.values()) and period.blocked:
                        samples[stack] += recall.fresh.pop((trace, True), 0)
        who = self.who._replace(thread=tid, cores=recall.cores)
        for stack, each in seconds.items():
            if each >= 1e-4 or samples[stack]:
                yield Row(
                    self.time_ms,
                    who,
                    stack,
                    samples[stack],
                    int(1e9 * each),
                    int(1000 * period.seconds) * is_gap,
                )

    def _stack(self, trace: Trace, account: str) -> Stack:
        return Stack(NATIVE, trace.frames, trace.state, self.still, account)

    def _accounts(self, tid: int, wait: Trace, recall: Recall) -> dict[str, float]:
        """Divides a wait among the accounts. Only the leading thread's sleep counts, while it is alone."""
        if wait.state == IO:
            return {BLOCKED: 1}
        if ((wait.state == THREAD or wait.in_team) and tid in self.awake) or (
            wait.state == MPI and (wait.has_caller or tid == self.lead)
        ):
            return self.stances
        if tid != self.lead:
            return {IDLE: 1}
        alone = 1 - min(max(1 - recall.alone, self.company[0]), self.company[1])
        accounts = {account: share * alone for account, share in self.stances.items()}
        return {**accounts, IDLE: accounts.get(IDLE, 0) + 1 - alone}


def _queued(mix: Mix, recall: Recall, times: Times) -> Iterator[tuple[Trace, float]]:
    """Divides a thread's waits for a core as its running time divides, since it gives no samples meanwhile.

    One that yields its core while it spins waits far longer there. So its work gets only what the crowding of
    its cores explains.
    """
    if times.queued <= _ROUNDING * times.running:
        yield Trace((NOWHERE,), CORE), times.queued
        return
    usual, explained = times.queued, recall.crowding * times.running
    if recall.yielding and usual > _FAR_LONGER * explained:
        yield recall.yielding, usual - explained
        usual = explained
    for trace, share in mix.items():
        # A thread that waits for a core inside MPI or at a barrier would only go on waiting there.
        yield trace if trace.state in (MPI, THREAD) else trace._replace(state=CORE), share * usual


def last_period(account: Account, until: float) -> Period:
    """What a thread did from when it was last booked to its end."""
    times = account.booked._replace(running=account.running, queued=account.queued).since(account.booked)
    seconds, active = until - account.booked_at, times.running + times.queued
    if account.activity > _MOSTLY:  # its last times are only estimates, and what they lack is no sleep
        seconds = min(seconds, active / account.activity)
    return Period(max(seconds, active), times)
