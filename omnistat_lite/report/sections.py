"""The report's sections. Each is a function of the summary, listed in SECTIONS; None leaves it out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from omnistat_lite.analysis.summary import GpuUsage, NodeUsage, Stat, Summary
from omnistat_lite.report.tables import Column, Section, tabulate
from omnistat_lite.report.units import counted, show

MOST_LINES = 8
METHODS = {"processes": "by adding up its processes", "cgroup": "from its control group (cgroup)"}


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _mean(stat: Stat | None) -> float | None:
    return stat.mean if stat else None


def _peak(stat: Stat | None) -> float | None:
    return stat.max if stat else None


def _some_nodes(names: Iterable[str]) -> str:
    nodes = list(dict.fromkeys(names))
    return ", ".join(nodes[:3]) + (f" and {len(nodes) - 3:,} more" if len(nodes) > 3 else "")


def _first_few(lines: list[str]) -> list[str]:
    if len(lines) <= MOST_LINES + 1:
        return lines
    return [*lines[:MOST_LINES], f"And {len(lines) - MOST_LINES:,} more; report --json has them all."]


def by_node(summary: Summary) -> Section | None:
    if not summary.nodes:
        return None
    columns: list[Column[NodeUsage]] = [
        Column(("Cores", "mean"), "cores", lambda n: _mean(n.cpu_cores)),
        Column(("Cores", "peak"), "cores", lambda n: _peak(n.cpu_cores)),
        Column(("Cores", "granted"), "count", lambda n: n.cpu_cores_allocated),
        Column(("Memory", "mean"), "bytes", lambda n: _mean(n.memory_bytes)),
        Column(("Memory", "peak"), "bytes", lambda n: _peak(n.memory_bytes)),
        Column(("Memory", "granted"), "bytes", lambda n: n.memory_allocated_bytes),
        Column(("I/O", "read"), "bytes", lambda n: n.read_bytes),
        Column(("I/O", "written"), "bytes", lambda n: n.written_bytes),
    ]
    return tabulate(
        "The job's use of each node",
        "node",
        summary.nodes,
        lambda n: n.node,
        columns,
        bar=lambda n: share(_mean(n.cpu_cores), n.cpu_cores_allocated),
    )


def by_gpu(summary: Summary) -> Section | None:
    if not summary.gpus:
        return None
    columns: list[Column[GpuUsage]] = [
        Column(("Busy", "mean"), "percent", lambda g: _mean(g.utilization_percent)),
        Column(("Busy", "peak"), "percent", lambda g: _peak(g.utilization_percent)),
        Column(("Memory", "peak"), "bytes", lambda g: _peak(g.memory_bytes)),
        Column(("Power", "mean"), "watts", lambda g: _mean(g.power_watts)),
        Column(("Power", "peak"), "watts", lambda g: _peak(g.power_watts)),
        Column(("Temp.", "peak"), "celsius", lambda g: _peak(g.temperature_celsius)),
        Column(("Clock", "mean"), "mhz", lambda g: _mean(g.clock_mhz)),
        Column(("Energy", "total"), "joules as Wh", lambda g: g.energy_joules, lambda g: "~" * estimated(g)),
    ]
    section = tabulate(
        "The job's use of each GPU",
        "GPU",
        summary.gpus,
        lambda g: f"{g.node} GPU {g.card}",
        columns,
        bar=lambda g: share(_mean(g.utilization_percent), 100),
        longest=16,
    )
    models = Counter((g.model or f"{g.vendor.upper()} GPU", g.memory_total_bytes) for g in summary.gpus)
    kinds = [
        f"{count:,} x {model}" + (f" with {show(size, 'bytes')}" if size else "")
        for (model, size), count in models.items()
    ]
    section.lines.insert(0, "; ".join(kinds) + ".")
    if any(map(estimated, summary.gpus)):
        section.lines.append("~ marks energy estimated from power readings, for want of a working counter.")
    return section


def estimated(gpu: GpuUsage) -> bool:
    return gpu.energy_estimated and gpu.energy_joules is not None


def whole_nodes(summary: Summary) -> Section | None:
    columns: list[Column[NodeUsage]] = [
        Column(("Cores", "mean"), "cores", lambda n: _mean(n.whole_node.cpu_cores)),
        Column(("Cores", "fitted"), "count", lambda n: n.whole_node.logical_cores),
        Column(("Memory", "peak"), "bytes", lambda n: _peak(n.whole_node.memory_used_bytes)),
        Column(("Memory", "fitted"), "bytes", lambda n: n.whole_node.memory_total_bytes),
        Column(("Disk", "read"), "bytes", lambda n: n.whole_node.disk_read_bytes),
        Column(("Disk", "written"), "bytes", lambda n: n.whole_node.disk_written_bytes),
        Column(("Network", "in"), "bytes", lambda n: n.whole_node.network_received_bytes),
        Column(("Network", "out"), "bytes", lambda n: n.whole_node.network_sent_bytes),
    ]
    if all(column.value(node) is None for column in columns for node in summary.nodes):
        return None
    section = tabulate(
        "Whole nodes, including other jobs and the system",
        "node",
        summary.nodes,
        lambda n: n.node,
        columns,
        bar=lambda n: share(_mean(n.whole_node.cpu_cores), n.whole_node.logical_cores),
    )
    errors = {n.node: n.whole_node.network_errors for n in summary.nodes if n.whole_node.network_errors}
    if errors:
        section.lines.append(
            f"{counted(round(sum(errors.values())), 'network error')} on {_some_nodes(errors)}."
        )
    return section


def notes(summary: Summary) -> Section | None:
    return Section("Notes", lines=list(summary.notes)) if summary.notes else None


def unavailable(summary: Summary) -> Section | None:
    nodes = defaultdict(list)
    for missing in summary.unavailable:
        nodes[missing.source, missing.reason].append(missing.node)
    lines = [f"{source} on {_some_nodes(names)}: {reason}" for (source, reason), names in nodes.items()]
    return Section("Not available", lines=_first_few(lines)) if lines else None


def coverage(summary: Summary) -> Section:
    stored, expected = summary.coverage.stored_samples, summary.coverage.expected_samples
    gaps = sorted(summary.coverage.gaps, key=lambda gap: gap.start - gap.end)
    verdict = f"{counted(len(gaps), 'gap')}{', longest first' * (len(gaps) > 1)}:" if gaps else "no gaps."
    lines = [
        f"{gap.node}: {show((gap.end - gap.start).total_seconds(), 'seconds')} missing, from"
        f" {show(max(0, (gap.start - summary.job.start).total_seconds()), 'seconds')} into the job"
        f" ({gap.reason})"
        for gap in gaps
    ]
    first = f"{counted(stored, 'sample')} stored of {expected:,} expected; {verdict}"
    return Section("Coverage", lines=[first, *_first_few(lines)])


def measurement(summary: Summary) -> Section | None:
    methods = Counter(node.method for node in summary.nodes if node.method)
    ways = [
        METHODS.get(method, f"by {method}") + f" on {counted(count, 'node')}" * (len(methods) > 1)
        for method, count in methods.items()
    ]
    lines = [f"The job's share was measured {' and '.join(ways)}."] if ways else []
    if summary.overhead:
        lines.append(
            f"omnistat-lite itself used {show(summary.overhead.cpu_seconds, 'seconds')} of CPU and up to"
            f" {show(summary.overhead.memory_max_bytes, 'bytes')} a node, not counted as the job's."
        )
    return Section("How this was measured", lines=lines) if lines else None


SECTIONS: list[Callable[[Summary], Section | None]] = [
    by_node,
    by_gpu,
    whole_nodes,
    notes,
    unavailable,
    coverage,
    measurement,
]
