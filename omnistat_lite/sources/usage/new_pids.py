"""Which processes may have begun on this node, found without listing thousands of them at every scan."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from omnistat_lite.files import KeptFile, number_after
from omnistat_lite.process import read_small, uptime

_RELIST_SECONDS = 60.0  # in case the pids have come round to where they were
_LISTED_PER_PROBE = 10  # what trying one pid costs beside listing one


class NewPids:
    """Finds the pids that are new since the last scan.

    The kernel gives out pids in turn, and names the newest in /proc/loadavg.
    """

    def __init__(self, proc: Path) -> None:
        self._proc = str(proc)
        self._loadavg: KeptFile | None = None
        with contextlib.suppress(OSError):
            if (proc / "loadavg").stat().st_dev == proc.stat().st_dev:  # a container may lay its own over it
                self._loadavg = KeptFile(proc / "loadavg")
        self._newest = (0, 0)  # at the last two calls
        self._listed_at, self._listed = 0.0, 0

    def since_last(self) -> tuple[set[int], bool]:
        """Pids that include all new ones, and whether they are all that the node has."""
        word = self._loadavg.head(128).rpartition(b" ")[2].strip() if self._loadavg else b""
        newest = int(word) if word.isdigit() else 0
        # A pid is given out just before its folder appears, so each is tried at two calls.
        older, self._newest = self._newest[0], (self._newest[1], newest)
        few = older and 0 <= newest - older <= self._listed // _LISTED_PER_PROBE
        if few and uptime() - self._listed_at < _RELIST_SECONDS:
            return set(filter(self._is_process, range(older + 1, newest + 1))), False
        pids = {int(name) for name in os.listdir(self._proc) if name.isdigit()}
        self._listed_at, self._listed = uptime(), len(pids)
        return pids, True

    def _is_process(self, pid: int) -> bool:
        """Whether a pid is a process's. A thread has a folder too, which no listing shows."""
        try:
            return number_after(read_small(f"{self._proc}/{pid}/status"), b"Tgid:") == pid
        except OSError:
            return False
