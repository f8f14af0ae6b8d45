"""What each of a node's listed processes used."""

from __future__ import annotations

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.summary import ProcessUsage
from omnistat_lite.analysis.window import Window
from omnistat_lite.store.reader import Series


def process_usages(
    samples: NodeSamples, gpus_are_ours: bool, step: str | None, window: Window, keeps_all: bool
) -> list[ProcessUsage]:
    """The node's processes, heaviest first, each with the figures of its whole life.

    Unless it `keeps_all`, only those are kept that worked in the window.
    """
    found: dict[tuple[str, str], ProcessUsage] = {}
    # A process that called exec has a series under each name, and the last one counts.
    wanted = {"step": step} if step else {}
    lasts = [
        (series.times[-1], series.labels, float(series.values[-1]))
        for series in samples.each(metrics.PROCESS_CPU_SECONDS, **wanted)
        if keeps_all or _worked(series, samples, window)
    ]
    for _, labels, seconds in sorted(lasts, key=lambda last: last[0]):
        usage = ProcessUsage(samples.node, int(labels["pid"]), labels.get("command"), seconds)
        usage.rank, usage.script = int(labels["rank"]) if "rank" in labels else None, labels.get("script")
        found[labels["pid"], labels["started"]] = usage
    for series in samples.each(metrics.PROCESS_MEMORY_PEAK):
        if listed := found.get((series.labels["pid"], series.labels["started"])):
            listed.max_memory_bytes = max(listed.max_memory_bytes or 0, float(series.values.max()))
            listed.grown_bytes += _grown(series, window)

    usages = sorted(found.values(), key=lambda usage: (usage.cpu_seconds or 0, -usage.pid))
    by_pid = {str(usage.pid): usage for usage in usages}
    for names in metrics.GPU.values():
        figures = (names.process_memory, names.process_utilization, names.process_lifetime_utilization)
        for pid in sorted({series.labels["pid"] for metric in figures for series in samples.each(metric)}):
            if pid not in by_pid:
                if step or not keeps_all or not gpus_are_ours:
                    continue
                by_pid[pid] = ProcessUsage(samples.node, int(pid), None)
                usages.insert(0, by_pid[pid])
            _add_gpu_use(by_pid[pid], samples, names, window)
    return usages[::-1]


def _grown(memory: Series, window: Window) -> float:
    middle = np.interp(window.time_ms(window.seconds / 2), memory.times, np.maximum.accumulate(memory.values))
    return float(memory.values.max() - middle)


def _worked(cpu: Series, samples: NodeSamples, window: Window) -> bool:
    """Whether a process's CPU time grew between two readings that reach into the window."""
    every = samples.one(metrics.TOOL_CPU_SECONDS)  # which is read with the processes
    readings = np.r_[0, every.times if every else ()]
    ends = cpu.times[np.diff(cpu.values, prepend=0) > 0]
    starts = readings[np.maximum(readings.searchsorted(ends) - 1, 0)]
    # A reading comes a moment after a phase's edge.
    return bool((window.elapsed(ends) - window.elapsed(starts) > min(0.2, window.seconds / 2)).any())


def _add_gpu_use(
    usage: ProcessUsage, samples: NodeSamples, names: metrics.GpuMetrics, window: Window
) -> None:
    pid = str(usage.pid)
    if memory := samples.summed(names.process_memory, pid=pid):
        usage.max_gpu_memory_bytes = float(memory.values.max())
        usage.grown_gpu_bytes = _grown(memory, window)
    by_card = {
        t.labels["card"]: float(np.mean(t.values)) for t in samples.all(names.process_utilization, pid=pid)
    }
    # The driver's own record covers the process's whole life.
    records = samples.all(names.process_lifetime_utilization, pid=pid)
    by_card.update({series.labels["card"]: float(series.values[-1]) for series in records})
    if by_card:
        usage.gpu_utilization_percent = sum(by_card.values())
