"""What a node's stacks tell of its I/O: how long each rank spent on it, doing what, and at which line."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict

from omnistat_lite.analysis.io_summary import METADATA, OTHER, READING, SYNCING, WRITING, IoTime
from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.readings import Mask
from omnistat_lite.analysis.stacks import called_frames, own_frame
from omnistat_lite.journal.profile import (
    BESIDE,
    COMPUTE,
    CORE,
    IDLE,
    IO,
    NATIVE,
    PYTHON,
    RUNNING,
    UNKNOWN,
    Frame,
    Stack,
)
from omnistat_lite.libraries import FORTRAN_LIBRARY, KERNEL, is_runtime

_KINDS = {
    SYNCING: re.compile(r"(?i)^_*(libc_)?(f|fdata|m)sync|sync_file_range|file_sync"),
    READING: re.compile(r"(?i)read(?!dir|link|y)|scanf|fgets|get(line|delim|_var)|underflow|load|decode"),
    WRITING: re.compile(
        r"(?i)write|printf|fputs|put_var|overflow|flush|save|dump|^to_(csv|parquet|hdf|netcdf)"
    ),
    METADATA: re.compile(r"(?i)open|close|stat(at|x|64)*$|getdents|readdir|scandir|unlink|rename|mkdir"),
}
_SYSTEM_CALL = re.compile(r"(read|write)(64)?$")
_TEXT = re.compile(r"printf|scanf|strto")


@functools.lru_cache(4096)
def io_kind(stack: Stack) -> str:
    """What the innermost telling function of a library does."""
    for frame in reversed(called_frames(stack) or stack.frames[-1:]):
        name = frame.function.replace("thread", "")
        kind = next((kind for kind, names in _KINDS.items() if names.search(name)), None)
        if kind and not frame.is_own and (frame.file != KERNEL or kind in (READING, WRITING)):
            return kind
    return OTHER


def _formats_text(running: NodeStacks) -> Mask:
    """Marks the I/O that turned numbers into text. gfortran does half of that in unnamed code."""
    busy = running.where(lambda stack: not _SYSTEM_CALL.search(stack.frames[-1].function))
    named = busy & running.where(lambda stack: any(_TEXT.search(frame.function) for frame in stack.frames))
    in_fortran = busy & running.where(
        lambda stack: any(FORTRAN_LIBRARY.match(os.path.basename(frame.file)) for frame in stack.frames)
    )
    is_formatted = running.seconds @ (named & in_fortran) >= 0.1 * (running.seconds @ in_fortran)
    return named | in_fortran if is_formatted else named


def io_times(stacks: NodeStacks, seconds: float, is_led: bool) -> dict[tuple[int | None, bool], IoTime]:
    """The time of each rank, and apart from that of its workers if the ranks or GPUs lead the job."""
    counted = stacks.only(
        stacks.where(
            lambda stack: stack.source == NATIVE and stack.account not in (IDLE, "" if is_led else BESIDE)
        )
    )
    times: dict[tuple[int | None, bool], IoTime] = defaultdict(IoTime)
    wholes: dict[tuple[int | None, bool], float] = defaultdict(float)
    threads: dict[tuple[int | None, bool], dict[tuple[int, int], list[float]]] = defaultdict(dict)
    for who, stack, (spent,) in counted.sums(counted.seconds):
        key = who.rank, who.worker and is_led
        time, computes = times[key], stack.state in (COMPUTE, CORE, UNKNOWN)
        # A loader that waits to be asked holds nothing up.
        wholes[key] += spent * (computes or stack.state == IO or not key[1])
        if stack.state == IO:
            (time.running if stack.account == RUNNING else time.blocked)[io_kind(stack)] += spent  # type: ignore[assignment]
        if who.thread:
            own = threads[key].setdefault((who.pid, who.thread), [0, 0])
            own[0] += spent * (stack.state == IO)
            own[1] += spent * computes
    running = counted.only(counted.where(lambda stack: (stack.state, stack.account) == (IO, RUNNING)))
    formatting = running.seconds * _formats_text(running)
    for key, (spent,) in running.sums_by(
        lambda who, _: (who.rank, who.worker and is_led), formatting
    ).items():
        times[key].formatting = spent
    for key, time in times.items():
        # One thread may do the I/O while its team waits, or while another thread goes on computing.
        most_io, most_computing = (max((own[i] for own in threads[key].values()), default=0) for i in (0, 1))
        whole = max(wholes[key], 0 if key[1] else seconds, 1e-9)
        time.share = min(max(time.seconds / whole, most_io / seconds), 1)
        time.exposed = min(time.share, max(1 - most_computing / seconds, 0))
    return times


def io_line(stacks: NodeStacks, kinds: set[str]) -> tuple[float, Frame] | None:
    """The time in these kinds of I/O and the user's line that has most of it, if one has."""
    native, python = stacks.from_source(NATIVE), stacks.from_source(PYTHON)
    in_io = native.only(native.where(lambda stack: stack.state == IO and io_kind(stack) in kinds))
    if not (seconds := float(in_io.seconds.sum())):
        return None
    lines = {
        frame: own
        for frame, (own,) in in_io.sums_by(lambda _, stack: own_frame(stack), in_io.seconds).items()
    }
    if whole := float(python.seconds.sum()):
        # Python's stacks do not tell I/O from computing. A line is known by what it called, or by having
        # more of the time than there is outside I/O.
        counted = float(native.seconds @ native.where(lambda stack: stack.account != IDLE))
        named = python.seconds * python.where(lambda stack: io_kind(stack) in kinds)
        sums = python.sums_by(lambda _, stack: own_frame(stack), python.seconds, named)
        lines = {
            frame: max(counted * own / whole - (counted - seconds), counted * in_calls / whole)
            for frame, (own, in_calls) in sums.items()
        }
    frame = max(lines, key=lines.__getitem__)
    is_users = frame.is_own or (not whole and frame.function and not is_runtime(frame.file))
    return (seconds, frame) if is_users and lines[frame] >= seconds / 2 else None
