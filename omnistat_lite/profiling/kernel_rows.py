"""The one way by which every vendor's kernels become profile rows, and running totals for the index."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator

from omnistat_lite.journal.kernel_totals import MAX_NAME_CHARACTERS, Tally, shortened
from omnistat_lite.journal.profile import (
    ANYTHING,
    BUSY,
    COMMUNICATION,
    COMPUTE,
    COMPUTING,
    COPY,
    KERNEL,
    LAUNCHING,
    TRACED,
    WORKING,
    Frame,
    Gpu,
    Row,
    Stack,
)

SECOND_NS = 10**9
SHORT_GAP_NS = 200_000  # the library in tracing/injection has the same figure
_FINE_SECONDS, _COARSE_SECONDS = 600, 10  # after the first ten minutes, a kernel's row spans ten seconds
_REMEMBERED_SPANS = 8192
_FULL_BYTES = 4 << 20
_CELL_BYTES = 400
_COLLECTIVE = re.compile(r"(void )?(nccl|rccl|msccl)")

Span = tuple[int, int]  # in nanoseconds, on the job's clock


class _Union:
    """The time that any of the latest spans covers."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # a start, an end, a start, and so on

    def add(self, start: int, end: int) -> list[Span]:
        """Returns the parts of the span that were not covered before."""
        edges = self._edges
        first, last = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
        opening = [] if first % 2 else [start]  # an odd place is inside a covered span
        closing = [] if last % 2 else [end]
        gaps = opening + edges[first:last] + closing
        edges[first:last] = opening + closing
        if len(edges) > 4 * _REMEMBERED_SPANS:
            del edges[: 2 * _REMEMBERED_SPANS]
        return list(zip(gaps[::2], gaps[1::2]))


class KernelSums:
    """One trace's sums by GPU, name and second. Call `take_rows` whenever it is `full`."""

    def __init__(self, trace: str, tally: Tally, timed: bool = True) -> None:
        self.tally = tally
        self._trace, self._timed = trace, timed
        self._cells: dict[tuple[str, str, str, int], list[int]] = {}
        self._bytes = 0
        self._first_second: int | None = None
        self._unions: dict[str, dict[str, _Union]] = {}
        self._traced: dict[str, Span] = {}

    @property
    def full(self) -> bool:
        return self._bytes >= _FULL_BYTES or self.tally.full

    def add_dispatch(self, card: str, name: str, start: int, end: int) -> None:
        """Adds one run of a kernel."""
        kind = COMMUNICATION if _COLLECTIVE.match(name) else COMPUTE
        self.add_sum(card, kind, name, (start, end), 1, end - start)
        if not self._timed:
            return
        if not (unions := self._unions.get(card)):
            unions = self._unions[card] = {each: _Union() for each in (COMPUTING, ANYTHING, LAUNCHING)}
        if kind == COMPUTE:
            self._spread(card, [COMPUTING], unions[COMPUTING].add(start, end))
        self._spread(card, [WORKING, ANYTHING], unions[ANYTHING].add(start, end))  # these traces lack copies
        self._spread(card, [LAUNCHING], unions[LAUNCHING].add(start, end + SHORT_GAP_NS))
        first, last = self._traced.get(card, (start, start))
        self._spread(card, [TRACED], [(start, first), (last, end)])
        self._traced[card] = min(first, start), max(last, end)

    def add_sum(self, card: str, kind: str, name: str, span: Span, count: int, ns: int) -> None:
        """Adds what has already been summed within one second."""
        second = (span[1] - 1) // SECOND_NS
        if kind != BUSY:
            if len(name) > MAX_NAME_CHARACTERS:
                name = shortened(name, MAX_NAME_CHARACTERS)
            if kind != COPY:
                self.tally.add(card, name, span[1] // 10**6, ns, count)
            self._first_second = second if self._first_second is None else self._first_second
            if second - self._first_second >= _FINE_SECONDS:
                second -= second % _COARSE_SECONDS
        if cell := self._cells.get((card, kind, name, second)):
            cell[:] = min(cell[0], span[0]), max(cell[1], span[1]), cell[2] + count, cell[3] + ns
        else:
            self._cells[card, kind, name, second] = [*span, count, ns]
            self._bytes += len(name) + _CELL_BYTES

    def _spread(self, card: str, names: list[str], spans: list[Span]) -> None:
        for start, end in spans:
            while start < end:
                edge = min((start // SECOND_NS + 1) * SECOND_NS, end)
                for name in names:
                    self.add_sum(card, BUSY, name, (start, edge), 0, edge - start)
                start = edge

    def take_rows(self) -> Iterator[Row]:
        """A row's time is its last millisecond, so that it falls in the second for which it was summed."""
        cells, self._cells, self._bytes = self._cells, {}, 0
        for (card, kind, name, _), (start, end, count, ns) in cells.items():
            who, last_ms = Gpu(card, self._trace, self._timed), (end - 1) // 10**6
            yield Row(last_ms, who, Stack(KERNEL, (Frame(name),), kind), count, ns, last_ms - start // 10**6)
