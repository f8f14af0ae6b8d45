"""The request for the job's next run, as lines for its script, and what that saves."""

from __future__ import annotations

import math
from dataclasses import dataclass

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import counted, number, show

_GIB = 2**30


@dataclass
class NextTime:
    """The lines of a request for the next run, and a sentence on what they save."""

    lines: list[str]
    saving: str


def next_time(summary: Summary) -> NextTime | None:
    """Where two findings ask for the same thing, the worse one counts."""
    requests = (finding.request for finding in reversed(summary.findings) if finding.request)
    wanted = {what: math.ceil(round(amount, 6)) for what, amount in requests}
    if "nodes" in wanted:  # each of the others would then have more to hold
        wanted = {what: n for what, n in wanted.items() if what == "nodes" or n > _granted(summary)[what]}
    elif "gpus" in wanted and wanted.get("minutes", math.inf) < _granted(summary)["minutes"]:
        del wanted["minutes"]  # it may take longer on fewer GPUs
    write = {"slurm": _slurm, "flux": _flux, "pbs": _pbs}.get(summary.job.scheduler)
    lines = write(wanted, summary) if write else []
    return NextTime(lines, _saving(wanted, summary)) if lines else None


def _granted(summary: Summary) -> dict[str, float]:
    nodes = summary.nodes
    return {
        "nodes": len(nodes),
        "gpus": math.ceil(sum(gpu.owner_known for gpu in summary.gpus) / max(len(nodes), 1)),
        "cores": max((node.cpu_cores_allocated or 0 for node in nodes), default=0),
        "memory": max((node.memory_allocated_bytes or 0 for node in nodes), default=0) / _GIB,
        "minutes": (summary.job.time_limit_seconds or 0) / 60,
    }


def clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}:00"


def _slurm(wanted: dict[str, int], summary: Summary) -> list[str]:
    forms = {"nodes": "--nodes={}", "gpus": "--gpus-per-node={}", "memory": "--mem={}G"}
    flags = [form.format(wanted[what]) for what, form in forms.items() if what in wanted]
    if cores := wanted.get("cores"):
        tasks = min(summary.job.tasks_per_node or 1, cores)
        flags += [f"--ntasks-per-node={tasks}", f"--cpus-per-task={math.ceil(cores / tasks)}"]
        if "memory" not in wanted and (memory := _granted(summary)["memory"]):
            size = f"{memory:g}G" if memory.is_integer() else f"{math.ceil(1024 * memory)}M"
            flags.append(f"--mem={size}")  # by default it would change with the cores
    if "minutes" in wanted:
        flags.append(f"--time={clock(wanted['minutes'])}")
    return [f"#SBATCH {flag}" for flag in flags]


def _flux(wanted: dict[str, int], summary: Summary) -> list[str]:
    """Flux does not schedule memory. Its slots are asked for together, here one to a node."""
    flags, whole = [], _granted(summary) | wanted
    if wanted.keys() & {"gpus", "cores"}:
        flags = [f"--nodes={whole['nodes']}", f"--nslots={whole['nodes']}"]
        flags += [f"--{what}-per-slot={whole[what]}" for what in ("cores", "gpus") if whole[what]]
    elif "nodes" in wanted:
        flags = [f"--nodes={wanted['nodes']}"]
    if "minutes" in wanted:
        flags.append(f"--time-limit={wanted['minutes']}m")
    return [f"#flux: {flag}" for flag in flags]


def _pbs(wanted: dict[str, int], summary: Summary) -> list[str]:
    """One `select` replaces the old one whole, so it repeats what is to stay."""
    lines, whole = [], _granted(summary) | wanted
    if wanted.keys() - {"minutes"}:
        forms = {"cores": ":ncpus={}", "gpus": ":ngpus={}", "memory": ":mem={}gb"}
        chunk = "".join(form.format(math.ceil(whole[what])) for what, form in forms.items() if whole[what])
        lines.append(f"#PBS -l select={whole['nodes']}{chunk}")
    if "minutes" in wanted:
        lines.append(f"#PBS -l walltime={clock(wanted['minutes'])}")
    return lines


def _saving(wanted: dict[str, int], summary: Summary) -> str:
    before, hours = _granted(summary), summary.job.run_seconds / 3600
    after = before | wanted
    less = {what: before[what] * before["nodes"] - after[what] * after["nodes"] for what in ("gpus", "cores")}
    saved = [
        f"{number(less[what] * hours)} {unit}"
        for what, unit in (("gpus", "GPU-hours"), ("cores", "core-hours"))
        if less[what] > 0
    ]
    sentences = [f"This saves {' and '.join(saved)}, if the job takes as long."] * bool(saved)
    if (nodes := round(before["nodes"] - after["nodes"])) and not saved:
        sentences.append(f"This frees {counted(nodes, 'node')}.")
    if (memory := before["memory"] - after["memory"]) > 0 and summary.job.scheduler != "flux":
        sentences.append(f"It frees {show(memory * _GIB, 'bytes')} of memory on each node.")
    if (minutes := before["minutes"] - after["minutes"]) > 0:
        sentences.append(f"It asks for {show(60 * minutes, 'seconds')} less, so it can start sooner.")
    if any(after[what] > before[what] for what in wanted):
        waits = (f.wasted_gpu_hours or 0 for f in summary.findings if f.request and f.request[0] == "cores")
        gain = f", which can save up to {number(idle)} GPU-hours" if (idle := max(waits, default=0)) else ""
        sentences.append(f"This asks for more of what the job was short of{gain}.")
    if summary.job.named:
        sentences.append("This fits this task alone. If the job runs others too, see jobs --by name.")
    return " ".join(sentences)
