"""One thread, observed for a moment: its times, where it ran, and what it waited for."""

from __future__ import annotations

import contextlib
import operator
import os
import random
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from omnistat_lite.libraries import SYSTEM_LIBRARY
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling import perf
from omnistat_lite.profiling.code_map import CodeFile, CodeMap
from omnistat_lite.profiling.ledger import Account
from omnistat_lite.profiling.naming import Batch
from omnistat_lite.profiling.perf import StackCopy
from omnistat_lite.profiling.states import Wait
from omnistat_lite.profiling.targets import Target
from omnistat_lite.profiling.threads import Times, times_of

HERTZ = 47
SEARCH_HERTZ = 499  # for a rank that seems stuck: one sample in its own code shows that it is not
_MOST_HERTZ = 997  # for a thread that is seldom in user mode
INTERRUPT_SECONDS, _COPY_SECONDS = 4e-6, 9e-6
_TORCH_FRAMES = 3  # among which a wait for a collective shows


class Plan(NamedTuple):
    """How closely a thread is observed."""

    hertz: float = 0  # of its addresses
    copies: int = 0  # of its stack, in a second
    copy_bytes: int = 0
    counting: bool = False  # its cycles and instructions


class Period(NamedTuple):
    """A stretch of one thread's life, and what the kernel counted in it."""

    seconds: float
    times: Times

    @property
    def blocked(self) -> float:
        return max(self.seconds - self.times.running - self.times.queued, 0)

    def joined(self, other: Period) -> Period:
        return Period(self.seconds + other.seconds, Times(*map(operator.add, self.times, other.times)))


class Moved(NamedTuple):
    """What a thread has read and written, in bytes, and in how many calls."""

    read: int = 0
    written: int = 0
    calls: int = 0


class Glance(NamedTuple):
    """A moment at which a thread was blocked."""

    wait: Wait
    place: tuple[int, int] | None  # its stack pointer and program counter, unless the site hides them
    copy: int | None  # the number of its stack in the batch
    alone: bool  # no other thread of its process was at work


class Observation:
    """One thread, observed for a moment. It raises OSError if the thread has ended."""

    def __init__(self, target: Target, account: Account, code: CodeMap, plan: Plan, batch: Batch) -> None:
        self.account, self.code, self._target, self.plan, self._batch = account, code, target, plan, batch
        self._task, tid = account.task, account.tid
        self._before, self._began, self._io_before = times_of(self._task), uptime(), self._moved()
        self.gap = self.window = Period(
            max(self._began - account.booked_at, 0), self._before.since(account.booked)
        )
        self.cores = sum(1 << core for core in os.sched_getaffinity(tid))
        self.name = read_small(f"{self._task}/comm") if target.mpi and target.runs_python else b""
        self.addresses: Counter[int] = Counter()
        self.copies: list[tuple[int, int]] = []  # each one's address, and its number in the batch
        self.glances: list[Glance] = []
        self.counts, self.moved = [0, 0], Moved()
        self._waits: dict[tuple[int, int], tuple[int, int]] = {}  # by place: its slices then, and its copy
        self._copied_waits = 0
        self.in_team = False
        self._addresses = self._stacks = self._counters = None
        in_user_mode = max(account.cores * (1 - self.gap.times.kernel_share), 1e-3)
        # The rates are uneven, or they could keep step with the program.
        faster = random.uniform(0.85, 1.15) / in_user_mode
        looks = min(plan.hertz * faster, SEARCH_HERTZ)
        copies = min((plan.copies + 0.5) * faster, _MOST_HERTZ) if plan.hertz and plan.copies else 0
        self._hertz = looks + copies
        with contextlib.suppress(OSError):
            if looks:
                self._addresses = perf.AddressSampler(tid, looks)
            if copies:
                self._stacks = perf.StackSampler(tid, copies, plan.copy_bytes)
            if plan.counting:
                self._counters = perf.CounterPair(tid, perf.CYCLES, perf.INSTRUCTIONS)

    @property
    def was_sampled(self) -> bool:
        return self._addresses is not None

    @property
    def may_block(self) -> bool:
        return self.account.activity < 0.97

    def _moved(self) -> Moved:
        try:
            words = read_small(f"{self._task}/io").split()
        except OSError:
            return Moved()
        return Moved(int(words[1]), int(words[3]), int(words[5]) + int(words[7]))

    def state(self) -> str:
        """The kernel's letter for what it does now."""
        with contextlib.suppress(OSError):
            return read_small(f"{self._task}/stat").rpartition(b")")[2][1:2].decode()
        return ""

    def glance(self, state: str, alone: bool) -> None:
        """Notes what it waits for."""
        channel, opened_as, place, copy = "", "", None, None
        with contextlib.suppress(OSError, ValueError, IndexError):
            channel = read_small(f"{self._task}/wchan").decode(errors="replace")
            if (call := read_small(f"{self._task}/syscall")).startswith(b"running"):
                return
            _, *arguments, sp, pc = call.split()  # a wait for a page has no arguments
            place = int(sp, 16), int(pc, 16)
            self._batch.add_address(self.code, place[1])
            copy = self._copy_of_wait(place, call)
            opened_as = os.readlink(f"{self._task}/fd/{int(arguments[0], 16)}")
        if channel:
            self.glances.append(Glance(Wait(state, channel, "", opened_as), place, copy, alone))

    def _copy_of_wait(self, place: tuple[int, int], call: bytes) -> int | None:
        """A blocked thread gives no samples, but its stack stands still, and can be read."""
        if not self.plan.copies:
            return None
        slices, known = times_of(self._task).slices, self._waits.get(place)
        if known and (known[0] == slices or self._copied_waits >= self.plan.copies):
            return known[1]
        with open(f"{self._task}/mem", "rb", buffering=0) as memory:
            stack = os.pread(memory.fileno(), self.plan.copy_bytes, place[0])
        if read_small(f"{self._task}/syscall")[-32:] != call[-32:]:
            return known[1] if known else None
        self._copied_waits += 1
        self._waits[place] = slices, self._add(StackCopy(place[1], place[0], (), stack), is_blocked=True)
        return self._waits[place][1]

    def _add(self, copy: StackCopy, is_blocked: bool = False) -> int:
        target = self._target
        if 0 < (below_environment := self.code.stack_start - copy.sp) < len(copy.stack):
            copy = copy._replace(stack=copy.stack[: below_environment + 8])
        frames = _TORCH_FRAMES if is_blocked and target.process.rank is not None else 0
        return self._batch.add_copy(self.code, copy, frames if target.runs_python else None)

    def drain(self) -> None:
        for copy in list(self._stacks.take()) if self._stacks else ():
            if len(self.copies) <= 2 * self.plan.copies:
                self.copies.append((copy.pc, self._add(copy)))

    def finish(self) -> None:
        """The times of a thread that has ended meanwhile stay in the ledger."""
        self.drain()
        if self._stacks:
            self._stacks.close()
        self.addresses = self._addresses.finish() if self._addresses else Counter()
        self.counts = self._counters.finish() if self._counters else [0, 0]
        after, now = self._before, self._began
        with contextlib.suppress(OSError, ValueError, IndexError):
            after, now, moved = times_of(self._task), uptime(), self._moved()
            self.moved = Moved(*(max(last - first, 0) for last, first in zip(moved, self._io_before)))
        self.window = Period(now - self._began, after.since(self._before))
        self.account.booked, self.account.booked_at = after, now

    @property
    def taken_seconds(self) -> float:
        """About what the kernel's sampling has taken from the thread."""
        return INTERRUPT_SECONDS * self._hertz * self.window.times.running + _COPY_SECONDS * len(self.copies)

    def ask_for_names(self, wanted: Container[CodeFile | None]) -> None:
        """Has the addresses in the C library named, and those in the wanted files."""
        for address in self.addresses:
            file = self.code.locate(address)[0]
            if file and (SYSTEM_LIBRARY.match(file.name) or file in wanted):
                self._batch.add_address(self.code, address)
