"""Tells from a compiled stack what its thread was doing, and shapes it for storing."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omnistat_lite.journal.profile import COMPUTE, IO, MPI, OMITTED, THREAD, Frame
from omnistat_lite.libraries import (
    FORTRAN_LIBRARY,
    MPI_LIBRARY,
    SYSTEM_LIBRARY,
    THREAD_LIBRARY,
    handles_files,
    is_runtime,
    mpi_call,
)
from omnistat_lite.profiling.naming import Site
from omnistat_lite.profiling.states import POLLING, running_state

MAX_DEPTH = 48
_TEXT_CALL = re.compile(r"printf|strto")
_TELLING = 0.1  # of one caller's time in gfortran's library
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
            is_io = name.startswith("MPI_File_") or _in_file_call(symbols[place + 1 :])
            return Trace(frames, IO if is_io else MPI, call, in_team, has_caller)
    frames = _frames(sites, is_whole) or (symbols[0],)
    if _in_file_call(symbols):
        return Trace(frames, IO, call, in_team)
    return Trace(frames, _state(system, symbols[len(system) :], in_mpi_program), call, in_team)


def _in_file_call(symbols: Sequence[Frame]) -> bool:
    """Whether a library for files is at work, and has not called back into the program."""
    if any(_TEXT_CALL.search(a.function) and _is_fortrans(b) for a, b in zip(symbols, symbols[1:])):
        return True
    for place, symbol in enumerate(symbols):
        if handles_files(*symbol[:2]):
            caller = next((each for each in symbols[place:] if not handles_files(*each[:2])), symbol)
            is_linked_in = caller.file == symbol.file
            return (
                is_linked_in
                or is_runtime(caller.file)
                or all(each.file != caller.file for each in symbols[:place])
            )
    return False


def _is_fortrans(frame: Frame) -> bool:
    return bool(FORTRAN_LIBRARY.match(os.path.basename(frame.file)))


def fortran_io(mix: Mapping[Trace, float]) -> set[Trace]:
    """Finds the stacks in unnamed code of gfortran's library that belong to a READ or WRITE.

    Its entry points leave no frame, and MATMUL looks the same. So they are told by who called them.
    """
    by_caller: dict[tuple[Frame, ...], list[Trace]] = defaultdict(list)
    for trace in mix:
        place = next((i for i, frame in enumerate(trace.frames) if _is_fortrans(frame)), 0)
        if place and (trace.state == IO or not trace.frames[place].function):
            by_caller[trace.frames[place - 1 : place]].append(trace)
    return {
        trace
        for traces in by_caller.values()
        if sum(mix[each] for each in traces if each.state == IO)
        >= _TELLING * sum(map(mix.__getitem__, traces))
        for trace in traces
    }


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
