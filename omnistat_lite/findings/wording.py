"""Puts what a rule found into words: who it is about, the evidence, the waste and the advice."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.request_words import binding_words, exclusion_words, request_words
from omnistat_lite.analysis.units import counted, moment, number, show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.texts import TEXTS

_MOST_NAMES = 4
# What a rule's finding says against a figure that would otherwise reassure
_CAVEATS = {
    "gpu_utilization_percent": {
        "stall": "but the job stalled",
        "busy-but-empty": "but mostly empty",
        "transfer-bound": "held back by copies",
        "launch-bound": "held back by launches",
        "starved-gpu": "waited for input",
        "straggler": "waited for a slow rank",
        "mpi-wait": "waited in MPI",
        "tensor-cores-unused": "without tensor cores",
        "throttled": "but throttled",
        "idle-node": "a node went unused",
        "idle-gpu": "a GPU went unused",
        "idle-start": "after a long wait",
        "imbalance": "but uneven",
        "low-gpu-use": "too little work",
        "diverged": "but the job diverged",
    },
    "max_gpu_memory_bytes": {"gpu-memory-growth": "and growing"},
    "cpu_cores_mean": {
        "stall": "but the job stalled",
        "straggler": "waited for a slow rank",
        "mpi-wait": "much of it waits in MPI",
        "cpu-contention": "threads waited for cores",
        "bad-binding": "badly bound",
        "serial-code": "one core of several",
        "low-cpu-use": "too few in use",
    },
    "max_memory_bytes": {"memory-limit": "at the limit", "memory-growth": "and growing"},
}


class _WithUnits(string.Formatter):
    """Reads the format in `{peak:bytes}` as a unit."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return _few(value)
        return show(value, format_spec) if format_spec else str(value)


def word(rule: str, found: Found, seen: Evidence) -> Finding:
    job = seen.summary.job
    gpus = [gpu.usage.name for gpu in found.gpus]
    nodes = [node.usage.node for node in found.nodes or dict.fromkeys(gpu.node for gpu in found.gpus)]
    names, noun = (nodes, "node") if found.nodes else (gpus, "GPU")
    figures = {
        "who": _few(names) if len(names) <= _MOST_NAMES else f"{counted(len(names), noun)} ({_few(names)})",
        "job": job.id,
        "from": moment(job.start),
        "to": moment(job.end),
        "binding": binding_words(job.scheduler),
        "exclusion": exclusion_words(job.scheduler, str(found.figures.get("node", ""))),
        **found.figures,
    }
    texts = [TEXTS[key] for key in found.texts]
    advice = [text.advice for text in texts]
    if found.request and seen.whole:  # a step or a phase does not show what the job needs
        figures["request"] = request_words(job.scheduler, *found.request, len(seen.nodes), job.tasks_per_node)
        advice += [text.request for text in texts]

    def sentences(templates: Sequence[str]) -> str:
        return " ".join(_WithUnits().vformat(each, (), figures) for each in templates if each).strip()

    finding = Finding(
        rule, found.severity, sentences([t.message for t in texts]), sentences(advice), nodes, gpus
    )
    finding.facts, finding.request = found.facts, found.request if seen.whole else None
    finding.caveats = {key: own[rule] for key, own in _CAVEATS.items() if rule in own}
    finding.slows_gpus = rule == "throttled"
    finding.wasted_gpu_hours = sum(loss.seconds for loss in found.gpus.values()) / 3600 or None
    finding.wasted_core_hours = found.core_seconds / 3600 if found.core_seconds > 0 else None
    finding.wasted_kwh = (
        sum(loss.joules for g, loss in found.gpus.items() if _own_power(g, found)) / 3.6e6 or None
    )
    amounts = {
        "GPU-hours": finding.wasted_gpu_hours,
        "core-hours": finding.wasted_core_hours,
        "kWh": finding.wasted_kwh,
    }
    if waste := [
        f"{number(amount)} {unit}" for unit, amount in amounts.items() if (amount or 0) >= 0.005 and amount
    ]:
        finding.message += f" Wasted: {', '.join(waste)}."
    if gpus and job.whole_nodes_only:
        finding.message += " This takes every GPU of its nodes to be the job's."
    return finding


def _few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _own_power(gpu: GpuEvidence, found: Found) -> bool:
    """A reading that covers several dies is not laid to one of them while another may be working."""
    if gpu.usage.power_scope in ("shared", "apu"):
        return all(sibling in found.gpus for sibling in gpu.node.gpus)
    return gpu.usage.power_scope != "elsewhere"
