"""One node's requests to NFS and Lustre servers."""

from __future__ import annotations

from collections.abc import Iterator

from omnistat_lite import metrics
from omnistat_lite.analysis.curves import Curve, total_from_zero
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.io_summary import FileServer, per_call
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.window import Window
from omnistat_lite.metrics import DATA, METADATA, READING, WRITING, Metric


def file_servers(samples: NodeSamples, window: Window) -> Iterator[FileServer]:
    for kind in sorted({series.labels["type"] for series in samples.all(metrics.SERVER_REQUESTS)}):
        yield _server(samples, window, kind)


def _server(samples: NodeSamples, window: Window, kind: str) -> FileServer:
    def total(metric: Metric, **labels: str) -> float | None:
        if not (series := samples.one(metric, type=kind, **labels)):
            return None
        return (
            Curve.of_counter(series).total(window)
            if window.part
            else total_from_zero(series, samples.restarts())
        )

    def delay(name: str, *operations: str) -> float | None:
        if means := samples.one(metrics.SERVER_MEAN_WAIT, type=kind, operation=name):
            return float(means.values[-1])
        waited = known_sum(total(metrics.SERVER_WAIT, operation=each) for each in operations)
        return per_call(waited, known_sum(requests[each] for each in operations))

    requests = {each: total(metrics.SERVER_REQUESTS, operation=each) for each in (READING, WRITING, METADATA)}
    return FileServer(
        samples.node,
        kind,
        requests[READING],
        requests[WRITING],
        requests[METADATA],
        per_call(total(metrics.SERVER_BYTES, operation=READING), requests[READING]),
        per_call(total(metrics.SERVER_BYTES, operation=WRITING), requests[WRITING]),
        delay(DATA, READING, WRITING),
        delay(METADATA, METADATA),
        total(metrics.SERVER_TIMEOUTS),
    )
