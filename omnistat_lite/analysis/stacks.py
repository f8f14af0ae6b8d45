"""Shapes a stack for reading. Python's frames and compiled ones are alike, and either may have a line."""

from __future__ import annotations

import functools
import itertools
import os
from typing import NamedTuple

from omnistat_lite.demangling import demangled, short_name
from omnistat_lite.journal.profile import CORE, IO, MPI, NATIVE, NOWHERE, PYTHON, SLEEP, THREAD, Frame, Stack
from omnistat_lite.libraries import TORCH_DISTRIBUTED, is_runtime, mpi_call

_WRAPPERS = (
    "_wrap",
    "_call",
    "wrapper",
    "wrapped",
    "decorate",
)  # such as a module's _call_impl, whose name says nothing
_COLLECTIVES = "/torch/distributed/distributed_c10d.py"


class Place(NamedTuple):
    """A frame at which the main processes, or else their workers, spent time."""

    frame: Frame
    worker: bool = False

    def __str__(self) -> str:
        return frame_text(self.frame)


def _own_place(stack: Stack) -> int | None:
    """Finds the innermost line of the user's own code. Compiled code without lines gives a function."""
    innermost_first = list(enumerate(stack.frames))[::-1]
    programs = [
        (place, frame) for place, frame in innermost_first if frame.file and not is_runtime(frame.file)
    ]
    choices = (
        (place for place, frame in innermost_first if frame.is_own),
        (
            place
            for place, frame in programs
            if stack.source == NATIVE and frame.function and not _mpi_name(frame)
        ),
        (place for place, frame in programs if stack.source == NATIVE and not frame.function),
    )
    return next(itertools.chain(*choices), None)


@functools.lru_cache(4096)
def own_frame(stack: Stack) -> Frame:
    """Returns the user's own frame, or where there is none, the innermost one."""
    place = _own_place(stack)
    return stack.frames[-1 if place is None else place]


def called_frames(stack: Stack) -> tuple[Frame, ...]:
    """Returns the frames inside the user's own."""
    place = _own_place(stack)
    return () if place is None else stack.frames[place + 1 :]


def says_something(frame: Frame) -> bool:
    return bool(frame.function and frame.file) and not frame.function.rpartition(".")[2].startswith(_WRAPPERS)


@functools.lru_cache(4096)
def library_call(stack: Stack) -> Frame | None:
    """Returns the function that the user's own code had called, if it was in a call."""
    called = called_frames(stack)
    return next(filter(says_something, called), called[-1] if called else None)


def _mpi_name(frame: Frame) -> str | None:
    if frame.file.endswith(_COLLECTIVES) and not frame.function.startswith("_"):
        return frame.function
    return frame.function if frame.function == TORCH_DISTRIBUTED else mpi_call(frame.function, frame.file)


@functools.lru_cache(4096)
def mpi_site(stack: Stack) -> tuple[str, Frame | None] | None:
    """Returns the call of MPI or torch.distributed that a stack is in, and the frame that made it."""
    for place, frame in enumerate(stack.frames if stack.state == MPI or stack.source == PYTHON else ()):
        if (stack.state == MPI or not frame.is_own) and (name := _mpi_name(frame)):
            callers = stack._replace(frames=stack.frames[:place])
            return name, None if _own_place(callers) is None else own_frame(callers)
    return None


def hot_spot(stack: Stack) -> tuple[Frame, Frame | None]:
    """Returns what a stack's time is put down to, and what that had called. Waits of a kind count as one."""
    if stack.state == MPI:
        name, caller = mpi_site(stack) or ("MPI", None)
        return (caller, Frame(name)) if caller and caller.line else (Frame(name), None)
    if stack.state == THREAD:
        return Frame("waiting for other threads"), None
    if stack.state == CORE and stack.frames == (NOWHERE,):
        return Frame("waiting for a core"), None
    site = mpi_site(stack)
    return own_frame(stack), Frame(site[0]) if site else library_call(stack)


def whereabouts(stack: Stack) -> str:
    """Says where a thread is, in words that are the same for all that wait alike."""
    frame, call = own_frame(stack), library_call(stack)
    if site := mpi_site(stack):
        return frame_text(site[1]._replace(function=site[0])) if site[1] and site[1].line else site[0]
    if stack.state == MPI:
        return "MPI"
    if stack.source == NATIVE and stack.state in (IO, SLEEP, THREAD) and call and call.function:
        frame = frame._replace(function=call.function)
    if frame.line or stack.source == PYTHON:
        return frame_text(frame)
    if frame.function and frame.file:
        return f"{short_name(frame.function)}()"
    return "the queue for a core" if stack.state == CORE and frame == NOWHERE else frame_text(frame)


def frame_text(frame: Frame) -> str:
    """Names a frame briefly, as in "Grid::solve (grid.cpp:40)"."""
    name, where = short_name(frame.function), _with_line(os.path.basename(frame.file), frame.line)
    return f"{name} ({where})" if name and where else name or where or "unnamed code"


def full_frame_text(frame: Frame) -> str:
    """Names a frame with its function's parameters and its file's whole path."""
    name, where = demangled(frame.function) or "?", _with_line(frame.file, frame.line)
    return f"{name} ({where})" if where else name


def _with_line(file: str, line: int) -> str:
    return f"{file}:{line}" if line else file
