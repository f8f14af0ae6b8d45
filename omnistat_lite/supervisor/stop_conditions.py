"""The conditions under which `--stop-on` can work. Each check raises StopRefused."""

from __future__ import annotations

import os

from omnistat_lite.cgroup import MemoryLimit
from omnistat_lite.collector.headroom import LEAST_BYTES, why_lean
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, StopRefused, warn
from omnistat_lite.job.facts import Job
from omnistat_lite.supervisor.limits import require_room
from omnistat_lite.supervisor.shared_recording import SharedRecording

_BYTES_PER_NODE = 256 << 10


def why_not_judged(limit: MemoryLimit | None, nodes: int) -> str | None:
    needed = LEAST_BYTES + nodes * _BYTES_PER_NODE
    if limit and not why_lean(limit) and limit.headroom() < needed:
        return f"less than {needed >> 20} MiB of the memory limit was left"
    return why_lean(limit)


def _refusal(cause: str, fix: str) -> StopRefused:
    return StopRefused(f"--stop-on cannot work here, since {cause}. {fix}, or leave --stop-on out")


def can_arm(settings: Settings) -> bool:
    """Whether --stop-on can be armed, as a command asks before it starts anything."""
    if settings.warn_after_unreadable:
        warn("--stop-on is not armed, since warn_after could not be read. Mend it, or give --warn-after")
        return False
    if not settings.warn_after:
        raise _refusal("--warn-after is never", "Give a time, such as --warn-after 10m")
    if shortage := why_not_judged(MemoryLimit.find(), nodes=1):
        raise _refusal(f"{shortage}, which is too little to judge the job", "Ask for more memory")
    try:
        require_room()
    except OmnistatError as error:
        raise _refusal(str(error), "Raise that limit") from None
    return True


def check_joining(armed: bool, same_wait: bool) -> None:
    """Refuse --stop-on where it does not fit the monitoring that a command joins."""
    if not armed:
        raise _refusal(
            "this command joins monitoring that was begun without it",
            "Give it to the command that began that, or use 'run --name' for a recording of its own",
        )
    if not same_wait:
        raise _refusal(
            "this command joins monitoring that has another --warn-after", "Give both the same time"
        )


def check_recording(job: Job, shared: SharedRecording | None, marked: bool) -> None:
    """Refuse --stop-on where the recording cannot see the whole job.

    It is `marked` if it finds the tasks that a launcher starts.
    """
    if not marked:
        raise _refusal("'start --name' does not see the tasks of a launcher such as srun", "Use 'run --name'")
    if job.shared_by and (not shared or shared.count() < len(job.nodes)):
        raise _refusal(
            "not every node of the step has come to this data folder",
            "Give --data a folder that all the nodes share, or put omnistat-lite before the launcher",
        )
    if len(job.nodes) < _nodes_granted(job):
        raise _refusal(
            "the job's other nodes cannot be reached from here", "Keep omnistat-lite outside the container"
        )
    if shortage := why_not_judged(MemoryLimit.find(), len(job.nodes)):
        raise _refusal(f"{shortage}, which is too little to judge the job", "Ask for more memory")


def _nodes_granted(job: Job) -> int:
    """The job's nodes by the environment, which tells even where the scheduler's commands are missing."""
    in_step = job.cgroup == "step"
    names = {"slurm": "SLURM_STEP_NUM_NODES" if in_step else "SLURM_JOB_NUM_NODES", "flux": "FLUX_JOB_NNODES"}
    count = os.environ.get(names.get(job.scheduler, ""), "")
    return int(count) if count.isdecimal() else 0
