"""Says what a job's processes cannot tell of its usage, as soon as there is a sign of it."""

from __future__ import annotations

import contextlib

from omnistat_lite import metrics
from omnistat_lite.files import number_after
from omnistat_lite.process import read_small, uptime
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.tree import TreeUsage

_NOTICEABLE_BYTES = 64 << 20
_NOTICEABLE_CPU_SECONDS, _NOTICEABLE_CPU_SHARE = 0.25, 0.05
_PAUSE_SECONDS = 2.0


class Omissions:
    """Looks for signs of memory and CPU time that the process tree cannot show."""

    def __init__(self, context: Context, tree: TreeUsage, counts_cpu: bool, counts_memory: bool) -> None:
        """`counts_cpu` and `counts_memory` say what the processes have to tell, for want of a cgroup."""
        self._context, self._tree = context, tree
        self._counts_cpu, self._counts_memory = counts_cpu, counts_memory
        self._shared_before, self._due_at = self._shared_bytes(), 0.0

    def check(self) -> None:
        tree, note = self._tree, self._context.note
        if tree.accounts.misses_children and self._counts_cpu:
            note(
                "job-cpu",
                "a process does not wait for its children, as when it ignores SIGCHLD. Without a cgroup, "
                "CPU time that they used after the last scan is missing",
            )
        lost = tree.accounts.lost_step_cpu + tree.steps.unseen_cpu
        if self._counts_cpu and lost >= max(
            _NOTICEABLE_CPU_SECONDS, _NOTICEABLE_CPU_SHARE * tree.accounts.job[0]
        ):
            note(
                "step-cpu",
                "steps ended between two scans. Without a cgroup, part of their CPU time is missing",
            )
        if not self._counts_memory or uptime() < self._due_at:
            return
        self._due_at = uptime() + _PAUSE_SECONDS
        if tree.memory.is_unsure():
            note(metrics.UNCOUNTED_MEMORY, "forked processes may hold more of their own than could be seen")
        # Only a job that has written so much, and not to storage, can be the cause.
        _, _, written, _, stored, *_ = tree.accounts.job
        if written - stored >= _NOTICEABLE_BYTES:
            mapped = max((process.shared for process in tree.job_processes()), default=0)
            if self._shared_bytes() - self._shared_before - mapped >= _NOTICEABLE_BYTES:
                note(
                    metrics.UNCOUNTED_MEMORY,
                    "files in /dev/shm or another tmpfs grew. "
                    "Without a cgroup they are left out of the job's memory",
                )

    def _shared_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return 1024 * (number_after(read_small(self._context.proc / "meminfo"), b"Shmem:") or 0)
        return 0
