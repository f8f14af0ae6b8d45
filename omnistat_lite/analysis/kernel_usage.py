"""Sums what the traced kernels did.

A job's folder has them as profile rows. A central server, or a folder from before those, has only the
index's running totals, which are summed as they arrive.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.counter_rates import Writer, counter_rates, writer_of
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.readings import Readings
from omnistat_lite.analysis.summary import GpuTimeSplit, GpuUsage, KernelUsage, Summary
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.analysis.traces import MOST_NAMES, GpuTrace, NamedRuns, NodeTraces, Runs
from omnistat_lite.analysis.units import counted, gpu_name, show
from omnistat_lite.analysis.window import Window
from omnistat_lite.journal.kernel_totals import HEAVIEST, KERNEL_NS, OTHER
from omnistat_lite.journal.profile import ANYTHING, COMPUTE, COMPUTING, COPY, TRACED, WORKING
from omnistat_lite.store.reader import SampleReader, Selector, Series

_NOT_IN_PARTS = "{} are summed over the whole job, so this report leaves them out."
_AT_EDGES = "Kernels are summed by the second, so {} at the edges of this report's time had to be left out."
_ENDS_EARLY = (
    "The trace of {} ends after {}, though the GPU worked on. That happens when torch.profiler or another "
    "tool takes CUPTI over, when a program is killed after a long kernel, or when a later program is not "
    "traced. The rest does not count as idle."
)
_WORKED_ON_SECONDS, _WORKING_PERCENT = 3, 5
_NOT_OURS = (
    "Omnistat's kernel traces and hardware counters are left out, as their totals need not start with "
    "the job. omnistat-query --export writes them as they were recorded."
)
_UNMATCHED = (
    "The clock of some traces could not be matched to the job's. They are in the totals, and not in the plot."
)


@dataclass
class _Total:
    """One kernel's time and count, and who reported them."""

    nanoseconds: float = 0
    count: float = 0
    writers: int = 0  # a bit for each one whose share is in this total
    traces: int = 0  # likewise, whatever the GPU


class _Totals:
    """Each kernel's total time and count.

    It takes all durations before any count, since the durations decide which names are kept.
    """

    def __init__(self) -> None:
        self._named: dict[str, _Total] = {}
        self._other = _Total()
        self._writers: dict[Writer, int] = {}
        self._traces: dict[Writer, int] = {}
        self._names_in: Counter[int] = Counter()  # by trace

    def _bit(self, labels: dict[str, str]) -> int:
        return 1 << self._writers.setdefault(writer_of(labels), len(self._writers))

    def add_duration(self, labels: dict[str, str], nanoseconds: float) -> None:
        name = labels.get("kernel", OTHER)
        total = self._other if name == OTHER else self._named.setdefault(name, _Total())
        total.nanoseconds += nanoseconds
        total.writers |= self._bit(labels) if nanoseconds else 0
        trace = self._traces.setdefault(writer_of({**labels, "card": ""}), len(self._traces))
        if name != OTHER and not total.traces >> trace & 1:
            total.traces |= 1 << trace
            self._names_in[trace] += 1
        if len(self._named) > 2 * MOST_NAMES:
            self._keep_heaviest()

    def add_count(self, labels: dict[str, str], count: float) -> None:
        total, bit = self._named.get(labels.get("kernel", OTHER)), self._bit(labels)
        if count and not (total and (total.writers & bit or not total.nanoseconds)):
            total = self._other
            total.writers |= bit
        if total:
            total.count += count

    def _keep_heaviest(self) -> None:
        for name in sorted(self._named, key=lambda name: -self._named[name].nanoseconds)[MOST_NAMES:]:
            light = self._named.pop(name)
            self._other.nanoseconds += light.nanoseconds
            self._other.count += light.count
            self._other.writers |= light.writers

    def add_to(self, runs: NamedRuns) -> None:
        self._keep_heaviest()
        # A trace with more names than it begins with took some late, and left their past in "other".
        late = sum(1 << trace for trace, names in self._names_in.items() if names > HEAVIEST)
        for name, total in (*self._named.items(), ("", self._other)):
            hidden = bool(self._other.writers & ~total.writers or total.traces & late)
            runs.add(COMPUTE, name, Runs(total.count, total.nanoseconds / 1e9, hidden))


class _Plot:
    """Each GPU's kernel time in each bucket, where a trace covers it."""

    def __init__(self, plots: TimelineBuilder) -> None:
        self._plots = plots
        self._starts, self._ends = plots.buckets.starts, plots.buckets.ends
        self._percent: dict[tuple[str, str], Array] = {}

    def add(self, samples: Series) -> None:
        times, values = samples.times, samples.values
        covered = (self._ends > times[0]) & (self._starts < times[-1])
        if len(times) < 2 or not covered.any():
            return
        grown = np.interp(self._ends, times, values) - np.interp(self._starts, times, values)
        gpu = samples.labels.get("instance", ""), samples.labels.get("card", "?")
        percent = self._percent.setdefault(gpu, np.full(len(grown), np.nan))
        percent[covered] = (np.nan_to_num(percent) + grown / 1e4 / (self._ends - self._starts))[covered]

    def finish(self) -> None:
        for node, card in sorted(self._percent, key=lambda gpu: (gpu[0], len(gpu[1]), gpu[1])):
            percent = np.maximum(self._percent.pop((node, card)), 0)
            self._plots.add_means("gpu_kernels", gpu_name(node, card), percent)


class Kernels:
    """The job's kernels and copies.

    It takes one node's traces after another, and then whatever only the index has.
    """

    def __init__(self, summary: Summary, window: Window, plots: TimelineBuilder) -> None:
        self._summary, self._window, self._plots = summary, window, plots
        self._runs = NamedRuns()
        self._traces: set[str] = set()
        self._at_edges, self._unmatched = 0, False
        self._ending_early: dict[str, float] = {}

    def add(self, node: str, traces: NodeTraces, gpus: list[GpuUsage], readings: Readings) -> None:
        self._traces |= traces.traces
        self._at_edges += traces.at_edges
        self._unmatched |= traces.unmatched
        busy = dict(zip((gpu.card for gpu in gpus), readings.of_gpus("busy")))
        for card, trace in sorted(traces.gpus.items(), key=lambda each: (len(each[0]), each[0])):
            for (kind, name), runs in trace.runs.items():
                self._runs.add(COPY if kind == COPY else COMPUTE, name, runs)
            if not (traced := trace.seconds_of(TRACED)).any():
                continue
            if card != "?":  # that may be several GPUs
                self._summary.gpu_time_splits.append(_split(node, card, trace))
            self._plot(gpu_name(node, card), trace)
            end_ms = trace.times[traced.nonzero()[0][-1]] + 500
            later = readings.times > end_ms + 1000 + self._window.interval_ms
            if (
                card in busy
                and readings.seconds(later & (busy[card] >= _WORKING_PERCENT)) >= _WORKED_ON_SECONDS
            ):
                self._ending_early[gpu_name(node, card)] = float(self._window.elapsed(end_ms))

    def _plot(self, name: str, trace: GpuTrace) -> None:
        edges, buckets = np.r_[trace.times - 500, trace.times[-1] + 500], self._plots.buckets
        working, traced = (
            np.interp(buckets.ends, edges, so_far) - np.interp(buckets.starts, edges, so_far)
            for so_far in (np.r_[0, trace.seconds_of(each).cumsum()] for each in (WORKING, TRACED))
        )
        self._plots.add_means("gpu_kernels", name, 100 * working / np.where(traced > 1e-9, traced, np.nan))

    def finish(self, reader: SampleReader) -> None:
        summary = self._summary
        self._add_from_index(reader)
        self._runs.keep_heaviest()
        ranked = sorted(self._runs.items(), key=lambda each: (not each[0][1], -each[1].seconds, each[0]))
        for (kind, name), runs in ranked:
            if runs.count or runs.seconds:
                usage = KernelUsage(name or OTHER, round(runs.count), round(runs.seconds, 9), runs.at_least)
                (summary.copies if kind == COPY else summary.kernels).append(usage)
        if self._unmatched and not self._window.part:
            summary.notes.append(_UNMATCHED)
        if self._at_edges:
            summary.notes.append(_AT_EDGES.format(counted(self._at_edges, "run")))
        if early := self._ending_early:
            first = min(early, key=early.__getitem__)
            who = first + (f" (and of {counted(len(early) - 1, 'other GPU')})" if len(early) > 1 else "")
            summary.notes.append(_ENDS_EARLY.format(who, show(early[first], "seconds")))

    def _add_from_index(self, reader: SampleReader) -> None:
        """Adds the traces that only the index has. A job without kernels costs one request."""
        summary = self._summary

        def series(*wanted: metrics.Metric) -> Iterator[Series]:
            found = reader.read(Selector(summary.job.id, wanted, lacking={"source": "gpm"}))
            return (s for s in found if "kernel" not in s.labels or s.labels.get("trace") not in self._traces)

        totals, plot = _Totals(), _Plot(self._plots)
        counters: dict[Writer, dict[str, float]] = defaultdict(dict)
        dropped, timed = 0.0, False
        for samples in series(metrics.KERNEL_DURATION, metrics.HARDWARE_COUNTER, metrics.KERNEL_DROPPED):
            labels, name, last = samples.labels, samples.labels["__name__"], float(samples.values[-1])
            if summary.job.whole_nodes_only:
                summary.notes.append(_NOT_OURS)
                return
            if name == metrics.KERNEL_DROPPED.name:
                dropped += last
            elif self._window.part:
                summary.notes.append(
                    _NOT_IN_PARTS.format("These kernels" if "kernel" in labels else "Counters")
                )
            elif name == metrics.HARDWARE_COUNTER.name:
                counters[writer_of(labels)][labels.get("name", "")] = last
            else:
                timed = True
                totals.add_duration(labels, last)
                if labels.get("clock") == "unmatched":
                    self._unmatched = True
                else:
                    plot.add(samples)
        for samples in series(metrics.KERNEL_COUNT) if timed else ():
            totals.add_count(samples.labels, float(samples.values[-1]))
        plot.finish()
        totals.add_to(self._runs)
        summary.counter_rates = counter_rates(counters)
        summary.counters = sorted({name for each in counters.values() for name in each} - {KERNEL_NS})
        if dropped:
            summary.notes.append(
                f"The job's kernels lack {counted(round(dropped), 'run')} that had to be dropped, so the "
                "GPUs may have been busier than the trace shows."
            )


def _split(node: str, card: str, trace: GpuTrace) -> GpuTimeSplit:
    edges = np.maximum.accumulate(
        [0, *(trace.seconds_of(each).sum() for each in (COMPUTING, WORKING, ANYTHING, TRACED))]
    )
    return GpuTimeSplit(node, card, float(edges[-1]), *(100 * np.diff(edges) / edges[-1]).tolist())
