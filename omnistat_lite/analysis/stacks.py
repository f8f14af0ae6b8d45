"""Shapes a stack for reading. Python's frames and compiled ones are alike, and either may have a line."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from omnistat_lite.demangling import demangled, short_name
from omnistat_lite.journal.profile import CORE, MPI, OTHER, PYTHON, Frame, Stack

_WRAPPERS = ("_wrap", "_call")  # such as a module's _call_impl, whose name says nothing


class Place(NamedTuple):
    """A frame at which the main processes, or else their workers, spent time."""

    frame: Frame
    worker: bool = False

    def __str__(self) -> str:
        return frame_text(self.frame)


@functools.lru_cache(4096)
def own_frame(stack: Stack) -> Frame:
    """Returns the innermost line of the user's own code, or where there is none, the innermost frame."""
    return next((frame for frame in reversed(stack.frames) if frame.is_own), stack.frames[-1])


@functools.lru_cache(4096)
def library_call(stack: Stack) -> Frame | None:
    """Returns the function that the user's own code had called, if it was in a call."""
    own = [place for place, frame in enumerate(stack.frames) if frame.is_own]
    called = stack.frames[own[-1] + 1 :] if own else ()
    for frame in called:
        if frame.function and frame.file and not frame.function.rpartition(".")[2].startswith(_WRAPPERS):
            return frame
    return called[-1] if called else None


def hot_spot(stack: Stack) -> tuple[Frame, Frame | None]:
    """Returns what a stack's time is put down to, and what that had called. Waits of a kind count as one."""
    if stack.state == MPI:
        return Frame("MPI"), None
    if stack.state == CORE:
        return Frame("waiting for a core"), None
    return own_frame(stack), library_call(stack)


def whereabouts(stack: Stack) -> str:
    """Says where a thread is, in words that are the same for all that wait alike."""
    frame = own_frame(stack)
    if stack.state == MPI:
        return "MPI"
    if frame.line or stack.source == PYTHON:
        return frame_text(frame)
    if frame.function and frame != OTHER:
        return f"{short_name(frame.function)}()"
    return "the queue for a core" if stack.state == CORE else frame_text(frame)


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
