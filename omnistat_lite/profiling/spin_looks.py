"""Finds out whether the busy threads of MPI and GPU programs work, or only wait in a loop."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Mapping

from omnistat_lite.journal.profile import COMPUTE, MPI
from omnistat_lite.libraries import SYSTEM_LIBRARY
from omnistat_lite.profiling import perf, states
from omnistat_lite.profiling.code_map import CodeMap
from omnistat_lite.profiling.naming import Batch, Namer
from omnistat_lite.profiling.native import INTERRUPT_SECONDS, SEARCH_HERTZ
from omnistat_lite.profiling.rings import Lease
from omnistat_lite.profiling.stillness import places_in
from omnistat_lite.profiling.threads import core_of, times_of

_SECONDS, _SEARCH_SECONDS = 1.0, 0.05
_SAMPLES, _LEAST_HERTZ = 4000, 97  # a look's samples are divided among its threads
_LEAST_SAMPLES = 10


class Look:
    """One look at all the suspects in the same second.

    Ranks may take turns at the work, so it proves nothing that each of them spun at some time.
    """

    def __init__(self, suspects: dict[int, int], nappers: set[int], namer: Namer) -> None:
        self._suspects, self._nappers, self._namer = suspects, nappers, namer
        self.verdicts: dict[int, bool] = {}
        # Ranks that poll without yielding get on only while all of them run, so only those samples count.
        self.pollers: set[int] = set()
        self.proof = 0.0

    def run(self, maps: Mapping[int, CodeMap]) -> Generator[float, None, float]:
        """Yields the seconds after which it wants to go on, and returns the CPU time of others."""
        suspects, samplers = self._suspects, {}
        if not suspects or not maps.keys() >= set(suspects.values()):
            return 0
        hertz = min(max(_SAMPLES // len(suspects), _LEAST_HERTZ), SEARCH_HERTZ)
        with contextlib.closing(Lease(len(suspects), set(suspects.values()))) as lease:
            for tid in list(suspects)[: lease.rings]:
                with contextlib.suppress(OSError):
                    samplers[tid] = times_of(self._task(tid)), perf.AddressSampler(tid, hertz)
            yield _SECONDS
            addresses = {tid: sampler.finish() for tid, (_, sampler) in samplers.items()}
        shares, cores, batch, times = [], set(), Batch(), {}
        for tid, (before, _) in samplers.items():
            with contextlib.suppress(OSError):
                times[tid] = times_of(self._task(tid)).since(before)
            for address in addresses[tid]:
                file = maps[suspects[tid]].locate(address)[0]
                if file and (SYSTEM_LIBRARY.match(file.name) or file is maps[suspects[tid]].program):
                    batch.add_address(maps[suspects[tid]], address)
        cpu_seconds = yield from self._namer.name(batch, _SEARCH_SECONDS)
        for tid, spent in times.items():
            cpu_seconds += INTERRUPT_SECONDS * hertz * spent.running
            with contextlib.suppress(OSError):
                symbols = {each: batch.site_at(maps[suspects[tid]], each).symbol for each in addresses[tid]}
                seen = places_in(addresses[tid], symbols, in_mpi_program=True)
                if tid in self._nappers and spent.running < _SECONDS / 2:
                    self.verdicts[tid] = COMPUTE not in states.by_state(seen)
                    continue
                if sum(seen.values()) < _LEAST_SAMPLES:
                    continue
                self.verdicts[tid] = spins = states.only_spins(seen, spent.sure_kernel_share)
                if spins and states.by_state(seen)[MPI] and not states.yields_its_core(seen):
                    cores.add(core_of(self._task(tid)))
                    shares.append(spent.running / (spent.running + spent.queued))
                    self.pollers.add(tid)
        if self.pollers and len(cores) == len(self.pollers):
            self.proof = len(shares) * hertz * _SECONDS * math.prod(shares)
        return cpu_seconds

    def _task(self, tid: int) -> str:
        return f"/proc/{self._suspects[tid]}/task/{tid}"
