"""The file on which a thread is blocked, from the system call that it is in."""

from __future__ import annotations

import os
from typing import NamedTuple

from omnistat_lite.process import read_small

READ, WRITE = 0, 1  # as in /proc/PID/io
_AT_FDCWD = 0xFFFFFF9C

# The calls' numbers on x86-64, and on the processors that came later
_X86 = os.uname().machine == "x86_64"
_READS = (0, 17, 19, 295, 327) if _X86 else (63, 65, 67, 69, 286)
_WRITES = (1, 18, 20, 296, 328, 74, 75, 277) if _X86 else (64, 66, 68, 70, 287, 82, 83, 84)  # syncs too
_AT_OFFSET = (17, 295, 327) if _X86 else (67, 69, 286)
_ON_DESCRIPTOR = (5, 72, 73, 77, 285) if _X86 else (80, 25, 32, 46, 47)  # such as fstat and flock
_OPENAT = 257 if _X86 else 56
_IN_FOLDER = (_OPENAT, 262, 332) if _X86 else (_OPENAT, 79, 291)
_ON_PATH = (2, 4, 6) if _X86 else ()
_IS_KNOWN = os.uname().machine in ("x86_64", "aarch64", "riscv64")


class Wait(NamedTuple):
    """A call on a descriptor, or else on a path."""

    descriptor: int | None
    path: str = ""
    direction: int | None = None
    offset: int = 0


def wait_of(pid: int, tid: int) -> Wait | None:
    """Raises OSError if the thread has ended, or if the site hides its calls."""
    task = f"/proc/{pid}/task/{tid}"
    words = (call := read_small(f"{task}/syscall", 256)).split()
    if len(words) < 9 or not _IS_KNOWN:
        return None
    number, arguments = int(words[0]), [int(each, 16) for each in words[1:5]]
    if number in _READS or number in _WRITES or number in _ON_DESCRIPTOR:
        direction = READ if number in _READS else WRITE if number in _WRITES else None
        offset = arguments[3] if number in _AT_OFFSET and arguments[3] < 1 << 62 else 0
        return Wait(arguments[0] & 0xFFFFFFFF, direction=direction, offset=offset)
    if number not in _IN_FOLDER and number not in _ON_PATH:
        return None
    folder, address, flags = arguments[:3] if number in _IN_FOLDER else (_AT_FDCWD, *arguments[:2])
    with open(f"{task}/mem", "rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), 1024, address).partition(b"\0")[0])
    # A wait for a pipe's other end is an ordinary sleep. Memory that has changed since may hold anything.
    state = read_small(f"{task}/stat").rpartition(b")")[2][1:2]
    if state not in b"DI" or read_small(f"{task}/syscall", 256) != call:
        return None
    folder &= 0xFFFFFFFF
    base = os.readlink(f"{task}/cwd" if folder == _AT_FDCWD else f"{task}/fd/{folder}")
    direction = (WRITE if flags & os.O_ACCMODE else READ) if number == _OPENAT else None
    return Wait(None, os.path.normpath(os.path.join(base, name)), direction)
