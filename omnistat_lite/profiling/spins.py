"""Finds out whether the busy threads of MPI and GPU programs work, or only wait in a loop."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from omnistat_lite.process import uptime
from omnistat_lite.profiling import perf, states
from omnistat_lite.profiling.joins import Join
from omnistat_lite.profiling.native import SEARCH_HERTZ, places_in
from omnistat_lite.profiling.rings import Lease
from omnistat_lite.profiling.symbols import CodeMap, Symbols
from omnistat_lite.profiling.threads import times_of

_SECONDS = 1.0
_SAMPLES, _LEAST_HERTZ = 4000, 97  # a look's samples are divided among its threads
_LEAST_SAMPLES = 10


class Spins:
    """What is known of the threads that may wait. The watch for life asks, and the profiler answers."""

    def __init__(self) -> None:
        self.suspects: dict[int, int] = {}  # the pid of each busy thread whose program has MPI or a GPU
        self.joins: dict[int, Join] = {}  # by pid
        self._verdicts: dict[int, bool] = {}
        self._valid_until = 0.0
        self._worked: set[int] = set()

    def note_work(self, tid: int) -> None:
        """A thread was seen in code of its own. That may have set any of the others going."""
        if tid in self.suspects:
            self._worked.add(tid)
            self._verdicts = {}

    def settle(self, verdicts: dict[int, bool], valid_until: float) -> None:
        self._verdicts, self._valid_until = verdicts, valid_until

    def take(self) -> dict[int, bool]:
        """Whether each thread spins, of those for which that is known."""
        worked, self._worked = self._worked, set()
        verdicts = self._verdicts if uptime() < self._valid_until else {}
        return {**verdicts, **dict.fromkeys(worked, False)}


class Look:
    """One look at all the suspects in the same second.

    Ranks may take turns at the work, so it proves nothing that each of them spun at some time.
    """

    def __init__(self, suspects: dict[int, int], symbols: Symbols) -> None:
        self._suspects, self._symbols = suspects, symbols
        self.verdicts: dict[int, bool] = {}
        self.samples = 0

    def run(self, maps: dict[int, CodeMap]) -> Iterator[float]:
        """Yields the seconds after which it wants to go on. `maps` has the code of some processes."""
        suspects, samplers = self._suspects, {}
        if not suspects:
            return
        hertz = min(max(_SAMPLES // len(suspects), _LEAST_HERTZ), SEARCH_HERTZ)
        with contextlib.closing(Lease(len(suspects), set(suspects.values()))) as lease:
            for tid in list(suspects)[: lease.rings]:
                with contextlib.suppress(OSError):
                    samplers[tid] = times_of(self._task(tid)), perf.AddressSampler(tid, hertz)
            yield _SECONDS
            addresses = {tid: sampler.finish() for tid, (_, sampler) in samplers.items()}
        for tid, (before, _) in samplers.items():
            self.samples += sum(addresses[tid].values())
            with contextlib.suppress(OSError):
                pid, spent = suspects[tid], times_of(self._task(tid)).since(before)
                code = maps.get(pid) or self._symbols.map_of(pid)
                seen = places_in(addresses[tid], code, self._symbols, in_mpi_program=True)
                if sum(seen.values()) < _LEAST_SAMPLES:
                    continue
                if not states.only_spins(seen, spent.sure_kernel_share):
                    self.verdicts[tid] = False
                elif states.yields_its_core(seen) or not self._is_crowded():
                    self.verdicts[tid] = True

    def _task(self, tid: int) -> str:
        return f"/proc/{self._suspects[tid]}/task/{tid}"

    def _is_crowded(self) -> bool:
        """Ranks that share a core without yielding it get on so slowly that no sample shows it."""
        cores: set[int] = set()
        for tid in self._suspects:
            cores |= os.sched_getaffinity(tid)
            if len(cores) >= len(self._suspects):
                return False
        return True
