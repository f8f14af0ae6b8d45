"""The running totals of kernels and counters that the index gets: the heaviest by name, and "other"."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from omnistat_lite import metrics
from omnistat_lite.journal.block import UNINDEXED, Table

OTHER = "other"
KERNEL_NS = "KERNEL_NS"  # as a counter's name: the time in which the counted kernels ran
HEAVIEST = 100
MAX_NAME_CHARACTERS = 100_000
_MOST_NAMED = 2 * HEAVIEST  # leaves room for heavy kernels that begin late
_LATE_SHARE = 0.01
_FULL_BYTES = 4 << 20
_CELL_BYTES = 200
_BLOCK_BYTES = 1 << 20  # JSON's escapes can make twelve times as much of it
_MAX_IDLE_ROWS = 1000

Bins = dict[int, list[float]]  # by the time at which each ends


def shortened(name: str, limit: int = metrics.MAX_LABEL_CHARACTERS) -> str:
    """The name cut to the limit, with a digest that keeps different names apart."""
    import hashlib  # with it comes OpenSSL, for which a small memory limit leaves no room

    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{name[: limit - len(digest) - 2]} #{digest}"


def kernel_label(name: str) -> str:
    fits = name and name != OTHER and metrics.clean_label(name) == name
    return name if fits else metrics.clean_label(shortened(name))


class Tally:
    """The running totals of one writer's kernels.

    Not for several threads at once. Call `take` whenever it is `full`.

    No sample is older than `since_ms`. Without `named`, the heaviest kernels are chosen as they come,
    and what one ran before it was chosen stays in "other". If `unmatched`, the times mean nothing,
    and `finish` gives each series its one sample.
    """

    def __init__(
        self,
        trace: str,
        interval_ms: int,
        since_ms: int,
        *,
        named: Collection[str] | None = None,
        unmatched: bool = False,
    ) -> None:
        self._labels = {"trace": trace, "clock": "unmatched" if unmatched else ""}
        self._interval_ms = max(interval_ms, 1)
        self._written_ms = since_ms
        self._unmatched = unmatched
        self._named, self._choosing = set(named or ()), named is None
        self._fresh: dict[tuple[str, str], Bins] = {}  # by card and full name
        self._fresh_bytes = 0
        self._waiting: dict[tuple[str, ...], Bins] = {}  # by the series of one table
        self._counters: dict[tuple[str, str], Bins] = {}  # those of `_waiting`, by card and name
        self._totals: dict[tuple[str, ...], list[float]] = {}

    @property
    def full(self) -> bool:
        return self._fresh_bytes >= _FULL_BYTES

    def add(self, card: str, kernel: str, end_ms: int, duration_ns: int, count: int = 1) -> None:
        """Count a dispatch. One that ends before what was already taken counts in the next sample."""
        bins = self._fresh.get((card, kernel))
        if bins is None:
            bins = self._fresh[card, kernel] = {}
            self._fresh_bytes += len(kernel) + 2 * _CELL_BYTES
        if cell := bins.get(time_ms := self._bin(end_ms)):
            cell[0] += count
            cell[1] += duration_ns
        else:
            bins[time_ms] = [count, duration_ns]
            self._fresh_bytes += _CELL_BYTES

    def add_counter(self, card: str, name: str, end_ms: int, value: float) -> None:
        bins = self._counters.get((card, name))
        if bins is None:
            series = metrics.HARDWARE_COUNTER.series(card=card, name=name, source="gpu", **self._labels)
            bins = self._counters[card, name] = self._waiting.setdefault((series,), {})
        bins.setdefault(self._bin(end_ms), [0])[0] += value

    def take(self, until_ms: int = 0) -> list[list[Table]]:
        """The tables of one block after another: the samples that are due by `until_ms`."""
        self._settle()
        return _in_blocks(self._samples(until_ms - until_ms % self._interval_ms))

    def finish(self, end_ms: int) -> list[list[Table]]:
        """Take all that is left. What ends later than `end_ms` counts at that time."""
        self._settle()
        end_ms = max(end_ms, self._written_ms + 1)
        for bins in self._waiting.values():
            for time_ms in [each for each in bins if each > end_ms or (self._unmatched and each != end_ms)]:
                _add_to(bins, end_ms, bins.pop(time_ms))
        return _in_blocks(self._samples(end_ms))

    def _bin(self, end_ms: int) -> int:
        if end_ms <= self._written_ms or self._unmatched:
            end_ms = self._written_ms + 1
        return end_ms + -end_ms % self._interval_ms

    def _settle(self) -> None:
        """Hands the fresh dispatches to their series."""
        fresh, self._fresh, self._fresh_bytes = self._fresh, {}, 0
        if self._choosing:
            self._choose(fresh)
        spelled: dict[tuple[str, str], Bins] = {}
        for (card, kernel), bins in fresh.items():
            key = card, kernel_label(kernel) if kernel in self._named else OTHER
            if key not in spelled:
                pair = (metrics.KERNEL_COUNT, metrics.KERNEL_DURATION)
                series = tuple(each.series(card=card, kernel=key[1], **self._labels) for each in pair)
                spelled[key] = self._waiting.setdefault(series, {})
            for time_ms, cell in bins.items():
                _add_to(spelled[key], time_ms, cell)

    def _choose(self, fresh: dict[tuple[str, str], Bins]) -> None:
        weights: Counter[str] = Counter()
        for (_, kernel), bins in fresh.items():
            weights[kernel] += sum(int(duration_ns) for _, duration_ns in bins.values())
        heavy = _LATE_SHARE * sum(weights.values())
        for kernel in heapq.nlargest(_MOST_NAMED, weights, key=weights.__getitem__):
            if len(self._named) < (_MOST_NAMED if weights[kernel] > heavy else HEAVIEST):
                self._named.add(kernel)

    def _samples(self, last_ms: int) -> Iterator[Table]:
        if last_ms <= self._written_ms:
            return
        step, before_ms = self._interval_ms, self._written_ms
        busy = {time_ms for bins in self._waiting.values() for time_ms in bins if time_ms <= last_ms}
        grid: Iterable[int] = range(self._bin(before_ms), last_ms, step)
        if last_ms - before_ms > _MAX_IDLE_ROWS * step:
            grid = (time_ms - step for time_ms in busy if time_ms - step > before_ms)
        times = [last_ms] if self._unmatched else sorted({*grid, *busy, last_ms})
        for series, bins in self._waiting.items():
            table, totals, previous_ms = Table(series), self._totals.get(series), before_ms
            for time_ms in times:
                if cell := bins.pop(time_ms, None):
                    if totals is None:
                        totals = self._totals[series] = [0] * len(series)
                        if not self._unmatched:
                            table.times.append(previous_ms)
                            table.values += totals
                    totals[:] = (total + more for total, more in zip(totals, cell))
                if totals is not None:
                    table.times.append(time_ms)
                    table.values += totals
                previous_ms = time_ms
            if table.times:
                yield table
        self._written_ms = last_ms


def _add_to(bins: Bins, time_ms: int, cell: list[float]) -> None:
    before = bins.get(time_ms)
    bins[time_ms] = [one + other for one, other in zip(before, cell)] if before else cell


def _in_blocks(tables: Iterable[Table]) -> list[list[Table]]:
    blocks: list[list[Table]] = []
    size = _BLOCK_BYTES
    for table in tables:
        more = sum(map(len, table.series)) + 8 * (len(table.times) + len(table.values))
        if size + more > _BLOCK_BYTES:
            blocks.append([])
            size = 0
        blocks[-1].append(table)
        size += more
    return blocks


def ledger_entries(tables: Iterable[Table]) -> Iterator[tuple[str, str, int, int]]:
    """Each kernel's card, name, dispatches and nanoseconds, in a journal older than profile blocks."""
    for table in tables:
        width = len(table.series)
        for column, series in enumerate(table.series):
            if series.startswith(f"{UNINDEXED}count\t"):
                _, card, kernel = series.split("\t", 2)
                count, duration_ns = (sum(map(int, table.values[column + each :: width])) for each in (0, 1))
                yield card, kernel, count, duration_ns
