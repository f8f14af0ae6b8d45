"""Writes a request in the flags that the job itself used. sbatch refuses many of them beside one another."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from omnistat_lite.rms.request import Request

# Each has a variable, such as SLURM_MEM_PER_CPU, if the job was given it.
_FLAGS = (
    *("mem-per-cpu", "mem-per-gpu", "gpus", "gpus-per-node", "gpus-per-task", "cpus-per-gpu"),
    *("ntasks", "ntasks-per-node", "ntasks-per-gpu"),
)
_GPU_FLAGS = ("gpus-per-task", "gpus-per-node", "gpus", "gres")
_PLAIN = re.compile(r"[\w.:,/=+-]*")


def flags_used(environ: Mapping[str, str], details: str, suffix: str) -> dict[str, str]:
    """The flags of one component, with their values. `details` is what scontrol says of it."""
    variables = {flag: f"SLURM_{flag.upper().replace('-', '_')}{suffix}" for flag in _FLAGS}
    used = {flag: environ[name] for flag, name in variables.items() if name in environ}
    gres = re.search(r"(?m)^ *TresPerNode=(\S+)", details)
    if gres and "gpu" in gres[1] and "gpus-per-node" not in used:
        used["gres"] = re.sub(r"\bgres[:/]", "", gres[1]).replace("=", ":")
    if re.search(r"(?m)^ *OverSubscribe=NO ", details):
        used["exclusive"] = ""
    return used


def flags(request: Request) -> list[str]:
    """An amount that is counted by the core, the GPU or the task is restated, so that it stays the same."""
    used, changed, tasks = _used(request), request.changed, _tasks(request)
    lines = request.fill_in({"nodes": "--nodes={}"})
    moves_tasks = tasks != request.tasks
    if request.gpus and ("gpus" in changed or ("nodes" in changed and "gpus" in used) or moves_tasks):
        lines += _gpu_flags(request, tasks)
    lines += _memory_flags(request, tasks)
    lines += _task_flags(request, tasks)
    if (
        "cores" in changed or moves_tasks or ("gpus" in changed and "cpus-per-gpu" in used)
    ) and request.cores:
        lines.append(_core_flag(request, tasks))
    return lines + request.fill_in({"minutes": f"--time={request.clock}"})


def core_flags(request: Request) -> list[str]:
    tasks = _tasks(request)
    if request.tasks == 1 and "cpus-per-gpu" not in request.flags_used:
        return [_core_flag(request, tasks), "for one task a node"]
    return [*_task_flags(request, tasks), _core_flag(request, tasks)]


def _used(request: Request) -> dict[str, str]:
    """The job's folder may be a stranger's, and these values are pasted into a script."""
    return {flag: value for flag, value in request.flags_used.items() if _PLAIN.fullmatch(value)}


def _tasks(request: Request) -> int:
    """The tasks on each node. None may be left without a core, or without the GPUs that it asks for."""
    used, tasks = _used(request), min(request.tasks, math.ceil(request.cores) or request.tasks)
    if "gpus" in request.changed and used.get("ntasks-per-gpu", "").isdecimal():
        return request.gpus * int(used["ntasks-per-gpu"])
    if "gpus-per-task" in used and request.gpus:
        return max(count for count in range(1, min(tasks, request.gpus) + 1) if not request.gpus % count)
    return tasks


def _task_flags(request: Request, tasks: int) -> list[str]:
    used, changed = _used(request), request.changed
    is_unknown = "cores" in changed and not used
    lines = []
    if "ntasks" in used and (tasks != request.tasks or "nodes" in changed):
        lines.append(f"--ntasks={tasks * request.nodes}")
    if is_unknown or (tasks != request.tasks and "ntasks-per-node" in used):
        lines.append(f"--ntasks-per-node={tasks}")
    elif request.nodes > 1 and "nodes" not in changed and changed & {"cores", "gpus"} and "ntasks" in used:
        lines.append(f"--nodes={request.nodes}")  # or smaller tasks would be packed onto fewer
    return lines


def _core_flag(request: Request, tasks: int) -> str:
    if "cpus-per-gpu" in request.flags_used and request.gpus:
        return f"--cpus-per-gpu={math.ceil(request.cores / request.gpus)}"
    return f"--cpus-per-task={math.ceil(request.cores / tasks)}"


def _gpu_flags(request: Request, tasks: int) -> list[str]:
    used, gpus = _used(request), request.gpus
    counts = {"gpus-per-task": max(gpus // tasks, 1), "gpus": gpus * request.nodes}
    if request.nodes > 1 and used.keys() & set(_GPU_FLAGS) == {
        "gpus"
    }:  # a total alone may be spread unevenly
        used["gpus-per-node"] = used["gpus"]
    lines = []
    for flag in [each for each in _GPU_FLAGS if each in used] or ["gpus-per-node"]:
        value, count = used.get(flag, ""), counts.get(flag, gpus)
        if flag == "gres":  # it may name other resources too, and the GPUs' model
            value = re.sub(r"\b(gpu(?::(?!\d+(?:,|$))[^:,]+)?)(?::\d+)?", rf"\g<1>:{count}", value)
        else:
            value = f"{value.rstrip('0123456789')}{count}"
        lines.append(f"--{flag}={value}")
    return lines


def _memory_flags(request: Request, tasks: int) -> list[str]:
    used, changed, mebibytes = request.flags_used, request.changed, 1024 * request.memory
    if "mem-per-gpu" in used and request.gpus:
        flag, parts, follows = "mem-per-gpu", request.gpus, {"gpus"}
    elif "mem-per-cpu" in used and request.cores:
        sharers = request.gpus if "cpus-per-gpu" in used and request.gpus else tasks
        flag, parts, follows = "mem-per-cpu", sharers * math.ceil(request.cores / sharers), {"cores"}
    else:  # a site's default may follow the cores
        flag, parts, follows = "mem", 1, {"cores"}
    if not mebibytes or not changed & {"memory", *follows}:
        return []
    each = math.ceil(mebibytes / parts)
    return [f"--{flag}={each}M" if each % 1024 else f"--{flag}={each // 1024}G"]
