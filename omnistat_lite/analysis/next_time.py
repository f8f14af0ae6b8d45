"""The request for the job's next run, as lines for its script, and what that saves."""

from __future__ import annotations

import math
from dataclasses import dataclass

from omnistat_lite import rms
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import counted, number, show
from omnistat_lite.rms.request import Request

_GIB = 2**30


@dataclass
class NextTime:
    """The lines of a request for the next run, and a sentence on what they save."""

    lines: list[str]
    saving: str


def granted(summary: Summary) -> Request:
    """The allocation that the job had, which advice then changes."""
    nodes = summary.nodes
    return Request(
        nodes=len(nodes),
        gpus=math.ceil(sum(gpu.owner_known for gpu in summary.gpus) / max(len(nodes), 1)),
        cores=max((node.cpu_cores_allocated or 0 for node in nodes), default=0),
        memory=max((node.memory_allocated_bytes or 0 for node in nodes), default=0) / _GIB,
        tasks=summary.job.tasks_per_node or 1,
        minutes=(summary.job.time_limit_seconds or 0) / 60,
    )


def next_time(summary: Summary) -> NextTime | None:
    """The one request that meets all the findings. Where two ask for the same thing, the worse one counts."""
    scheduler, before = rms.recorded_as(summary.job.scheduler), granted(summary)
    wanted = dict(finding.request for finding in reversed(summary.findings) if finding.request)
    if not scheduler.grants_memory:
        wanted.pop("memory", None)
    asked = before.changing(wanted)
    more = {what for what in wanted if getattr(asked, what) > getattr(before, what)}
    if "nodes" in wanted:  # each of the others would then have more to hold
        wanted = {what: amount for what, amount in wanted.items() if what == "nodes" or what in more}
    elif "gpus" in wanted and asked.minutes < before.minutes:
        del wanted["minutes"]  # it may take longer on fewer GPUs
    after = before.changing(wanted)
    sentences = _savings(before, after, summary.job.run_seconds / 3600)
    if more:
        waits = (f.wasted_gpu_hours or 0 for f in summary.findings if f.request and f.request[0] == "cores")
        gain = f", which can save up to {number(idle)} GPU-hours" if (idle := max(waits, default=0)) else ""
        sentences.append(f"This asks for more of what the job was short of{gain}.")
    if summary.job.named:
        sentences.append("This fits this task alone. If the job runs others too, see jobs --by name.")
    lines = scheduler.script_lines(after)
    return NextTime(lines, " ".join(sentences)) if lines else None


def _savings(before: Request, after: Request, hours: float) -> list[str]:
    fewer = {
        "GPU-hours": before.gpus * before.nodes - after.gpus * after.nodes,
        "core-hours": before.cores * before.nodes - after.cores * after.nodes,
    }
    sentences = []
    if saved := [f"{number(count * hours)} {unit}" for unit, count in fewer.items() if count > 0]:
        sentences.append(f"This saves {' and '.join(saved)}, if the job takes as long.")
    elif nodes := before.nodes - after.nodes:
        sentences.append(f"This frees {counted(nodes, 'node')}.")
    if (memory := before.memory - after.memory) > 0:
        sentences.append(f"It frees {show(memory * _GIB, 'bytes')} of memory on each node.")
    if (minutes := before.minutes - after.minutes) > 0:
        sentences.append(f"It asks for {show(60 * minutes, 'seconds')} less, so it can start sooner.")
    return sentences
