"""Follows one file of output as it grows, and reads only so much of it as progress needs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from omnistat_lite.logs.counts import KEYWORDS, Reader
from omnistat_lite.logs.lines import MAX_LINE_BYTES, decoded, open_log, tidy
from omnistat_lite.logs.record import Log

_PIECE_BYTES, _MOST_PIECES = 128 << 10, 8  # of a flood, only the newest are read
_LAST_LINES, _LINES_A_KEYWORD = 120, 12
_BAR_ENDS = (b"]", b" s")
_OUTLIVING_SECONDS, _OUTLIVING_READS = 3.0, 3


class Follower:
    """The reading of one file."""

    def __init__(self, log: Log, way: str | None, custom: str | None) -> None:
        self.log, self.way, self.counts = log, way, Reader(custom)
        self._unfinished = b""  # the last line, which is read again with what follows it
        self._advances: deque[tuple[float, int]] = deque(maxlen=64)  # their times, and the offsets before
        self._before = log.seen

    def open(self) -> BinaryIO:
        """Opens it anew each time, since only that makes NFS tell its size."""
        try:
            return open_log(self.log.path)
        except OSError:
            if self.way and os.stat(self.way).st_ino == self.log.inode:
                return open_log(self.way)
            raise

    def catch_up(self, skip: bool = False) -> Iterator[str]:
        """Yields the new lines that may tell of progress. Raises OSError if the file cannot be read."""
        log = self.log
        with self.open() as file:
            found = os.fstat(file.fileno())
            if found.st_ino != log.inode or found.st_size < log.seen or log.print_of(file) != log.fingerprint:
                log.inode, log.start, log.seen, log.outlived = found.st_ino, 0, 0, 0  # it was written anew
                self._unfinished = b""
                self._advances.clear()
            self._before, first = log.seen, max(log.seen, found.st_size - _PIECE_BYTES * _MOST_PIECES)
            if first > log.seen:
                self._unfinished = b""
            log.seen = found.st_size
            log.fingerprint = log.print_of(file)
            for offset in () if skip else range(first, log.seen, _PIECE_BYTES):
                data = self._unfinished + os.pread(
                    file.fileno(), min(_PIECE_BYTES, log.seen - offset), offset
                )
                text, _, last = tidy(data).rpartition(b"\n")
                self._unfinished = last[-MAX_LINE_BYTES:]
                is_newest = offset + _PIECE_BYTES >= log.seen
                # A number that a buffer has cut in two must wait for its rest, but a bar never ends its line.
                text += b"\n" + last if is_newest and last.rstrip().endswith(_BAR_ENDS) else b""
                yield from map(decoded, _telling_lines(text, _LAST_LINES if is_newest else 0))

    def note_advance(self, now: float) -> None:
        """An error that the job has gone on from for a while did not end it."""
        self._advances.append((now, self._before))
        while len(self._advances) > _OUTLIVING_READS and self._advances[0][0] <= now - _OUTLIVING_SECONDS:
            self.log.outlived = self._advances.popleft()[1]


def _telling_lines(text: bytes, last: int) -> list[bytes]:
    """Returns the last lines, and before those the first and the last few that have each keyword."""
    earlier, *lines = text.rsplit(b"\n", last)
    lower, starts = earlier.lower(), set()
    for keyword in KEYWORDS:
        if (first := lower.find(keyword)) < 0:
            continue
        starts.add(lower.rfind(b"\n", 0, first) + 1)
        end = len(lower)
        for _ in range(_LINES_A_KEYWORD):
            if (found := lower.rfind(keyword, 0, end)) < 0:
                break
            starts.add(end := lower.rfind(b"\n", 0, found) + 1)
    picked = [earlier[start : start + MAX_LINE_BYTES].partition(b"\n")[0] for start in sorted(starts)]
    return [line for line in (picked if len(lines) == last else [earlier]) + lines if line]
