"""The memory of a set of processes, with the pages that they share counted once."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from omnistat_lite.files import number_after
from omnistat_lite.process import read_small
from omnistat_lite.sources.usage.table import Process
from omnistat_lite.sources.usage.walk_rest import WalkRest

# The kernel tells what is shared only by walking a process's page tables, so that has a budget.
_WALK_SECONDS_PER_BYTE = 0.01 / 2**30
_BUDGET_SHARE = 0.005
_BUDGET_SECONDS = 0.3
_WORTH_A_WALK_BYTES = 8 << 20
_PATIENCE_SECONDS = 30.0  # for a forked process's first walk
_MUCH_BYTES = 256 << 20


@dataclass
class _Sharing:
    """How much of one process's memory other processes hold too."""

    forked: bool
    repeated_anonymous: int  # bytes of its anonymous memory that others account for
    shared_fraction: float | None = None  # the part of its shared memory that it accounts for
    walked_at: float = 0
    since: float = field(default_factory=time.monotonic)


class MemoryCount:
    """Counts the job's memory, and remembers what its processes share."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._sharing: dict[Process, _Sharing] = {}
        self._budget = _BUDGET_SECONDS
        self._counted_at = time.monotonic()
        self._shared_huge: dict[Process, int] = {}
        self._huge_due_at = 0.0
        self._rest = WalkRest()

    def beyond_resident(self, processes: list[Process]) -> tuple[int, int, int]:
        """The bytes of these processes' huge pages, of what is swapped out, and of their page tables."""
        huge = swapped = page_tables = most_shared = 0
        for process in processes:
            huge, swapped = huge + process.huge, swapped + process.swapped
            page_tables += process.page_tables
        if huge and len(holders := [process for process in processes if process.huge]) > 1:
            if (now := time.monotonic()) >= self._huge_due_at:
                self._shared_huge = {process: self._read_shared_huge(process) for process in holders}
                self._huge_due_at = now + max((time.monotonic() - now) / _BUDGET_SHARE, 1)
            shared = [min(self._shared_huge.get(process, 0), process.huge) for process in holders]
            huge, most_shared = huge - sum(shared), max(shared)
        return huge + most_shared, swapped, page_tables

    def _read_shared_huge(self, process: Process) -> int:
        with contextlib.suppress(OSError):
            table = read_small(self._proc / f"{process.stat.pid}/smaps_rollup")
            return 1024 * (number_after(table, b"Shared_Hugetlb:") or 0)
        return 0

    def is_unsure(self) -> bool:
        """Whether much memory of forked processes is taken to be their parents', without a look."""
        long_ago = time.monotonic() - _PATIENCE_SECONDS
        unwalked = (each for each in self._sharing.values() if not each.walked_at and each.since < long_ago)
        return sum(each.repeated_anonymous for each in unwalked) >= _MUCH_BYTES

    def count(self, processes: list[Process]) -> int:
        if len(processes) == 1:  # the commonest job, with nothing to share
            self._sharing.clear()
            return processes[0].anonymous + processes[0].shared
        self._sharing = {process: self._sharing_of(process) for process in processes}
        expected, began = self._total(processes), time.monotonic()
        if not self._rest.is_over(processes, expected, began):
            return expected
        is_whole, total = self._walk(processes), self._total(processes)
        if is_whole:
            self._rest.begin(processes, total, total - expected, time.monotonic() - began)
        return total

    def _total(self, processes: list[Process]) -> int:
        sharers = sum(process.shared > 0 for process in processes) or 1
        anonymous, shared = 0, 0.0
        for process, sharing in self._sharing.items():
            anonymous += max(process.anonymous - sharing.repeated_anonymous, 0)
            shared += process.shared * (
                1 / sharers if sharing.shared_fraction is None else sharing.shared_fraction
            )
        return max([anonymous, *(process.anonymous for process in processes)]) + max(
            [int(shared), *(process.shared for process in processes)]
        )

    def _sharing_of(self, process: Process) -> _Sharing:
        known = self._sharing.get(process)
        if known and known.forked == process.stat.forked:
            return known
        return _Sharing(process.stat.forked, process.anonymous if process.stat.forked else 0)

    def _walk(self, processes: list[Process]) -> bool:
        """Reads what the processes share, as far as the budget allows. Returns whether all were read."""
        now, is_whole = time.monotonic(), False
        self._budget = min(self._budget + (now - self._counted_at) * _BUDGET_SHARE, _BUDGET_SECONDS)
        self._counted_at = now
        forks = [m for m in processes if m.stat.forked and m.anonymous > _WORTH_A_WALK_BYTES]
        family = {pid for process in forks for pid in (process.stat.pid, process.stat.parent)}
        sharers = [m for m in processes if m.stat.pid in family or m.shared > _WORTH_A_WALK_BYTES]
        if len(sharers) < 2:
            for process in processes:
                if not process.stat.forked:
                    self._sharing[process] = _Sharing(False, 0)
            return False
        size = sum(process.anonymous + process.shared + process.mapped for process in sharers)
        # Between vfork and exec the parent sleeps, and both would show all its pages as their own.
        in_vfork = any(
            f.stat.parent == m.stat.pid and f.anonymous == m.anonymous
            for m in sharers
            if m.stat.state == "D"
            for f in forks
        )
        # One that ends meanwhile still counts, while the others have taken over its share.
        with contextlib.suppress(OSError):
            if not in_vfork and size * _WALK_SECONDS_PER_BYTE < self._budget:
                self._read_all(sharers)
                is_whole = True
            elif not in_vfork and size * _WALK_SECONDS_PER_BYTE >= _BUDGET_SECONDS:
                self._read_in_turn(sharers, now + self._budget)
        self._budget -= time.monotonic() - now
        return is_whole

    def _read_in_turn(self, sharers: list[Process], deadline: float) -> None:
        """Read the processes that are too large to be walked together. The last may overdraw the budget."""
        for process in sorted(sharers, key=lambda each: self._sharing[each].walked_at):
            if time.monotonic() >= deadline:
                break
            self._sharing[process] = self._read_sharing(process) or self._sharing[process]

    def _read_all(self, sharers: list[Process]) -> None:
        # A page that others map or drop during a pass counts twice, so the lesser of two stands.
        passes = [[self._read_sharing(process) for process in sharers] for _ in range(2)]
        for process, *readings in zip(sharers, *passes):
            if found := [each for each in readings if each]:
                fractions = [each.shared_fraction for each in found if each.shared_fraction is not None]
                repeated = max(each.repeated_anonymous for each in found)
                self._sharing[process] = replace(
                    found[0], repeated_anonymous=repeated, shared_fraction=min(fractions, default=None)
                )

    def _read_sharing(self, process: Process) -> _Sharing | None:
        try:
            table = read_small(self._proc / f"{process.stat.pid}/smaps_rollup")
        except PermissionError:  # it has made itself private
            return None
        anonymous, own, shared = (
            number_after(table, key) for key in (b"Anonymous:", b"Pss_Anon:", b"Pss_Shmem:")
        )
        if anonymous is not None and own is not None and shared is not None:  # Linux 5.3 and later
            fraction = min(1024 * shared / process.shared, 1) if process.shared else None
            return _Sharing(process.stat.forked, 1024 * (anonymous - own), fraction, time.monotonic())
        return None
