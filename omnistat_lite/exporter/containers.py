"""The GPUs of each container: cAdvisor's series, and the JSON of /containers."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.collector.latest import Sample, sample_of
from omnistat_lite.exporter.containers_cgroup import Container, container_of, outside_host_pids
from omnistat_lite.exporter.gpus import GpuView
from omnistat_lite.sources.base import Context


class _Use(NamedTuple):
    """One container's use of one GPU."""

    container: Container
    gpu: GpuView
    memory_bytes: float | None  # the container's own


def container_samples(gpus: list[GpuView], context: Context) -> Iterator[Sample]:
    for container, gpu, memory_bytes in _uses(gpus, context):
        labels = {
            "instance": context.node,
            "id": container.cgroup,
            "name": container.id,
            "make": gpu.vendor,
            "model": gpu.model,
            "acc_id": _accelerator_id(gpu, gpus),
        }
        for metric, value in (
            (metrics.CONTAINER_MEMORY_USED, memory_bytes),
            (metrics.CONTAINER_MEMORY_TOTAL, gpu.memory_total_bytes),
            (metrics.CONTAINER_DUTY_CYCLE, gpu.utilization_percent),
        ):
            if value is not None:
                yield sample_of(metric.name, labels, value)


def containers_json(gpus: list[GpuView], context: Context) -> dict[str, list[dict[str, object]]]:
    containers: dict[str, list[dict[str, object]]] = {}
    for container, gpu, memory_bytes in _uses(gpus, context):
        containers.setdefault(container.id, []).append(
            {
                "gpu_idx": int(gpu.card.partition("/")[0]),
                "gpu_uuid": gpu.uuid or None,
                "device_name": gpu.model or None,
                "gpu_memory_used_mb": _number(memory_bytes, 2**20),
                "gpu_memory_total_mb": _number(gpu.memory_total_bytes, 2**20),
                "gpu_usage": _number(gpu.utilization_percent),
                "gpu_temperature": _number(gpu.temperature.celsius if gpu.temperature else None),
                "gpu_frequency_MHz": _number(gpu.clock_mhz),
                "gpu_power_used_W": _number(gpu.power_watts),
            }
        )
    return containers


def _uses(gpus: list[GpuView], context: Context) -> Iterator[_Use]:
    if not gpus or not _pids_are_ours(context):
        return
    for gpu in gpus:
        amounts = defaultdict(list)
        for process in gpu.processes.values():
            if container := container_of(process.pid, context.proc):
                amounts[container].append(process.memory_bytes)
        for container, its_amounts in amounts.items():
            known = [amount for amount in its_amounts if amount is not None]
            yield _Use(container, gpu, sum(known) if known == its_amounts else None)


def _pids_are_ours(context: Context) -> bool:
    # Drivers give the host's pids, which in another namespace would name the wrong processes.
    if outside_host_pids(context.proc):
        context.note(
            "containers",
            "none are listed, since the collector is outside the host's PID namespace; "
            "start it with --pid=host (Docker) or hostPID: true (Kubernetes)",
        )
        return False
    if not os.access(context.proc / "1/cgroup", os.R_OK):
        context.note(
            "containers",
            "other users' are not listed, since /proc hides their processes (hidepid); "
            "run the collector as root, or in the group that /proc exempts",
        )
    return True


def _accelerator_id(gpu: GpuView, gpus: list[GpuView]) -> str:
    # Two GPUs must never make one series, and the partitions of an AMD GPU may share a UUID.
    if gpu.uuid and sum(each.uuid == gpu.uuid for each in gpus) == 1:
        return gpu.uuid
    return f"{gpu.uuid}/{gpu.card}".lstrip("/")


def _number(value: float | None, unit: int = 1) -> float | None:
    if value is None:
        return None
    rounded = round(value / unit, 3)
    return int(rounded) if rounded.is_integer() else rounded
