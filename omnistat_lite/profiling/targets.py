"""A job's processes as the profiler knows them, and whose turn it is."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from omnistat_lite import libraries
from omnistat_lite.journal.profile import IDLE, Who
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling.blame import assign_stances
from omnistat_lite.profiling.code_map import CodeFiles, CodeMap
from omnistat_lite.profiling.ledger import Ledger
from omnistat_lite.profiling.threads import cpu_seconds_of
from omnistat_lite.sources.usage.table import Process
from omnistat_lite.sources.usage.tree import TreeUsage

_SETTLED_SECONDS = 0.2  # a younger process has not loaded its libraries
_BRIEF_SECONDS = 3.0
_STIRRING_CORES, _STIRRING_SECONDS = 0.02, 0.05
_CHILD_WAIT = re.compile(rb"^do_wait|sigsuspend")  # not futex_do_wait, which is a wait for a lock


class Target:
    """One process of the job."""

    def __init__(self, process: Process, worker: bool, since: float) -> None:
        self.process, self.worker, self.pid = process, worker, process.stat.pid
        self.ledger = Ledger(self.pid, process.stat.started, since)
        self.since = max(process.stat.started, since)
        self._cpu_before = self.ledger.cpu_seconds
        self.mpi = self.gpu = self.python = False
        self.counts_itself = False  # it uses hardware counters, which we must not take from it
        self.stance, self.judged_at = IDLE, self.since
        self.stances: dict[str, float] = defaultdict(float)  # the seconds of each since its last visit
        self.seen_at: dict[str, float] = {}  # by source, in seconds since boot
        self.cpu_seen: dict[str, float] = {}  # its CPU time then
        self.memo: dict[str, Any] = {}  # what each source remembers of it
        self.code: CodeMap | None = None
        self._mapped_as = ""
        self._asleep: tuple[bytes | None, float, bool] = None, 0, False

    @property
    def who(self) -> Who:
        process = self.process
        return Who(self.pid, process.script or process.stat.name, process.rank, self.worker, self.mpi)

    @property
    def runs_python(self) -> bool:
        """Whether it is a Python program, and not merely linked to Python."""
        return bool(self.process.script) or self.process.stat.name.startswith("python")

    @property
    def busy_cores(self) -> float:
        """On a crowded node, or waiting for storage, a process may work and yet take little CPU time."""
        cores = self.process.recent_cores
        return max(cores, (1 + cores) / 2) if self.process.stat.state in "RD" else cores

    @property
    def cpu_seconds(self) -> float:
        return self.process.stat.cpu_seconds or self._at_rest()[1]  # the first is in hundredths

    def waits_for_child(self) -> bool:
        return self._at_rest()[2]

    def _at_rest(self) -> tuple[bytes | None, float, bool]:
        """Its line in /proc, its exact CPU time and whether it waits for a child. These change together."""
        if self._asleep[0] != self.process.stat_line:
            with contextlib.suppress(OSError):
                waits = bool(_CHILD_WAIT.search(read_small(f"/proc/{self.pid}/wchan")))
                self._asleep = self.process.stat_line, cpu_seconds_of(self.pid), waits
        return self._asleep

    def is_wanted_by(self, source: str, now: float) -> bool:
        """Whether it has time that this source should name."""
        used = self.process.stat.cpu_seconds - self.cpu_seen.get(source, self._cpu_before)
        stirs = used >= max(_STIRRING_SECONDS, _STIRRING_CORES * (now - self.seen_at.get(source, self.since)))
        is_settled = now - self.process.stat.started > _SETTLED_SECONDS
        return is_settled and self.process.stat.state not in "ZTt" and (self.stance != IDLE or stirs)

    def mark_seen(self, source: str) -> float:
        """Returns the seconds since this source last saw it."""
        before, self.seen_at[source] = self.seen_at.get(source, self.since), uptime()
        self.cpu_seen[source] = self.process.stat.cpu_seconds
        return self.seen_at[source] - before

    def read_code(self, files: CodeFiles, even_if_recent: bool = False) -> CodeMap:
        """Reads its map ever more seldom, since a program loads most of its libraries early."""
        code, stat = self.code, self.process.stat
        is_recent = (
            code and uptime() - code.read_at < code.read_at - stat.started and stat.name == self._mapped_as
        )
        if code and is_recent and not even_if_recent:
            return code
        if (code := files.map_of(self.pid)).files or not self.code:
            self.code, self._mapped_as = code, stat.name
            # Only a launcher of torch.distributed sets that variable.
            is_torch_rank = self.process.rank_variable == b"RANK" and code.find(libraries.TORCH_LIBRARY)
            self.mpi |= bool(code.find(libraries.MPI_LIBRARY) or is_torch_rank)
            self.gpu = bool(code.find(libraries.GPU_LIBRARY))
            self.python = bool(code.interpreter)
            self.counts_itself = bool(code.find(libraries.COUNTER_LIBRARY))
        return self.code


class Targets:
    """All the job's processes on this node. Their use of the CPU decides which are sampled."""

    def __init__(self, tree: TreeUsage) -> None:
        self.files = CodeFiles()
        self.ended: list[tuple[Target, float]] = []  # each with the time at which that was noticed
        self._tree = tree
        self._began = uptime()
        self._known: dict[Process, Target] = {}
        self._attributed = 0.0
        self._attributed = self.unattributed_cpu()

    def current(self) -> list[Target]:
        with self._tree.lock:
            alive = {each.stat.pid: each for each in self._tree.job_processes()}
        before, self._known, now = self._known, {}, uptime()
        for process in alive.values():
            worker = process.stat.parent in alive and (process.stat.forked or process.spawned)
            if target := before.pop(process, None):
                self._known[process], target.worker = target, worker
            else:
                self._known[process] = Target(process, worker, self._began)
        if before:
            # The time of the others is counted as that of brief processes.
            known = [each for each in before.values() if each.seen_at or now - each.since > _BRIEF_SECONDS]
            self.ended += [(target, now) for target in known]
            self.attribute(sum(each.process.stat.cpu_seconds for each in known))
            self.files.keep_only(filter(None, (each.code for each in self._known.values())))
        targets = list(self._known.values())
        assign_stances(each for each in targets if each.process.stat.state != "Z")
        for target in targets:
            target.stances[target.stance] += now - target.judged_at
            target.judged_at = now
        return targets

    def next_up(self, source: str, fits: Callable[[Target], bool] = lambda target: True) -> list[Target]:
        """The targets that have time to be named, beginning with those that this source saw longest ago."""
        now = uptime()
        wanted = (each for each in self.current() if each.is_wanted_by(source, now) and fits(each))
        return sorted(wanted, key=lambda each: each.seen_at.get(source, 0))

    def scan(self) -> None:
        """Brings the job's CPU time up to date."""
        self._tree.scan()

    def unattributed_cpu(self) -> float:
        """The job's CPU time beyond what its processes were seen to use."""
        with self._tree.lock:
            seen = {*self._tree.job_processes(), *self._known}
            return (
                (self._tree.cpu_seconds() or 0)
                - sum(each.stat.cpu_seconds for each in seen)
                - self._attributed
            )

    def attribute(self, cpu_seconds: float) -> None:
        self._attributed += cpu_seconds
