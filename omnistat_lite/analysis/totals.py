"""The headline figures."""

from __future__ import annotations

from collections.abc import Iterable

from omnistat_lite.analysis.summary import GpuUsage, NodeUsage, Totals


def known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def totals(nodes: list[NodeUsage], gpus: list[GpuUsage]) -> Totals:
    # Use is set against the grant only where it was measured: a silent node is not an idle one.
    measured = [node for node in nodes if node.cpu_cores]
    granted = [node.cpu_cores_allocated for node in measured]
    busy = [gpu.utilization_percent.mean for gpu in gpus if gpu.utilization_percent]
    node_peaks = [(node.memory_bytes.max, node.memory_allocated_bytes) for node in nodes if node.memory_bytes]
    gpu_peaks = [(gpu.memory_bytes.max, gpu.memory_total_bytes) for gpu in gpus if gpu.memory_bytes]
    result = Totals(
        cpu_seconds=known_sum(node.cpu_seconds for node in nodes),
        cpu_cores_mean=known_sum(node.cpu_cores.mean for node in nodes if node.cpu_cores),
        cpu_cores_allocated=sum(filter(None, granted)) if granted and all(granted) else None,
        read_bytes=known_sum(node.read_bytes for node in nodes),
        written_bytes=known_sum(node.written_bytes for node in nodes),
        gpu_utilization_percent=sum(busy) / len(busy) if busy else None,
        gpu_energy_joules=known_sum(gpu.energy_joules for gpu in gpus),
    )
    if node_peaks:
        result.memory_max_bytes, result.memory_allocated_bytes = max(node_peaks, key=lambda peak: peak[0])
    if gpu_peaks:
        result.gpu_memory_max_bytes, result.gpu_memory_total_bytes = max(gpu_peaks, key=lambda peak: peak[0])
    return result
