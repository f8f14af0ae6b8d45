"""Limits on processes and address space, under which we would take what the job needs."""

from __future__ import annotations

import contextlib
import os
import resource

from omnistat_lite.cgroup import groups_around
from omnistat_lite.errors import OmnistatError
from omnistat_lite.process import read_small

LEAST_FREE_TASKS = 128  # we take some 25 processes and threads on the first node
LEAST_ADDRESS_BYTES = 1 << 30  # each thread reserves a stack and a heap
_SERVER_ADDRESS_BYTES = 4 << 30  # Go reserves far more than it uses


def address_limit() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def why_no_server() -> str | None:
    limit = address_limit()
    return f"ulimit -v is only {limit >> 20} MiB" if limit and limit < _SERVER_ADDRESS_BYTES else None


def require_room() -> None:
    """Raises OmnistatError where we should step aside."""
    if (limit := address_limit()) and limit < LEAST_ADDRESS_BYTES:
        raise OmnistatError(f"ulimit -v is only {limit >> 20} MiB, and we need {LEAST_ADDRESS_BYTES >> 20}")
    free = {"ulimit -u": _free_by_ulimit()}
    for group in groups_around("pids"):
        if most := group.number("pids.max"):
            free[f"the cgroup's limit of {most}"] = most - (group.number("pids.current") or 0)
    for name, count in free.items():
        if count < LEAST_FREE_TASKS:
            raise OmnistatError(
                f"{name} leaves room for only {max(count, 0)} more processes and threads, "
                "which we leave to the job"
            )


def _free_by_ulimit() -> int:
    """How many more threads `ulimit -u` allows.

    It counts all of the user's threads on the node, and does not hold for root.
    """
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    everyones = int(read_small("/proc/loadavg").split()[3].partition(b"/")[2])
    if limit == resource.RLIM_INFINITY or os.getuid() == 0 or limit - everyones >= LEAST_FREE_TASKS:
        return LEAST_FREE_TASKS
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            threads = os.stat(f"/proc/{pid}/task")
            limit -= threads.st_nlink - 2 if threads.st_uid == os.getuid() else 0
    return limit
