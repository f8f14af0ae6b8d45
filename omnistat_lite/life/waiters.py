"""Finds out whether a job's workers wait for a faint thread or process, whose bytes are then progress."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from omnistat_lite.process import read_small
from omnistat_lite.profiling.joins import Join
from omnistat_lite.profiling.threads import Threads


def channel_of(pid: int, tid: int) -> bytes:
    """The kernel's function in which a thread sleeps."""
    try:
        return read_small(f"/proc/{pid}/task/{tid}/wchan")
    except OSError:
        return b""


def is_awaited(
    pid: int, processes: Mapping[int, Threads], is_worker: Callable[[int], bool], joins: Mapping[int, Join]
) -> bool | None:
    """Whether the nearest worker waits for this process, or for one of its threads. None: it may."""
    threads = processes[pid].each
    if any(map(is_worker, threads)):
        if pid not in threads or not is_worker(pid) or b"futex" not in channel_of(pid, pid):
            return False
        join = joins.get(pid)
        return join.waits if join and join.slices == threads[pid].slices else None
    for _ in processes:
        if (pid := processes[pid].parent) not in processes:
            break
        if workers := list(filter(is_worker, processes[pid].each)):
            return any(channel_of(pid, tid).startswith(b"do_wait") for tid in workers)
    return False
