"""Writes one node's profile rows to the job's folder, and hears there when someone asks for stacks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable

from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.profile import (
    ANSWER,
    MAX_STACKS_PER_BLOCK,
    Row,
    Stack,
    Who,
    new_profile_writer,
    pack_checkpoint,
    pack_rows,
)
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.journal.writer import JournalWriter
from omnistat_lite.process import Clock, in_background, uptime

_MOST_ROWS = 1000
_PATIENCE_SECONDS = 0.3
_CHECKPOINT_GROWTH = 1.1  # so a day's job has about 70 checkpoints on each node


class ProfileStore:
    """One node's file of profile blocks."""

    def __init__(
        self,
        folder: JobFolder,
        labels: dict[str, str],
        clock: Clock,
        flush_seconds: float,
        fallback: Callable[[Block], None],
    ) -> None:
        """`fallback` takes the blocks that the folder refuses, and the checkpoints."""
        self.poll_seconds = 3 * flush_seconds
        self._folder, self._labels, self._clock, self._fallback = folder, labels, clock, fallback
        self._writer, self._stamp = new_profile_writer(), 0
        self._journal = JournalWriter(
            SegmentWriter(folder.profiles, labels["instance"], self._writer), fallback
        )
        self._rows: list[Row] = []
        self._stacks: set[Stack] = set()  # of those rows
        self._began_ms, self._flushed_at = clock.now_ms(), uptime()
        self._blocks = self._checked_blocks = 0
        self._asked = self._request = b""
        self._looking: threading.Thread | None = None

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._rows.append(row)
            self._stacks.add(row.stack)
            if len(self._rows) >= _MOST_ROWS or len(self._stacks) >= MAX_STACKS_PER_BLOCK:
                self._write()

    def tend(self, eager: bool) -> None:
        if uptime() - self._flushed_at >= self.poll_seconds * (0.5 if eager else 4):
            self._write()

    def flush(self) -> None:
        """Writes all rows, and waits until they are confirmed or have gone to the fallback."""
        self._write()
        if self._blocks > self._checked_blocks:
            self._send_checkpoint()
        self._journal.confirm(_PATIENCE_SECONDS)

    def _write(self) -> None:
        rows, self._rows, self._flushed_at = self._rows, [], uptime()
        self._stacks.clear()
        if not rows:
            return
        follows, self._stamp = self._stamp, max(self._stamp + 1, self._clock.now_ms())
        self._journal.put(pack_rows(self._writer, self._stamp, self._labels, rows, follows))
        self._blocks += 1
        if self._blocks >= _CHECKPOINT_GROWTH * self._checked_blocks:
            self._send_checkpoint()

    def _send_checkpoint(self) -> None:
        """Sends the record by which a reader tells a whole file from one that is missing or cut short."""
        self._checked_blocks = self._blocks
        self._fallback(pack_checkpoint(self._writer, self._stamp, self._labels, self._began_ms))

    def is_asked(self) -> bool:
        """Whether someone has asked for the stacks.

        It looks from another thread, so that sampling goes on while the folder is stalled.
        """
        self._journal.tend()
        if not (self._looking and self._looking.is_alive()):
            with contextlib.suppress(RuntimeError):  # the job may have used up its threads
                self._looking = in_background(self._look)
                self._looking.join(_PATIENCE_SECONDS)
        before, self._asked = self._asked, self._request
        return self._asked != before

    def _look(self) -> None:
        with contextlib.suppress(OSError), self._folder.stacks_request.open("rb") as request:
            self._request = request.read(32)

    def mark_answer(self) -> None:
        self.add([Row(self._clock.now_ms(), Who(0, self._asked.decode(errors="replace")), ANSWER, 0, 0)])
