"""What the kernel has counted for each thread of a process."""

from __future__ import annotations

import contextlib
import mmap
import os
import time
from typing import NamedTuple

from omnistat_lite.process import TICKS_PER_SECOND, read_small

_SWITCH_SECONDS = 20e-6  # in the kernel, for a thread that loses its core and gets it back
_MOST_FOR_SWITCHES = 0.15  # of its time, so that they cannot hide real work there


class Times(NamedTuple):
    """One thread's times, as the kernel's scheduler counts them."""

    running: float = 0
    queued: float = 0
    slices: int = 0
    user: float = 0
    system: float = 0
    faults: int = 0

    def since(self, before: Times) -> Times:
        return Times(*(now - then for now, then in zip(self, before)))  # type: ignore[arg-type]

    @property
    def kernel_share(self) -> float:
        return self.system / (self.user + self.system) if self.system else 0

    @property
    def sure_kernel_share(self) -> float:
        """The same, without what chance or the switches between threads may explain."""
        spent = self.user + self.system
        own = self.system - min(self.slices * _SWITCH_SECONDS, _MOST_FOR_SWITCHES * spent)
        return own / spent if self.system >= 0.03 and own > 0 else 0


def times_of(task: str) -> Times:
    """`task` is the thread's folder in /proc."""
    fields = _stat_fields(task)
    user, system = int(fields[11]) / TICKS_PER_SECOND, int(fields[12]) / TICKS_PER_SECOND
    return Times(*scheduled(task), user, system, int(fields[7]) + int(fields[9]))


def scheduled(task: str) -> tuple[float, float, int]:
    """The first three of a thread's times, which are the cheapest to read."""
    try:
        running, queued, slices = map(int, read_small(f"{task}/schedstat").split())
    except FileNotFoundError:  # a kernel without those statistics
        fields = _stat_fields(task)
        return (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND, 0, fields[0] == b"R"
    return running / 1e9, queued / 1e9, slices


def start_of(task: str) -> float:
    """When a thread began, in seconds after boot."""
    return int(_stat_fields(task)[19]) / TICKS_PER_SECOND


def core_of(task: str) -> int:
    """The hardware thread on which a thread last ran."""
    return int(_stat_fields(task)[36])


def cpu_seconds_of(pid: int) -> float:
    """The exact CPU time of all the threads that a process has had. Raises OSError once it is gone."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


class Thread(NamedTuple):
    """One thread's totals since it began."""

    pid: int
    began: float  # seconds after boot
    state: str
    cpu_seconds: float
    slices: int  # it grows whenever the thread wakes
    bytes_in: int
    bytes_out: int
    bytes_stored: int  # to and from storage. Only this has what passes through a mapping or asynchronous I/O


class Threads(NamedTuple):
    """One reading of a process, and of its threads by their ids."""

    cpu_seconds: float
    moved_bytes: int | None  # None: the process has made itself private
    childrens_faults: int  # it grows whenever a child is reaped, however brief
    each: dict[int, Thread]
    parent: int


def read_threads(pid: int, before: Threads | None) -> Threads:
    """Raises OSError if the process has ended. What has not run since `before` is not read again."""
    cpu_seconds = cpu_seconds_of(pid)
    if before and before.cpu_seconds == cpu_seconds:
        return before
    process, threads = f"/proc/{pid}", {}
    moved = _moved_bytes(
        process
    )  # the process's totals come first, so they never hold more than its threads'
    for tid in map(int, os.listdir(f"{process}/task")):
        with contextlib.suppress(OSError, ValueError, IndexError):
            threads[tid] = _read_thread(pid, tid, before.each.get(tid) if before else None)
    fields = _stat_fields(process)
    return Threads(cpu_seconds, sum(moved[:2]) if moved else None, int(fields[8]), threads, int(fields[1]))


def _read_thread(pid: int, tid: int, before: Thread | None) -> Thread:
    task = f"/proc/{pid}/task/{tid}"
    running, _, slices = map(int, read_small(f"{task}/schedstat").split())
    if before and (before.cpu_seconds, before.slices) == (running / 1e9, slices):
        return before
    fields = _stat_fields(task)
    bytes_in, bytes_out, stored = _moved_bytes(task) or (0, 0, 0)
    stored += int(fields[9]) * mmap.PAGESIZE  # on Lustre, only its major faults tell of a mapped file
    began = int(fields[19]) / TICKS_PER_SECOND
    return Thread(pid, began, fields[0].decode(), running / 1e9, slices, bytes_in, bytes_out, stored)


def _moved_bytes(folder: str) -> tuple[int, int, int] | None:
    try:
        words = read_small(f"{folder}/io").split()
    except (PermissionError, FileNotFoundError):
        return None
    return int(words[1]), int(words[3]), int(words[9]) + int(words[11])


def _stat_fields(folder: str) -> list[bytes]:
    return read_small(f"{folder}/stat").rpartition(b")")[2].split(None, 37)
