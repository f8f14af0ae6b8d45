"""A job's samples in Omnistat's CSV files: a row for each time, and a header row for each label."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from omnistat_lite import metrics
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.job.facts import Job
from omnistat_lite.metrics import Metric
from omnistat_lite.report.files import replacing
from omnistat_lite.report.query_result import inert
from omnistat_lite.store.client import Client

_FEWEST_ROWS = 5  # with fewer Omnistat refuses; we then give every sample
_HOLD = 1.25  # intervals for which a sample holds: enough for a late one, too few to bridge a missing one
_OUR_SUMS = {  # Omnistat has a series for each process, and exports their sum
    "omnistat_host_io_read_total_bytes": metrics.JOB_READ,
    "omnistat_host_io_write_total_bytes": metrics.JOB_WRITTEN,
}
_SLINGSHOT_FILES = {  # their further labels, and their metrics. The rest go to the file "cxi"
    "cxi-tc": (
        ["traffic_class"],
        ["pkts_sent_by_tc", "pkts_recv_by_tc", "pause_recv", "pause_xoff_sent", "discard_cntr"],
    ),
    "cxi-buckets": (["bucket_min", "bucket_max"], ["rx_ok_packets_bucket", "tx_ok_packets_bucket"]),
    "cxi-telemetry": (["counter"], ["telemetry"]),
}
_TRACED = (metrics.HARDWARE_COUNTER, metrics.KERNEL_COUNT, metrics.KERNEL_DURATION)


class _File(NamedTuple):
    """One of Omnistat's CSV files, and the metrics in it."""

    name: str
    labels: Sequence[str]  # after `instance`
    metrics: Sequence[Metric | str]


def _files() -> Iterator[_File]:
    for vendor, name, link in (("amd", "rocm", "xgmi"), ("nvidia", "nvml", "nvlink")):
        gpu = metrics.GPU[vendor]
        main = [gpu.utilization, gpu.memory_used_percent, gpu.temperature, gpu.clock, gpu.power]
        yield _File(f"{name}.gpu", ["card"], main)
        yield _File(f"{link}.gpu", ["card"], [gpu.link_read, gpu.link_written])
    cpu = [metrics.HOST_CPU_BUSY, metrics.HOST_LOGICAL_CORES, metrics.HOST_PHYSICAL_CORES]
    memory = [metrics.HOST_MEMORY_AVAILABLE, metrics.HOST_MEMORY_FREE, metrics.HOST_MEMORY_TOTAL]
    yield _File("host", [], [*cpu, *memory, metrics.HOST_DISK_READ, metrics.HOST_DISK_WRITTEN])
    yield _File("host-proc-io", [], list(_OUR_SUMS))
    yield _File("network", ["device_class", "interface"], [metrics.NETWORK_RECEIVED, metrics.NETWORK_SENT])
    labelled = {name for _, names in _SLINGSHOT_FILES.values() for name in names}
    for name, (labels, names) in {
        "cxi": ([], sorted(metrics.SLINGSHOT.keys() - labelled)),
        **_SLINGSHOT_FILES,
    }.items():
        yield _File(name, ["interface", *labels], [metrics.SLINGSHOT[each] for each in names])
    yield _File("fom", ["name"], [metrics.FOM])
    parts = [part + quantity for quantity in ("energy", "power") for part in ("", "memory_", "cpu_")]
    yield _File("vendor", ["vendor"], [metrics.VENDOR[part] for part in parts])
    accelerators = [metrics.VENDOR["accel_energy"], metrics.VENDOR["accel_power"]]
    yield _File("vendor.gpu", ["accel", "vendor"], accelerators)
    yield _File("rocprofiler.gpu", ["card", "name"], [metrics.HARDWARE_COUNTER])
    yield _File("kernel-trace.gpu", ["card", "kernel"], [metrics.KERNEL_COUNT, metrics.KERNEL_DURATION])


class _Rows:
    """The times of the rows, which are wall-clock multiples of the step, as those of our samples are."""

    def __init__(self, job: Job, summary: Summary, marker: str | None, seconds: float) -> None:
        named = [each for each in summary.phases if marker and each.name == metrics.clean_label(marker)]
        edges = [(each.start, each.end) for each in named] or [(a.start, a.end) for a in summary.attempts]
        self._spans = sorted((round(1000 * a.timestamp()), round(1000 * b.timestamp())) for a, b in edges)
        sampled = summary.job.interval_seconds
        coarse = sampled < seconds <= summary.job.seconds / _FEWEST_ROWS
        self._step = round(1000 * (seconds if coarse else sampled))
        self._hold = round(1000 * sampled * _HOLD)
        self._lateness = 0 if job.whole_nodes_only else 500 * sampled  # ours come just after their tick
        ticks = [np.arange(start + -start % self._step, end + 1, self._step) for start, end in self._spans]
        self._times = np.unique(np.concatenate(ticks))
        if not self._times.size:
            self._times = np.array([self._spans[-1][1]])
        self.bounds = (self._spans[0][0] - self._hold, self._spans[-1][1] + self._hold)

    def of_samples(self, times: Array, values: Array) -> pd.Series[float]:
        until = self._times + self._lateness
        last = np.searchsorted(times, until, side="right") - 1
        holds = (last >= 0) & (until - times[last] <= self._hold)
        return pd.Series(np.where(holds, values[last], np.nan), self._times)

    def of_totals(self, times: Array, values: Array) -> pd.Series[float]:
        """The column of a trace's total. It stands when the trace has ended, so that a sum never falls."""
        last = np.searchsorted(times, self._times, side="right") - 1
        return pd.Series(np.where(last >= 0, values[last], np.nan), self._times)

    def of_events(self, times: Array, values: Array) -> pd.Series[float]:
        """The column that has the last event up to each row."""
        inside = np.any([(start <= times) & (times <= end) for start, end in self._spans], axis=0)
        rows = (times + -times % self._step).astype(np.int64)
        return pd.Series(values[inside], rows[inside]).groupby(level=0).last()


def export(
    client: Client, job: Job, summary: Summary, marker: str | None, seconds: float, folder: Path
) -> list[str]:
    """Write the CSV files, and return their names. One that would be empty is not written."""
    rows, written = _Rows(job, summary, marker, seconds), []
    folder.mkdir(parents=True, exist_ok=True)
    for file in _files():
        table = _table(client, summary, file, rows, job.whole_nodes_only)
        if not table.empty:
            written.append(f"omnistat-{file.name}.csv")
            with replacing(folder / written[-1]) as target:
                table.to_csv(target)
    return written


def _table(client: Client, summary: Summary, file: _File, rows: _Rows, omnistats: bool) -> pd.DataFrame:
    labels, nodes = ["instance", *file.labels], {metrics.clean_label(each.node) for each in summary.nodes}
    columns: dict[tuple[str, ...], pd.Series[float]] = {}
    for metric in file.metrics:
        name = metric if isinstance(metric, str) else metric.name
        stored = _OUR_SUMS[name].name if name in _OUR_SUMS and not omnistats else name
        place = rows.of_events if metric is metrics.FOM else rows.of_samples
        found: dict[tuple[str, ...], pd.Series[float]] = {}
        selector = f'__name__="{stored}",jobid={metrics.quote(summary.job.id)}'
        start_ms, end_ms = rows.bounds
        for series in client.export([selector], 1 if metric in _TRACED else start_ms, end_ms):
            is_printed = metric is metrics.FOM and "source" in series.labels
            if (
                series.labels["instance"] in nodes
                and series.labels.get("clock") != "unmatched"
                and not is_printed
            ):
                traced = "trace" in series.labels
                key = (name, *(inert(series.labels.get(n, "")) for n in labels))
                times, values = np.array(series.times, dtype=float), np.array(series.values, dtype=float)
                column = (rows.of_totals if traced else place)(times, values)
                if key in found and (traced or stored in _OUR_SUMS):
                    column = column.add(found[key], fill_value=0)
                elif key in found:  # a label that the file lacks has changed on the way
                    column = column.combine_first(found[key])
                found[key] = column
        columns.update((key, found[key]) for key in sorted(found) if found[key].notna().any())
    if not columns:
        return pd.DataFrame()
    table = pd.DataFrame(columns).dropna(how="all").rename_axis(columns=["metric", *labels])
    return table.set_axis(pd.to_datetime(table.index, unit="ms").rename("timestamp"))
