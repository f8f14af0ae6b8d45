"""Fetches a job's samples a few nodes at a time, or for a long job a few series, to bound memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.geometry import Array, once_per_array
from omnistat_lite.metrics import Metric
from omnistat_lite.store.reader import SampleReader, Selector, Series

TICKS_PER_REQUEST = 10_000
_NODES_PER_REQUEST = 50
_UNUSED = (
    metrics.RECEIPT,
    metrics.PHASE_BEGIN,
    metrics.PHASE_END,
    metrics.ANNOTATION,
    metrics.FOM,
    metrics.FOM_SUMMED,
    metrics.PHASE_SUMMED,
    metrics.FOM_NOT_FINITE,
    *metrics.PROGRESS,
    metrics.OUTPUT_ADVANCES,
    metrics.STEP_START,
    metrics.STEP_END,
    metrics.STEP_CPU_SECONDS,
    metrics.JOB_INFO,
    metrics.JOB_ANNOTATIONS,
    metrics.HOST_CPU_SECONDS,
    metrics.HOST_LOAD,
    metrics.HOST_MEMORY_FREE,
    *(
        metric
        for gpu in metrics.GPU.values()
        for metric in (gpu.count, gpu.memory_used_percent, gpu.memory_temperature)
    ),
    metrics.HOST_BOOT_TIME,
    *metrics.SLINGSHOT.values(),
    metrics.KERNEL_COUNT,
    metrics.KERNEL_DURATION,
    metrics.KERNEL_DROPPED,
)
_OF_FIGURES = {figure.metric for figure in FIGURES.values()}
_WANTED = [metric for metric in metrics.CATALOGUE.values() if metric not in _UNUSED or metric in _OF_FIGURES]
_UNTRACED = {"trace": ""}  # kernel_usage.py reads the others


@once_per_array
def _highest(values: Array) -> float:
    return float(values.max())


def _name(series: Series) -> tuple[str, ...]:
    return tuple(series.labels.values())


class NodeSamples:
    """One node's series, by metric."""

    def __init__(self, node: str) -> None:
        self.node = node
        self._series: dict[str, list[Series]] = defaultdict(list)
        self._by_card: dict[tuple[str, str | None], list[Series]] = defaultdict(list)

    def add(self, series: Series) -> None:
        name = series.labels["__name__"]
        self._series[name].append(series)
        self._by_card[name, series.labels.get("card")].append(series)

    def all(self, metric: Metric, **labels: str) -> list[Series]:
        card = labels.pop("card", None)
        found = self._series.get(metric.name) if card is None else self._by_card.get((metric.name, card))
        if found and card is None and len(found) > 1:
            found.sort(key=_name)  # a server's order varies, and with it the last digit of a sum
        if found and labels:
            return [series for series in found if labels.items() <= series.labels.items()]
        return found or []

    def has(self, metric: Metric) -> bool:
        return metric.name in self._series

    def each(self, metric: Metric, **labels: str) -> Iterator[Series]:
        """The series one at a time, for a metric that may have hundreds of them."""
        return iter(self.all(metric, **labels))

    def one(self, metric: Metric, **labels: str) -> Series | None:
        """The metric as one series, also where a label changed on the way."""
        found = self.all(metric, **labels)
        if len(found) <= 1:
            return found[0] if found else None
        times, first = np.unique(np.concatenate([series.times for series in found]), return_index=True)
        newest = max(found, key=lambda series: series.times[-1])
        return Series(newest.labels, times, np.concatenate([series.values for series in found])[first])

    def summed(self, metric: Metric, **labels: str) -> Series | None:
        """The sum of a gauge's series, at each time that any has."""
        found = self.all(metric, **labels)
        if not found:
            return None
        if all(series.times is found[0].times for series in found):
            return Series({}, found[0].times, np.sum([series.values for series in found], axis=0))
        times, slots = np.unique(np.concatenate([series.times for series in found]), return_inverse=True)
        values = np.bincount(slots, np.concatenate([series.values for series in found]))
        return Series({}, times, values.astype(float))

    def highest(self, metric: Metric, **labels: str) -> float | None:
        return max([_highest(series.values) for series in self.each(metric, **labels)], default=None)

    def restarts(self) -> list[int]:
        """The times of each collector's first sample."""
        return [time_ms for time_ms, _ in self.events(metrics.COLLECTOR_STARTED)]

    def events(self, metric: Metric) -> list[tuple[int, dict[str, str]]]:
        found = [(int(time_ms), series.labels) for series in self.all(metric) for time_ms in series.times]
        return sorted(found, key=lambda event: event[0])


class _LongNodeSamples(NodeSamples):
    """One node's series in a long job. It keeps nothing, and reads each metric as it is needed."""

    def __init__(self, node: str, reader: SampleReader, job_id: str) -> None:
        super().__init__(node)
        self._reader, self._job_id = reader, job_id

    def all(self, metric: Metric, **labels: str) -> list[Series]:
        return list(self.each(metric, **labels))

    def has(self, metric: Metric) -> bool:
        return True  # reading it will tell

    def each(self, metric: Metric, **labels: str) -> Iterator[Series]:
        return self._reader.read(Selector(self._job_id, [metric], [self.node], {**labels, **_UNTRACED}))


def fetch_nodes(
    reader: SampleReader, job_id: str, nodes: Sequence[str], job_ticks: float
) -> Iterator[NodeSamples]:
    if job_ticks > TICKS_PER_REQUEST:
        yield from (_LongNodeSamples(node, reader, job_id) for node in nodes)
        return
    size = int(min(max(TICKS_PER_REQUEST // (job_ticks + 1), 1), _NODES_PER_REQUEST))
    # The server works on the next batch while this one is being summed up.
    with ThreadPoolExecutor(1) as fetcher:
        ready: list[NodeSamples] = []
        for first in range(0, len(nodes), size):
            coming = fetcher.submit(_fetch, reader, job_id, nodes[first : first + size])
            yield from ready
            ready = coming.result()
        yield from ready


def _fetch(reader: SampleReader, job_id: str, nodes: Sequence[str]) -> list[NodeSamples]:
    batch = {metrics.clean_label(node): NodeSamples(node) for node in nodes}
    for series in reader.read(Selector(job_id, _WANTED, nodes, _UNTRACED)):
        batch[series.labels["instance"]].add(series)
    return list(batch.values())
