"""Puts a finding together: who it is about, and what was wasted."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from omnistat_lite.analysis.curves import Array
from omnistat_lite.analysis.findings.evidence import Evidence, Mask
from omnistat_lite.analysis.summary import Finding
from omnistat_lite.analysis.units import counted, number

_MOST_NAMES = 4
_CRITICAL_SHARE = 0.5  # of the GPU time or core time that the job held


def few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def node_names(seen: Evidence, nodes: Mask) -> list[str]:
    return [node.node for node in itertools.compress(seen.summary.nodes, nodes)]


def gpu_names(seen: Evidence, gpus: Mask) -> list[str]:
    return [gpu.name for gpu in itertools.compress(seen.summary.gpus, gpus)]


def finding(
    seen: Evidence,
    rule: str,
    evidence: str,
    advice: str,
    *,
    nodes: Mask | None = None,
    gpus: Mask | None = None,
    lost_gpus: Array | None = None,
    lost_cores: Array | None = None,
    severity: str | None = None,
) -> Finding:
    """The message is the nodes or else the GPUs, then `evidence`, then the waste.

    `lost_gpus` is the share of each GPU that was wasted in each bucket, and `lost_cores` each node's cores.
    """
    found = Finding(rule, severity or "warning", "", advice)
    named_by_gpu = nodes is None
    if gpus is not None and gpus.any():
        found.gpus = gpu_names(seen, gpus)
        nodes = seen.hosts_of(gpus) if nodes is None else nodes
    if nodes is not None:
        found.nodes = node_names(seen, nodes)
    if lost_gpus is not None:
        found.wasted_gpu_hours = _hours(seen, lost_gpus)
        found.wasted_kwh = _hours(seen, lost_gpus * _own_watts(seen, lost_gpus) / 1000)
    if lost_cores is not None:
        found.wasted_core_hours = _hours(seen, lost_cores)

    held: float | None
    if seen.cpu_only:
        lost, held = found.wasted_core_hours, np.nansum(seen.cores) * seen.summary.job.seconds / 3600
    else:
        lost, held = found.wasted_gpu_hours, seen.summary.totals.gpu_hours_held
    if not severity and lost and held and lost >= _CRITICAL_SHARE * held:
        found.severity = "critical"

    names, noun = (found.gpus, "GPU") if named_by_gpu else (found.nodes, "node")
    who = few(names) if len(names) <= _MOST_NAMES else f"{counted(len(names), noun)} ({few(names)})"
    amounts = {
        "GPU-hours": found.wasted_gpu_hours,
        "core-hours": found.wasted_core_hours,
        "kWh": found.wasted_kwh,
    }
    waste = ", ".join(f"{number(amount)} {unit}" for unit, amount in amounts.items() if amount)
    found.message = f"{who} {evidence}" + (f" Wasted: {waste}." if waste else "")
    if found.gpus and seen.summary.job.whole_nodes_only:
        found.message += " This takes every GPU of its nodes to be the job's."
    return found


def _hours(seen: Evidence, amounts: Array) -> float | None:
    return float(seen.widths @ np.nansum(np.maximum(amounts, 0), axis=1)) / 3600 or None


def _own_watts(seen: Evidence, lost: Array) -> Array:
    """A reading that covers several dies is not laid to one of them while another may be working."""
    shared = np.array([gpu.power_scope in ("shared", "apu") for gpu in seen.summary.gpus], dtype=bool)
    spared = seen.hosts_of(np.asarray(~(lost > 0).any(axis=0)))
    return np.where(shared & spared[seen.host], np.nan, seen.watts)
