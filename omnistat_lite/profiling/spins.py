"""What the watch for life and the profiler tell each other of threads that may only wait in a loop."""

from __future__ import annotations

from typing import TYPE_CHECKING

from omnistat_lite.process import uptime
from omnistat_lite.profiling.joins import Join

if TYPE_CHECKING:
    from omnistat_lite.profiling.spin_looks import Look

_ENOUGH_PROOF = 800  # samples; a loop of nothing but collectives has a few in its own code among so many


class Spins:
    """What is known of the threads that may wait. The watch for life asks, and the profiler answers."""

    def __init__(self) -> None:
        self.suspects: dict[int, int] = {}  # the pid of each busy thread whose program has MPI or a GPU
        self.joins: dict[int, Join] = {}  # by pid
        self.nappers: set[int] = set()  # threads that were last seen to sleep and poll inside MPI
        self._verdicts: dict[int, bool] = {}
        self._valid_until = self._proof = 0.0
        self._worked: set[int] = set()

    def note_work(self, tid: int) -> None:
        """A thread was seen in code of its own. That may have set any of the others going."""
        if tid in self.suspects:
            self._worked.add(tid)
            self._verdicts, self._proof = {}, 0

    def settle(self, look: Look, valid_until: float) -> None:
        """A rank that polls counts as spinning only once enough looks together have found no progress."""
        unbroken = look.pollers and all(look.verdicts.values())
        self._proof = self._proof + look.proof if unbroken else 0
        unproven = look.pollers if self._proof < _ENOUGH_PROOF else ()
        self._verdicts = {tid: spins for tid, spins in look.verdicts.items() if tid not in unproven}
        self._valid_until = valid_until

    def take(self) -> dict[int, bool]:
        """Whether each thread spins, of those for which that is known."""
        worked, self._worked = self._worked, set()
        verdicts = self._verdicts if uptime() < self._valid_until else {}
        return {**verdicts, **dict.fromkeys(worked, False)}
