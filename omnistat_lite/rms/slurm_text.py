"""Reads what SLURM's commands print and what its variables hold."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping

from omnistat_lite.job.facts import Allocation, Step
from omnistat_lite.rms.base import expand_ids

_GRANT_OR_COMPONENT = re.compile(
    r"^JobId=\d+ HetJobId=\d+ HetJobOffset=(\d+)|^ +Nodes=(\S+) CPU_IDs=([\d,-]*) Mem=(\d+) GRES=(\S*)",
    re.MULTILINE,
)
_UNLIMITED_DAYS = 365  # what the backfill scheduler writes into a job that has no limit, as it starts it


def counts(text: str) -> list[int]:
    """The counts in a list such as `4(x2),1`, which stands for 4, 4, 1."""
    return [
        int(count)
        for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
        for _ in range(int(times or 1))
    ]


def exact_id(environ: Mapping[str, str]) -> str:
    """The id that means this job alone. An array's last task has the one that also stands for the array."""
    if "SLURM_ARRAY_TASK_ID" in environ and "SLURM_ARRAY_JOB_ID" in environ:
        return f"{environ['SLURM_ARRAY_JOB_ID']}_{environ['SLURM_ARRAY_TASK_ID']}"
    return environ["SLURM_JOB_ID"]


def aliases(environ: Mapping[str, str]) -> list[str]:
    job_id = environ["SLURM_JOB_ID"]
    names = [exact_id(environ)]
    for group in range(int(environ.get("SLURM_HET_SIZE", 0))):
        names += [f"{job_id}+{group}", environ.get(f"SLURM_JOB_ID_HET_GROUP_{group}", job_id)]
    return [name for name in names if name != job_id]


def ending(details: str, script_ran: bool) -> str:
    """Why a job got a signal, from `scontrol show job`. While its nodes are cleared, all are COMPLETING."""
    state = re.search(r"(?m)^ *JobState=(\w+) Reason=(\S+)", details)
    status = re.search(r"(?m)^ *Requeue=.* ExitCode=(\d+):(\d+)", details)
    if not state or not status:
        return "unknown"
    if state[1] == "TIMEOUT" or state[2] == "TimeLimit":
        return "time-limit"
    if state[1] == "PREEMPTED" or re.search(r"(?m)^ *Preempt\w+=\S+ PreemptTime=\d", details):
        return "preempted"
    if state[1] == "NODE_FAIL" or state[2] == "NodeDown":
        return "node-failure"
    if state[1] == "RUNNING" and not script_ran:
        return "unknown"
    if state[1] == "RUNNING":  # near the limit, it may be the warning that --signal asks for
        limit, ran = time_limit(details), _duration(r"\bRunTime={} TimeLimit=", details)
        return "unknown" if limit and ran and ran >= 0.9 * limit else "cancelled"
    if script_ran or state[1] == "CANCELLED" or int(status[2]) in (signal.SIGTERM, signal.SIGKILL):
        return "cancelled"
    return "crashed" if int(status[2]) else "failed" if int(status[1]) else "completed"


def restarts(details: str) -> int:
    found = re.search(r"(?m)^ *Requeue=\d+ Restarts=(\d+)", details)
    return int(found[1]) if found else 0


def failed_node(details: str) -> str:
    found = re.search(r"(?m)^ *JobState=.* FailedNode=(\S+)", details)
    return found[1] if found else ""


def time_limit(details: str) -> int | None:
    return _duration(r"\bTimeLimit={} TimeMin=", details)


def _duration(pattern: str, details: str) -> int | None:
    limit = re.search(pattern.format(r"(?:(\d+)-)?(\d+):(\d+):(\d+)"), details)
    if not limit:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in limit.groups())
    if days >= _UNLIMITED_DAYS:
        return None
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def grants(details: str) -> list[tuple[int, str, Allocation]]:
    """Each component and host list in `scontrol --details show job`, with what each of its nodes holds."""
    rows, component = [], 0
    for offset, hostlist, cpus, megabytes, gres in _GRANT_OR_COMPONENT.findall(details):
        if offset:
            component = int(offset)
            continue
        parts = re.findall(r"(?:^|,)(gpu|shard|mps)([^(,]*)\(([^)]*)\)", gres)
        gpus = [str(index) for index in sorted({each for *_, places in parts for each in _indices(places)})]
        share = next((kind + amount for kind, amount, _ in parts if kind != "gpu"), None)
        allocation = Allocation(
            len(expand_ids(cpus)) or None, int(megabytes) << 20 or None, gpus or None, share
        )
        rows.append((component, hostlist, allocation))
    return rows


def _indices(places: str) -> list[int]:
    """The GPUs in `IDX:0,2`, or in `1/4,0/4,1/4`, as later releases tell how much of each a share takes."""
    if found := re.fullmatch(r"IDX:([\d,-]+)", places):
        return expand_ids(found[1])
    return [index for index, taken in enumerate(re.findall(r"(\d+)/\d+", places)) if int(taken)]


def submitted(details: str) -> str | None:
    """The time at which the job was submitted, which a requeue sets anew."""
    found = re.search(r"(?m)^ *SubmitTime=(.+?) EligibleTime=", details)
    return found[1] if found else None


def together(a: Allocation, b: Allocation) -> Allocation:
    return Allocation(
        (a.cores or 0) + (b.cores or 0) or None,
        (a.memory_bytes or 0) + (b.memory_bytes or 0) or None,
        sorted({*(a.gpus or ()), *(b.gpus or ())}, key=int) or None,
        a.gpu_share or b.gpu_share,
    )


def nodes_with_whole_gpus(listing: str) -> set[str]:
    """The nodes in `sinfo` that hand out only whole GPUs.

    Where they are also shared out in parts, a grant does not tell which the job has.
    """
    rows = re.findall(r"^(\S+) (\S+)", listing, re.MULTILINE)
    return {node for node, gres in rows if re.search(r"(^|,)gpu:", gres) and not re.search("shard|mps", gres)}


def own_allocation(environ: Mapping[str, str]) -> Allocation:
    """What the variables say of the node that this process is on."""
    cores = int(environ.get("SLURM_CPUS_ON_NODE", 0))
    megabytes = int(environ.get("SLURM_MEM_PER_NODE", 0)) or cores * int(environ.get("SLURM_MEM_PER_CPU", 0))
    indices = environ.get("SLURM_STEP_GPUS" if "SLURM_STEP_ID" in environ else "SLURM_JOB_GPUS", "")
    share = f"shard:{shards}" if (shards := environ.get("SLURM_SHARDS_ON_NODE")) else None
    return Allocation(cores or None, megabytes << 20 or None, indices.split(",") if indices else None, share)


def accounted_steps(table: str, job_id: str) -> list[tuple[Step, str]]:
    """Each numbered step in what `sacct` prints, with its host list."""
    rows = re.findall(rf"^{re.escape(job_id)}\.(\d+)\|(\d+)\|(\w+)\|([^|]*)\|(.*)$", table, re.MULTILINE)
    return [
        (Step(step, name, 1000 * int(start), 1000 * int(end) if end.isdecimal() else None, []), hostlist)
        for step, start, end, hostlist, name in rows
    ]
