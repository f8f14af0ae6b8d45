"""The job's usage from its control group, where the scheduler made one. The kernel misses nothing."""

from __future__ import annotations

import functools
import re
from pathlib import PurePosixPath

from omnistat_lite.cgroup import V2, Group, groups_of
from omnistat_lite.files import number_after
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.table import Process
from omnistat_lite.sources.usage.tree import TreeUsage

_V1_DISKS = ("blkio.throttle.io_service_bytes_recursive", rb"(?m)^(\d+:\d+) Read (\d+)\n\1 Write (\d+)")
_V2_DISKS = ("io.stat", rb"(?m)^(\d+:\d+).* rbytes=(\d+) wbytes=(\d+)")


def job_groups(context: Context) -> dict[str, PurePosixPath]:
    """The job's group under each controller that follows it. The collector's own lies beneath."""
    found = {name: context.tasks.job_group(own) for name, own in groups_of(context.proc).items()}
    return {name: path for name, path in found.items() if path}


class CgroupUsage:
    """The job's usage, read from its cgroup.

    Each figure is None where its controller does not follow the job. We run inside the group too.
    """

    method = "cgroup"

    def __init__(self, context: Context, paths: dict[str, PurePosixPath], tree: TreeUsage) -> None:
        self._tree = tree
        groups = {name: Group(context.sys, name, path) for name, path in paths.items()}
        self._cpu, self.memory, self._disks, self._huge = (
            groups.get(name) or groups.get(V2) for name in ("cpuacct", "memory", "blkio", "hugetlb")
        )
        # A volume's bytes show again on its disks, so only real disks count.
        self._is_disk = functools.cache(
            lambda name: (context.sys / f"dev/block/{name.decode()}/device").exists()
        )

    def job_processes(self) -> list[Process]:
        return self._tree.job_processes()

    def cpu_seconds(self) -> float | None:
        if not self._cpu:
            return None
        if self._cpu.is_v2:
            count, unit = number_after(self._cpu.read("cpu.stat"), b"usage_usec "), 1e-6
        else:
            count, unit = self._cpu.number("cpuacct.usage"), 1e-9
        return None if count is None else count * unit - self._tree.accounts.tool_cpu

    def memory_bytes(self) -> tuple[int, int | None] | None:
        if not self.memory or not (counted := self.memory.memory_bytes()):
            return None
        huge, swapped, page_tables = self._tree.memory.beyond_resident(self.job_processes())
        more = max(huge, self._huge.huge_bytes() if self._huge else 0) + swapped
        more += 0 if self.memory.is_v2 else page_tables
        return max(counted[0] - self._tree.our_memory_bytes(), 0) + more, counted[1]

    def mapped_bytes(self) -> int:
        """A file that another job read first is charged to that one, so the processes may show more."""
        return max(self.memory.mapped_bytes if self.memory else 0, self._tree.mapped_bytes())

    def disk_bytes(self) -> tuple[int, int] | None:
        """The bytes that the job has read from disks, and those that it has written."""
        file, pattern = _V2_DISKS if self._disks and self._disks.is_v2 else _V1_DISKS
        if not self._disks or not self._disks.has(file):
            return None
        rows = [row for row in re.findall(pattern, self._disks.read(file)) if self._is_disk(row[0])]
        return sum(int(row[1]) for row in rows), sum(int(row[2]) for row in rows)
