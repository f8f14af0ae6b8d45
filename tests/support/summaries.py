"""Made-up summaries and timelines, for testing how reports are drawn."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd

from omnistat_lite.analysis import summary as s
from omnistat_lite.analysis.headline import Figures
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.timeline import Panel, Timeline
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import NO_FOLDER, Recording
from omnistat_lite.report.comparison import MOST_ABREAST, Comparison

GIB = 2**30
START = datetime(2025, 3, 4, 9, 30, tzinfo=timezone.utc)
GPU_PANELS = [
    ("gpu_utilization", "GPU utilisation", "percent", "gpu", 95, 100),
    ("gpu_memory", "GPU memory", "bytes", "gpu", 48 * GIB, 64 * GIB),
    ("gpu_power", "GPU power", "watts", "gpu", 520, None),
    ("gpu_temperature", "GPU temperature", "celsius", "gpu", 78, None),
    ("gpu_clock", "GPU clock", "mhz", "gpu", 1700, None),
]
HOST_PANELS = [
    ("cpu", "CPU", "cores", "job", 50, 56),
    ("memory", "Memory", "bytes", "job", 90 * GIB, 480 * GIB),
    ("read", "Reading", "bytes/s", "job", 3e8, None),
    ("write", "Writing", "bytes/s", "job", 9e7, None),
    ("disk_read", "Disk reads", "bytes/s", "node", 2e6, None),
    ("disk_write", "Disk writes", "bytes/s", "node", 0, None),
    ("network_in", "Network in", "bytes/s", "node", 4e9, None),
    ("network_out", "Network out", "bytes/s", "node", 4e9, None),
]


def _load(index: int) -> float:
    """Different for each node or GPU, with the sixth nearly idle."""
    return 0.04 if index == 5 else 1 - 0.3 * (index * 0.618 % 1)


def _node(index: int, seconds: float) -> s.NodeUsage:
    cores = 42 * _load(index)
    whole = s.WholeNode(
        s.Stat(cores + 1, 58), 128, s.Stat(80 * GIB, 101 * GIB), 512 * GIB, 3e9, 0, 8e12, 7e12, 0
    )
    memory = s.Stat(70 * GIB, 90 * GIB)
    return s.NodeUsage(
        f"node{index + 1}",
        cores * seconds,
        s.Stat(cores, 50),
        56,
        memory,
        480 * GIB,
        6e11,
        2e11,
        "cgroup",
        whole,
    )


def _gpu(node: str, card: int, load: float, seconds: float) -> s.GpuUsage:
    return s.GpuUsage(
        node,
        str(card),
        "amd",
        model="AMD Instinct MI250X",
        utilization_percent=s.Stat(80 * load, 100 * load),
        memory_bytes=s.Stat(40 * GIB * load, 48 * GIB * load),
        memory_total_bytes=64 * GIB,
        power_watts=s.Stat(430 * load, 520 * load),
        temperature_celsius=s.Stat(66, 78),
        clock_mhz=s.Stat(1630, 1700),
        energy_joules=430 * load * seconds,
        seconds=seconds,
    )


def made_up_summary(nodes: int = 2, gpus_each: int = 4, seconds: float = 5400) -> s.Summary:
    end = START + timedelta(seconds=seconds)
    job = s.JobFacts("48213", "train-llm", "ada", "slurm", START, end, seconds, 1, 0, "finished")
    job.partition, job.system, job.time_limit_seconds = "batch", "kestrel", 7200
    usage = [_node(i, seconds) for i in range(nodes)]
    gpus = [
        _gpu(node.node, card, _load(i * gpus_each + card), seconds)
        for i, node in enumerate(usage)
        for card in range(gpus_each)
    ]
    cpu = sum(node.cpu_seconds for node in usage)
    totals = s.Totals(cpu, cpu / seconds, 56 * nodes, 90 * GIB, 480 * GIB, 6e11 * nodes, 2e11 * nodes)
    if gpus:
        totals.gpu_utilization_percent = sum(gpu.utilization_percent.mean for gpu in gpus) / len(gpus)
        totals.max_gpu_memory_bytes, totals.gpu_memory_total_bytes = 48 * GIB, 64 * GIB
        totals.gpu_energy_joules = sum(gpu.energy_joules for gpu in gpus)
    gap = s.Gap("node1", START + (end - START) * 0.6, START + (end - START) * 0.65, "the collector restarted")
    expected = nodes * round(seconds + 2)
    coverage = s.Coverage(expected, expected - round(seconds * 0.05), [gap])
    return s.Summary(
        job, coverage, totals, usage, gpus, overhead=s.Overhead(seconds * nodes / 400, 61 * 2**20)
    )


def made_up_timeline(summary: s.Summary, buckets: int = 400) -> Timeline:
    """Work with pauses, and the first node's gap."""
    random = np.random.default_rng(0)
    progress = (np.arange(buckets) + 0.5) / buckets
    shape = np.minimum(progress * 15, 1) * np.where(progress * 4 % 1 > 0.9, 0.25, 1)
    nodes = [node.node for node in summary.nodes]
    gpus = [f"{gpu.node} GPU {gpu.card}" for gpu in summary.gpus]
    panels = []
    for key, title, unit, scope, peak, limit in (GPU_PANELS if gpus else []) + HOST_PANELS:
        names = gpus if scope == "gpu" else nodes
        level = np.outer(shape, [_load(i) for i in range(len(names))])
        level = level * random.uniform(0.95, 1, level.shape)
        level = 0.5 + level / 2 if unit == "celsius" else level
        mean, middles = peak * level, progress * summary.job.seconds
        mean[(progress > 0.6) & (progress < 0.65), : len(names) // len(nodes)] = np.nan
        panels.append(Panel(key, title, unit, scope, middles, names, mean, mean * 0.94, mean * 1.04, limit))
    return Timeline(summary.job.seconds, panels)


def comparison_of(*summaries, timelines=None, **options):
    runs = []
    for each in summaries:
        job = Job(each.job.id, "ada", "slurm", {}, name=each.job.name, exit_code=each.job.exit_code)
        runs.append(ListedJob([Recording(NO_FOLDER, job)], Figures.of(each), True, job.id, None))
    timelines = timelines or [Timeline(each.job.seconds, []) for each in summaries]
    return Comparison.of(
        runs, list(zip(summaries, timelines)) if len(runs) <= MOST_ABREAST else [], **options
    )


def frame(panel, grid="mean"):
    """One of a panel's grids, by seconds and name."""
    return pd.DataFrame(getattr(panel, grid), panel.middles, panel.columns)
