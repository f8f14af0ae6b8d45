"""Which of a job's processes are sampled, and whose turn it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from omnistat_lite.journal.profile import Who
from omnistat_lite.process import uptime
from omnistat_lite.sources.usage.naming import is_launcher
from omnistat_lite.sources.usage.table import Process
from omnistat_lite.sources.usage.tree import TreeUsage

_WAITING_CORES = 0.1
_SETTLED_SECONDS = 0.2  # a younger process has not loaded its libraries


@dataclass(eq=False)
class Target:
    """One process whose stacks are sampled."""

    process: Process
    worker: bool
    mpi: bool = False
    gpu: bool = False
    python: bool = False
    seen_at: dict[str, float] = field(default_factory=dict)  # by source, in seconds since boot
    memo: dict[str, Any] = field(default_factory=dict)  # what each source remembers of it

    @property
    def pid(self) -> int:
        return self.process.stat.pid

    @property
    def who(self) -> Who:
        process = self.process
        return Who(self.pid, process.script or process.stat.name, process.rank, self.worker, self.mpi)


class Targets:
    """The processes whose stacks are sampled, in the order of their turns."""

    def __init__(self, tree: TreeUsage) -> None:
        self._tree = tree
        self._began = uptime()
        self._known: dict[tuple[Process, str], Target] = {}

    def current(self) -> list[Target]:
        """All but the shells and launchers, which only wait for the others."""
        with self._tree.lock:
            alive = {p.stat.pid: p for p in self._tree.job_processes() if p.stat.state not in "ZTt"}
            everyone = list(self._tree.table.processes.values())
        workers = {each for each in alive.values() if _works_for(each, alive.get(each.stat.parent))}
        parents = {each.stat.parent for each in everyone if each not in workers}
        known, settled = {}, uptime() - _SETTLED_SECONDS
        for pid, process in alive.items():
            waits = process.bystander or (pid in parents and process.recent_cores < _WAITING_CORES)
            if not waits and not is_launcher(process.stat.name) and process.stat.started < settled:
                key = process, process.stat.name  # an exec makes it another program
                known[key] = self._known.get(key) or Target(process, process in workers)
        self._known = known
        return list(known.values())

    def next_up(
        self, source: str, most: int, fits: Callable[[Target], bool] = lambda target: True
    ) -> list[Target]:
        """The targets that this source has not seen for the longest time."""
        return sorted(filter(fits, self.current()), key=lambda each: each.seen_at.get(source, 0))[:most]

    def take_ns(self, target: Target, source: str) -> float:
        """The time since this source last saw it, for which its new samples then stand."""
        now = uptime()
        since = target.seen_at.get(source) or max(target.process.stat.started, self._began)
        target.seen_at[source] = now
        return 1e9 * (now - since)


def _works_for(process: Process, parent: Process | None) -> bool:
    """A fork of the program, or a process of Python's multiprocessing. A shell's fork is neither."""
    if not parent or parent.stat.name.endswith("sh"):
        return False
    return process.stat.forked or process.spawned
