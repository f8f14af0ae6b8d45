"""Where readings and events meet: the latest for /metrics, and all of them for the next block."""

from __future__ import annotations

import json
import logging
import threading
from collections import Counter

from omnistat_lite import metrics
from omnistat_lite.journal.block import MAX_PAYLOAD_BYTES, Table
from omnistat_lite.process import Clock
from omnistat_lite.sources.base import Reading

MAX_REASONS_PER_SOURCE = 5
MAX_REASONS = 1000
MAX_SERIES_PER_SOURCE = 20_000
MAX_REMEMBERED_EVENTS = 10_000
# A block ends once it passes the first, so with one more reading it still fits the journal.
_FULL_BLOCK_BYTES = MAX_PAYLOAD_BYTES // 4
_MAX_READING_BYTES = MAX_PAYLOAD_BYTES // 2
log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.RLock()
        self._tables: dict[tuple[str, ...], Table] = {}
        self._bytes = 0
        self._full_blocks: list[list[Table]] = []
        self._latest: dict[str, Reading] = {}
        self._event_ms: dict[str, int] = {}
        self._reasons: set[tuple[str, str]] = set()
        self._reason_counts: Counter[str] = Counter()

    def record(self, source: str, time_ms: int, reading: Reading) -> None:
        with self._lock:
            if not reading or self._append(time_ms, reading):
                self._latest[source] = reading
                return
        self.fail(
            source,
            f"one reading has over {MAX_SERIES_PER_SOURCE} series or {_MAX_READING_BYTES >> 20} MiB of names",
        )

    def event(self, series: str, time_ms: int, value: float = 1) -> None:
        with self._lock:
            time_ms = self._event_ms[series] = max(time_ms, self._event_ms.pop(series, 0) + 1)
            if len(self._event_ms) > MAX_REMEMBERED_EVENTS:
                del self._event_ms[next(iter(self._event_ms))]  # the one that has been silent longest
            self._append(time_ms, {series: value})

    def fail(self, source: str, reason: str) -> None:
        """Each reason is told once. The source's last values are no longer current."""
        with self._lock:
            for name in [name for name in self._latest if source in (name, name.partition(":")[0])]:
                del self._latest[name]
        self.note(source, reason)

    def note(self, source: str, reason: str) -> None:
        with self._lock:
            enough = (
                self._reason_counts[source] >= MAX_REASONS_PER_SOURCE or len(self._reasons) >= MAX_REASONS
            )
            if enough or (source, reason) in self._reasons:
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

    def take(self) -> list[list[Table]]:
        """All that was recorded since the last call, as the tables of one block after another."""
        with self._lock:
            self._end_block()
            blocks, self._full_blocks = self._full_blocks, []
        return blocks

    def _end_block(self) -> None:
        if self._tables:
            self._full_blocks.append(list(self._tables.values()))
        self._tables, self._bytes = {}, 0

    def _append(self, time_ms: int, reading: Reading) -> bool:
        """False if the reading is too large."""
        series = tuple(reading)
        table = self._tables.get(series)
        if table is None:
            if len(series) > MAX_SERIES_PER_SOURCE or (size := len(json.dumps(series))) > _MAX_READING_BYTES:
                return False
            self._bytes += size
            table = self._tables[series] = Table(series)
        table.times.append(time_ms)
        table.values.extend(reading.values())
        self._bytes += 8 * (1 + len(series))
        if self._bytes >= _FULL_BLOCK_BYTES:
            self._end_block()
        return True
