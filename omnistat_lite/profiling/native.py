"""One process, watched for a moment: where it ran, what it waited for, and whether it got on."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from dataclasses import dataclass
from typing import TypeVar

from omnistat_lite.journal.profile import (
    COMPUTE,
    CORE,
    COUNTER,
    GPU,
    IO,
    MPI,
    NATIVE,
    SLEEP,
    UNKNOWN,
    Frame,
    Stack,
)
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling import perf, states
from omnistat_lite.profiling.states import COPYING, POLLING, Place
from omnistat_lite.profiling.symbols import CodeMap, Symbols
from omnistat_lite.profiling.targets import Target
from omnistat_lite.profiling.threads import times_of

HERTZ = 47
SEARCH_HERTZ = 499  # for a rank that seems stuck: one sample in its own code shows that it is not
_MOST_THREADS = 256
_BUSY_IO_BYTES = 1e6  # a second
_NOWHERE = Frame("")

T = TypeVar("T")


@dataclass
class _Memo:
    """What earlier watches of a process found."""

    code: CodeMap
    counts_itself: bool = False  # it uses hardware counters, which we must not take from it
    blocked_at: Place | None = None
    blocked_share: float = 1
    ran_in: str = COMPUTE
    still: bool = False
    slices: int = -1


class Observation:
    """One process, observed for a moment. It raises OSError if the process has ended."""

    def __init__(self, target: Target, symbols: Symbols, sampling: bool, counting: bool) -> None:
        self.target, self._symbols = target, symbols
        self._memo: _Memo = target.memo.get(NATIVE) or self._first_memo()
        if uptime() - self._memo.code.read_at > self._memo.code.read_at - target.process.stat.started:
            self._read_map()  # ever more seldom, since a program loads most of its libraries early
        self.thread = thread = self._leading_thread()
        self.saw_work = False
        self._task = f"/proc/{target.pid}/task/{thread}"
        self._before, self._began, self._io_before = times_of(self._task), uptime(), self._io_bytes()
        self._glances: Counter[Place] = Counter()
        self._sampler = self._counters = None
        with contextlib.suppress(OSError):
            if sampling:
                self._sampler = perf.AddressSampler(thread, SEARCH_HERTZ if self._memo.still else HERTZ)
            if counting and not self._memo.counts_itself:
                self._counters = perf.CounterPair(thread, perf.CYCLES, perf.INSTRUCTIONS)

    def _first_memo(self) -> _Memo:
        self._memo = self.target.memo[NATIVE] = _Memo(self._symbols.map_of(self.target.pid))
        self._note_libraries()
        return self._memo

    def _read_map(self) -> None:
        self._memo.code = self._symbols.map_of(self.target.pid)
        self._note_libraries()

    def _note_libraries(self) -> None:
        names, target = self._symbols.libraries(self._memo.code), self.target
        target.mpi |= any(map(states.MPI_LIBRARY.match, names))
        target.gpu = any(map(states.GPU_LIBRARY.match, names))
        target.python = any(name.startswith(("python", "libpython")) for name in names)
        self._memo.counts_itself = any(map(states.COUNTER_LIBRARY.match, names))

    def _leading_thread(self) -> int:
        """The main thread, unless that only waits for another."""
        pid, busiest = self.target.pid, (0, self.target.pid)
        if self.target.process.stat.state == "R" or self.target.process.recent_cores < 0.3:
            return pid
        with contextlib.suppress(OSError, ValueError):
            if b"futex" in read_small(f"/proc/{pid}/wchan"):
                for thread in os.listdir(f"/proc/{pid}/task")[:_MOST_THREADS]:
                    fields = read_small(f"/proc/{pid}/task/{thread}/stat").rpartition(b")")[2].split(None, 13)
                    if fields[0] == b"R":
                        busiest = max(busiest, (int(fields[11]), int(thread)))
        return busiest[1]

    def _io_bytes(self) -> int:
        try:
            words = read_small(f"{self._task}/io").split()
        except OSError:
            return 0
        return int(words[1]) + int(words[3])

    @property
    def code(self) -> CodeMap:
        return self._memo.code

    @property
    def may_block(self) -> bool:
        return self._memo.blocked_share > 0.03

    def glance(self) -> None:
        """Note what it waits for, if it does."""
        with contextlib.suppress(OSError, IndexError):
            state = read_small(f"{self._task}/stat").rpartition(b")")[2][1:2].decode()
            if state not in ("S", "D", "I"):
                return
            channel = read_small(f"{self._task}/wchan").decode(errors="replace")
            frame, opened_as = _NOWHERE, ""
            with contextlib.suppress(OSError, ValueError):
                # The call's number and its arguments come first, and the program counter last.
                _, first, *_, address = read_small(f"{self._task}/syscall").split()
                frame = self._symbols.frame(self._memo.code, int(address, 16))
                opened_as = os.readlink(f"{self._task}/fd/{int(first, 16)}")
            wait = states.Wait(state, channel, frame.function, opened_as)
            where = frame if frame.function or channel == "0" else Frame(channel, "[kernel]")
            self._glances[states.blocked_state(wait, self.target.mpi), where] += 1

    def finish(self) -> list[tuple[Stack, int, float]]:
        """Each stack with its count of samples, and its share of the time."""
        addresses = self._sampler.finish() if self._sampler else Counter()
        counts = self._counters.finish() if self._counters else [0, 0]
        after, seconds, memo = times_of(self._task), uptime() - self._began, self._memo
        spent = after.since(self._before)
        moves_data = self._io_bytes() - self._io_before > _BUSY_IO_BYTES * seconds
        if self._symbols.is_stale(memo.code, list(addresses)):
            self._read_map()
        seen = places_in(addresses, memo.code, self._symbols, self.target.mpi)
        self.saw_work = bool(seen) and states.does_work(seen, spent.sure_kernel_share)
        memo.blocked_share = max(1 - (spent.running + spent.queued) / seconds, 0)
        blocked = self._blocked(moves_data)
        woke, memo.slices = memo.slices != after.slices, after.slices
        if spent.running + spent.queued < 0.02 * seconds:
            memo.still = not woke
        elif seen or spent.running > 0.2:  # a rank that hardly got a core has shown nothing
            in_mpi = states.by_state(seen).keys() & {COMPUTE, MPI, GPU} == {MPI}
            memo.still = in_mpi and not self.saw_work and not moves_data
            memo.still &= all(state == MPI for state, _ in self._glances)
        self.target.mpi |= any(state == MPI for state, _ in seen)

        running, samples = self._running(seen, spent.kernel_share, moves_data)
        shares: dict[Place, float] = dict.fromkeys([*running, *blocked, (CORE, _NOWHERE)], 0)
        for place, share in running.items():
            shares[place] += share * spent.running
            # A rank that waits for a core inside MPI would only go on waiting there.
            shares[place if place[0] == MPI else (CORE, _NOWHERE)] += share * spent.queued
        for place, share in blocked.items():
            shares[place] += share * memo.blocked_share * seconds
        samples += self._glances
        whole, still = sum(shares.values()), memo.still and self.target.mpi
        found = [
            (Stack(NATIVE, (frame,), state, still), samples[state, frame], share / whole)
            for (state, frame), share in shares.items()
            if share > 0
        ]
        named = zip(("cycles", "instructions"), counts if all(counts) else ())
        return found + [(Stack(COUNTER, (Frame(name),)), count, 0) for name, count in named]

    def _blocked(self, moves_data: bool) -> dict[Place, float]:
        """A wait that no glance fell in is taken to be like the last that one did."""
        if self._glances:
            self._memo.blocked_at = self._glances.most_common(1)[0][0]
            return _shares(self._glances)
        return {self._memo.blocked_at or (IO if moves_data else SLEEP, _NOWHERE): 1}

    def _running(
        self, seen: Counter[Place], in_kernel: float, moves_data: bool
    ) -> tuple[dict[Place, float], Counter[Place]]:
        """Each place's share of the running time, and its samples."""
        if not seen:
            hidden = not self._sampler and (self.target.mpi or self.target.gpu)
            return {
                (
                    UNKNOWN if hidden else IO if moves_data and in_kernel > 0.5 else self._memo.ran_in,
                    _NOWHERE,
                ): 1
            }, seen
        by_state = states.by_state(seen)
        # Without an unwinder, a call of the C library is laid to those who could have made it.
        callers = _shares(
            Counter({state: by_state[state] for state in (COMPUTE, MPI, GPU) if by_state[state]})
        )
        waiter = max((MPI, GPU), key=by_state.__getitem__)
        waiter = waiter if callers.get(waiter, 0) >= 0.1 else COMPUTE
        self._memo.ran_in = max(callers, key=callers.__getitem__, default=self._memo.ran_in)
        owners = {POLLING: waiter, COPYING: self._memo.ran_in}
        owners[IO] = MPI if callers.get(MPI, 0) >= 0.8 else IO
        samples: Counter[Place] = Counter()
        calls: Counter[Place] = Counter()
        for (state, frame), count in seen.items():
            samples[owners.get(state, state), frame] += count
            if state == POLLING and frame.function:
                calls[waiter, frame] += count
        # The kernel's own time has no samples.
        kernel = {(owners[IO], Frame("", "[kernel]")): 1.0} if moves_data else _shares(calls or samples)
        user = _shares(samples)
        places = {*user, *kernel}
        return {p: (1 - in_kernel) * user.get(p, 0) + in_kernel * kernel.get(p, 0) for p in places}, samples


def _shares(counts: Counter[T]) -> dict[T, float]:
    whole = sum(counts.values())
    return {key: count / whole for key, count in counts.items()}


def places_in(
    addresses: Counter[int], code: CodeMap, symbols: Symbols, in_mpi_program: bool
) -> Counter[Place]:
    seen: Counter[Place] = Counter()
    for address, count in addresses.items():
        frame = symbols.frame(code, address)
        seen[states.running_state(frame, in_mpi_program), frame] += count
    return seen
