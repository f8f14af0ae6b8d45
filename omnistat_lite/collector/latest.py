"""A collector's newest values, as Prometheus text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector


class Sample(NamedTuple):
    """The newest value of one series."""

    name: str
    kind: str
    help: str
    labels: dict[str, str]
    value: float


def sample_of(name: str, labels: dict[str, str], value: float) -> Sample:
    """The sample of a metric in the catalogue, or else of one from the external script."""
    _, kind, text = metrics.CATALOGUE.get(name, (name, "unknown", "From the external script."))
    return Sample(name, kind, text, {key: label for key, label in labels.items() if label}, value)


class _Families:
    """The newest samples, in the form that prometheus_client asks for."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, kind, text, labels, value in self._samples:
            if name not in families:
                families[name] = Metric(
                    name.removesuffix("_total") if kind == "counter" else name, text, kind
                )
            families[name].add_sample(name, {key: metrics.clean_label(labels[key]) for key in labels}, value)
        return iter(families.values())


def as_text(samples: Iterable[Sample]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Families(samples))
    return generate_latest(registry)


def exposition(collector: Collector) -> bytes:
    shared = collector.tags.labels()
    latest = ((*metrics.split_series(series), value) for series, value in collector.recorder.latest().items())
    return as_text(sample_of(name, labels | shared, value) for name, labels, value in latest)
