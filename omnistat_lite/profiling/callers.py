"""Tells from a compiled stack what its thread was doing, and shapes it for storing."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from omnistat_lite.journal.profile import COMPUTE, IO, MPI, OMITTED, THREAD, Frame
from omnistat_lite.libraries import MPI_LIBRARY, SYSTEM_LIBRARY, THREAD_LIBRARY, is_runtime, mpi_call
from omnistat_lite.profiling.naming import Site
from omnistat_lite.profiling.states import POLLING, running_state

MAX_DEPTH = 48
_LOCK = re.compile(r"pthread_(barrier_wait|spin_lock|mutex_lock|rwlock_\w+lock)|lll_lock_wait")


class Trace(NamedTuple):
    """One stack of compiled code."""

    frames: tuple[Frame, ...]  # outermost first
    state: str  # POLLING or COPYING where it is in the C library, and its caller is not known
    call: str = ""  # the C library's function in which it is
    in_team: bool = False  # it is inside OpenMP
    has_caller: bool = False  # of its MPI call, which the library's own threads have not


def trace_of(sites: Sequence[Site], is_whole: bool, in_mpi_program: bool) -> Trace:
    """`sites` has the innermost first."""
    symbols = [site.symbol for site in sites]
    system = list(itertools.takewhile(_is_system, symbols))
    call = system[0].function if system else ""
    in_team = any(THREAD_LIBRARY.match(os.path.basename(each.file)) for each in symbols)
    for place, symbol in reversed(list(enumerate(symbols))):
        if (name := mpi_call(*symbol[:2])) or MPI_LIBRARY.match(os.path.basename(symbol.file)):
            name = name or next(filter(None, (mpi_call(*each[:2]) for each in symbols[place::-1])), "")
            callers = sites[place + 1 :]
            frames = (*_frames(callers, is_whole), Frame(name, symbol.file))
            has_caller = any(not is_runtime(site.symbol.file) for site in callers)
            return Trace(frames, IO if name.startswith("MPI_File_") else MPI, call, in_team, has_caller)
    frames = _frames(sites, is_whole) or (symbols[0],)
    return Trace(frames, _state(system, symbols[len(system) :], in_mpi_program), call, in_team)


def _is_system(symbol: Frame) -> bool:
    return bool(SYSTEM_LIBRARY.match(os.path.basename(symbol.file)))


def _state(system: Sequence[Frame], callers: Sequence[Frame], in_mpi_program: bool) -> str:
    """A call of the C library is made on behalf of its caller, unless it is for a file or a lock."""
    called = [running_state(each, in_mpi_program) for each in system]
    state = running_state(callers[0], in_mpi_program) if callers else called[0]
    if state == THREAD:  # a parallel region whose last act is a call has left no frame of its own
        waits = not called or POLLING in called
        return THREAD if waits and not callers[0].function.startswith("omp_get") else COMPUTE
    if state == COMPUTE and any(_LOCK.match(each.function) for each in system):
        return THREAD
    return IO if state == COMPUTE and IO in called else state


def _frames(sites: Sequence[Site], is_whole: bool) -> tuple[Frame, ...]:
    outermost_first = list(reversed(sites))
    if is_whole:  # every thread begins alike
        start = max((i for i, site in enumerate(outermost_first[:2]) if _is_system(site.symbol)), default=0)
        outermost_first = list(
            itertools.dropwhile(lambda site: _is_system(site.symbol), outermost_first[start:])
        )
    each = (frame for site in outermost_first for frame in site.lines or (site.symbol,))
    return shortened([*([] if is_whole else [OMITTED]), *(frame for frame, _ in itertools.groupby(each))])


def shortened(frames: list[Frame]) -> tuple[Frame, ...]:
    """Leaves out the middle of a very deep stack."""
    if len(frames) > MAX_DEPTH:
        frames[MAX_DEPTH // 2 : 1 - MAX_DEPTH // 2] = [OMITTED]
    return tuple(frames)
