"""Keeps the latest rows for /metrics, and gathers all rows and events into the next block."""

from __future__ import annotations

import math
import threading
from array import array
from collections import Counter
from collections.abc import Callable

from omnistat_lite import metrics
from omnistat_lite.journal.block import MAX_PAYLOAD_BYTES, Table, names_as_json
from omnistat_lite.process import Clock, uptime
from omnistat_lite.sources.base import Reading, Row, Source

MAX_REASONS_PER_SOURCE = 5
MAX_REASONS = 1000
MAX_SERIES_PER_SOURCE = 20_000
MAX_REMEMBERED_EVENTS = 10_000
# A block ends once it passes the first, so with one more row it still fits the journal.
_FULL_BLOCK_BYTES = MAX_PAYLOAD_BYTES // 4
_MAX_NAMES_BYTES = MAX_PAYLOAD_BYTES // 2
_GRACE_SECONDS = 5.0

Latest = tuple[int, float, tuple[str, ...], Row]  # a source's last row: its time, and the source's own pace


class Recorder:
    """Takes rows and events from the sources, and packs them into blocks."""

    def __init__(
        self, clock: Clock, interval: float = 1.0, log: Callable[[str], None] = lambda text: None
    ) -> None:
        self.unsaved_since = math.inf  # seconds after boot
        self.rows: dict[str, Latest] = {}
        self._clock = clock
        self._interval = interval
        self._log = log
        self._lock = threading.RLock()
        self._tables: dict[tuple[str, ...], Table] = {}
        self._bytes = 0
        self._full_blocks: list[list[Table]] = []
        self._event_ms: dict[str, int] = {}
        self._reasons: set[tuple[str, str]] = set()
        self._reason_counts: Counter[str] = Counter()

    def record(self, source: Source, time_ms: int, row: Row) -> None:
        """Keep a row.

        One that does not fit its source's series raises, before it can spoil the others' block.
        """
        series = source.series
        if row and len(row) != len(series):
            raise ValueError(f"a read gave {len(row)} values for {len(series)} series")
        if None in row:
            series = tuple([name for name, value in zip(series, row) if value is not None])
            row = [value for value in row if value is not None]
        array("d", row)  # type: ignore[type-var]  # raises unless each is a number
        with self._lock:
            if table := self._tables.get(series):  # as it is for all but a block's first row
                table.times.append(time_ms)
                table.values += row  # type: ignore[arg-type]
                self._bytes += 8 + 8 * len(row)
                if self._bytes >= _FULL_BLOCK_BYTES:
                    self._end_block()
            if table or not row or self._append(series, [time_ms], row):
                self.rows[source.name] = time_ms, source.period + source.longest_read, series, row
                return
        limits = f"{MAX_SERIES_PER_SOURCE} series or {_MAX_NAMES_BYTES >> 20} MiB of names"
        self.fail(source.name, f"one reading has over {limits}")

    def merge(self, tables: list[tuple[tuple[str, ...], list[int], Row]], rows: dict[str, Latest]) -> None:
        """Add what another process's recorder has taken."""
        with self._lock:
            for table in tables:
                self._append(*table)
            self.rows.update(rows)

    def event(self, series: str, time_ms: int, value: float = 1) -> None:
        array("d", (value,))  # raises unless it is a number
        with self._lock:
            time_ms = self._event_ms[series] = max(time_ms, self._event_ms.pop(series, 0) + 1)
            if len(self._event_ms) > MAX_REMEMBERED_EVENTS:
                del self._event_ms[next(iter(self._event_ms))]  # the one that has been silent longest
            self._append((series,), [time_ms], (value,))

    def fail(self, source: str, reason: str) -> None:
        """Note that a source has failed, so that its last values are no longer current.

        Each reason is told once.
        """
        with self._lock:
            self.rows = {
                name: row for name, row in self.rows.items() if source not in (name, name.partition(":")[0])
            }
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
        self._log(f"{source}: {reason}")

    def current(self) -> dict[str, Latest]:
        """The rows that are still fresh.

        A source that hangs, or whose process is stopped or gone, never says that it has failed.
        """
        with self._lock:
            now_ms = self._clock.now_ms()
            return {
                name: latest
                for name, latest in self.rows.items()
                if now_ms <= latest[0] + 1000 * (2 * max(self._interval, latest[1]) + _GRACE_SECONDS)
            }

    def latest(self) -> Reading:
        rows = self.current().values()
        return {
            name: value for _, _, series, row in rows for name, value in zip(series, row) if value is not None
        }

    def reasons(self) -> list[tuple[str, str]]:
        with self._lock:
            return sorted(self._reasons)

    def take(self) -> list[list[Table]]:
        """All that was recorded since the last call, as the tables of one block after another."""
        with self._lock:
            self._end_block()
            blocks, self._full_blocks, self.unsaved_since = self._full_blocks, [], math.inf
        return blocks

    def _end_block(self) -> None:
        if self._tables:
            self._full_blocks.append(list(self._tables.values()))
        self._tables, self._bytes = {}, 0

    def _append(self, series: tuple[str, ...], times: list[int], values: Row) -> bool:
        """Add rows to their table, or return False if the series are too many or too long."""
        if not (table := self._tables.get(series)):
            if not all(isinstance(name, str) for name in series):
                raise TypeError("a series must be text, as a metric's series() returns it")
            size = len(names_as_json(series))
            if len(series) > MAX_SERIES_PER_SOURCE or size > _MAX_NAMES_BYTES:
                return False
            self._bytes += size
            table = self._tables[series] = Table(series, [], [])
            if self.unsaved_since == math.inf:
                self.unsaved_since = uptime()
        table.times += times
        table.values += values  # type: ignore[arg-type]  # `record` has left out each None
        self._bytes += 8 * (len(times) + len(values))
        if self._bytes >= _FULL_BLOCK_BYTES:
            self._end_block()
        return True
