"""A collector's newest values, as Prometheus text."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector


class _LatestSample:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def collect(self) -> Iterator[Metric]:
        shared = {
            key: metrics.clean_label(value) for key, value in self._collector.tags.labels().items() if value
        }
        families: dict[str, Metric] = {}
        for series, value in self._collector.recorder.latest().items():
            name, labels = metrics.split_series(series)
            if name not in families:
                _, kind, text = metrics.CATALOGUE.get(name, (name, "unknown", "From the external script."))
                families[name] = Metric(
                    name.removesuffix("_total") if kind == "counter" else name, text, kind
                )
            families[name].add_sample(name, {**labels, **shared}, value)
        return iter(families.values())


def exposition(collector: Collector) -> bytes:
    collector.collect()
    registry = CollectorRegistry()
    registry.register(_LatestSample(collector))
    return generate_latest(registry)
