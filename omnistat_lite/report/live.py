"""One screen of `top`: what a job is doing now."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping, Sequence

from omnistat_lite import metrics
from omnistat_lite.analysis.summary import Progress
from omnistat_lite.analysis.units import counted, gpu_name, show
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.tail import Latest
from omnistat_lite.metrics import Metric
from omnistat_lite.report.tables import Column, tabulate
from omnistat_lite.report.terminal import Terminal
from omnistat_lite.report.text import print_table

_SILENT_SECONDS = 10  # beyond two intervals; a figure older than that is not shown as current


class _Now:
    """The current figures of one node, or of one of its GPUs."""

    def __init__(self, name: str, names: metrics.GpuMetrics | None = None) -> None:
        self.name = name
        self.names = names
        self.latest: dict[str, Latest] = {}

    def value(self, metric: Metric) -> float | None:
        found = self.latest.get(metric.name)
        return found.value if found else None

    def rate(self, metric: Metric) -> float | None:
        found = self.latest.get(metric.name)
        return found.rate if found else None


def _of_gpu(pick: Callable[[metrics.GpuMetrics], Metric]) -> Callable[[_Now], float | None]:
    return lambda gpu: gpu.value(pick(gpu.names)) if gpu.names else None


_NODE_COLUMNS: list[Column[_Now]] = [
    Column(("Cores", "busy"), "cores", lambda node: node.value(metrics.JOB_CPU_CORES)),
    Column(("Cores", "granted"), "count", lambda node: node.value(metrics.JOB_CORES_ALLOCATED)),
    Column(("Memory", "used"), "bytes", lambda node: node.value(metrics.JOB_MEMORY)),
    Column(("Memory", "granted"), "bytes", lambda node: node.value(metrics.JOB_MEMORY_ALLOCATED)),
    Column(("", "Reading"), "bytes/s", lambda node: node.rate(metrics.JOB_READ)),
    Column(("", "Writing"), "bytes/s", lambda node: node.rate(metrics.JOB_WRITTEN)),
]
_GPU_COLUMNS: list[Column[_Now]] = [
    Column(("", "Busy"), "percent", _of_gpu(lambda names: names.utilization)),
    Column(("Memory", "used"), "bytes", _of_gpu(lambda names: names.memory_used)),
    Column(("Memory", "total"), "bytes", _of_gpu(lambda names: names.memory_total)),
    Column(("", "Power"), "watts", _of_gpu(lambda names: names.power)),
    Column(("", "Temp."), "celsius", _of_gpu(lambda names: names.temperature)),
    Column(("", "Clock"), "mhz", _of_gpu(lambda names: names.clock)),
]
_PROGRESS = [metric.name for metric in metrics.PROGRESS]
_VENDOR_OF = {names.info.name.partition("_")[0]: names for names in metrics.GPU.values()}


def _progress(values: Mapping[str, tuple[float, str]], age_seconds: float) -> str:
    done, unit = values[metrics.PROGRESS_DONE.name]
    total, rate, left = (values[name][0] if name in values else None for name in _PROGRESS[1:4])
    progress = Progress(done, total, 100 * done / total if total else None, rate, left, unit)
    return f"Progress: {progress} ({show(round(max(age_seconds, 0)), 'seconds')} ago)"


def screen(
    job: Job,
    state: str,
    latest: Mapping[str, Mapping[str, Latest]],
    now_ms: float,
    rows: int,
    remarks: Sequence[str] = (),
) -> str:
    """Draw about `rows` lines. Beyond what fits, the spread and the extremes stand for the rest."""
    oldest_ms = now_ms - 1000 * (_SILENT_SECONDS + 2 * job.interval_seconds)
    nodes = [_Now(name) for name in job.nodes]
    gpus: dict[tuple[str, str], _Now] = {}
    merits: dict[str, Latest] = {}
    counts: dict[int, dict[str, tuple[float, str]]] = {}  # by time, and then by metric
    for node in nodes:
        for series, found in latest.get(node.name, {}).items():
            name, labels = metrics.split_series(series)
            names = _VENDOR_OF.get(name.partition("_")[0])
            owner = node
            if names and "card" in labels:
                title = gpu_name(node.name, labels["card"])
                owner = gpus.setdefault((node.name, labels["card"]), _Now(title, names))
            if name in _PROGRESS:
                counts.setdefault(found.time_ms, {})[name] = found.value, labels.get("unit", "")
            elif name == metrics.FOM.name:
                merits[labels.get("name", "")] = max(
                    found, merits.get(labels.get("name", ""), found), key=lambda each: each.time_ms
                )
            elif found.time_ms >= oldest_ms:
                owner.latest[name] = found

    text = io.StringIO()
    out = Terminal(text)
    elapsed = show(max(now_ms - job.start_ms, 0) / 1000, "seconds")
    limit = f" of {show(job.time_limit_seconds, 'seconds')}" if job.time_limit_seconds else ""
    out.paragraph(
        f"Job {job.id} ({job.name or 'unnamed'}): {state}, {elapsed}{limit}, {counted(len(nodes), 'node')}"
    )
    if silent := [node.name for node in nodes if metrics.HEARTBEAT.name not in node.latest]:
        out.paragraph(f"No recent samples from {counted(len(silent), 'node')}: {', '.join(silent[:5])}")
    if counts:
        remarks = [_progress(counts[max(counts)], (now_ms - max(counts)) / 1000), *remarks]
    for remark in remarks:
        out.paragraph(remark, hang=2)
    ages = {
        name: show(round(max(now_ms - found.time_ms, 0) / 1000), "seconds") for name, found in merits.items()
    }
    if merits:
        out.paragraph(
            "   ".join(
                f"{name}: {show(merits[name].value, '')} ({ages[name]} ago)" for name in list(merits)[:4]
            )
        )
    room = max(rows - 10 - 2 * len(remarks), 8)
    for noun, items, columns, longest in (
        ("node", nodes, _NODE_COLUMNS, max(room - len(gpus), room // 3)),
        ("GPU", list(gpus.values()), _GPU_COLUMNS, max(room - len(nodes), 2 * room // 3)),
    ):
        table = tabulate("", noun, items, lambda item: item.name, columns, longest=max(longest, 9)).table
        if items and table:
            out.line()
            print_table(out, table)
    return text.getvalue()
