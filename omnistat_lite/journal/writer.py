"""Gets blocks onto a file system that may be full or stalled, without ever keeping the caller waiting."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable

from omnistat_lite.errors import describe
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.process import in_background

STALL_SECONDS = 1.0
HUNG_SECONDS = 10.0
FIRST_CONFIRM_SECONDS, CONFIRM_SECONDS = 10.0, 60.0
MAX_UNCONFIRMED_BYTES = 1 << 20
log = logging.getLogger(__name__)


class JournalWriter:
    """The writer of a journal.

    It writes from a thread. A block that the segment refuses, or keeps waiting, goes to `fallback`.
    NFS may accept a write and refuse it later, so each block is kept until the segment has confirmed it.
    """

    def __init__(self, segment: SegmentWriter, fallback: Callable[[Block], None]) -> None:
        self._segment = segment
        self._fallback = fallback
        # An event asks for a confirmation, and None for the end.
        self._queue: queue.SimpleQueue[Block | threading.Event | None] = queue.SimpleQueue()
        # Both threads take blocks out of these two, each of which has the time at which a block came.
        self._unwritten: dict[Block, float] = {}
        self._unconfirmed: dict[Block, float] = {}
        self._unconfirmed_bytes = 0
        self._confirm_at = self._busy_since = math.inf
        self._confirm_seconds = FIRST_CONFIRM_SECONDS
        self._stalled = self._refusing = self._complained = False
        self._thread = in_background(self._run)

    def put(self, block: Block) -> None:
        self.tend()
        if self._stalled:
            self._fallback(block)
        else:
            self._unwritten[block] = time.monotonic()
            self._queue.put(block)

    def tend(self, patience: float = STALL_SECONDS) -> float:
        """Do the writing that is due, and return the seconds after which to call it again."""
        if not self._unwritten and not self._stalled:
            return math.inf
        now, waiting = time.monotonic(), self._unwritten.copy()
        if waiting and now - min(waiting.values()) >= patience:
            log.warning("%s: writing stalls; blocks go another way meanwhile", self._segment.path)
            self._stalled = True
            self._hand_over(self._unwritten)
        if now - self._busy_since >= HUNG_SECONDS:  # not sooner, since a busy file system is often slow
            self._hand_over(self._unconfirmed)
        self._stalled = self._stalled and self._busy_since < math.inf
        return STALL_SECONDS / 2

    def confirm(self, seconds: float = STALL_SECONDS) -> None:
        """Waits for the file system. What it has not confirmed in that time goes to the fallback."""
        self._queue.put(done := threading.Event())
        done.wait(seconds)
        self._give_up()

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(STALL_SECONDS)
        self._give_up()

    def _give_up(self) -> None:
        self.tend(patience=0)
        self._hand_over(self._unconfirmed)

    def _hand_over(self, blocks: dict[Block, float]) -> None:
        for block in blocks.copy():
            if blocks.pop(block, None) is not None:
                self._fallback(block)

    def _run(self) -> None:
        while order := self._next_order():
            self._busy_since = time.monotonic()
            if isinstance(order, Block):
                self._append(order)
                if self._unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES:
                    self._confirm()
            else:
                self._confirm()
                order.set()
            self._busy_since = math.inf
        self._confirm(closing=True)
        with contextlib.suppress(OSError):
            self._segment.close()

    def _next_order(self) -> Block | threading.Event | None:
        seconds = self._confirm_at - time.monotonic()
        with contextlib.suppress(queue.Empty):
            if seconds > 0:
                return self._queue.get(timeout=seconds if seconds < math.inf else None)
        return threading.Event()

    def _append(self, block: Block) -> None:
        now = self._unconfirmed[block] = time.monotonic()
        self._unconfirmed_bytes += len(block.data)
        if self._confirm_at == math.inf:  # by chance, so that a job's nodes do not all ask at once
            self._confirm_at = now + self._confirm_seconds * (0.5 + os.urandom(1)[0] / 255)
        try:
            self._segment.append(block)
        except OSError as error:  # which may be that of any write since the last confirmation
            self._take_refusal(error)
        if self._refusing:
            self._hand_over(self._unconfirmed)
        self._unwritten.pop(block, None)

    def _confirm(self, closing: bool = False) -> None:
        if not self._unconfirmed_bytes:
            return
        self._unconfirmed_bytes, self._confirm_at, self._confirm_seconds = 0, math.inf, CONFIRM_SECONDS
        try:
            self._segment.confirm()
            if closing:
                self._segment.close()
        except OSError as error:
            self._take_refusal(error)
            self._hand_over(self._unconfirmed)
        else:
            self._refusing = False
            self._unconfirmed.clear()

    def _take_refusal(self, error: OSError) -> None:
        """Note that the folder has refused a write.

        Until a confirmation, each block goes both ways at once.
        """
        if not self._complained:
            log.warning("cannot write the journal here (%s); blocks go another way", describe(error))
        self._complained = self._refusing = True
