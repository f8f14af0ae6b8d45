"""Where readings and events meet: the latest for /metrics, and all of them for the next block."""

from __future__ import annotations

import logging
import threading
from collections import Counter

from omnistat_lite import metrics
from omnistat_lite.journal.block import Table
from omnistat_lite.process import Clock
from omnistat_lite.sources.base import Reading

MAX_REASONS_PER_SOURCE = 5
log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._tables: dict[tuple[str, ...], Table] = {}
        self._latest: dict[str, Reading] = {}
        self._event_ms: dict[str, int] = {}
        self._reasons: set[tuple[str, str]] = set()
        self._reason_counts: Counter[str] = Counter()

    def record(self, source: str, time_ms: int, reading: Reading) -> None:
        with self._lock:
            self._latest[source] = reading
            if reading:
                self._append(time_ms, reading)

    def event(self, series: str, time_ms: int, value: float = 1) -> None:
        with self._lock:
            time_ms = self._event_ms[series] = max(time_ms, self._event_ms.get(series, 0) + 1)
            self._append(time_ms, {series: value})

    def fail(self, source: str, reason: str) -> None:
        """Each reason is told once. The source's last values are no longer current."""
        with self._lock:
            for name in [name for name in self._latest if source in (name, name.partition(":")[0])]:
                del self._latest[name]
        self.note(source, reason)

    def note(self, source: str, reason: str) -> None:
        with self._lock:
            if (source, reason) in self._reasons or self._reason_counts[source] >= MAX_REASONS_PER_SOURCE:
                return
            self._reasons.add((source, reason))
            self._reason_counts[source] += 1
            self.event(metrics.UNAVAILABLE.series(source=source, reason=reason), self._clock.now_ms())
        log.warning("%s: %s", source, reason)

    def latest(self) -> Reading:
        with self._lock:
            return {series: value for reading in self._latest.values() for series, value in reading.items()}

    def working_sources(self) -> list[str]:
        with self._lock:
            return sorted(source for source, reading in self._latest.items() if reading)

    def reasons(self) -> list[tuple[str, str]]:
        with self._lock:
            return sorted(self._reasons)

    def take(self) -> list[Table]:
        """All that was recorded since the last call."""
        with self._lock:
            tables, self._tables = self._tables, {}
        return list(tables.values())

    def _append(self, time_ms: int, reading: Reading) -> None:
        series = tuple(reading)
        table = self._tables.get(series)
        if table is None:
            table = self._tables[series] = Table(series)
        table.times.append(time_ms)
        table.values.extend(reading.values())
