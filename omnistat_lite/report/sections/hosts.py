"""The sections on nodes and processes."""

from __future__ import annotations

from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import NodeUsage, ProcessUsage, Summary
from omnistat_lite.analysis.title import busiest_first
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.analysis.units import counted, show
from omnistat_lite.report.sections.words import mean, peak, share, some
from omnistat_lite.report.tables import Column, Section, column_of, tabulate

MOST_PROCESSES = 5
_MUCH_MAPPED_BYTES = 256 << 20


def by_node(summary: Summary) -> Section | None:
    if not summary.nodes or summary.job.whole_nodes_only:
        return None
    totals = summary.totals
    if totals.storage_written_bytes is not None:
        hidden = "read_bytes", "written_bytes"
        remark = (
            f"With cached files, pipes and sockets, the job read {show(totals.read_bytes, 'bytes')}"
            f" and wrote {show(totals.written_bytes, 'bytes')}."
        )
    else:
        hidden = "storage_read_bytes", "storage_written_bytes"
        remark = "I/O counts pipes and sockets as well as files." + _uncounted_storage(summary)
    columns = [
        column_of(figure)
        for figure in FIGURES.values()
        if figure.scope == "nodes" and figure.heading and figure.key not in hidden
    ]
    section = tabulate(
        "The job's use of each node",
        "node",
        summary.nodes,
        lambda n: n.node,
        columns,
        bar=lambda n: share(mean(n.cpu_cores), n.cpu_cores_allocated),
    )
    if short := nodes_short_of_cpu_time(summary):
        section.lines.append(f"The cores and CPU times of {some(sorted(short))} are lower bounds.")
    if totals.read_bytes is not None:
        section.lines.append(remark)
    if cache := max((n.cache_bytes.max for n in summary.nodes if n.cache_bytes), default=0):
        section.lines.append(
            f"Memory leaves out up to {show(cache, 'bytes')} of file cache a node. The scheduler may"
            " count it, but the kernel gives it up when the job needs the room."
        )
    mapped = max(node.max_mapped_bytes or 0 for node in summary.nodes)
    if mapped >= max(_MUCH_MAPPED_BYTES, 0.1 * (totals.max_memory_bytes or 0)):
        section.lines.append(
            f"It also had up to {show(mapped, 'bytes')} of files mapped. Without room for those that it uses"
            " often, it would be slower."
        )
    return section


def _uncounted_storage(summary: Summary) -> str:
    if not (kinds := sorted({kind for node in summary.nodes for kind in node.uncounted_file_systems})):
        return ""
    placed = summary.io.by_file_system if summary.io else {}
    return (
        f" It gives the bytes of the read and write calls, because Linux does not count all that reaches"
        f" {some(kinds)}."
        " So it includes cached files, and leaves out mapped ones."
    ) + "".join(
        f" Sampling saw {show(use.read_bytes, 'bytes')} read from {kind}, and"
        f" {show(use.written_bytes, 'bytes')} written to it."
        for kind in kinds
        if (use := placed.get(kind)) and use.moved_bytes
    )


def processes(summary: Summary) -> Section | None:
    if not summary.processes:
        return None
    columns: list[Column[ProcessUsage]] = [
        Column(("CPU", "time"), "seconds", lambda p: p.cpu_seconds),
        Column(("Memory", "peak"), "bytes", lambda p: p.max_memory_bytes),
    ]
    if summary.gpus:
        columns += [
            Column(("GPU memory", "peak"), "bytes", lambda p: p.max_gpu_memory_bytes),
            Column(("GPU busy", "mean"), "percent", lambda p: p.gpu_utilization_percent),
        ]
    heaviest = busiest_first(summary)
    section = tabulate(
        "Heaviest processes",
        "process",
        heaviest[:MOST_PROCESSES],
        _process_name,
        columns,
    )
    if summary.job.narrowed:
        section.lines.append(
            "These worked during this part of the job. Their figures are for their whole lives."
        )
    if len(heaviest) > MOST_PROCESSES:
        section.lines.append(f"--json lists {len(heaviest):,} processes.")
    listed = share(known_sum(p.cpu_seconds for p in heaviest), summary.totals.cpu_seconds)
    if listed is not None and listed < 0.9 and (summary.totals.cpu_seconds or 0) >= 1:
        section.lines.append(
            f"{show(100 * (1 - listed), 'percent')} of the CPU time went to processes"
            " too brief or too many to list."
        )
    return section


def _process_name(process: ProcessUsage) -> str:
    rank = "" if process.rank is None else f"rank {process.rank}, "
    return f"{process.script or process.command or 'unknown'} ({rank}{process.node}, pid {process.pid})"


def whole_nodes(summary: Summary) -> Section | None:
    columns: list[Column[NodeUsage]] = [
        Column(("Cores", "mean"), "cores", lambda n: mean(n.whole_node.cpu_cores)),
        Column(("Cores", "total"), "count", lambda n: n.whole_node.logical_cores),
        Column(("Memory", "peak"), "bytes", lambda n: peak(n.whole_node.memory_used_bytes)),
        Column(("Memory", "total"), "bytes", lambda n: n.whole_node.memory_total_bytes),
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
        bar=lambda n: share(mean(n.whole_node.cpu_cores), n.whole_node.logical_cores),
    )
    errors = {n.node: n.whole_node.network_errors for n in summary.nodes if n.whole_node.network_errors}
    if errors:
        section.lines.append(f"{counted(round(sum(errors.values())), 'network error')} on {some(errors)}.")
    return section
