"""The request for the job's next run, as lines for its script, and what that saves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from omnistat_lite import rms
from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.more_time import minutes_to_ask
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import counted, number, show
from omnistat_lite.job.facts import Component
from omnistat_lite.rms.request import Request

NOTICEABLY_LONGER = 1.05
_GIB = 2**30
_MORE = ("cores", "memory")


@dataclass
class NextTime:
    """The lines of a request for the next run, and a sentence on what they save."""

    lines: list[str]
    saving: str


def granted(summary: Summary, component: int | None = None) -> Request:
    """The allocation that the job had, or one component of it, which advice then changes."""
    parts = summary.job.components or [Component()]
    part = parts[component or 0]
    nodes = [each for each in summary.nodes if component is None or each.node in part.nodes]
    names = {node.node for node in nodes}
    return Request(
        nodes=len(nodes),
        gpus=math.ceil(
            sum(gpu.owner_known and gpu.node in names for gpu in summary.gpus) / max(len(nodes), 1)
        ),
        cores=max((node.cpu_cores_allocated or 0 for node in nodes), default=0),
        memory=max((node.memory_allocated_bytes or 0 for node in nodes), default=0) / _GIB,
        tasks=part.tasks_per_node or summary.job.tasks_per_node or 1,
        minutes=(summary.job.time_limit_seconds or 0) / 60,
        flags_used=part.flags,
    )


def next_time(summary: Summary) -> NextTime | None:
    """The one request that meets all the findings. Where two ask for the same thing, the first counts."""
    job, scheduler = summary.job, rms.recorded_as(summary.job.scheduler)
    asking = [each for each in summary.findings if each.request]
    asking = [each for each in asking if scheduler.grants_memory or _what(each) != "memory"]
    places = list(range(len(job.components))) if len(job.components) > 1 else [None]
    befores = [granted(summary, place) for place in places]
    chosen = [
        _agreeing([each for each in asking if each.component == place], before)
        for place, before in zip(places, befores)
    ]
    slower = max(math.prod(each.slower for each in own) for own in chosen)
    time = _time(summary, next((each for each in asking if _what(each) == "minutes"), None), slower)
    afters = [
        before.changing({**dict(filter(None, (each.request for each in own))), **time})
        for before, own in zip(befores, chosen)
    ]
    lines = []
    for place, after in zip(places, afters):
        own = scheduler.script_lines(after)
        lines += [f"# In component {place}:", *own] if own and place is not None else own
    if not lines:
        return None
    sentences = [scheduler.pasting_words(afters), *_savings(befores, afters, job.run_seconds, slower)]
    if any(getattr(new, what) > getattr(old, what) for old, new in zip(befores, afters) for what in _MORE):
        sentences.append("This asks for more of what the job was short of.")
    if job.named:
        sentences.append("This fits this task alone. If the job runs others too, see jobs --by name.")
    return NextTime(lines, " ".join(filter(None, sentences)))


def _what(finding: Finding) -> str:
    return finding.request[0] if finding.request else ""


def _agreeing(findings: Sequence[Finding], before: Request) -> list[Finding]:
    """The first finding for each amount but the time. With fewer nodes, each has more to hold."""
    firsts = {_what(each): each for each in reversed(findings) if _what(each) != "minutes"}
    return [
        each
        for what, each in firsts.items()
        if "nodes" not in firsts
        or what == "nodes"
        or (each.request and each.request[1] > getattr(before, what))
    ]


def _time(summary: Summary, finding: Finding | None, slower: float) -> dict[str, float]:
    """The time limit that goes with the other lines, which may make the job so many times slower."""
    limit, seconds = (summary.job.time_limit_seconds or 0) / 60, slower * summary.job.run_seconds
    if finding and finding.request:
        minutes = finding.request[1] if slower <= 1 else 5 * math.ceil(slower * finding.request[1] / 5)
        if finding.request[1] > limit or minutes < limit:
            return {"minutes": minutes}
    is_short = slower > NOTICEABLY_LONGER and 0 < limit < minutes_to_ask(seconds)
    return {"minutes": minutes_to_ask(seconds)} if is_short else {}


def _savings(
    befores: Sequence[Request], afters: Sequence[Request], seconds: float, slower: float
) -> list[str]:
    def hours_saved(what: str) -> float:
        before, after = (sum(getattr(each, what) * each.nodes for each in own) for own in (befores, afters))
        return float(before - slower * after) * seconds / 3600 if after < before else 0

    fewer = {"GPU-hours": hours_saved("gpus"), "core-hours": hours_saved("cores")}
    saved = " and ".join(f"{number(hours)} {unit}" for unit, hours in fewer.items() if hours > 0)
    sentences = []
    if slower > NOTICEABLY_LONGER:
        sentences.append(f"The job would then take up to {show(slower * seconds, 'seconds')}.")
        sentences += [f"That still saves {saved}."] if saved else []
    elif saved:
        sentences.append(f"This saves {saved}, if the job takes as long.")
    elif nodes := sum(old.nodes - new.nodes for old, new in zip(befores, afters)):
        sentences.append(f"This frees {counted(nodes, 'node')}.")
    if (memory := max(old.memory - new.memory for old, new in zip(befores, afters))) > 0:
        where = "each node" if len(befores) == 1 else "a node"
        sentences.append(f"It frees {show(memory * _GIB, 'bytes')} of memory on {where}.")
    if (minutes := befores[0].minutes - afters[0].minutes) > 0:
        sentences.append(f"It asks for {show(60 * minutes, 'seconds')} less, so it can start sooner.")
    return sentences
