"""The stacks in which a thread was last seen, which put names to all the time that the kernel counts for it.

A thread's many bare addresses say how its running time divides among files and system calls. Its fewer whole
stacks say how each of those parts divides.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Optional, TypeVar

from omnistat_lite.journal.profile import (
    COMPUTE,
    GPU,
    IO,
    MPI,
    NOWHERE,
    OMITTED,
    SLEEP,
    THREAD,
    UNKNOWN,
    Frame,
)
from omnistat_lite.libraries import KERNEL, SYSTEM_LIBRARY, TORCH_DISTRIBUTED
from omnistat_lite.profiling import states
from omnistat_lite.profiling.callers import Trace, fortran_io, trace_of
from omnistat_lite.profiling.code_map import CodeFile
from omnistat_lite.profiling.naming import Batch, Site
from omnistat_lite.profiling.native import Glance, Moved, Observation
from omnistat_lite.profiling.states import COPYING, POLLING
from omnistat_lite.profiling.threads import Times

T = TypeVar("T")
Mix = dict[Trace, float]  # shares that add up to 1
_Part = tuple[Optional[CodeFile], str]  # a file, and the system call where it is one

TOO_BRIEF = Trace((Frame("code too brief to sample"),), COMPUTE)
_BRIEF_WAIT = Trace((Frame("waits too brief to sample"),), SLEEP)
_UNSAMPLED = Trace((NOWHERE,), COMPUTE)
_COLLECTIVE = Trace((OMITTED, Frame(TORCH_DISTRIBUTED)), MPI)
_SLOWEST_BYTES, _FAULT_SECONDS = 2e7, 1e-6  # what a second in the kernel moves, and what a page fault takes
_SLOWEST_CALL_SECONDS = 1e-3  # in the kernel, for a small read or write with its open or fsync
_SELDOM_SAMPLED = 0.8  # a thread with this share in the kernel may give no sample in any of its calls
_READS, _WRITES = re.compile("read"), re.compile("write|sync")
_MOST_KEPT = 32
_YIELDING_RUNTIME = re.compile(r"/lib(omp|iomp5)[.-]")


def shares(counts: Mapping[T, float]) -> dict[T, float]:
    whole = sum(counts.values())
    return {key: count / whole for key, count in counts.items() if count > 0}


def blend(*parts: tuple[Mix, float]) -> Mix:
    blended: Mix = defaultdict(float)
    for mix, weight in parts:
        for trace, share in mix.items():
            blended[trace] += share * weight
    return shares(blended)


class Recall:
    """What is remembered of one thread, or of the last thread that was seen of some program."""

    __slots__ = (
        "alone",
        "cores",
        "crowding",
        "fresh",
        "in_kernel",
        "in_team",
        "in_user_mode",
        "kernel_share",
        "parts",
        "places",
        "waits",
        "was_refused",
        "yielding",
    )

    def __init__(self) -> None:
        self.parts: dict[_Part, Mix] = {}
        self.places: dict[tuple[int, int], Trace] = {}  # of its waits
        self.in_user_mode: Mix = {}
        self.in_kernel: Mix = {}
        self.waits: Mix = {}
        self.yielding: Trace | None = None  # the wait in which it was last seen to give up its core
        self.crowding = math.inf  # how long each second of its work waits for a core
        self.fresh: Counter[tuple[Trace, bool]] = Counter()  # samples not yet booked, and whether blocked
        self.kernel_share, self.alone, self.cores, self.in_team = 0.0, 1.0, 0, False
        self.was_refused = False  # its last observation had no sampler

    def knows(self, file: CodeFile) -> bool:
        return (file, "") in self.parts

    def running(self, kernel_share: float) -> Mix:
        return blend(
            (self.in_user_mode or self.in_kernel, 1 - kernel_share),
            (self.in_kernel or self.in_user_mode, kernel_share),
        )

    def blocked(self) -> Mix:
        """A wait that no glance fell in is taken to be in the system calls that it was seen to make."""
        calls = {
            each._replace(state=SLEEP) if each.state == COMPUTE else each: share
            for each, share in self.in_kernel.items()
            if each.call
        }
        return self.waits or shares(calls) or {_BRIEF_WAIT: 1}

    def unseen_spin(self) -> Trace | None:
        """Where a worker of LLVM's OpenMP waits, if it never sleeps. It may yield before any sample falls."""
        for trace in () if self.waits else self.in_user_mode:
            for place, frame in enumerate(trace.frames):
                if _YIELDING_RUNTIME.search(frame.file):
                    return Trace(trace.frames[: place + 1], THREAD, in_team=True)
        return None


class Sighting:
    """One observation, once its stacks have their names."""

    def __init__(self, observation: Observation, batch: Batch, in_mpi_program: bool) -> None:
        self._seen, self._batch, self._in_mpi_program = observation, batch, in_mpi_program
        self.sites = {address: batch.site_at(observation.code, address) for address in observation.addresses}

    def update(self, recall: Recall, program: Recall, hides_waits: bool) -> None:
        """`hides_waits` is for a program that may wait in a loop, which only samples tell from computing."""
        seen = self._seen
        if seen.window.times.user + seen.window.times.system + seen.gap.times.user + seen.gap.times.system:
            recall.kernel_share = (
                seen.window if seen.window.times.running > 0.2 else seen.gap
            ).times.kernel_share
        recall.cores = seen.cores
        if b"gloo" in seen.name:  # PyTorch's table of symbols is too large to tell these threads by
            recall.in_user_mode = {_COLLECTIVE: 1}
        elif seen.was_sampled:
            self._update_running(recall, program)
        # A thread that is just ending refuses to be sampled. Only a second refusal outdates what is known.
        elif recall.was_refused or not (seen.plan.hertz and (recall.in_user_mode or program.in_user_mode)):
            recall.in_user_mode = {_UNSAMPLED._replace(state=UNKNOWN) if hides_waits else _UNSAMPLED: 1}
        recall.was_refused = not seen.was_sampled
        self._update_kernel(recall)
        if seen.glances:
            waits = Counter(self._wait(glance, recall) for glance in seen.glances)
            recall.fresh.update({(trace, True): count for trace, count in waits.items()})
            recall.waits = shares(waits)
            recall.alone = sum(glance.alone for glance in seen.glances) / len(seen.glances)
        yields = {each: share for each, share in recall.in_user_mode.items() if _yields_its_core(each)}
        recall.yielding = max(yields, key=yields.__getitem__, default=recall.yielding)
        recall.in_team |= any(each.in_team for each in (*recall.in_user_mode, *recall.waits))
        if seen.addresses:
            program.in_user_mode, program.in_kernel = recall.in_user_mode, recall.in_kernel
            program.kernel_share = recall.kernel_share

    def _part(self, address: int, site: Site) -> _Part:
        file = self._seen.code.locate(address)[0]
        is_call = file and SYSTEM_LIBRARY.match(file.name) and states.is_system_call(site.symbol.function)
        return file, site.symbol.function if is_call else ""

    def _update_running(self, recall: Recall, program: Recall) -> None:
        copied: dict[_Part, Counter[Trace]] = defaultdict(Counter)
        for address, number in self._seen.copies:
            sites, is_whole = self._batch.stack(number)
            if sites:
                copied[self._part(address, sites[0])][trace_of(sites, is_whole, self._in_mpi_program)] += 1
        bare: dict[_Part, Counter[Trace]] = defaultdict(Counter)
        for address, site in self.sites.items():
            bare[self._part(address, site)][trace_of([site], False, self._in_mpi_program)] += (
                self._seen.addresses[address]
            )
        for memory in (recall, program):
            if len(memory.parts) > _MOST_KEPT:
                memory.parts.clear()
            memory.parts.update((part, shares(counts)) for part, counts in copied.items())
        weights = {part: sum(counts.values()) for part, counts in (bare or copied).items()}
        if not weights:
            return
        mixes = {
            part: recall.parts.get(part) or program.parts.get(part) or shares(bare[part]) for part in weights
        }
        mix = blend(*((mixes[part], weight) for part, weight in weights.items()))
        adopt = _adoption(mix, recall.in_user_mode)
        recall.in_user_mode = blend(*(({adopt(trace): 1.0}, share) for trace, share in mix.items()))
        for part in weights:
            counted: Mapping[Trace, int] = copied.get(part) or (
                {} if part in recall.parts or part in program.parts else bare[part]
            )
            recall.fresh.update({(adopt(trace), False): count for trace, count in counted.items()})

    def _update_kernel(self, recall: Recall) -> None:
        """The kernel's own time has no samples. But those that fall just beside it show who caused it."""
        times, moved = self._seen.window.times, self._seen.moved
        calls = {
            each: share for each, share in recall.in_user_mode.items() if states.is_system_call(each.call)
        }
        if not times.system and recall.in_kernel:
            return
        if _io_explains_kernel_time(times, moved) and all(each.state == COMPUTE for each in calls):
            known = (
                *recall.in_kernel,
                *recall.waits,
                *(each for mix in recall.parts.values() for each in mix),
            )
            call, alike = ("read", _READS) if moved.read > moved.written else ("write", _WRITES)
            calls = {each: 1 for each in known if alike.search(each.call) and each.state in (IO, MPI)}
            calls = calls or {Trace((OMITTED, Frame(call, KERNEL)), IO, call): 1}
        faulting = min(times.faults * _FAULT_SECONDS / times.system, 1) if times.system else 0
        recall.in_kernel = blend(
            (shares(calls) or recall.in_user_mode, 1 - faulting), (recall.in_user_mode, faulting)
        )

    def _wait(self, glance: Glance, recall: Recall) -> Trace:
        trace = recall.places.get(glance.place) if glance.place else None
        sites, is_whole = ((), False) if glance.copy is None else self._batch.stack(glance.copy)
        if sites and glance.place:
            if len(recall.places) > _MOST_KEPT:
                recall.places.clear()
            trace = recall.places[glance.place] = trace_of(sites, is_whole, self._in_mpi_program)
        elif not trace:
            site = self._batch.site_at(self._seen.code, glance.place[1] if glance.place else 0)
            trace = trace_of([site], False, self._in_mpi_program)
            if not (site.symbol.function and site.symbol.file) and glance.wait.channel != "0":
                trace = trace._replace(frames=(OMITTED, Frame(glance.wait.channel, KERNEL)))
        is_pool = trace.state == THREAD and not trace.in_team and _rests_in_pool(trace)
        if trace.state in (MPI, GPU, THREAD) and not is_pool:
            return trace
        # Only where its callers are unknown may a wait for a peer be one in MPI.
        may_be_mpi = self._in_mpi_program and trace.frames[-2:-1] == (OMITTED,)
        state = states.blocked_state(glance.wait._replace(function=trace.call), may_be_mpi)
        return trace._replace(state=IO if trace.frames[-1].function.startswith("MPI_File_") else state)


def _io_explains_kernel_time(times: Times, moved: Moved) -> bool:
    seconds = (moved.read + moved.written) / _SLOWEST_BYTES
    if times.kernel_share > _SELDOM_SAMPLED:
        seconds += moved.calls * _SLOWEST_CALL_SECONDS
    return seconds > times.system > 0


def _rests_in_pool(trace: Trace) -> bool:
    """NumPy starts OpenBLAS's threads in every program, whether or not it has work for them."""
    return any(frame.function == "blas_thread_server" for frame in trace.frames)


def _yields_its_core(trace: Trace) -> bool:
    """LLVM's and Intel's OpenMP do so too seldom for a sample to fall in the call."""
    is_llvm = _YIELDING_RUNTIME.search(trace.frames[-1].file)
    return trace.state in (MPI, THREAD) and bool(trace.call == "sched_yield" or is_llvm)


def _adoption(mix: Mix, before: Mix) -> Callable[[Trace], Trace]:
    """Lays a call of the C library whose caller is unknown to those who could have made it."""
    callers: dict[str, float] = defaultdict(float)
    for known in (mix, before):
        for trace, share in known.items() if not callers else ():
            if trace.state in (COMPUTE, MPI, GPU, THREAD):
                callers[trace.state] += share
    callers = shares(callers)
    waiter = max((MPI, GPU, THREAD), key=lambda state: callers.get(state, 0))
    owners = {
        POLLING: waiter if callers.get(waiter, 0) >= 0.1 else COMPUTE,
        COPYING: max((COMPUTE, MPI, GPU), key=lambda state: callers.get(state, 0)),
        IO: MPI if callers.get(MPI, 0) >= 0.8 else IO,
    }

    in_fortran_io = fortran_io(blend((mix, 1), (before, 1)))

    def adopt(trace: Trace) -> Trace:
        if trace in in_fortran_io:
            return trace._replace(state=IO)
        is_bare = trace.state != IO or trace.frames[-2:-1] == (OMITTED,)
        return trace._replace(state=owners[trace.state]) if trace.state in owners and is_bare else trace

    return adopt
