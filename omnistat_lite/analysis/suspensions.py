"""The time for which a job was suspended, which is no part of any mean or of the hours that it used."""

from __future__ import annotations

from collections import defaultdict

from omnistat_lite import metrics
from omnistat_lite.store.reader import SampleReader, Selector


def find_suspensions(reader: SampleReader, job_id: str) -> dict[str, list[tuple[int, int]]]:
    """Each node's suspensions, from the last sample before each to the first after it."""
    found: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for labels, times, _ in list(
        reader.read(Selector(job_id, [metrics.GAP], having={"reason": metrics.SUSPENDED}))
    ):
        node = labels["instance"]
        for _, ticks, _ in reader.read(Selector(job_id, [metrics.HEARTBEAT], [node])):
            after = ticks.searchsorted(times)
            found[node] += [
                (int(ticks[i - 1]), int(ticks[i])) for i in sorted(set(after)) if 0 < i < len(ticks)
            ]
    return found
