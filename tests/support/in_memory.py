"""Jobs made of a few lists of values, which go through the real analysis without a journal or a server."""

import io
from dataclasses import replace

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings import review
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.journal.profile import Row, Rows, pack_rows
from omnistat_lite.report.text import print_summary
from omnistat_lite.store.reader import Series

GIB = 1 << 30
NAN = float("nan")
START_MS = 1_700_000_000_000
GPU = metrics.GPU["nvidia"]
UNITS = {
    "sm": "SM_UTIL",
    "occupancy": "SM_OCCUPANCY",
    "tensor": "ANY_TENSOR_UTIL",
    "fp64": "FP64_UTIL",
    "fp32": "FP32_UTIL",
    "fp16": "FP16_UTIL",
    "memory_bandwidth": "DRAM_BW_UTIL",
}


class MemoryReader:
    def __init__(self, series=()):
        self.series = list(series)

    def read(self, selector):
        names, nodes = {metric.name for metric in selector.metrics}, set(selector.nodes)
        for labels, times, values in self.series:
            if (
                labels["__name__"] in names
                and (not nodes or labels["instance"] in nodes)
                and all(labels.get(key, "") == value for key, value in selector.having.items())
                and all(labels.get(key, "") != value for key, value in selector.lacking.items())
            ):
                inside = (times >= selector.bounds[0]) & (times <= selector.bounds[1])
                if inside.all():
                    yield Series(labels, times, values)
                elif inside.any():
                    yield Series(labels, times[inside], values[inside])

    def sample_range(self, job, before_ms=None):
        return START_MS, int(max(series.times[-1] for series in self.series))


class MemoryProfiles:
    def __init__(self):
        self.rows = {}

    def read(self, node, kernels=False):
        rows = [] if kernels else self.rows.get(node, [])
        for first in range(0, len(rows), 250):
            _, ((names, _, _), (_, times, values)) = pack_rows(
                1, 1, {}, rows[first : first + 250]
            ).packed_tables()
            yield Rows(names[1:], times, values)

    def file_rows(self, node):
        return ()


class Run:
    """An hour, unless said, on nodes of 16 cores and 64 GiB.

    A figure is a number, a list that divides the time evenly, or a function of the seconds. NaN is a gap.
    """

    def __init__(self, scheduler="slurm", seconds=3600, interval=1, **facts):
        self.seconds = np.arange(0, seconds + interval / 2, interval, dtype=float)
        self._times = START_MS + (1000 * self.seconds).round()
        ending = {"state": "finished", "exit_code": 0, "end_ms": int(self._times[-1])}
        self.job = Job(
            "7",
            "ada",
            scheduler,
            {},
            interval_seconds=interval,
            launched_ms=START_MS,
            start_ms=START_MS,
            **{"time_limit_seconds": 1.2 * seconds, **ending, **facts},
        )
        self.earlier_attempts = []
        self.reader = MemoryReader()
        self.profiles = MemoryProfiles()
        self.output = None

    def _values(self, figure):
        if callable(figure):
            return np.asarray(figure(self.seconds), dtype=float)
        values = np.atleast_1d(figure).astype(float)
        return values[np.maximum(np.ceil(self.seconds / self.seconds[-1] * len(values)).astype(int) - 1, 0)]

    def _add(self, metric, times, values, **labels):
        labels = {"__name__": metric.name, "instance": list(self.job.nodes)[-1], **labels}
        self.reader.series.append(Series(labels, times, values))
        return self

    def gauge(self, metric, figure, scale=1, **labels):
        values = scale * self._values(figure)
        known = ~np.isnan(values)
        times = self._times if known.all() else self._times[known]
        return self._add(metric, times, values[known], **labels) if known.any() else self

    def counter(self, metric, rate, **labels):
        rates = self._values(rate)
        total = np.cumsum(np.nan_to_num(rates) * np.diff(self.seconds, prepend=0))
        return self.gauge(metric, lambda _: total + 0 * rates, **labels)

    def events(self, metric, seconds, values, **labels):
        times = START_MS + (1000 * np.array(seconds, dtype=float)).round()
        return self._add(metric, times, np.broadcast_to(values, times.shape).astype(float), **labels)

    def phase(self, name, starts, ends):
        rounds = 1 + np.arange(len(starts))
        self.events(metrics.PHASE_BEGIN, starts, rounds, name=name)
        return self.events(metrics.PHASE_END, ends, rounds, name=name)

    def node(self, cores=15, gibibytes=40, *, threads=16, read=0, write=0, runnable=NAN, waits=NAN, kills=0):
        granted = self.job.scheduler != "local"
        self.job.nodes[f"n{len(self.job.nodes)}"] = Allocation(threads, 64 * GIB) if granted else Allocation()
        self.events(metrics.COLLECTOR_STARTED, [0], 1).events(metrics.COLLECTOR_STOPPED, self.seconds[-1:], 1)
        self.gauge(metrics.HEARTBEAT, 1).gauge(metrics.JOB_MEMORY, gibibytes, GIB, method="cgroup")
        self.counter(metrics.JOB_CPU_SECONDS, cores, method="cgroup").gauge(metrics.JOB_CPU_CORES, cores)
        self.counter(metrics.JOB_READ, read).counter(metrics.JOB_WRITTEN, write)
        self.gauge(metrics.JOB_RUNNABLE, runnable).gauge(metrics.JOB_CORE_WAIT, waits)
        self.gauge(metrics.JOB_OOM_KILLS, [0, kills])
        self.events(metrics.HOST_LOGICAL_CORES, [0], threads).events(metrics.HOST_PHYSICAL_CORES, [0], 16)
        return self.events(metrics.HOST_MEMORY_TOTAL, [0], 512 * GIB)

    def scanned(self, spin=0, maybe_spin=0, **signs):
        """What the last node's scans found: the cores that spun, and 1 wherever a sign showed."""
        for sign in metrics.SIGNS:
            self.counter(metrics.LIFE_SIGNS, signs.get(sign, 0), sign=sign)
        self.counter(metrics.SPIN_SECONDS, spin, seen="yes")
        return self.counter(metrics.SPIN_SECONDS, maybe_spin, seen="no")

    def gpu(
        self, busy=90, watts=500, *, gibibytes=20, link=NAN, pcie=NAN, memory_busy=NAN, clock=NAN, **labels
    ):
        node = list(self.job.nodes)[-1]
        infos = (
            each.labels for each in self.reader.series[-200:] if each.labels["__name__"] == GPU.info.name
        )
        self.card = card = str(sum(each["instance"] == node for each in infos))
        self.gauge(GPU.info, 1, card=card, **labels).gauge(GPU.utilization, busy, card=card)
        self.gauge(GPU.power, watts, card=card).gauge(GPU.memory_used, gibibytes, GIB, card=card)
        self.gauge(GPU.pcie, pcie, card=card).gauge(GPU.memory_busy, memory_busy, card=card)
        self.counter(GPU.link_read, np.divide(link, 1024), card=card).gauge(GPU.clock, clock, card=card)
        self.events(GPU.power_cap, [0], 700, card=card)
        return self.events(GPU.memory_total, [0], 80 * GIB, card=card)

    def inside(self, sm=90, occupancy=40, **units):
        """What GPM tells of the last GPU."""
        quiet = dict.fromkeys(UNITS, 1)
        for key, figure in {**quiet, "sm": sm, "occupancy": occupancy, **units}.items():
            self.gauge(metrics.HARDWARE_COUNTER, figure, card=self.card, source="gpm", name=UNITS[key])
        return self

    def throttled(self, **reasons):
        for reason, figure in reasons.items():
            self.gauge(GPU.throttled, figure, card=self.card, reason=reason)
        return self

    def sampled(self, who, stacks_at, every=5):
        """A process of the last node. `stacks_at` gives each stack's share at so many seconds."""
        self.profiles.rows.setdefault(list(self.job.nodes)[-1], []).extend(
            Row(START_MS + int(1000 * at), who, stack, round(47 * share), int(1e9 * every * share))
            for at in np.arange(every / 2, self.seconds[-1], every)
            for stack, share in stacks_at(at).items()
        )
        return self

    def requeued_at(self, seconds):
        time_ms = START_MS + 1000 * seconds
        self.earlier_attempts = [replace(self.job, end_ms=time_ms, state="interrupted", exit_code=None)]
        self.job = replace(self.job, launched_ms=time_ms + 1, start_ms=time_ms + 1)
        return self

    def review(self, phase=None, **thresholds):
        jobs, limits = [*self.earlier_attempts, self.job], Thresholds(**thresholds)
        return review(self.reader, jobs, limits, profiles=self.profiles, output=self.output, phase=phase)

    def findings(self, **options):
        return self.review(**options)[0].findings

    def rules(self, **options):
        return [finding.rule for finding in self.findings(**options)]

    def text(self, **options):
        return text_of(self.review(**options)[0])


def text_of(summary):
    print_summary(summary, out := io.StringIO())
    return " ".join(out.getvalue().split())
