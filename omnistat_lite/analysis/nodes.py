"""One node's figures: the job's own usage, and the node as a whole."""

from __future__ import annotations

from omnistat_lite import metrics
from omnistat_lite.analysis import geometry
from omnistat_lite.analysis.curves import Curve, add_up, total_from_zero
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.readings import Readings
from omnistat_lite.analysis.summary import JobFacts, NodeUsage, Stat, WholeNode
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.analysis.window import Window
from omnistat_lite.cgroup import KILLED_FOR_MEMORY
from omnistat_lite.job.facts import Allocation
from omnistat_lite.metrics import Metric
from omnistat_lite.store.reader import Series

_EXACT_RATE_MS = 500  # the kernel counts CPU time in hundredths, so a briefer rate is mostly rounding
# For a counter's field, the key of its rate among the readings, and its panel if it is plotted
_CURVES = {
    "read_bytes": ("read", "read"),
    "written_bytes": ("write", "write"),
    "storage_read_bytes": ("storage_read", None),
    "storage_written_bytes": ("storage_write", None),
}
_LEAST_PACKETS = 100_000  # fewer say nothing of how the job's messages fared
_STORAGE = (metrics.JOB_STORAGE_READ, metrics.JOB_STORAGE_WRITTEN)
_FOR_PHASES = {
    "read_operations": metrics.JOB_READ_OPERATIONS,
    "write_operations": metrics.JOB_WRITE_OPERATIONS,
    "processes_started": metrics.HOST_FORKS,
}


def node_usage(
    samples: NodeSamples,
    allocation: Allocation,
    window: Window,
    plots: TimelineBuilder,
    readings: Readings,
    job: JobFacts,
) -> NodeUsage:
    # Where each node started its own monitoring, only its collector knew its grant.
    allocation = Allocation(
        allocation.cores or int(samples.highest(metrics.JOB_CORES_ALLOCATED) or 0) or None,
        allocation.memory_bytes or int(samples.highest(metrics.JOB_MEMORY_ALLOCATED) or 0) or None,
    )
    allocation = Allocation() if job.shares_allocation else allocation
    usage = NodeUsage(
        samples.node, cpu_cores_allocated=allocation.cores, memory_allocated_bytes=allocation.memory_bytes
    )
    usage.seconds = window.seconds
    usage.uncounted_file_systems = sorted(
        {each.labels["type"] for each in samples.all(metrics.STORAGE_UNCOUNTED)}
    )
    restarts = samples.restarts()

    def counted(
        metric: Metric, key: str | None = None, panel: str | None = None, limit: float | None = None
    ) -> tuple[float | None, float]:
        """Return the total, and the seconds in which it was being counted."""
        series = samples.one(metric)
        if not series:
            return None, 0
        curve = Curve.of_counter(series)
        curve = curve.where(~geometry.among(curve.ends, restarts))
        if key:
            readings.add(key, _without_slivers(curve, window))
        if panel:
            plots.add(panel, [samples.node], _without_slivers(curve, window), [limit])
        total = curve.total(window) if window.part else total_from_zero(series, restarts)
        return total, curve.seconds(window)

    exact = window.interval_ms >= _EXACT_RATE_MS
    usage.cpu_seconds, seconds = counted(
        metrics.JOB_CPU_SECONDS, "cpu" if exact else None, "cpu", allocation.cores
    )
    if usage.cpu_seconds is not None and seconds > 0:
        mean, busiest = usage.cpu_seconds / seconds, None
        if cores := samples.one(metrics.JOB_CPU_CORES):
            smooth = Curve.of_past_means(cores, window, round(1000 * metrics.CORES_RATE_SECONDS))
            busiest = smooth.stat(window)
            if not exact:
                readings.add("cpu", smooth)
        usage.cpu_cores = Stat(mean, max(mean, busiest.max if busiest else 0))
    for figure in FIGURES.values():
        if not figure.metric or (usage.uncounted_file_systems and figure.metric in _STORAGE):
            continue
        _, field, *statistic = figure.path.split(".")
        if statistic:
            levels = samples.summed(figure.metric)
            setattr(usage, field, Curve.of_gauge(levels, window).stat(window) if levels else None)
        elif figure.metric.name.startswith("omnistat_job_"):
            setattr(usage, field, counted(figure.metric, *_CURVES.get(field, (None, None)))[0])
        else:  # the node's counters did not start with the job
            found = samples.all(figure.metric)
            setattr(usage, field, Curve.of_counter(add_up(found)).total(window) if found else None)
    for key, metric in _FOR_PHASES.items() if plots.phases.any else ():
        if series := samples.one(metric):
            curve = Curve.of_counter(series)
            plots.phases.add(key, curve.where(~geometry.among(curve.ends, restarts)))
    usage.disk_read_bytes = counted(metrics.JOB_DISK_READ)[0]
    usage.disk_written_bytes = counted(metrics.JOB_DISK_WRITTEN)[0]

    usage.max_mapped_bytes = samples.highest(metrics.JOB_MAPPED)
    if memory := samples.one(metrics.JOB_MEMORY):
        methods = {each.labels["method"] for each in [memory, *samples.all(metrics.JOB_CPU_SECONDS)]}
        usage.method = methods.pop() if len(methods) == 1 else "both"
        curve = Curve.of_gauge(memory, window)
        plots.add("memory", [samples.node], curve, [allocation.memory_bytes])
        readings.add("memory", curve)
        if stat := curve.stat(window):
            # The kernel's figure for the command includes the files that it had mapped.
            command_peak = (samples.highest(metrics.COMMAND_PEAK) or 0) - (usage.max_mapped_bytes or 0)
            peaks = samples.highest(metrics.JOB_MEMORY_PEAK) or 0, command_peak
            usage.memory_bytes = Stat(stat.mean, stat.max if window.part else max(stat.max, *peaks), stat.min)
    if cache := samples.one(metrics.JOB_CACHE):
        usage.cache_bytes = Curve.of_gauge(cache, window).stat(window)
    if (kills := counted(metrics.JOB_OOM_KILLS)[0]) is not None:
        # The cgroup counts ours too. A collector's own kill is in no count, since its successor starts anew.
        ours = [
            time_ms
            for time_ms, labels in samples.events(metrics.UNAVAILABLE) + samples.events(metrics.GAP)
            if KILLED_FOR_MEMORY in labels["reason"] and "collector" not in labels["reason"]
        ]
        usage.oom_kills = max(kills - len(ours), 0) if kills else 0
        if job.shares_allocation and not job.exit_code:  # they were another task's
            usage.oom_kills = 0
    for key, metric in (("runnable", metrics.JOB_RUNNABLE), ("cores_allowed", metrics.JOB_CORES_ALLOWED)):
        if series := samples.one(metric):
            readings.add(key, Curve.of_gauge(series, window))
    if waits := samples.one(metrics.JOB_CORE_WAIT):
        readings.add("core_wait", Curve.of_past_means(waits, window.at_most_every(metrics.CORE_WAIT_SECONDS)))
    for series in samples.all(metrics.LIFE_SIGNS):
        readings.add(f"{series.labels['sign']}_sign", Curve.of_counter(series))
    for series in samples.all(metrics.SPIN_SECONDS):
        readings.add("spin" if series.labels["seen"] == "yes" else "maybe_spin", Curve.of_counter(series))
    usage.whole_node = _whole_node(samples, window, plots, readings, job.whole_nodes_only)
    return usage


def _without_slivers(curve: Curve, window: Window) -> Curve:
    """Leave out a first or last sample just beside a tick, whose rate is mostly rounding."""
    keep = curve.ends - curve.starts >= window.interval_ms / 4
    return curve.where(keep) if keep.any() else curve


def _whole_node(
    samples: NodeSamples, window: Window, plots: TimelineBuilder, readings: Readings, whole_only: bool
) -> WholeNode:
    def grown(metric: Metric, panel: str | None = None, **labels: str) -> float | None:
        found = samples.all(metric, **labels)
        if not found:
            return None
        curve = Curve.of_counter(add_up(found))
        if panel:
            rates = _without_slivers(curve, window)
            plots.add(panel, [samples.node], rates)
            if metric in (metrics.NETWORK_RECEIVED, metrics.NETWORK_SENT):
                readings.add("network", rates)
        total = curve.total(window)
        return None if total is None else round(total)

    busy = samples.one(metrics.HOST_CPU_BUSY)
    available = samples.one(metrics.HOST_MEMORY_AVAILABLE)
    memory = samples.highest(metrics.HOST_MEMORY_TOTAL)
    used = Series({}, available.times, memory - available.values) if available and memory else None
    cores = samples.highest(metrics.HOST_LOGICAL_CORES)
    # Omnistat's is a glance at the moment of the sample.
    cpu = (Curve.of_gauge if whole_only else Curve.of_past_means)(busy, window) if busy else None
    taken = Curve.of_gauge(used, window) if used else None
    if whole_only:
        plots.add("node_cpu", [samples.node], cpu, [cores])
        plots.add("node_memory", [samples.node], taken, [memory])
    # A mark tells of congestion on the way in, and a notice of that on the way out.
    congested = [
        100 * min(signs / packets, 1)
        for sign, way in (("rx_ecn_marked", "rx"), ("rx_cnp", "tx"))
        if (signs := grown(metrics.PACKETS[sign])) is not None
        and (packets := grown(metrics.PACKETS[way]) or 0) >= _LEAST_PACKETS
    ]
    return WholeNode(
        congested_percent=max(congested, default=None),
        cpu_cores=cpu.stat(window) if cpu else None,
        logical_cores=int(cores) if cores else None,
        memory_used_bytes=taken.stat(window) if taken else None,
        memory_total_bytes=memory,
        disk_read_bytes=grown(metrics.HOST_DISK_READ, "disk_read"),
        disk_written_bytes=grown(metrics.HOST_DISK_WRITTEN, "disk_write"),
        network_received_bytes=grown(metrics.NETWORK_RECEIVED, "network_in"),
        network_sent_bytes=grown(metrics.NETWORK_SENT, "network_out"),
        network_errors=grown(metrics.NETWORK_ERRORS),
        cpu_energy_joules=grown(metrics.ENERGY, part="cpu"),
        memory_energy_joules=grown(metrics.ENERGY, part="memory"),
        energy_joules=grown(metrics.ENERGY, part="node"),
        physical_cores=int(samples.highest(metrics.HOST_PHYSICAL_CORES) or 0) or None,
    )
