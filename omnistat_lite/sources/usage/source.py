"""The job's CPU time, memory and I/O on this node, beside what it was granted."""

from __future__ import annotations

from collections import deque

from omnistat_lite import metrics
from omnistat_lite.mounts import is_uncounted
from omnistat_lite.process import uptime
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.mount_table import MountTable
from omnistat_lite.sources.usage.cgroup import CgroupUsage, job_groups
from omnistat_lite.sources.usage.core_wait import CoreWait
from omnistat_lite.sources.usage.omissions import Omissions
from omnistat_lite.sources.usage.table import Role
from omnistat_lite.sources.usage.tree import TreeUsage

_KILLS_SECONDS = 5.0
_WHOLE_READS = 24  # processes a sample, where the cgroup gives the job's CPU time and memory


class JobUsage(Source):
    """The source of the job's CPU time, memory and I/O.

    CPU time and memory each come from the job's cgroup if that counts it, and else from its processes.
    """

    name = "job"
    period = 0.1

    def __init__(self, context: Context) -> None:
        paths = job_groups(context)
        # The cgroup of a named task holds the allocation's other tasks too, and tells only of kills.
        own = {} if context.job and context.job.own_processes_only else paths
        self.tree = tree = TreeUsage(context, dict(own))
        self._cgroup = cgroup = CgroupUsage(context, own, tree)
        self._limited = cgroup.memory if own else CgroupUsage(context, paths, tree).memory
        self._cpu_from = tree if cgroup.cpu_seconds() is None else cgroup
        self._memory_from = tree if cgroup.memory_bytes() is None else cgroup
        if self._cpu_from is self._memory_from is cgroup:
            tree.most = _WHOLE_READS
        self._omissions = Omissions(context, tree, self._cpu_from is tree, self._memory_from is tree)
        self._has_cgroup, self._granted = bool(own), context.allocation
        self.wakers = tree.exits
        tree.scan()  # the first was slow, and what we used during it must not come off the job's time
        self._cpu_before, self._disks_before = self._cpu_from.cpu_seconds() or 0, cgroup.disk_bytes()
        self._cpu, self._peak = 0.0, 0
        self._history: deque[tuple[float, float]] = deque()
        self._kills_before = self._limited.oom_kills() if self._limited else None
        self.oom_kills = None if self._kills_before is None else 0
        self._kills_read_at, self._processes_then = uptime(), 0
        self.series = (
            metrics.JOB_CPU_SECONDS.series(method=self._cpu_from.method),
            metrics.JOB_CPU_CORES.name,
            metrics.JOB_MEMORY.series(method=self._memory_from.method),
            *(
                each.name
                for each in (
                    metrics.JOB_MEMORY_PEAK,
                    metrics.JOB_CACHE,
                    metrics.JOB_MAPPED,
                    metrics.JOB_READ,
                    metrics.JOB_WRITTEN,
                    metrics.JOB_STORAGE_READ,
                    metrics.JOB_STORAGE_WRITTEN,
                    metrics.JOB_READ_OPERATIONS,
                    metrics.JOB_WRITE_OPERATIONS,
                )
            ),
            *(each.name for each in (metrics.JOB_DISK_READ, metrics.JOB_DISK_WRITTEN, metrics.JOB_RUNNABLE)),
            *(each.name for each in (metrics.JOB_CORES_ALLOWED, metrics.JOB_OOM_KILLS)),
            *(each.name for each in (metrics.JOB_CORES_ALLOCATED, metrics.JOB_MEMORY_ALLOCATED)),
        )
        has_mounts = tree.table.io_readable and (context.proc / "self/mountinfo").exists()
        self._context, self._mounts = context, MountTable(context.proc) if has_mounts else None
        self._uncounted: set[str] = set()
        if not tree.table.io_readable:
            context.note("job-io", "this kernel does not count I/O by process")

    def has_processes(self) -> bool:
        self.tree.scan()
        processes = self.tree.table.processes.values()
        return any(each.role in (Role.JOB, Role.RUN) and each.stat.state != "Z" for each in processes)

    def tend(self) -> None:
        if self.tree.tend():
            self._read_kills()  # cgroup v1 forgets a step's kills when its last task has ended
        self.tend_at = self.tree.tend_at()

    def read(self) -> Row:
        tree = self.tree
        with tree.lock:
            tree.scan(ours_too=self._has_cgroup)
            self.tend_at = tree.tend_at()
            runnable = allowed = 0
            for process in tree.job_processes():
                if process.stat.state == "R":
                    runnable, allowed = runnable + 1, allowed | process.affinity
            cpu, memory = self._read_cpu(), self._read_memory()
            self._omissions.check()
            return (
                *cpu,
                *memory,
                # A cgroup counts only block devices, and so misses Lustre.
                *(tree.accounts.job[1:3] if tree.table.io_readable else (None, None)),
                *(tree.accounts.job[3:5] if self._counts_storage() else (None, None)),
                *(tree.accounts.job[5:] if tree.table.io_readable else (None, None)),
                *self._read_disks(),
                runnable,
                bin(allowed).count("1"),
                self._read_kills(),
                self._granted.cores or None,
                self._granted.memory_bytes or None,
            )

    def _counts_storage(self) -> bool:
        """Whether the kernel's count has been whole so far. A file system may be mounted at its first use."""
        if self._mounts and self._mounts.refresh():
            for kind in {
                each.kind for each in self._mounts.mounts if is_uncounted(each.kind)
            } - self._uncounted:
                self._uncounted.add(kind)
                self._context.event(
                    metrics.STORAGE_UNCOUNTED.series(type=kind), self._context.clock.now_ms(), 1
                )
        return bool(self._mounts) and not self._uncounted

    def _read_cpu(self) -> Row:
        if (seconds := self._cpu_from.cpu_seconds()) is None:
            return None, None
        self._cpu = max(self._cpu, seconds - self._cpu_before)
        now, history = uptime(), self._history
        history.append((now, self._cpu))
        while len(history) > 1 and now - history[1][0] >= metrics.CORES_RATE_SECONDS:
            history.popleft()
        then, before = history[0]
        cores = (
            round((self._cpu - before) / (now - then), 3)
            if now - then >= metrics.CORES_RATE_SECONDS
            else None
        )
        return round(self._cpu, 3), cores

    def _read_memory(self) -> Row:
        if not (counted := self._memory_from.memory_bytes()):
            return None, None, None, None
        self._peak = max(self._peak, counted[0], self.tree.peak_bytes)
        return counted[0], self._peak, counted[1], self._memory_from.mapped_bytes()

    def _read_disks(self) -> Row:
        if self._disks_before and (disks := self._cgroup.disk_bytes()):
            return disks[0] - self._disks_before[0], disks[1] - self._disks_before[1]
        return None, None

    def _read_kills(self) -> int | None:
        # Cgroup v1 has a file for every task, so it is read now and then, or as processes come and go.
        group, processes = self._limited, len(self.tree.table.processes)
        stale = processes != self._processes_then or uptime() - self._kills_read_at >= _KILLS_SECONDS
        if group and self._kills_before is not None and (group.is_v2 or stale):
            self.oom_kills = max((group.oom_kills() or 0) - self._kills_before, self.oom_kills or 0)
            self._kills_read_at, self._processes_then = uptime(), processes
        return self.oom_kills


class Processes(Source):
    """The job's heaviest processes, its steps, and what we use ourselves."""

    name = "processes"
    period = 10.0
    at_phases = True  # so that a report on one phase knows which processes worked in it

    def __init__(self, tree: TreeUsage) -> None:
        self._tree = tree

    def read(self) -> Row:
        tree = self._tree
        with tree.lock:
            tree.scan()
            ours = {
                metrics.TOOL_CPU_SECONDS.name: round(tree.accounts.tool_cpu, 3),
                metrics.TOOL_MEMORY.name: tree.our_memory_bytes(),
            }
            return self.row_of({**ours, **tree.top.read(), **tree.steps.read()})


def discover(context: Context) -> list[Source]:
    if not context.job:
        return []
    usage = JobUsage(context)
    waits = [CoreWait(context, usage.tree)] if (context.proc / "self/schedstat").exists() else []
    return [usage, Processes(usage.tree), *waits]
