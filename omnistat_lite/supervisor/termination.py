"""Ends a job's work, when its user has asked for that."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Collection

from omnistat_lite.process import Stat, is_alive, read_environ, read_stat
from omnistat_lite.signals import WITNESS_VARIABLE

GRACE_SECONDS = 30.0
_OURS = ("omnistat-run", "omnistat-lite")


class Termination:
    """Ends what the job's callers started after monitoring began: TERM at once, and KILL after a grace."""

    def __init__(self, callers: Collection[int], since: float, end_tasks: Callable[[], None]) -> None:
        """`since` is in seconds after boot. `end_tasks` has the collectors send TERM to the steps' tasks."""
        self._processes = [
            each for each in descendants(callers) if each.started >= since and not _is_ours(each)
        ]
        # srun answers a TERM by killing its tasks at once, so it gets that only after the grace.
        self._steps = [(GRACE_SECONDS, signal.SIGTERM, True), (GRACE_SECONDS + 2, signal.SIGKILL, False)]
        self._began = time.monotonic()
        end_tasks()
        self._send(signal.SIGTERM, [each for each in self._processes if each.name != "srun"])

    def tend(self) -> float:
        """The seconds after which to call it again, which are infinite once nothing is left to end."""
        self._processes = [each for each in self._processes if is_alive(each.pid, each.started)]
        if self._processes:  # one that outlives the TERM may start others
            living = descendants([each.pid for each in self._processes], with_roots=True)
            self._processes = [each for each in living if each.state != "Z" and not _is_ours(each)]
        while self._steps and time.monotonic() >= self._began + self._steps[0][0]:
            _, number, only_srun = self._steps.pop(0)
            self._send(number, [each for each in self._processes if each.name == "srun" or not only_srun])
        return 0.2 if self._steps and self._processes else math.inf

    def _send(self, number: int, processes: list[Stat]) -> None:
        for process in processes:
            with contextlib.suppress(OSError):
                if is_alive(process.pid, process.started):
                    os.kill(process.pid, number)


def descendants(roots: Collection[int], with_roots: bool = False) -> list[Stat]:
    """The processes beneath the roots, without any supervisor and what it has started.

    A caller that adopts orphans has those too.
    """
    children: dict[int, list[Stat]] = {}
    found = []
    for stat in filter(None, (read_stat(int(name)) for name in os.listdir("/proc") if name.isdigit())):
        if with_roots and stat.pid in roots:
            found.append(stat)
        elif stat.name != "omnistat-watch":
            children.setdefault(stat.parent, []).append(stat)
    found += [child for root in roots for child in children.pop(root, ())]
    for process in found:  # it grows as we go
        found += children.pop(process.pid, ())
    return found


def _is_ours(process: Stat) -> bool:
    # `run`'s witness blocks TERM, and would take it for a signal to the whole job.
    return process.name in _OURS or WITNESS_VARIABLE in read_environ(process.pid)
