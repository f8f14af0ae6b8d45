"""What the rules look at, as arrays: a row for each bucket of time, a column for each node or GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistat_lite.analysis.curves import Array
from omnistat_lite.analysis.summary import Finding, GpuUsage, NodeUsage, Summary
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.job.facts import Job

Mask = NDArray[np.bool_]


class Verdict(NamedTuple):
    """A finding, and the data that it explains. Later rules see those as missing: one cause is told once."""

    finding: Finding
    nodes: Mask | None = None  # their cores and GPUs
    gpus: Mask | None = None
    times: Mask | None = None
    memory: Mask | None = None  # of these nodes


@dataclass(frozen=True)
class Evidence:
    """NaN stands for what was not measured. It fails every comparison, and so is never taken for idle."""

    summary: Summary
    limits: Thresholds
    whole: bool  # not narrowed to a step or phase
    widths: Array  # of the buckets, in seconds
    attempt: NDArray[np.intp]  # of each bucket
    # By GPU
    host: NDArray[np.intp]  # its node's column
    ours: Mask
    busy: Array  # percent
    watts: Array
    traffic: Array
    sm: Array  # percent
    occupancy: Array
    # By node
    unseen_gpus: Mask  # it has GPUs whose work cannot be told, or not told from others'
    cores: Array  # physical ones, of those granted
    cpu: Array
    runnable: Array
    allowed: Array
    memory: Array
    io: Array
    network: Array

    @property
    def cpu_only(self) -> bool:
        return not self.ours.any() and not self.unseen_gpus.any()

    @property
    def needed_seconds(self) -> float:
        """What the fewest samples that may be judged span."""
        return max(self.limits.min_samples - 1, 0) * self.summary.job.interval_seconds

    def seconds(self, where: Mask) -> Array:
        return np.asarray(self.widths @ where)

    def mean(self, values: Array) -> Array:
        """Each column's, over time. NaN where it has too few samples."""
        seconds = self.seconds(~np.isnan(values))
        enough = (seconds > 0) & (seconds >= self.needed_seconds - 1e-6)
        return np.asarray(self.widths @ np.nan_to_num(values) / np.where(enough, seconds, np.nan))

    def hosts_of(self, gpus: Mask) -> Mask:
        return np.bincount(self.host[gpus], minlength=len(self.cores)) > 0

    def without(self, verdict: Verdict) -> Evidence:
        busy, cpu, memory = self.busy, self.cpu, self.memory
        if verdict.nodes is not None:
            busy, cpu = np.where(verdict.nodes[self.host], np.nan, busy), np.where(verdict.nodes, np.nan, cpu)
        if verdict.gpus is not None:
            busy = np.where(verdict.gpus, np.nan, busy)
        if verdict.times is not None:
            busy, cpu = (np.where(verdict.times[:, None], np.nan, each) for each in (busy, cpu))
        if verdict.memory is not None:
            memory = np.where(verdict.memory, np.nan, memory)
        return replace(self, busy=busy, cpu=cpu, memory=memory)


def across(values: Array) -> Array:
    """Each bucket's mean over the columns. NaN where most of the usual ones are missing."""
    counts = (~np.isnan(values)).sum(axis=1)
    usual = np.median(counts[counts > 0]) if counts.any() else 1
    return np.asarray(np.nansum(values, axis=1) / np.where(counts >= usual / 2, counts, np.nan))


def quantile(values: Array, share: float) -> Array:
    """Along the first axis, of the values that are there. numpy's own takes one column at a time."""
    last = np.maximum((~np.isnan(values)).sum(axis=0, keepdims=True) - 1, 0)
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), np.round(share * last).astype(int), 0)[0])


def gather(summary: Summary, timeline: Timeline, job: Job, limits: Thresholds, whole: bool) -> Evidence:
    panels = {panel.key: panel for panel in (*timeline.panels, *timeline.unplotted)}
    middles = next(iter(panels.values())).middles if panels else np.array([timeline.seconds / 2])
    edges = [0.0]
    for middle in middles:
        edges.append(2 * middle - edges[-1])
    nodes, gpus = summary.nodes, summary.gpus
    node_names, gpu_names = [node.node for node in nodes], [gpu.name for gpu in gpus]

    def table(key: str, names: list[str]) -> Array:
        if key not in panels:
            return np.broadcast_to(np.nan, (len(middles), len(names)))
        return np.asarray(panels[key].arranged(panels[key].mean, names), dtype=float)

    columns = {name: column for column, name in enumerate(node_names)}
    host = np.array([columns[gpu.node] for gpu in gpus], dtype=np.intp)
    users = {process.node for process in summary.processes if process.max_gpu_memory_bytes}
    ours = np.array([gpu.owner_known or (gpu.node in users and _may_work(gpu)) for gpu in gpus], dtype=bool)
    if job.whole_nodes_only:  # as Omnistat does, unless the node is known to have been shared
        ours = np.array([job.nodes[gpu.node].gpus is None for gpu in gpus], dtype=bool)
    # Utilisation leaves out the video engines.
    telling = ours & np.array([bool(gpu.utilization_percent) and not _codes_video(gpu) for gpu in gpus], bool)
    doubtful = ~telling & (ours | np.array([_may_work(gpu) for gpu in gpus], dtype=bool))
    granted = np.array([len(job.nodes[name].gpus or ()) for name in node_names])
    unread = granted > np.bincount(host, minlength=len(nodes))
    powered = np.array([gpu.power_scope != "elsewhere" for gpu in gpus], dtype=bool)
    attempt_ends = np.cumsum([each.seconds for each in summary.attempts[:-1]] if whole else [])
    return Evidence(
        summary,
        limits,
        whole,
        widths=np.diff(edges).astype(float),
        attempt=np.searchsorted(attempt_ends, middles),
        host=host,
        ours=ours,
        busy=np.where(telling, table("gpu_utilization", gpu_names), np.nan),
        watts=np.where(ours & powered, table("gpu_power", gpu_names), np.nan),
        traffic=np.where(ours, table("gpu_traffic", gpu_names), np.nan),
        sm=table("gpu_sm", gpu_names),
        occupancy=table("gpu_occupancy", gpu_names),
        unseen_gpus=unread | (np.bincount(host[doubtful], minlength=len(nodes)) > 0),
        cores=np.array([_physical_cores(node, job.scheduler) for node in nodes]),
        cpu=table("cpu", node_names),
        runnable=table("runnable", node_names),
        allowed=table("cores_allowed", node_names),
        memory=table("memory", node_names),
        io=table("read", node_names) + table("write", node_names),
        network=table("network_in", node_names) + table("network_out", node_names),
    )


def _may_work(gpu: GpuUsage) -> bool:
    return gpu.utilization_percent is None or gpu.utilization_percent.mean >= 1


def _codes_video(gpu: GpuUsage) -> bool:
    return any(stat and stat.mean >= 5 for stat in (gpu.decoder_percent, gpu.encoder_percent))


def _physical_cores(node: NodeUsage, scheduler: str) -> float:
    """Flux grants cores; the others grant hardware threads."""
    if not node.cpu_cores_allocated:
        return np.nan
    physical, logical = node.whole_node.physical_cores, node.whole_node.logical_cores
    if scheduler == "flux" or not physical or not logical:
        return node.cpu_cores_allocated
    return max(node.cpu_cores_allocated * physical / logical, 1)
