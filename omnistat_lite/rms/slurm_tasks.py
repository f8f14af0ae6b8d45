"""How a SLURM job shows in /proc."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from omnistat_lite.job.facts import Job
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Stat, read_environ, read_strings

FIRST_SPECIAL_STEP = 0xFFFFFFF0  # batch, extern and interactive
_STEP_HERE = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME")
_TASKS_SECONDS = 3.0  # for the step's other tasks to begin


def gpus_of_step(environ: Mapping[str, str], count: int, proc: Path = Path("/proc")) -> list[str]:
    """The step's `count` GPUs on this node, or as many as are found.

    Under binding a task knows only its own.
    """
    same = {name: environ[name] for name in _STEP_HERE if name in environ}.items()
    gpus, deadline = set(environ["SLURM_STEP_GPUS"].split(",")), time.monotonic() + _TASKS_SECONDS
    while len(gpus) < count and time.monotonic() < deadline:
        time.sleep(0.05)
        for pid in filter(str.isdecimal, os.listdir(proc)):
            if same <= (other := read_environ(int(pid), proc)).items():
                gpus.update(filter(None, other.get("SLURM_STEP_GPUS", "").split(",")))
    return sorted(gpus, key=lambda index: (len(index), index))


class SlurmTasks(Tasks):
    """Tells SLURM's daemons, and a job's tasks and steps, among a node's processes."""

    job: Job

    def job_group(self, own: PurePosixPath) -> PurePosixPath | None:
        step = next((group for group in (own, *own.parents) if group.name.startswith("step_")), None)
        return step and {"step": step, "above-step": step.parent}.get(self.job.cgroup or "")

    def is_daemon(self, stat: Stat, arguments: list[bytes]) -> bool:
        if stat.name == "slurmstepd":
            return True
        # Up to 24.11, this is what keeps the extern step alive.
        return arguments[1:] == [b"100000000"] and self._daemons_title(stat)[1] == "extern"

    def _daemons_title(self, task: Stat) -> tuple[str, str]:
        """The job and step that the title of the task's parent names."""
        title = b"".join(read_strings(task.parent, "cmdline", self.proc)[:1]).decode(errors="replace")
        found = re.match(r"slurmstepd: \[(\d+)\.(\w+)", title)
        return (found[1], found[2]) if found else ("", "")

    def is_unmarked_task(self, stat: Stat) -> bool:
        """Whether the process is a task that wiped its environment, as `env -i` does."""
        if (
            self.job.own_processes_only
            or self.job.cgroup != "above-step"
            or self._daemons_title(stat)[0] != self.job.scheduler_id
        ):
            return False
        if read_environ(stat.pid, self.proc).get("SLURM_CLUSTER_NAME", self.job.cluster) != self.job.cluster:
            return False
        try:  # one machine can stand for several nodes, each under its own host name
            return os.readlink(self.proc / f"{stat.pid}/ns/uts") == os.readlink(self.proc / "self/ns/uts")
        except OSError:
            return False

    def step_of(self, stat: Stat) -> tuple[str, str | None] | None:
        environ = read_environ(stat.pid, self.proc)
        step, name = (
            environ.get("SLURM_STEP_ID") or self._daemons_title(stat)[1],
            environ.get("SLURM_JOB_NAME"),
        )
        if not step.isdecimal() or int(step) >= FIRST_SPECIAL_STEP:
            return None
        return step, name if name != self.job.name else None
