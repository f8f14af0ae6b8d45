"""Writes and reads the blocks that say which files a node's processes used. They are never indexed."""

from __future__ import annotations

import contextlib
import json
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from omnistat_lite.journal.block import MALFORMED, UNINDEXED, Block, Table

FILES_WRITER = 1 << 58  # a bit of the writer's id
# What stands in place of a path
EVERYTHING, NO_FILE, UNNAMED = "all calls", "pipes and sockets", "unnamed files"
_NAMES = f"{UNINDEXED}files"


class FileName(NamedTuple):
    """One file or pattern, as one program of one rank used it."""

    path: str
    file_system: str = ""
    rank: int | None = None
    program: str = ""


class FileUse(NamedTuple):
    """What was seen of a file in some time. Only the row for EVERYTHING has the calls."""

    read_bytes: float = 0
    written_bytes: float = 0
    read_calls: float = 0
    write_calls: float = 0
    estimated_bytes: float = 0  # of those, what its position did not tell
    unbuffered_bytes: float = 0  # and what went through O_DIRECT
    synced_bytes: float = 0  # or O_SYNC
    waited_seconds: float = 0  # a sample of the time for which threads were blocked on it
    waits: float = 0  # the sightings behind that
    opens: float = 0  # that were seen
    rereads: float = 0  # times that it was seen to be read once more
    extent: float = 0  # the furthest position

    @property
    def moved_bytes(self) -> float:
        return self.read_bytes + self.written_bytes

    def plus(self, other: FileUse) -> FileUse:
        return FileUse._make([*map(operator.add, self[:-1], other[:-1]), max(self.extent, other.extent)])


class FileRow(NamedTuple):
    """One file's use in the stretch that ends at `time_ms`."""

    time_ms: int
    span_ms: float
    name: FileName
    use: FileUse


_COLUMNS = tuple(UNINDEXED + name for name in ("span_ms", *FileUse._fields))


def pack_file_use(
    writer: int, labels: dict[str, str], time_ms: int, span_ms: int, uses: Mapping[FileName, FileUse]
) -> Block:
    names = Table((_NAMES, *map(json.dumps, uses)))
    rows = Table(_COLUMNS, [time_ms] * len(uses), [each for use in uses.values() for each in (span_ms, *use)])
    return Block.pack(writer, time_ms, labels, [names, rows])


def file_rows(blocks: Iterable[Block], node: str) -> Iterator[FileRow]:
    for block in blocks:
        with contextlib.suppress(*MALFORMED):
            labels, (names, rows) = block.unpack()
            values = zip(*[iter(rows.values)] * len(_COLUMNS))
            if labels["instance"] == node and rows.series == _COLUMNS:
                for name, time_ms, (span_ms, *use) in zip(names.series[1:], rows.times, values):
                    yield FileRow(time_ms, span_ms, FileName(*json.loads(name)), FileUse(*use))
