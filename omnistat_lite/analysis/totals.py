"""A job's totals: the figures that the table sums over nodes and GPUs, its GPU-hours and its energy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import GpuUsage, NodeUsage, Totals
from omnistat_lite.job.facts import Job


def known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def totals(job: Job, seconds: float, nodes: list[NodeUsage], gpus: list[GpuUsage]) -> Totals:
    busy = [(gpu.utilization_percent.mean, gpu.seconds) for gpu in gpus if gpu.utilization_percent]
    result = Totals(
        gpu_hours_held=_gpu_hours_held(job, nodes, gpus),
        gpu_hours_used=known_sum(percent / 100 * held / 3600 for percent, held in busy),
    )
    if result.gpu_hours_used is not None:
        spun = sum(gpu.spinning_seconds or 0 for gpu in gpus)
        result.gpu_hours_used = max(result.gpu_hours_used - spun / 3600, 0)
        if any(gpu.spinning_seconds is not None for gpu in gpus):
            result.gpu_spinning_percent = 100 * spun / sum(held for _, held in busy)
    for figure in FIGURES.values():
        if figure.summing and hasattr(result, figure.key):
            value, limit = figure.summed(nodes if figure.scope == "nodes" else gpus, seconds)
            setattr(result, figure.key, value)
            if figure.limit:
                setattr(result, figure.limit, limit)
    if result.cpu_cores_allocated:
        result.cpu_cores_allocated = round(result.cpu_cores_allocated)
    if any(node.storage_read_bytes is None and node.read_bytes is not None for node in nodes):
        result.storage_read_bytes = result.storage_written_bytes = None
    _add_energy(result, job, nodes, gpus)
    return result


def _by_node(gpus: list[GpuUsage]) -> dict[str, list[GpuUsage]]:
    grouped = defaultdict(list)
    for gpu in gpus:
        grouped[gpu.node].append(gpu)
    return grouped


def _gpu_hours_held(job: Job, nodes: list[NodeUsage], gpus: list[GpuUsage]) -> float | None:
    """Count each GPU that was granted, since it is paid for whether or not it could be read."""
    seen = _by_node(gpus)
    if not gpus and all(job.nodes[node.node].gpus is None for node in nodes):
        return None
    granted = [len(job.nodes[node.node].gpus or ()) * node.seconds for node in nodes]
    measured = [sum(gpu.seconds for gpu in seen[node.node]) for node in nodes]
    return sum(map(max, granted, measured)) / 3600


def _holds_all_cores(node: NodeUsage) -> bool:
    """Tell whether the job has the node to itself, but for a few cores that a site may keep."""
    granted, threads = node.cpu_cores_allocated or 0, node.whole_node.logical_cores
    return threads is not None and granted >= 0.85 * threads


def _add_energy(result: Totals, job: Job, nodes: list[NodeUsage], gpus: list[GpuUsage]) -> None:
    seen = _by_node(gpus)
    parts: dict[str, float] = defaultdict(float)
    for node in nodes:
        whole = node.whole_node
        found = {"gpu": known_sum(gpu.energy_joules for gpu in seen[node.node])}
        # On a node that it shares, the job cannot be charged for the processors or the board.
        if not node.cpu_cores_allocated or _holds_all_cores(node):
            if whole.energy_joules is not None:
                found = {"node": whole.energy_joules}
            elif found["gpu"] is None or not any(gpu.power_scope == "apu" for gpu in seen[node.node]):
                found.update(cpu=whole.cpu_energy_joules, memory=whole.memory_energy_joules)
        for part, joules in found.items():
            if joules is not None:
                parts[part] += joules
    if parts:
        result.energy_joules, result.energy_parts = sum(parts.values()), list(parts)
        kilowatt_hours = result.energy_joules / 3.6e6
        if job.co2_grams_per_kwh is not None:
            result.co2_grams = kilowatt_hours * job.co2_grams_per_kwh
        if job.price_per_kwh is not None:
            result.cost, result.currency = kilowatt_hours * job.price_per_kwh, job.currency
