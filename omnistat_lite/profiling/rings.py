"""Keeps our buffers of samples within the locked memory that the job's own `perf` can spare.

Linux gives each user one allowance for such buffers, and `perf record` asks for all of it. What we hold is
then charged to its `ulimit -l`. So all of a user's collectors on a node together stay below that limit.
"""

from __future__ import annotations

import contextlib
import os
import resource
import socket
import sys
from collections.abc import Iterable

from omnistat_lite.profiling import perf

_SHARE_OF_LIMIT = 0.75
_MOST_PARTS = 64


def most_rings(pids: Iterable[int] = ()) -> int:
    """How many rings the lowest limit among these processes and ours has room for."""
    limits = [sys.maxsize]
    for pid in (0, *pids):
        with contextlib.suppress(OSError):
            limits.append(resource.prlimit(pid, resource.RLIMIT_MEMLOCK)[0])
    lowest = min(each for each in limits if each != resource.RLIM_INFINITY)
    return int(_SHARE_OF_LIMIT * lowest) // perf.RING_BYTES


class Lease:
    """The right to map up to `wanted` rings until it is closed. `rings` is how many were free.

    The room is divided into parts, and a collector holds a part by binding its name, which a kill frees too.
    """

    def __init__(self, wanted: int, pids: Iterable[int]) -> None:
        room = most_rings(pids)
        self._names = contextlib.ExitStack()
        self.rings = wanted if room > 1 << 20 else 0
        parts = min(room, _MOST_PARTS)
        for part in range(parts):
            if self.rings >= wanted:
                break
            if self._take(part):
                self.rings = min(self.rings + room // parts, wanted)

    def _take(self, part: int) -> bool:
        name = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            name.bind(f"\0omnistat-lite-rings/{os.geteuid()}/{part}")
        except OSError:
            name.close()
            return False
        self._names.enter_context(name)
        return True

    def close(self) -> None:
        self._names.close()
