"""Follows a job's processes from scan to scan."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from omnistat_lite.journal.profile import GPU, MPI
from omnistat_lite.libraries import GPU_LIBRARY, MPI_LIBRARY
from omnistat_lite.life.heartbeats import Heartbeats
from omnistat_lite.life.scan import Scan, Stretch
from omnistat_lite.process import uptime
from omnistat_lite.profiling.threads import read_threads

_WORK_CORES = 0.05  # from which the job is plainly at work
_LIBRARY = re.compile(rb"/(lib[^/\n]+)\n")
_SPINNING_LIBRARIES = {MPI: MPI_LIBRARY, GPU: GPU_LIBRARY}


class Watch:
    """The last scan of a job's processes, and the heartbeats that were there while it worked."""

    def __init__(self, pids: Iterable[int]) -> None:
        self.last = _scan(pids, None)
        self._heartbeats = Heartbeats({}, self.last.time)
        self._libraries: dict[int, tuple[set[str], float]] = {}  # by pid, with the time to read them again

    def scan(self, pids: Iterable[int], verdicts: Mapping[int, bool], output: str = "") -> Stretch:
        """What these processes have done since the last scan. `Stretch` explains the arguments."""
        before, self.last = self.last, _scan(pids, self.last)
        self._libraries = {pid: each for pid, each in self._libraries.items() if pid in self.last.processes}
        stretch = Stretch(before, self.last, self._heartbeats, self._spins_in, verdicts, output)
        if stretch.work_seconds >= _WORK_CORES * stretch.seconds:
            self._heartbeats = Heartbeats(before.counts, before.time)  # the work may have ceased since
        return stretch

    def _spins_in(self, pid: int) -> set[str]:
        """The kinds of spinning library that a process has loaded.

        They are read ever more seldom, since a program loads most of them early.
        """
        kinds, again_at = self._libraries.get(pid, (set(), 0))
        if (now := uptime()) >= again_at:
            with contextlib.suppress(OSError):
                names = set(map(os.fsdecode, _LIBRARY.findall(Path(f"/proc/{pid}/maps").read_bytes())))
                kinds = {kind for kind, name in _SPINNING_LIBRARIES.items() if any(map(name.match, names))}
            began = min((thread.began for thread in self.last.processes[pid].each.values()), default=now)
            self._libraries[pid] = kinds, now + (now - began)
        return kinds


def _scan(pids: Iterable[int], before: Scan | None) -> Scan:
    now, processes = uptime(), {}
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            processes[pid] = read_threads(pid, before.processes.get(pid) if before else None)
    return Scan(now, processes, before)
