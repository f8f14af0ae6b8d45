"""The figures of merit that the application gave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.summary import Merit
from omnistat_lite.store.client import Client


def find_merits(client: Client, job_id: str, spans: Sequence[tuple[int, int]]) -> list[Merit]:
    """Each figure of merit, over all the nodes that gave it."""
    found: dict[str, list[tuple[int, float]]] = defaultdict(list)
    starts, ends = np.array(spans).T
    for labels, times, values in client.export(
        [f'__name__="{metrics.FOM.name}",jobid={metrics.quote(job_id)}']
    ):
        inside = np.searchsorted(starts, times, side="right") > np.searchsorted(ends, times)
        found[labels.get("name", "")] += [
            (t, value) for t, value, wanted in zip(times, values, inside) if wanted
        ]
    merits = []
    for name, samples in sorted(found.items()):
        if values := [value for _, value in sorted(samples)]:
            merits.append(
                Merit(name, len(values), values[-1], sum(values) / len(values), min(values), max(values))
            )
    return merits
