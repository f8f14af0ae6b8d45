"""A collector's routes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator

from flask import Flask, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.journal.block import Block

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_MAX_BACKLOG_BYTES = 4 << 20
_MAX_SCRAPE_CHARACTERS = 2 << 20  # more would keep the sampler from the interpreter for too long


class Backlog:
    """The blocks that VictoriaMetrics has not fetched yet. What is dropped here comes from the journal."""

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, block: Block) -> None:
        with self._lock:
            self._blocks.append(block)
            self._bytes += len(block.data)
            while self._bytes > _MAX_BACKLOG_BYTES:
                self._bytes -= len(self._blocks.popleft().data)

    def drain(self) -> str:
        with self._lock:
            blocks, self._blocks, self._bytes = self._blocks, deque(), 0
        texts: deque[str] = deque()
        while blocks and sum(map(len, texts)) < _MAX_SCRAPE_CHARACTERS:
            texts.appendleft(blocks.pop().exposition())
        return "".join(texts)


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


def make_app(collector: Collector, backlog: Backlog | None = None) -> Flask:
    app = Flask(__name__, static_folder=None)
    registry = CollectorRegistry()
    registry.register(_LatestSample(collector))
    app.add_url_rule("/metrics", "metrics", lambda: Response(generate_latest(registry), content_type=_TEXT))
    if backlog:
        app.add_url_rule("/samples", "samples", lambda: Response(backlog.drain(), content_type=_TEXT))
    return app
